"""What a header may claim. Every reader passes these checks before it takes memory for voxels."""

import math
from collections.abc import Sequence

import numpy as np

from cictm.errors import InputError
from cictm.geometry.grid import Grid

MOST_VOXELS = 2**30
FEWEST_SLICES = 4
SHORTEST_SIDE_MM = 16
LONGEST_SIDE_MM = 600
FARTHEST_MM = 100_000  # for the coordinates of a point, and for a displacement

IMPOSSIBLE = "has an impossible voxel size or orientation in its header"
NOT_REAL = "holds colours or complex numbers; one real number per voxel is needed"


def no_orientation(reason: str) -> InputError:
    """The refusal of a header without an orientation. A brain does not show which side is left."""
    return InputError(f"does not say which side is left ({reason}); export it again")


def check_size(size: Sequence[int], components: int = 1) -> None:
    """Refuse all but one 3D volume of single values. `size` is (x, y, z, ...) in voxels."""
    described = " x ".join(map(str, size))
    if min([*size, components]) < 1:
        raise InputError("has an impossible size in its header")
    if components > 1:
        raise InputError(f"has {components} values per voxel (colours, vectors or a 4D series); one is needed")
    if any(length != 1 for length in size[3:]):
        raise InputError(f"is a {len(size)}D series ({described}); save the one volume to register as a 3D image")
    if len(size) < 3 or min(size[:3]) < FEWEST_SLICES:
        raise InputError(f"has too few slices ({described}); a 3D image with at least {FEWEST_SLICES} is needed")
    if math.prod(size) > MOST_VOXELS:
        raise InputError(f"is too large ({described}); the limit is {MOST_VOXELS:,} voxels")


def checked_grid(size: Sequence[int], matrix: np.ndarray) -> Grid:
    """The grid of `size` (x, y, z, ...) voxels whose 4×4 `matrix` takes an index to LPS mm, if a head can have it."""
    grid = Grid(tuple(size[2::-1]), matrix)
    check_grid(grid)
    return grid


def check_grid(grid: Grid) -> None:
    """Refuse a grid (LPS mm) that no scan of a head can have."""
    # Beyond a kilometre, float32 no longer tells neighbouring voxels apart. NaN fails this comparison too.
    if not (np.abs(grid.matrix) < 1e6).all() or grid.voxel_volume <= 0.1 * grid.spacing.prod():
        raise InputError(IMPOSSIBLE)
    sides = grid.size * grid.spacing
    if sides.min() < SHORTEST_SIDE_MM or sides.max() > LONGEST_SIDE_MM:
        raise InputError(
            f"measures {' x '.join(f'{side:.3g}' for side in sides)} mm by its header; "
            f"each side must be {SHORTEST_SIDE_MM} to {LONGEST_SIDE_MM} mm"
        )


def check_room(claimed: int, present: int, *, compressed: bool) -> None:
    """Raise EOFError if `present` bytes on disk cannot hold `claimed` bytes of voxels."""
    if claimed > present * (1032 if compressed else 1):  # the best ratio that gzip can reach
        raise EOFError
