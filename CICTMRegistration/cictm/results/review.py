"""What can be seen in a mapping from the fixed to the moving scan, whoever made it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cictm.geometry import Grid, Transform, Volume
from cictm.geometry.affines import move
from cictm.preprocessing import Brain
from cictm.results import maps, places


@dataclass(frozen=True)
class Review:
    """`jacobians` are those of `forward`'s residual. All images are in the fixed world, in LPS mm.

    `more_folds` ([n, 3]) are points at which the inverse folds, if there is one.
    """

    forward: Transform
    jacobians: Volume
    fixed_grid: Grid
    fixed: Brain
    moving: Brain | None
    more_folds: np.ndarray

    @cached_property
    def grid(self) -> Grid:
        """Where the figures are sampled: every 2 mm around the fixed brain."""
        return self.fixed.mask.grid.with_spacing(2)

    @cached_property
    def in_fixed(self) -> np.ndarray:
        """Boolean [z, y, x] on `grid`: the fixed brain."""
        return self.fixed.mask.on(self.grid).array > 0.5

    @cached_property
    def compared(self) -> list[Volume]:
        """On `grid`: the preprocessed fixed scan and any warped moving one, NaN where cut off or excluded."""
        images = [self.fixed.pyramid.levels[2].on(self.grid, extend=True)]
        if self.moving is not None:
            images.append(self.forward.pull(self.moving.pyramid.levels[2], self.grid, extend=True))
        return images

    @cached_property
    def present(self) -> np.ndarray:
        """Boolean [z, y, x] on `grid`: where neither scan is cut off or excluded."""
        return np.isfinite(sum(image.array for image in self.compared))

    def log_jacobian(self, grid: Grid) -> Volume:
        """The residual's log volume ratio, positive where the moving anatomy is larger."""
        return self._log_jacobian.on(grid)

    def displacement(self, grid: Grid) -> Volume:
        """The residual's length in mm."""
        return self._displacement.on(grid)

    def mismatch(self, grid: Grid) -> Volume:
        """See `maps.mismatch`. It needs the moving scan."""
        return self._mismatch.on(grid)

    def registered(self, grid: Grid) -> np.ndarray:
        """Boolean [z, y, x]: the part of the fixed brain in which the scans were compared."""
        inside = self.fixed.mask.on(grid).array > 0.5
        if not self.present[self.in_fixed].all():
            inside &= Volume.from_array(self.present, self.grid).on(grid, extend=True).array > 0.5
        return inside

    @cached_property
    def folds(self) -> Volume | None:
        """1 at each folded voxel, on the lattice on which they were sought; None if there are none."""
        grid, folded = self.jacobians.grid, self.jacobians.data[1].numpy() <= 0
        x, y, z = np.clip(np.round(move(grid.inverse, self.more_folds)), 0, grid.size - 1).astype(int).T
        folded[z, y, x] = True
        return Volume.from_array(folded, grid) if folded.any() else None

    def worst_places(self) -> list[places.Place]:
        """Folds, then mismatch, then extreme volume change that is not part of a fold."""
        inside, found = self.in_fixed & self.present, []
        if self.folds is not None:
            found += places.of_folds(self.folds, self.fixed.mask)
        if self.moving is not None:
            found += places.of_mismatch(self._mismatch, inside)
        if self.folds is not None:
            inside &= self.folds.blurred(3).on(self.grid).array == 0
        return found + places.of_volume_change(self.log_jacobian(self.grid), inside)

    @cached_property
    def _log_jacobian(self) -> Volume:
        return maps.log_jacobian(self.jacobians)

    @cached_property
    def _displacement(self) -> Volume:
        return maps.lengths(self.forward.residual)

    @cached_property
    def _mismatch(self) -> Volume:
        return maps.mismatch(self.compared[0], self.compared[1], self.in_fixed)
