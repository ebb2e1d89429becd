"""One result in the scene: finding its nodes, and noticing when they are no longer what the run made."""

import json
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Inputs
from CICTMRegistrationLib.Scene.Images import Image, fieldOf, gridTransformOf, imageOf

REPORT = "CICTM.Report"  # the library's report, as JSON
RECORD = "CICTM.Record"  # as JSON: format, affine, the scans' footprints and the images' fingerprints
FORMAT = 2


def reference(role: str) -> str:
    """The name under which a result refers to a node: `log_jacobian` is CICTM.logJacobian."""
    first, *others = role.split("_")
    return f"CICTM.{first}{''.join(map(str.title, others))}"


def fingerprint(image: Image) -> list[float]:
    """Numbers that an edit would change, and that saving and loading the scene does not."""
    return [float(image.voxels.sum(dtype=float)), *image.grid.footprint()]


class Result:
    """The `anchor` node carries the report and refers to the other nodes, so a saved scene keeps all of it.

    It is the table of figures. In format 1, which has no RECORD, it is the warped volume.
    """

    def __init__(self, anchor: Any) -> None:
        self.anchor = anchor
        self.report: dict[str, Any] = json.loads(anchor.GetAttribute(REPORT))
        self._record: dict[str, Any] = json.loads(anchor.GetAttribute(RECORD) or "{}")

    @classmethod
    def all(cls) -> list["Result"]:
        """Those in the scene, oldest first."""
        return [cls(node) for node in slicer.util.getNodesByClass("vtkMRMLStorableNode") if node.GetAttribute(REPORT)]

    @property
    def isRegistration(self) -> bool:
        """False for the check of another transform."""
        return "settings" in self.report

    @property
    def affine(self) -> np.ndarray:
        """4×4 from fixed to moving points, in RAS mm."""
        if "affine" not in self._record:
            raise Refusal(_missing())
        return np.array(self._record["affine"])

    @property
    def title(self) -> str:
        """The name of its folder."""
        return _hierarchy().GetItemName(self._folder())

    def node(self, role: str) -> Any:
        """The node in a role, such as fixed, warped or log_jacobian; None if it was deleted or never made."""
        if role == "warped" and self.anchor.IsA("vtkMRMLVolumeNode"):
            return self.anchor
        return self.anchor.GetNodeReference(reference(role))

    def need(self, role: str) -> Any:
        """As `node`, but raises `Refusal` instead of giving None."""
        node = self.node(role)
        if node is None:
            raise Refusal(_("That needs a scan which has been deleted.") if role in Inputs.ROLES else _missing())
        return node

    def add(self, node: Any, role: str | None = None) -> Any:
        """Put a node in the result's folder, and give it back."""
        _hierarchy().CreateItem(self._folder(), node)
        if role is not None:
            self.anchor.SetNodeReferenceID(reference(role), node.GetID())
        return node

    def unchanged(self, role: str) -> Image:
        """A view of a volume's voxels or a transform's field, without parents. Raises `Refusal` if it was edited."""
        node = self.need(role)
        if node.IsA("vtkMRMLTransformNode"):
            grid = gridTransformOf(node)
            image = grid and fieldOf(grid)
        else:
            image = node.GetImageData() and imageOf(node)
        expected = self._record.get("fingerprints", {}).get(role)
        if image is None or (expected and not np.allclose(fingerprint(image), expected, rtol=1e-7, atol=0.01)):
            raise Refusal(
                _("A volume or transform of this result has been inverted or edited. Undo that, or register again.")
            )
        return image

    def scan(self, role: str) -> Image:
        """A view of the fixed or moving scan's voxels, in the world. Raises `Refusal` if it is not where it was.

        A scan that has been put under this result's own transform counts as where it was.
        """
        volume = self.need(role)
        own = self.node("inverse") if role == "fixed" else self.node("forward") or self.node("checked")
        image, expected = volume.GetImageData() and Inputs.inWorld(volume, own), self._record.get("scans", {}).get(role)
        if image is None or (expected and not np.allclose(image.grid.footprint(), expected, rtol=0, atol=0.01)):
            raise Refusal(_("A scan has been moved since this result was made. Move it back, or register again."))
        return image

    def restoreInterpolation(self) -> None:
        """Slicer loads every grid as cubic, but these were tested for folds as linear."""
        for node in filter(None, map(self.node, ("forward", "inverse"))):
            for direction in (node.GetTransformFromParentAs, node.GetTransformToParentAs):
                if grid := direction("vtkOrientedGridTransform", False):
                    grid.SetInterpolationModeToLinear()

    def _folder(self) -> int:
        return _hierarchy().GetItemParent(_hierarchy().GetItemByDataNode(self.anchor))


def _hierarchy() -> Any:
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)


def _missing() -> str:
    return _("That needs a part of this result which was deleted, or never made. Register again to get it.")
