"""One result in the scene: finding its nodes, and noticing when they are no longer what the run made."""

import json
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Folders, Inputs, Spaces, Transforms
from CICTMRegistrationLib.Scene.Images import Image, imageOf
from CICTMRegistrationLib.Scene.Sampling import ancestors

REPORT = "CICTM.Report"  # the library's report, as JSON
RECORD = "CICTM.Record"  # as JSON: format, affine, the scans' footprints and the images' fingerprints
PAGE = "CICTM.Page"  # the content of report.html
FORMAT = 2
TRANSFORMS, VOLUMES = ("forward", "inverse"), ("warped", "fixed_mask", "moving_mask")  # that have fingerprints


def reference(role: str) -> str:
    """The name under which a result refers to a node: `log_jacobian` is CICTM.logJacobian."""
    first, *others = role.split("_")
    return f"CICTM.{first}{''.join(map(str.title, others))}"


def fingerprint(image: Image) -> list[float]:
    """Numbers that an edit would change, and that saving and loading the scene does not."""
    total = image.voxels.sum(dtype=float)
    return [float(total if np.isfinite(total) else np.nansum(image.voxels, dtype=float)), *image.grid.footprint()]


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
        """Those in the scene, oldest first. A clone of an anchor has its attributes, but refers to nothing."""
        found = [cls(node) for node in slicer.util.getNodesByClass("vtkMRMLStorableNode") if node.GetAttribute(REPORT)]
        return [result for result in found if any(map(result.node, ("fixed", "forward", "displacement")))]

    @property
    def page(self) -> str:
        """The content of report.html."""
        return self.anchor.GetAttribute(PAGE) or ""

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
        return Folders.titleOf(self.anchor)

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

    def shown(self, role: str) -> Any:
        """As `need`, for a volume that is to be drawn. Raises `Refusal` unless Slicer would draw it where it was."""
        node = self.need(role)
        if role in Inputs.ROLES:
            self.scan(role)
        above = set(ancestors(node))
        if above & set(map(self.node, (*TRANSFORMS, "checked"))) or (above and role not in Inputs.ROLES):
            raise Refusal(_("A volume of this view has been put under a transform. Take it out in the Data module."))
        return node

    def add(self, node: Any, role: str | None = None, on: str = "fixed") -> Any:
        """Put a node, which lies `on` the fixed or the moving scan, in the result's folder, and give it back."""
        if not node.IsA("vtkMRMLTransformNode") and (scan := self.node(on)):
            Spaces.mark(node, scan)
        Folders.join(self.anchor, node)
        if role is not None:
            self.anchor.SetNodeReferenceID(reference(role), node.GetID())
        return node

    def unchanged(self, role: str) -> Image:
        """A view of a volume's voxels, without parent transforms. Raises `Refusal` if it was edited."""
        node = self.need(role)
        if node.GetImageData() is None or not self._matches(role, image := imageOf(node)):
            raise Refusal(_edited())
        return image

    def residual(self, role: str) -> Image | None:
        """The same for the field in the forward or the inverse transform. None if the result is linear."""
        expected = self.affine if role == "forward" else np.linalg.inv(self.affine)
        parts = Transforms.partsOf(self.need(role))
        if parts is None or not np.allclose(parts[0], expected, rtol=0, atol=1e-4) or not self._matches(role, parts[1]):
            raise Refusal(_edited())
        return parts[1]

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
        """Of the two transforms, after the scene was loaded."""
        for node in filter(None, map(self.node, TRANSFORMS)):
            Transforms.interpolateLinearly(node)

    def essentials(self) -> dict[str, Image]:
        """The unchanged images from which all else follows, under the worker's names."""
        fields = {role: field for role in TRANSFORMS if (field := self.residual(role))}
        return fields | {role: self.unchanged(role) for role in (*VOLUMES, *self.report.get("extra_images", ()))}

    def _matches(self, role: str, image: Image | None) -> bool:
        expected = self._record.get("fingerprints", {}).get(role)
        return expected is None or (
            image is not None and np.allclose(fingerprint(image), expected, rtol=1e-7, atol=0.01)
        )


def _missing() -> str:
    return _("That needs a part of this result which was deleted, or never made. Register again to get it.")


def _edited() -> str:
    return _("A volume or transform of this result has been inverted or edited. Undo that, or register again.")
