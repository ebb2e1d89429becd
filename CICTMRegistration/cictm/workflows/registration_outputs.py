"""The images and the report of a registration that has just run."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import nibabel
import numba
import numpy as np
import SimpleITK as sitk
import torch

import cictm
from cictm.geometry.affines import apply_affine, log_volume
from cictm.geometry.transform import TransformPair
from cictm.geometry.volume import Volume
from cictm.io.result_folder import EXTRA_IMAGES, FORMAT
from cictm.pipeline.stages import Alignment
from cictm.preprocessing.modality import fit_to_template
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import metrics, verdict
from cictm.qc.deformation import DeformationQC
from cictm.qc.maps import difference
from cictm.qc.schema import verdict_of


@dataclass(frozen=True)
class RegistrationOutputs:
    """`scans` are the fixed and the moving one as they were read; `record` goes into the report."""

    alignment: Alignment
    scans: Sequence[Volume]
    record: dict[str, Any]

    @property
    def transforms(self) -> TransformPair:
        """The forward transform, from fixed to moving points in LPS mm, and its inverse."""
        return self.alignment.solved.transforms

    @cached_property
    def deformation_qc(self) -> DeformationQC:
        """The maps and the worst places, with the folds of both directions."""
        solved, (fixed, moving) = self.alignment.solved, self.alignment.brains
        (forward, inverse), (forward_jacobians, inverse_jacobians) = solved.transforms, solved.jacobians
        folded = np.flatnonzero(inverse_jacobians.data[1].numpy() <= 0)
        z, y, x = np.unravel_index(folded, inverse.residual.grid.shape)
        points = apply_affine(inverse.residual.grid.matrix, np.column_stack([x, y, z]))
        in_fixed = apply_affine(inverse.affine, points + inverse.residual.data.numpy()[:, z, y, x].T)
        return DeformationQC(forward, forward_jacobians, self.scans[0].grid, fixed, moving, in_fixed)

    def image(self, name: str) -> Volume:
        """One of `folder.images_of`. Fields are in LPS mm over their own scan; maps are on the fixed grid."""
        (forward, inverse), brains = self.alignment.solved.transforms, self.alignment.brains
        fixed, moving = (scan.grid.without_shear() for scan in self.scans)
        if name in EXTRA_IMAGES and self._change is not None:
            return (
                self.scans[1].resample(fixed, self._change[0]) if name == "rigid" else self._change[1].resample(fixed)
            )
        makers = {
            "forward": lambda: forward.displacement_on(self.scans[0].grid.field_grid()),
            "inverse": lambda: inverse.displacement_on(self.scans[1].grid.field_grid()),
            "warped": lambda: forward.warp(self.scans[1], fixed),
            "log_jacobian": lambda: self.deformation_qc.log_jacobian(fixed),
            "displacement": lambda: self.deformation_qc.displacement(fixed),
            "fixed_mask": lambda: Volume(brains[0].mask.resample(fixed).data.gt_(0.5), fixed),
            "moving_mask": lambda: Volume(brains[1].mask.resample(moving).data.gt_(0.5), moving),
        }
        return makers[name]()

    def voxels_to_make(self) -> int:
        """How many voxels the two saved displacement fields have."""
        return sum(int(scan.grid.field_grid().size.prod()) for scan in self.scans)

    def report(self) -> dict[str, Any]:
        """The content of report.json. It names no file and copies nothing from a header."""
        alignment, (fixed, moving) = self.alignment, self.alignment.brains
        pair_type, prediction = alignment.pair_type, alignment.prediction
        figures = metrics.registration_metrics(alignment.solved, self.deformation_qc, moving)
        findings = {
            "same_person": pair_type.same_person,
            "contrasts_differ": pair_type.contrasts_differ,
            "mirrored": pair_type.mirrored,
            "reshaped": alignment.reshaped,
            "too_large": alignment.too_large,
            "affine_log_volume": log_volume(alignment.affines.affine),
            "quality": figures
            | {name: round(getattr(pair_type, name), 3) for name in ("pattern", "own_pattern", "polarity", "drift_mm")},
            "fixed": scan_report(fixed),
            "moving": scan_report(moving),
            "settings": self.record["settings"],
        }
        return {
            "format": FORMAT,
            **verdict_of(verdict.judge(findings)),
            "notes": list(verdict.notes(findings)),
            "notice": verdict.NOTICE,
            **findings,
            "places": self.deformation_qc.hotspots(),
            "extra_images": list(EXTRA_IMAGES) if self._has_change else [],
            "network_raw": prediction and metrics.raw_field_metrics(prediction, fixed.mask, alignment.affines),
            **self.record,
            "versions": versions(),
        }

    def page(self, report: dict[str, Any]) -> str:
        """The content of report.html."""
        from cictm.reporting import registration_page  # its libraries need not be loaded for the transforms alone

        return registration_page.render(report, self.deformation_qc, self.scans[0], self.scans[1], self._change)

    @property
    def _has_change(self) -> bool:
        """A difference between two contrasts would show the contrasts."""
        return self.alignment.pair_type.same_person and not self.alignment.pair_type.contrasts_differ

    @cached_property
    def _change(self) -> tuple[np.ndarray, Volume] | None:
        rigid = self.alignment.rigid
        if rigid is None or not self._has_change:
            return None
        brains = self.alignment.brains
        return rigid, difference((self.scans[0], self.scans[1]), (brains[0], brains[1]), rigid)


def versions() -> dict[str, str]:
    """Of Python, and of the libraries on which a result depends."""
    libraries = {module.__name__: str(module.__version__) for module in (cictm, torch, numba, np, nibabel, sitk)}
    return libraries | {"python": platform.python_version()}


def scan_report(brain: PreprocessedScan) -> dict[str, Any]:
    """One scan's part of a report."""
    match, stray = fit_to_template(brain.pyramid, brain.points, brain.mni_affine)
    return {
        "mask": brain.mask_source,
        "brain_ml": brain.volume_ml,
        "excluded_ml": brain.excluded_ml,
        "template_match": round(match, 3),
        "stray_pct": round(stray, 1),
        "looks_like": brain.modality.kind,
        "like_t1": round(brain.modality.like_t1, 3),
        "mask_fit": brain.given.outline_fit and round(brain.given.outline_fit, 3),
        "excluded_on_brain": brain.given.excluded_on_brain and round(brain.given.excluded_on_brain, 3),
        "thresholded_masks": list(brain.given.thresholded),
        "empty_masks": list(brain.given.empty),
    }
