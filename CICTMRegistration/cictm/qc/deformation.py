"""Quality control of one deformation, whoever made it: its maps, its folds and its hot spots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import hotspots, maps
from cictm.qc.schema import Hotspot
from cictm.registration.fold_test import is_folded


@dataclass(frozen=True)
class DeformationQC:
    """The QC maps of a transform from fixed to moving points, each made when first needed, in the fixed world (LPS mm).

    `jacobians` are those of `forward`'s residual. `inverse_folds` ([n, 3]) are fixed points at which its inverse folds.
    """

    forward: Transform
    jacobians: Volume
    fixed_grid: Grid
    fixed: PreprocessedScan
    moving: PreprocessedScan | None
    inverse_folds: np.ndarray | None = None

    @cached_property
    def grid(self) -> Grid:
        """Where the metrics are sampled: every 2 mm around the fixed brain."""
        return self.fixed.mask.grid.with_spacing(2)

    @cached_property
    def in_fixed(self) -> np.ndarray:
        """The fixed brain, as a boolean [z, y, x] on `grid`."""
        return self.fixed.mask.resample(self.grid).array > 0.5

    @cached_property
    def compared(self) -> list[Volume]:
        """The preprocessed fixed scan and any warped moving one, on `grid`, with NaN where cut off or excluded."""
        images = [self.fixed.pyramid.levels[2].resample(self.grid, extend=True)]
        if self.moving is not None:
            images.append(self.forward.warp(self.moving.pyramid.levels[2], self.grid, extend=True))
        return images

    @cached_property
    def present(self) -> np.ndarray:
        """Where neither scan is cut off or excluded, as a boolean [z, y, x] on `grid`."""
        return np.isfinite(sum(image.array for image in self.compared))

    def log_jacobian(self, grid: Grid) -> Volume:
        """The residual's log volume ratio, positive where the moving anatomy is larger."""
        return self._log_jacobian.resample(grid)

    def displacement(self, grid: Grid) -> Volume:
        """The residual's length in mm."""
        return self._displacement.resample(grid)

    def mismatch(self, grid: Grid) -> Volume:
        """The local contrast that the other scan does not explain, in % of the intensity range. It needs `moving`."""
        return self._mismatch.resample(grid)

    def registered(self, grid: Grid) -> np.ndarray:
        """The part of the fixed brain in which the scans were compared, as a boolean [z, y, x]."""
        inside = self.fixed.mask.resample(grid).array > 0.5
        if not self.present[self.in_fixed].all():
            inside &= Volume.from_array(self.present, self.grid).resample(grid, extend=True).array > 0.5
        return inside

    @cached_property
    def folds(self) -> Volume | None:
        """An image that is 1 at each folded voxel, on the lattice of the fold test; None if there are none."""
        grid = self.jacobians.grid
        folded = is_folded(self.jacobians)
        if self.inverse_folds is not None:
            indices = np.round(apply_affine(grid.inverse, self.inverse_folds))
            x, y, z = np.clip(indices, 0, grid.size - 1).astype(int).T
            folded[z, y, x] = True
        return Volume.from_array(folded, grid) if folded.any() else None

    def hotspots(self) -> list[Hotspot]:
        """The worst spots: folds, then mismatch, then extreme volume change that is not part of a fold."""
        inside = self.in_fixed & self.present
        found = [] if self.folds is None else hotspots.fold_hotspots(self.folds, self.fixed.mask)
        if self.moving is not None:
            found += hotspots.mismatch_hotspots(self._mismatch, inside)
        if self.folds is not None:
            inside &= self.folds.blurred(3).resample(self.grid).array == 0
        return found + hotspots.volume_change_hotspots(self.log_jacobian(self.grid), inside)

    @cached_property
    def _log_jacobian(self) -> Volume:
        return maps.log_jacobian(self.jacobians)

    @cached_property
    def _displacement(self) -> Volume:
        return maps.lengths(self.forward.residual)

    @cached_property
    def _mismatch(self) -> Volume:
        fixed, warped = self.compared
        return maps.mismatch(fixed, warped, self.in_fixed)
