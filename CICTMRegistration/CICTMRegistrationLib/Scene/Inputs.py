"""What the user chose: whether it can be used, and its voxels where Slicer shows them."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import slicer
from slicer.i18n import tr as _

from cictm.options import METHODS_OF_CHANGE
from CICTMRegistrationLib.Scene import Images, Spaces
from CICTMRegistrationLib.Scene.Images import Image, imageOf
from CICTMRegistrationLib.Scene.Transforms import ancestors, between, matrixOf, resample
from CICTMRegistrationLib.Tasks import Progress, Steps, UserError, atOnce

ROLES = ("moving", "fixed")
_MOST_SCALING = 1e-4  # of the volume


class Choices(NamedTuple):
    """A run's input: nodes, which may be None, and the options of `cictm.register`. `checked` is to be inspected."""

    fixed: Any = None
    moving: Any = None
    fixedMask: Any = None
    movingMask: Any = None
    fixedExclude: Any = None
    movingExclude: Any = None
    initial: Any = None
    checked: Any = None
    method: str = "refined"
    pairType: str = "auto"
    lesions: str = "auto"
    smoothness: float = 1.0
    device: str = "auto"
    weights: str = ""


def validationError(choices: Choices) -> str | None:
    """Why the scans cannot be registered; None if they can."""
    fixed, moving = choices.fixed, choices.moving
    if fixed is None and moving is None:
        return _("Choose a moving and a fixed scan, or load the demo scans.")
    if moving is None:
        return _("Choose a moving scan.")
    if fixed is None:
        return _("Choose a fixed scan.")
    if fixed is moving:
        return _("Choose two different scans.")
    if choices.initial is not None and matrixOf(between(None, choices.initial)) is None:
        return _("The starting transform, under Advanced, must be rigid or affine; this one warps.")
    return _scanError(moving, _("The moving scan")) or _scanError(fixed, _("The fixed scan"))


def changeValidationError(choices: Choices) -> str | None:
    """Why no change can be measured between the scans; None if it can."""
    if choices.fixed is None or choices.moving is None:
        return _("Choose the patient's earlier and later scan.")
    if choices.method not in METHODS_OF_CHANGE:
        return _("The method under Advanced cannot measure a change. Choose the first.")
    for volume in (choices.fixed, choices.moving):
        toWorld = matrixOf(between(volume.GetParentTransformNode(), None))
        if Spaces.madeFor(volume):
            return _("One of the scans is a result of CICTM, which may have lost the change. Choose the original.")
        if toWorld is not None and abs(abs(np.linalg.det(toWorld)) - 1) > _MOST_SCALING:
            return _("One of the scans is under a transform that changes its size. Remove that in the Data module.")
    return validationError(choices)


def inspectionValidationError(choices: Choices) -> str | None:
    """Why the transform cannot be inspected; None if it can."""
    if choices.checked is None:
        return _("Choose a transform.")
    if choices.fixed is None:
        return _("Choose the fixed scan that this transform was made for, at the top.")
    if choices.checked in ancestors(choices.fixed):
        return _("The scan under this transform is its moving scan; choose the other one as fixed.")
    inMoving = choices.moving and _scanError(choices.moving, _("The moving scan"), choices.checked)
    return _scanError(choices.fixed, _("The fixed scan")) or inMoving


def _scanError(volume: Any, scan: str, below: Any = None) -> str | None:
    image = volume.GetImageData()
    if image is None or image.GetPointData().GetScalars() is None:
        return _("{scan} holds no image.").format(scan=scan)
    if image.GetNumberOfScalarComponents() != 1:
        return _("{scan} has several values per voxel; one is needed.").format(scan=scan)
    positioned = inWorld(volume, below)
    if positioned is None:
        return _(
            "{scan} is under a warping transform. In the Data module, remove the transform or harden it on a copy."
        ).format(scan=scan)
    if not abs(np.linalg.det(positioned.toRas)) > 0:
        return _("{scan} is flattened by its voxel size or its transform.").format(scan=scan)
    return None


