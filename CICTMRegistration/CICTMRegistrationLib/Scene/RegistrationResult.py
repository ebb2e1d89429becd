"""A registration in the scene: adding its nodes, finding them, and noticing when they have been changed since."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from cictm.io.result_folder import EXTRA_IMAGES
from cictm.qc.schema import RegistrationReport
from CICTMRegistrationLib.Scene import Inputs, Overlays, ReportText, Spaces, Transforms
from CICTMRegistrationLib.Scene.Images import Image, footprint, hasFootprint, imageOf, windowOf
from CICTMRegistrationLib.Scene.Result import Result, addTable, underTransformError
from CICTMRegistrationLib.Tasks import UserError

_FORMAT = 2
_RECORD = "CICTM.Record"  # as JSON: format, affine, the scans' footprints and xform codes, the images' fingerprints
_PAGE = "CICTM.Page"  # the content of report.html
_TRANSFORMS = ("forward", "inverse")
_VOLUMES = ("warped", "fixed_mask", "moving_mask")  # with the transforms, all else follows from these


class RegistrationResult(Result[RegistrationReport]):
    """A registration, or the inspection of another program's transform, whose report has only `InspectionFindings`."""

    REPORT_ATTRIBUTE = "CICTM.Report"

    def __init__(self, anchor: Any) -> None:
        super().__init__(anchor)
        record = anchor.GetAttribute(_RECORD)
        self._record: dict[str, Any] = json.loads(record) if record else self._convertFormat1()

    def _convertFormat1(self) -> dict[str, Any]:
        """Its anchor is the warped volume, its report lists no hot spots, and it has no record. Gives an empty one."""
        self._anchorRole = "warped"
        self.report.setdefault("places", [])
        return {"affine": None, "scans": {}, "fingerprints": {}}

    @classmethod
    def create(
        cls,
        images: dict[str, Image],
        answer: dict[str, Any],
        choices: Inputs.Choices,
        scans: dict[str, Image],
        checked: Any = None,
    ) -> "RegistrationResult":
        """Make nodes of a job's `images` and `answer`, in world coordinates, in a new folder.

        `scans` are as the worker got them. `checked` is the transform that was inspected, if this is no registration.
        """
        essential = [role for role in _TRANSFORMS + _VOLUMES + EXTRA_IMAGES if role in images]
        record = {
            "format": _FORMAT,
            "affine": answer["affine"],
            "scans": {role: footprint(scan.grid) for role, scan in scans.items()},
            "xformCodes": {role: Spaces.xformCodes(getattr(choices, role), scan.grid) for role, scan in scans.items()},
            "fingerprints": {role: _fingerprint(images[role]) for role in essential},
        }
        table = addTable(_("CICTM quality"), (_("Figure"), _("Value")), ReportText.registrationRows(answer["report"]))
        table.SetAttribute(_RECORD, json.dumps(record))
        table.SetAttribute(cls.REPORT_ATTRIBUTE, json.dumps(answer["report"]))
        table.SetAttribute(_PAGE, answer.get("page"))
        result = cls(table)
        inputs = {"moving": choices.moving, "fixed": choices.fixed, "checked": checked}
        title = _("CICTM: {moving} to {fixed}") if checked is None else _("CICTM: check of {checked}")
        result._startFolder(title.format(**{role: node and node.GetName() for role, node in inputs.items()}), inputs)
        if checked is None:
            for role, name in (("forward", _("CICTM moving to fixed")), ("inverse", _("CICTM fixed to moving"))):
                result.add(Transforms.addTransform(result._affineOf(role), images.pop(role, None), name), role)
        result._addImages(images, scans["fixed"])
        return result

    def _addImages(self, images: dict[str, Image], fixed: Image) -> None:
        """Each image is taken out of `images` as its node is made, so that not all are in memory twice."""
        window = windowOf(self.node("fixed"))
        addScan = partial(Overlays.addScan, registered=images["displacement"], fixed=fixed, fixedWindow=window)
        warpedName = _("CICTM warped (reshaped, not to be measured on)") if self.hidesChange else _("CICTM warped")
        makers: dict[str, Callable[[Image], Any]] = {
            "warped": partial(addScan, warpedName),
            "rigid": partial(addScan, _("CICTM moved and turned only")),
            "difference": Overlays.addDifference,
            "displacement": Overlays.addDisplacement,
            "log_jacobian": lambda image: Overlays.addLogJacobian(image, self.report["affine_log_volume"]),
            "mismatch": Overlays.addMismatch,
            "folds": Overlays.addFolds,
            "grid": Overlays.addGrid,
            "fixed_mask": lambda image: Overlays.addMask(image, _("CICTM fixed brain mask")),
            "moving_mask": lambda image: Overlays.addMask(image, _("CICTM moving brain mask")),
            "fixed_excluded": lambda image: Overlays.addExcluded(image, _("CICTM left out of fixed")),
            "moving_excluded": lambda image: Overlays.addExcluded(image, _("CICTM left out of moving")),
        }
        for role, make in makers.items():
            if role in images:
                self.add(make(images.pop(role)), role, on="moving" if role.startswith("moving_") else "fixed")

    @property
    def isRegistration(self) -> bool:
        """False for the inspection of another program's transform."""
        return "settings" in self.report

    @property
    def hidesChange(self) -> bool:
        """Whether an intra-subject pair was registered deformably, which takes real change out of a warped image."""
        return self.report.get("same_person", False) and self.report["reshaped"]

    @property
    def affine(self) -> np.ndarray:
        """4×4 from fixed to moving points, in RAS mm."""
        if self._record["affine"] is None:
            raise _missingError()
        return np.array(self._record["affine"])

    def need(self, role: str) -> Any:
        """The node in a role. Raises `UserError` if it was deleted or never made."""
        if node := self.node(role):
            return node
        raise UserError(_("That needs a scan which has been deleted.")) if role in Inputs.ROLES else _missingError()

    def shown(self, role: str) -> Any:
        """The volume in a role, for drawing. Raises `UserError` unless Slicer would draw it where it was."""
        node = self.need(role)
        if role in Inputs.ROLES:
            self.scan(role)
        above = set(Transforms.ancestors(node))
        if above & set(map(self.node, (*_TRANSFORMS, "checked"))) or (above and role not in Inputs.ROLES):
            raise underTransformError()
        return node

    def add(self, node: Any, role: str | None = None, on: str = "fixed") -> Any:
        """Put a node, which lies `on` the fixed or the moving scan, in the result's folder, and give it back."""
        if not node.IsA("vtkMRMLTransformNode") and (scan := self.node(on)):
            Spaces.mark(node, scan)
        self._adopt(node, role)
        return node

    def unchanged(self, role: str) -> Image:
        """A view of a volume's voxels, without parent transforms. Raises `UserError` if it was edited."""
        node = self.need(role)
        if node.GetImageData() is None or not self._matches(role, image := imageOf(node)):
            raise _editedError()
        return image

    def scan(self, role: str) -> Image:
        """A view of the fixed or moving scan's voxels, in the world. Raises `UserError` if it is not where it was.

        A scan that has been put under this result's own transform counts as where it was.
        """
        volume = self.need(role)
        own = self.node("inverse") if role == "fixed" else self.node("forward") or self.node("checked")
        image = volume.GetImageData() and Inputs.inWorld(volume, own)
        expected = self._record["scans"].get(role)
        if image is None or (expected and not hasFootprint(image.grid, expected)):
            raise UserError(_("A scan has been moved since this result was made. Move it back, or register again."))
        return image

    def restoreInterpolation(self) -> None:
        """Make both transforms trilinear again, after the scene was loaded."""
        for node in filter(None, map(self.node, _TRANSFORMS)):
            Transforms.interpolateLinearly(node)

    def essentials(self) -> dict[str, Image]:
        """The images from which all else follows, under the worker's names. Raises `UserError` if one was edited."""
        fields = {role: field for role in _TRANSFORMS if (field := self._residual(role))}
        return fields | {role: self.unchanged(role) for role in (*_VOLUMES, *self.report.get("extra_images", ()))}

    def exportOptions(self) -> dict[str, Any]:
        """What the worker needs beside the `essentials` to write the result's folder."""
        return {
            "affine": self.affine.tolist(),
            "report": self.report,
            "page": self.anchor.GetAttribute(_PAGE) or "",
            "xform_codes": self._record.get("xformCodes", {}),
        }

    def _isUsable(self) -> bool:
        return any(map(self.node, ("fixed", "forward", "displacement")))

    def _affineOf(self, role: str) -> np.ndarray:
        return self.affine if role == "forward" else np.linalg.inv(self.affine)

    def _residual(self, role: str) -> Image | None:
        """A view of the unchanged field in the forward or the inverse transform. None if the result is linear."""
        expected = self._affineOf(role)
        parts = Transforms.partsOf(self.need(role))
        if parts is None or not np.allclose(parts.affine, expected, rtol=0, atol=1e-4):
            raise _editedError()
        if not self._matches(role, parts.residual):
            raise _editedError()
        return parts.residual

    def _matches(self, role: str, image: Image | None) -> bool:
        if (expected := self._record["fingerprints"].get(role)) is None:
            return True
        return image is not None and np.allclose(_fingerprint(image), expected, rtol=1e-7, atol=0.01)


def _fingerprint(image: Image) -> list[float]:
    """Numbers that an edit would change, and that saving and loading the scene does not."""
    total = image.voxels.sum(dtype=float)
    return [float(total if np.isfinite(total) else np.nansum(image.voxels, dtype=float)), *footprint(image.grid)]


def _missingError() -> UserError:
    return UserError(_("That needs a part of this result which was deleted, or never made. Register again to get it."))


def _editedError() -> UserError:
    return UserError(
        _("A volume or transform of this result has been inverted or edited. Undo that, or register again.")
    )
