"""The images and the report of a registration that has just run."""

import platform
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import nibabel
import numba
import numpy as np
import SimpleITK as sitk
import torch

import cictm
from cictm.files.folder import FORMAT
from cictm.geometry import Frames, Grid, Volume
from cictm.geometry.affines import log_volume, move
from cictm.network import Prediction
from cictm.preprocessing import Brain
from cictm.refinement import Solved
from cictm.results import quality
from cictm.results.review import Review
from cictm.results.verdict import NOTICE, judge


@dataclass(frozen=True)
class Computed:
    """`moving` is the scan as it was read; `brains` are the fixed and the moving one; `record` goes into the report."""

    solved: Solved
    fixed_grid: Grid
    moving: Volume
    brains: tuple[Brain, Brain]
    frames: Frames
    prediction: Prediction | None
    record: dict[str, Any]

    @cached_property
    def review(self) -> Review:
        """The maps and the worst places, with the folds of both directions."""
        (forward, inverse), (forward_jacobians, inverse_jacobians) = self.solved.transforms, self.solved.jacobians
        folded = np.flatnonzero(inverse_jacobians.data[1].numpy() <= 0)
        z, y, x = np.unravel_index(folded, inverse.residual.grid.shape)
        points = move(inverse.residual.grid.matrix, np.column_stack([x, y, z]))
        in_fixed = move(inverse.affine, points + inverse.residual.data.numpy()[:, z, y, x].T)
        return Review(forward, forward_jacobians, self.fixed_grid, *self.brains, in_fixed)

    def image(self, name: str) -> Volume:
        """One of `folder.IMAGES`. Fields are in LPS mm over their own scan; maps are on the fixed grid."""
        forward, inverse = self.solved.transforms
        fixed, moving = self.fixed_grid.without_shear(), self.moving.grid.without_shear()
        makers = {
            "forward": lambda: forward.displacement_on(self.fixed_grid.field_grid()),
            "inverse": lambda: inverse.displacement_on(self.moving.grid.field_grid()),
            "warped": lambda: forward.pull(self.moving, fixed),
            "log_jacobian": lambda: self.review.log_jacobian(fixed),
            "displacement": lambda: self.review.displacement(fixed),
            "fixed_mask": lambda: Volume.from_array(self.brains[0].mask.on(fixed).array > 0.5, fixed),
            "moving_mask": lambda: Volume.from_array(self.brains[1].mask.on(moving).array > 0.5, moving),
        }
        return makers[name]()

    def report(self) -> dict[str, Any]:
        """The content of report.json. It names no file and copies nothing from a header."""
        figures = quality.of_registration(self.solved, self.review, self.brains[1])
        scans = {
            role: {"mask": brain.mask_source, "brain_ml": brain.volume_ml, "template_match": round(brain.pose.score, 3)}
            for role, brain in zip(("fixed", "moving"), self.brains, strict=True)
        }
        verdict, reasons = judge(figures, scans, deformable=self.record["settings"]["method"] in ("refined", "network"))
        raw = self.prediction and quality.of_raw_fields(self.prediction, self.brains[0].mask, self.frames)
        libraries = {module.__name__: str(module.__version__) for module in (cictm, torch, numba, np, nibabel, sitk)}
        return {
            "format": FORMAT,
            "verdict": verdict,
            "reasons": reasons,
            "notice": NOTICE,
            "affine_log_volume": log_volume(self.frames.affine),
            "quality": figures,
            "places": self.review.worst_places(),
            "network_raw": raw,
            **scans,
            **self.record,
            "versions": libraries | {"python": platform.python_version()},
        }
