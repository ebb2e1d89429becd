"""Noticing an input that lies on the target scan already, such as an MNI atlas that is sent into MNI space."""

import numpy as np

from cictm import resources
from cictm.applying.way import Way
from cictm.files.reading import read_grid
from cictm.geometry import Grid
from cictm.labelmaps import MOST_OUTSIDE

_CLEARLY_MORE = 3  # times as much outside one brain as outside the other
_UNRELATED, _ON_LATTICE, _SAME = range(3)


def doubt(way: Way) -> str:
    """The notice for such an input."""
    remedy = "leave out --inverse" if way.source == "fixed" else "add --inverse"
    return (
        f"This is probably the wrong direction: the input seems to lie on the {way.target} scan already. "
        f"To carry it in the other direction, {remedy}."
    )


def fits_target_better(grid: Grid, points: np.ndarray, way: Way) -> bool:
    """Whether an image on `grid`, which marks a sample of [n, 3] `points` (LPS mm), seems to belong to the target scan.

    An image that was made on a scan has that scan's voxels, and labels of a brain lie on that brain.
    """
    kinship = _kinship(grid, way.target_grid) - _kinship(grid, way.source_grid)
    if kinship < 0 or not len(points):
        return kinship > 0
    off_source = np.mean(~way.source_brain.is_near(points))
    off_target = np.mean(~way.target_brain.is_near(points))
    if kinship > 0:
        return bool(off_target <= MOST_OUTSIDE + _CLEARLY_MORE * off_source)
    return bool(off_source > MOST_OUTSIDE + _CLEARLY_MORE * off_target)


def leads_into_mni(way: Way) -> bool:
    """Whether the target scan has the grid of the bundled template, and the source scan does not."""
    template = read_grid(resources.TEMPLATE, "template")
    return _kinship(way.target_grid, template) == _SAME and _kinship(way.source_grid, template) != _SAME


def _kinship(grid: Grid, scan: Grid) -> int:
    """Whether `grid` is the scan's, or has its voxel centres on the scan's, as after cropping or flipping."""
    if grid.shape == scan.shape and np.allclose(grid.corners, scan.corners, rtol=0, atol=0.01):
        return _SAME
    to_index = scan.inverse @ grid.matrix
    return _ON_LATTICE if np.allclose(to_index, np.rint(to_index), rtol=0, atol=1e-3) else _UNRELATED
