"""What can be seen in a mapping from the fixed to the moving scan, whoever made it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import hotspots as places
from cictm.qc import maps


@dataclass(frozen=True)
class DeformationQC:
    """`jacobians` are those of `forward`'s residual. All images are in the fixed world, in LPS mm.

    `more_folds` ([n, 3]) are points at which the inverse folds, if there is one.
    """

    forward: Transform
    jacobians: Volume
    fixed_grid: Grid
    fixed: PreprocessedScan
    moving: PreprocessedScan | None
    more_folds: np.ndarray

    @cached_property
    def grid(self) -> Grid:
        """Where the figures are sampled: every 2 mm around the fixed brain."""
        return self.fixed.mask.grid.with_spacing(2)

    @cached_property
    def in_fixed(self) -> np.ndarray:
        """Boolean [z, y, x] on `grid`: the fixed brain."""
        return self.fixed.mask.resample(self.grid).array > 0.5

    @cached_property
    def compared(self) -> list[Volume]:
        """On `grid`: the preprocessed fixed scan and any warped moving one, NaN where cut off or excluded."""
        images = [self.fixed.pyramid.levels[2].resample(self.grid, extend=True)]
        if self.moving is not None:
            images.append(self.forward.warp(self.moving.pyramid.levels[2], self.grid, extend=True))
        return images

    @cached_property
    def present(self) -> np.ndarray:
        """Boolean [z, y, x] on `grid`: where neither scan is cut off or excluded."""
        return np.isfinite(sum(image.array for image in self.compared))

    def log_jacobian(self, grid: Grid) -> Volume:
        """The residual's log volume ratio, positive where the moving anatomy is larger."""
        return self._log_jacobian.resample(grid)

    def displacement(self, grid: Grid) -> Volume:
        """The residual's length in mm."""
        return self._displacement.resample(grid)

    def mismatch(self, grid: Grid) -> Volume:
        """See `maps.mismatch`. It needs the moving scan."""
        return self._mismatch.resample(grid)

    def registered(self, grid: Grid) -> np.ndarray:
        """Boolean [z, y, x]: the part of the fixed brain in which the scans were compared."""
        inside = self.fixed.mask.resample(grid).array > 0.5
        if not self.present[self.in_fixed].all():
            inside &= Volume.from_array(self.present, self.grid).resample(grid, extend=True).array > 0.5
        return inside

    @cached_property
    def folds(self) -> Volume | None:
        """1 at each folded voxel, on the lattice on which they were sought; None if there are none."""
        grid, folded = self.jacobians.grid, self.jacobians.data[1].numpy() <= 0
        x, y, z = np.clip(np.round(apply_affine(grid.inverse, self.more_folds)), 0, grid.size - 1).astype(int).T
        folded[z, y, x] = True
        return Volume.from_array(folded, grid) if folded.any() else None

    def hotspots(self) -> list[places.Hotspot]:
        """Folds, then mismatch, then extreme volume change that is not part of a fold."""
        inside, found = self.in_fixed & self.present, []
        if self.folds is not None:
            found += places.fold_hotspots(self.folds, self.fixed.mask)
        if self.moving is not None:
            found += places.mismatch_hotspots(self._mismatch, inside)
        if self.folds is not None:
            inside &= self.folds.blurred(3).resample(self.grid).array == 0
        return found + places.volume_change_hotspots(self.log_jacobian(self.grid), inside)

    @cached_property
    def _log_jacobian(self) -> Volume:
        return maps.log_jacobian(self.jacobians)

    @cached_property
    def _displacement(self) -> Volume:
        return maps.lengths(self.forward.residual)

    @cached_property
    def _mismatch(self) -> Volume:
        return maps.mismatch(self.compared[0], self.compared[1], self.in_fixed)
