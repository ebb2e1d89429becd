"""From a scan as it was read to a brain that is ready to be registered."""

from dataclasses import dataclass, replace

import numpy as np

from cictm.errors import InputError
from cictm.geometry import Grid, Volume
from cictm.preprocessing import intensity
from cictm.preprocessing.appearance import Appearance, appearance
from cictm.preprocessing.gaps import find_gaps
from cictm.preprocessing.mask import background_level, find_brain
from cictm.preprocessing.pose import Pose, brain_pose, coarse_pose, header_pose
from cictm.similarity import Pyramid

_SMALLEST_BRAIN_MM3 = 4000
_CROP_MARGIN_MM = 8
_MOST_EXCLUDED = 0.75  # of the brain: more suggests a brain mask that was given as an exclusion mask


@dataclass(frozen=True, eq=False)
class Brain:
    """One preprocessed scan. It stays in its own world (LPS mm); `pose` says where MNI152 lies in that."""

    pyramid: Pyramid
    mask: Volume  # 0 or 1, on the scan's grid cropped to the brain, and no finer than about 1 mm
    mask_source: str  # given, stripped, deepbet, template or foreground
    points: np.ndarray  # [n, 3], every 4 mm throughout the mask
    pose: Pose
    appearance: Appearance
    excluded: Volume | None  # 0 or 1, on the mask's grid and within the mask
    is_average: bool = False  # its file says so

    def without_surroundings(self) -> "Brain":
        """Missing outside the mask, so that two masks' edges, which never quite agree, do not pull on each other."""
        return replace(self, pyramid=self.pyramid.without(Volume(1 - self.mask.data, self.mask.grid)))

    @property
    def volume_ml(self) -> float:
        """The volume of the mask."""
        return round(_millilitres(self.mask), 1)

    @property
    def excluded_ml(self) -> float:
        """The volume of its part that is left out."""
        return 0.0 if self.excluded is None else round(_millilitres(self.excluded), 2)


def _millilitres(mask: Volume) -> float:
    return int(np.count_nonzero(mask.array)) * mask.grid.voxel_volume / 1000


def preprocess(scan: Volume, role: str, mask: Volume | None = None, exclude: Volume | None = None) -> Brain:
    """Mask, correct, scale and pose a scan.

    `mask` (non-zero is brain) and `exclude` (non-zero counts as missing) may be on any grid in its world.
    """
    given, scan = scan, scan.coarsened(1)
    excluded = None if exclude is None else _excluded(exclude, scan.grid, role)
    background = background_level(scan)
    scan = Volume.from_array(scan.array - np.float32(background), scan.grid)
    start = coarse_pose(scan) if mask is None else None
    if mask is None:
        inside, source = find_brain(scan, start)
    else:
        inside, source = Volume.from_array(mask.array != 0, mask.grid).on(scan.grid).array > 0.5, "given"
    if np.count_nonzero(inside) * scan.grid.voxel_volume < _SMALLEST_BRAIN_MM3:
        cause = "No brain was found in" if mask is None else "The given mask covers almost nothing of"
        raise InputError(f"{cause} the {role}.")

    grid, window = crop(scan.grid, inside, _CROP_MARGIN_MM)
    region = Volume.from_array(inside[window], grid)
    healthy = region if excluded is None else Volume.from_array(inside[window] & ~excluded[window], grid)
    if healthy is not region and healthy.array.sum() < (1 - _MOST_EXCLUDED) * region.array.sum():
        raise InputError(f"The exclusion mask covers most of the brain in the {role}; it must be 0 where to register.")
    image = intensity.scaled(intensity.without_bias(Volume.from_array(scan.array[window], grid), healthy), healthy)
    pyramid, points = Pyramid.of(image, inside[window]), region.on(grid.with_spacing(4)).points(above=0)
    if excluded is not None:
        pyramid = pyramid.without(Volume.from_array(excluded[window], grid))
    start = coarse_pose(image) if start is None else start
    if start is not None and (gaps := find_gaps(region, start)):
        pyramid = pyramid.without(gaps)
    pose = Pose(header_pose(points), score=0.0) if start is None else brain_pose(pyramid, start)
    looks = appearance(
        given, scan.array[window][healthy.array > 0][::29] + background, background, pyramid, pose.matrix
    )
    left_out = None if excluded is None else Volume(region.data - healthy.data, grid)
    return Brain(pyramid, region, source, points, pose, looks, left_out)


def _excluded(exclude: Volume, grid: Grid, role: str) -> np.ndarray:
    """The voxels of `grid` that an exclusion mask touches, as a boolean [z, y, x] array."""
    marked = Volume.from_array(exclude.array != 0, exclude.grid)
    excluded = marked.coarsened(1).on(grid).array > 0.02
    if marked.array.any() and not excluded.any():
        raise InputError(f"The exclusion mask lies outside the {role}; was it drawn on another scan?")
    return excluded


def crop(grid: Grid, inside: np.ndarray, margin_mm: float) -> tuple[Grid, tuple[slice, ...]]:
    """The part of `grid` around a boolean [z, y, x] mask, and the slices that cut it out."""
    spans = np.array([np.flatnonzero(inside.any(axis=others))[[0, -1]] for others in ((0, 1), (0, 2), (1, 2))])
    margin = np.ceil(margin_mm / grid.spacing).astype(int)
    start, stop = np.maximum(spans[:, 0] - margin, 0), np.minimum(spans[:, 1] + 1 + margin, grid.size)
    return grid.window(start, stop), tuple(map(slice, start[::-1], stop[::-1]))
