"""The inversion of a halfway field into a forward and an inverse transform, both tested for folds and repaired."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cictm.errors import NotFiniteError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines, halfway_to_displacement
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.registration.fold_test import repair_folds
from cictm.registration.regularisation import limit_strain

_TAPER_CELLS = 6  # of 2 mm
_ONSETS = (0.8, 0.65, 0.5, 0.35, 0.2)  # below a strain of 1, both halves of the mapping are one-to-one
# Voxels of 1 mm. Two brains take about 6 million in the halfway space, and at any angle under 50 in both fields.
_MOST_IN_REGION = 16e6
_MOST_IN_FIELDS = 55e6


class SolvedPair(NamedTuple):
    """Both transforms of a registration and the `Volume.jacobians` of their residuals, on the CPU."""

    transforms: TransformPair
    jacobians: tuple[Volume, ...]
    repairs: int = 0  # rounds of local repair
    retries: int = 0  # how often the entire field had to be relaxed further

    @staticmethod
    def linear(affine: np.ndarray) -> "SolvedPair":
        """An affine from fixed to moving points (LPS mm) as a result with no residual."""
        transforms = TransformPair(Transform.linear(affine), Transform.linear(np.linalg.inv(affine)))
        return SolvedPair(transforms, tuple(transform.residual.jacobians() for transform in transforms))


def solve_transform_pair(
    field: Volume, affines: HalfwayAffines, fixed_lattice: Grid, moving_lattice: Grid
) -> SolvedPair:
    """Solve each direction at the voxels of the lattice that it will be saved on, and repair any folds.

    `field` is a halfway field in mm, on a grid along the world's axes. A few folds are repaired where they are. If
    there are many, or they resist, the field is relaxed further and solved again, which keeps the inverse true.

    Raises:
        NotFiniteError: If the field holds NaN or infinity, which no repair would remove.
    """
    if not field.data.isfinite().all():
        raise NotFiniteError("The warp between these scans has values that are not numbers; try the method affine.")
    field = _tapered(field)
    repairs = 0
    for onset in _ONSETS:
        limit_strain(field, onset)
        fine = field.resample(field.grid.with_spacing(1), extend=True)  # as the optimiser saw it between its cells
        residuals = [
            halfway_to_displacement(fine, sign, to_scan, _residual_lattice(fine.grid, to_scan, lattice))
            for sign, to_scan, lattice in zip((1, -1), affines, (fixed_lattice, moving_lattice), strict=True)
        ]
        jacobians = [residual.jacobians() for residual in residuals]
        rounds, repaired = zip(*map(repair_folds, residuals, jacobians), strict=True)
        repairs += max(rounds)
        if all(repaired):
            break
    forward, inverse = (residual.to("cpu") for residual in residuals)
    transforms = TransformPair(Transform(affines.affine, forward), Transform(np.linalg.inv(affines.affine), inverse))
    return SolvedPair(transforms, tuple(each.to("cpu") for each in jacobians), repairs, _ONSETS.index(onset))


def fits_in_memory(region: Grid, affines: HalfwayAffines, lattices: Sequence[Grid]) -> bool:
    """Whether a warp of a halfway `region`, and its fields on the fixed and the moving lattice, are small enough."""
    in_fields = sum(_residual_lattice(region, *side).size.prod() for side in zip(affines, lattices, strict=True))
    return region.size.prod() * region.voxel_volume <= _MOST_IN_REGION and in_fields <= _MOST_IN_FIELDS


def _residual_lattice(region: Grid, to_scan: np.ndarray, lattice: Grid) -> Grid:
    """The window of a `lattice` in a scan's world that holds a halfway `region`, which `to_scan` (4×4) takes there."""
    return lattice.covering(apply_affine(to_scan, region.corners), margin=1)


def _tapered(field: Volume) -> Volume:
    """The field at 2 mm on a larger grid, fading to zero in the added border."""
    core = field.grid.with_spacing(2)
    wide = field.resample(core.window([-_TAPER_CELLS] * 3, core.size + _TAPER_CELLS), extend=True)
    for dim, size in enumerate(wide.grid.shape, start=1):
        depth = np.minimum(np.arange(size), np.arange(size)[::-1])
        fade = wide.data.new_tensor(np.minimum(depth / _TAPER_CELLS, 1))
        wide.data.mul_(fade.reshape([-1 if axis == dim else 1 for axis in range(4)]))
    return wide
