"""Pairs of held-out scans in the paper's box, and the scores of two fields on one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import torch

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks.config import Box
from cictm.networks.inference import Prediction, network_grid, network_input
from cictm.qc.metrics import raw_field_metrics
from cictm.registration.linear import fit_pair
from cictm_training.data import cache
from cictm_training.data.prepared_cohort import TEMPLATE_KEY, Prepared, scan_file
from cictm_training.scoring.metrics import METRICS, SMALLEST_LABEL_MM3, label_dice


def held_out_pairs(prepared: Prepared, part: str) -> dict[str, list[tuple[Path, Path]]]:
    """The fixed and the moving file of each pair, by kind.

    Every scan is paired with the template. One scan per person is paired with the next person's, in a ring:
    among those with labels, if at least two have them.
    """
    records = prepared.part(part)
    labelled = {record.person: record for record in records if record.labelled}
    people = labelled if len(labelled) > 1 else {record.person: record for record in records}
    ring = [scan_file(prepared.folder, record.key) for record in people.values()]
    template = scan_file(prepared.folder, TEMPLATE_KEY)
    return {
        "scan to scan": list(zip(ring, ring[1:] + ring[:1], strict=True)) if len(ring) > 1 else [],
        "scan to template": [(template, scan_file(prepared.folder, record.key)) for record in records],
    }


@dataclass(frozen=True, eq=False)
class Case:
    """Two scans after the affine fit of the pair. Fields are in mm of the halfway space that `affines` define."""

    fixed: cache.PreparedScan
    moving: cache.PreparedScan
    affines: HalfwayAffines
    box: Box
    to_template: bool = False

    @staticmethod
    def load(fixed: Path, moving: Path, spacing: int = 1) -> "Case":
        """Read and align two prepared scans, to be scored on voxels of `spacing` mm: 1 or 2."""
        fixed_scan, moving_scan = map(cache.load, (fixed, moving))
        affines = fit_pair(fixed_scan.normalised, moving_scan.normalised, rigid=False)
        return Case(fixed_scan, moving_scan, affines, Box(spacing_mm=spacing), to_template=fixed.stem == TEMPLATE_KEY)

    @property
    def grid(self) -> Grid:
        """The paper's box in the halfway space, along the axes of MNI152 (LPS mm)."""
        return network_grid(self.box)

    @cached_property
    def images(self) -> tuple[Volume, Volume]:
        """The fixed and the moving image on `grid`, in [0, 1]."""
        fixed, moving = network_input(*self.pyramids(torch.device("cpu")), self.affines, self.box)
        return Volume(fixed, self.grid), Volume(moving, self.grid)

    def pyramids(self, device: torch.device) -> tuple[Pyramid, Pyramid]:
        """The fixed and the moving scan's images, each in its own world (LPS mm), on a device."""
        return self.fixed.normalised.pyramid.to(device), self.moving.normalised.pyramid.to(device)

    def on_grid(self, fields: Prediction) -> Prediction:
        """Both fields interpolated onto `grid`, on the CPU."""
        return Prediction(*(field.to("cpu").resample(self.grid, extend=True) for field in fields))

    def warped(self, forward: Volume) -> Volume:
        """The moving scan through a field on `grid`, interpolated once. What either scan lacks is black."""
        fixed, moving = (scan.normalised.pyramid.levels[self.box.spacing_mm] for scan in (self.fixed, self.moving))
        warped = moving.resample(self.grid, self.affines.to_moving, forward.data, extend=True).data
        missing = (warped + fixed.resample(self.grid, self.affines.to_fixed, extend=True).data).isnan()
        return Volume(warped.masked_fill(missing, 0), self.grid)

    def score(self, fields: Prediction, metrics: Iterable[str] = METRICS) -> dict[str, float]:
        """Some of `METRICS`, folds and inverse error for two fields on `grid`, and label Dice if both have labels."""
        fixed, _ = self.images
        warped = self.warped(fields.forward)
        similarity = {name: METRICS[name](warped.array, fixed.array) for name in metrics}
        regularity = cast(dict[str, float], raw_field_metrics(fields, self.fixed.mask, self.affines))
        return similarity | regularity | self._label_dice(fields.forward)

    def _label_dice(self, forward: Volume) -> dict[str, float]:
        """Label Dice on the fixed labels' own voxels, over the labels that have 100 mm³ or more in both scans."""
        fixed, moving = self.fixed.labels, self.moving.labels
        if fixed is None or moving is None or not len(labels := np.intersect1d(_large(fixed), _large(moving))):
            return {}
        to_halfway = np.linalg.inv(self.affines.to_fixed)
        vectors = forward.resample(fixed.grid, to_halfway, extend=True).data.numpy()
        halfway = Grid(fixed.grid.shape, to_halfway @ fixed.grid.matrix).voxel_centres() + np.moveaxis(vectors, 0, -1)
        warped = moving.grid.nearest_values(moving.array, apply_affine(self.affines.to_moving, halfway))
        return {"label_dice": label_dice(fixed.array.astype(int), warped.astype(int), labels)}


def _large(labels: Volume) -> np.ndarray:
    values, counts = np.unique(labels.array[labels.array > 0], return_counts=True)
    return values[counts * labels.grid.voxel_volume >= SMALLEST_LABEL_MM3].astype(int)