def inWorld(volume: Any, below: Any = None) -> Image | None:
    """A view of the voxels, placed through every parent transform; None if one of those warps.

    If the transform node `below` is among the parents, it and those above it are left out.
    """
    toWorld = matrixOf(between(volume.GetParentTransformNode(), below if below in ancestors(volume) else None))
    image = imageOf(volume)
    return None if toWorld is None else Image(image.voxels, toWorld @ image.toRas)


def scansOf(choices: Choices, below: Any = None) -> dict[str, Image]:
    """The chosen scans by role, as `inWorld` places them."""
    volumes = {role: getattr(choices, role) for role in ROLES}
    return {role: image for role, volume in volumes.items() if volume and (image := inWorld(volume, below))}


def studyTemplatesOf(choices: Choices) -> list[str]:
    """The roles of the chosen scans that are a study's template."""
    return [role for role in ROLES if Spaces.isStudyTemplate(getattr(choices, role))]


def areOfOnePatient(choices: Choices) -> bool:
    """Whether the Data module files both scans under the same patient."""
    hierarchy = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSubjectHierarchyNode")
    items = [hierarchy and hierarchy.GetItemByDataNode(getattr(choices, role)) for role in ROLES]
    first, second = (item and hierarchy.GetItemAncestorAtLevel(item, "Patient") for item in items)
    return bool(first) and first == second


def masksOf(choices: Choices, scans: dict[str, Image]) -> Steps[dict[str, Image]]:
    """The brain and cost-function masks of `scans`, at their voxels, named as `cictm.register`'s options."""
    empty = {
        "fixedMask": _("The fixed brain mask marks nothing in the fixed scan."),
        "movingMask": _("The moving brain mask marks nothing in the moving scan."),
        "fixedExclude": _("The region to leave out of the fixed scan marks nothing in it."),
        "movingExclude": _("The region to leave out of the moving scan marks nothing in it."),
    }
    masks = {}
    for role, kind in product(scans, ("Mask", "Exclude")):
        volume = getattr(choices, role)
        if (node := getattr(choices, role + kind)) is None:
            continue
        if (home := Spaces.madeFor(node)) and home not in (volume, Spaces.madeFor(volume)):
            raise UserError(
                _(
                    "A mask under Advanced was drawn on a result, such as the warped scan, and does not lie on "
                    "its own scan. Draw it on that scan, or carry it across first."
                )
            )
        marked = yield from _marked(node, volume)
        if not marked.any():
            raise UserError(empty[role + kind] + " " + _("Choose another under Advanced, or None."))
        masks[f"{role}_{kind.lower()}"] = Image(marked, scans[role].toRas)
    return masks


def _marked(node: Any, scan: Any) -> Steps[np.ndarray]:
    """At a scan's voxels: 1 in any label, or in any segment that is not switched off.

    A scalar volume keeps its values, by which the library tells a map of probabilities from a mask.
    """
    grid = imageOf(scan).grid
    toNode = between(scan.GetParentTransformNode(), node.GetParentTransformNode())
    parts = []
    if node.IsA("vtkMRMLSegmentationNode"):
        parts = Images.shownSegments(node)
    elif node.GetImageData() is not None and node.GetImageData().GetNumberOfScalarComponents() == 1:
        image = imageOf(node)
        values = np.nan_to_num(image.voxels, posinf=0, neginf=0)
        if not node.IsA("vtkMRMLLabelMapVolumeNode"):
            yield Progress(_("Reading the masks"), 0.01)
            return atOnce(resample(Image(values, image.toRas), grid, toNode, smooth=False)).voxels
        parts.append(Image(values != 0, image.toRas))
    marked = np.zeros(grid.shape, np.uint8)
    for part in parts:
        yield Progress(_("Reading the masks"), 0.01)
        marked |= atOnce(resample(Image(part.voxels.view(np.uint8), part.toRas), grid, toNode, smooth=False)).voxels
    return marked


def startingMatrix(choices: Choices) -> np.ndarray:
    """4×4 from fixed to moving points in RAS mm, as if the moving scan were put under the starting transform.

    A scan that is under it already has been moved by it, which must not happen twice.
    """
    if choices.initial in (*ancestors(choices.moving), *ancestors(choices.fixed)):
        return np.eye(4)
    return np.asarray(matrixOf(between(None, choices.initial)))
