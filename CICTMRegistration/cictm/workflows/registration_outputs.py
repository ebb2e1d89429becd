"""The images and the report of a registration that has just run."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import nibabel
import numba
import numpy as np
import SimpleITK as sitk
import torch

import cictm
from cictm.geometry.affines import apply_affine, log_volume
from cictm.geometry.transform import TransformPair
from cictm.geometry.volume import Volume
from cictm.io.result_folder import EXCLUSION_MASKS, FORMAT, INTRA_SUBJECT_IMAGES
from cictm.pipeline.stages import Alignment
from cictm.preprocessing.modality import fit_to_template
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import maps, metrics, notes, schema, verdict
from cictm.qc.deformation import DeformationQC
from cictm.registration.fold_test import is_folded


@dataclass(frozen=True)
class RegistrationOutputs:
    """Makes a registration's images, report and page. `scans` are the fixed and the moving one, as they were read."""

    alignment: Alignment
    scans: Sequence[Volume]
    record: schema.RegistrationRecord

    @property
    def transforms(self) -> TransformPair:
        """The forward transform, from fixed to moving points in LPS mm, and its inverse."""
        return self.alignment.solved.transforms

    @cached_property
    def deformation_qc(self) -> DeformationQC:
        """The QC maps and the hot spots, with the folds of both directions."""
        forward, inverse = self.transforms
        jacobians, inverse_jacobians = self.alignment.solved.jacobians
        z, y, x = np.unravel_index(np.flatnonzero(is_folded(inverse_jacobians)), inverse.residual.grid.shape)
        folds = inverse.transform_points(apply_affine(inverse.residual.grid.matrix, np.column_stack([x, y, z])))
        fixed, moving = self.alignment.brains
        return DeformationQC(forward, jacobians, self.scans[0].grid, fixed, moving, inverse_folds=folds)

    def image(self, name: str) -> Volume:
        """One of `result_folder.images_of`. Fields are in LPS mm over their own scan; maps are on the fixed grid."""
        fixed, moving = self.scans
        fixed_brain, moving_brain = self.alignment.brains
        grid = (moving if name.startswith("moving_") else fixed).grid.without_shear()

        def mask_on_grid(mask: Volume | None) -> Volume:
            assert mask, "only a scan of which something was left out has that image"
            return Volume(mask.resample(grid).data.gt_(0.5), grid)

        makers = {
            "forward": lambda: self.transforms.forward.displacement_on(fixed.grid.field_grid()),
            "inverse": lambda: self.transforms.inverse.displacement_on(moving.grid.field_grid()),
            "warped": lambda: self.transforms.forward.warp(moving, grid),
            "log_jacobian": lambda: self.deformation_qc.log_jacobian(grid),
            "displacement": lambda: self.deformation_qc.displacement(grid),
            "fixed_mask": lambda: mask_on_grid(fixed_brain.mask),
            "moving_mask": lambda: mask_on_grid(moving_brain.mask),
            "fixed_excluded": lambda: mask_on_grid(fixed_brain.excluded),
            "moving_excluded": lambda: mask_on_grid(moving_brain.excluded),
            "rigid": lambda: moving.resample(grid, self.alignment.rigid),
            "difference": lambda: self._difference.resample(grid),
        }
        return makers[name]()

    def report(self) -> schema.RegistrationReport:
        """The content of report.json. It names no file and copies nothing from a header."""
        alignment = self.alignment
        pair_type = alignment.pair_type
        fixed, moving = alignment.brains
        findings: schema.RegistrationFindings = {
            "pair": pair_type.kind,
            "same_person": pair_type.same_person,
            "seems_one_person": pair_type.seems_one_person,
            "contrasts_differ": pair_type.contrasts_differ,
            "mirrored": pair_type.mirrored,
            "reshaped": alignment.deformable,
            "too_large": alignment.too_large,
            "affine_log_volume": log_volume(alignment.affines.affine),
            "quality": metrics.registration_metrics(alignment.solved, self.deformation_qc, pair_type),
            "fixed": scan_report(fixed),
            "moving": scan_report(moving),
            "settings": self.record["settings"],
        }
        has_difference = pair_type.same_person and not pair_type.contrasts_differ  # or it would show the contrasts
        extra_images = list(INTRA_SUBJECT_IMAGES) if has_difference else []
        extra_images += [
            name for name, brain in zip(EXCLUSION_MASKS, alignment.brains, strict=True) if brain.excluded_ml
        ]
        prediction = alignment.prediction
        return {
            "format": FORMAT,
            **schema.verdict_of(verdict.judge_registration(findings)),
            "notes": list(notes.registration_notes(findings, has_average=pair_type.has_average)),
            "notice": schema.NOTICE,
            **findings,
            "places": self.deformation_qc.hotspots(),
            "extra_images": extra_images,
            "network_raw": metrics.raw_field_metrics(prediction, fixed.mask, alignment.affines) if prediction else None,
            **self.record,
            "versions": versions(),
        }

    def page(self, report: schema.RegistrationReport) -> str:
        """The content of report.html."""
        from cictm.reporting import registration_page  # its libraries need not be loaded for the transforms alone

        difference = self._difference if "difference" in report["extra_images"] else None
        return registration_page.render(report, self.deformation_qc, self.scans, self.alignment.rigid, difference)

    @cached_property
    def _difference(self) -> Volume:
        assert self.alignment.rigid is not None, "only one person's scans have a difference image"
        return maps.difference(self.scans, self.alignment.brains, self.alignment.rigid)


def versions() -> dict[str, str]:
    """The versions of Python, and of the libraries on which a result depends."""
    libraries = {module.__name__: str(module.__version__) for module in (cictm, torch, numba, np, nibabel, sitk)}
    return libraries | {"python": platform.python_version()}


def scan_report(brain: PreprocessedScan) -> schema.ScanReport:
    """One scan's part of a report."""
    match, stray = fit_to_template(brain.unmasked if brain.lesions else brain.pyramid, brain.points, brain.mni_affine)
    return {
        "mask": brain.mask_source,
        "brain_ml": brain.volume_ml,
        "excluded_ml": brain.excluded_ml,
        "template_match": round(match, 3),
        "stray_pct": round(stray, 1),
        "looks_like": brain.modality.kind,
        "like_t1": round(brain.modality.like_t1, 3),
        "like_own_t1": brain.modality.like_own_t1 and round(brain.modality.like_own_t1, 3),
        "sharpness": round(brain.modality.sharpness, 3),
        "synthetic_t1": brain.is_synthetic,
        "anatomy_confidence": round(brain.anatomy.mean_confidence, 3) if brain.anatomy else None,
        "ventricles_ml": round(brain.anatomy.ventricles_ml, 1) if brain.anatomy else None,
        "lesions": [
            {"ml": lesion.ml, "place": lesion.place, "point_lps": lesion.centre.round(1).tolist()}
            for lesion in brain.lesions
        ],
        "mask_fit": brain.given.outline_fit and round(brain.given.outline_fit, 3),
        "excluded_on_brain": brain.given.excluded_on_brain and round(brain.given.excluded_on_brain, 3),
        "thresholded_masks": list(brain.given.thresholded),
        "empty_masks": list(brain.given.empty),
    }
