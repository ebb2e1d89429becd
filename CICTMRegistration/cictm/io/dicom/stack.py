"""Placing DICOM frames on a grid by their positions. File names, numbers and slice thickness can mislead."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.io import limits
from cictm.io.dicom.headers import Frame

_ROUNDING = 1e-3  # of direction cosines and relative pixel sizes, which headers hold as short text
_ROUNDING_MM = 0.2
_SAME_POSITION_MM = 0.01
_SLAB_GAPS = 3  # this many wide gaps in a row are a slab with a spacing of its own, as in a head CT
_ROOM_FOR_A_SLICE = 1.75  # a missing slice doubles a gap, less rounding
_WIDEST_UNEVEN_GAP_MM = 12  # the thickest slices are 10 mm
_MOST_UPSAMPLING = 4


class Stack(NamedTuple):
    """A series' `frames` in the order of the z of its `grid` (LPS mm), which is sheared if the gantry was tilted.

    `z_indices` are where unevenly spaced frames lie along that z, in voxels. They are None if each frame is one slice.
    """

    frames: list[Frame]
    grid: Grid
    z_indices: np.ndarray | None


def is_mosaic(frame: Frame) -> bool:
    """Whether the frame is Siemens' picture of a whole volume, with its slices side by side."""
    return "MOSAIC" in frame.kind


def parallel(one: Frame, other: Frame, tolerance: float = _ROUNDING) -> bool:
    """Whether two frames have axes, and the same ones."""
    return one.axes is not None and other.axes is not None and np.abs(one.axes - other.axes).max() <= tolerance


def arrange(frames: list[Frame]) -> Stack:
    """Put the frames in order, and find an evenly spaced grid from the first to the last."""
    first = frames[0]
    if any(map(is_mosaic, frames)):
        raise InputError("is a DICOM mosaic, as used for fMRI and diffusion; convert it and give one volume as NIfTI")
    if any(frame.header.dtype is None for frame in frames):
        raise InputError("holds colour or one-bit pictures; one real number per voxel is needed")
    limits.check_size((*first.header.shape[::-1], len(frames)))
    if first.axes is None or any(frame.axes is None or frame.position is None for frame in frames):
        raise limits.no_orientation("its DICOM slices lack their position or orientation")
    if first.spacing is None or any(frame.spacing is None for frame in frames):
        raise InputError("does not say how large its pixels are; export it again")
    positions, spacings = (np.array([getattr(frame, name) for frame in frames]) for name in ("position", "spacing"))
    square = np.allclose(first.axes @ first.axes.T, np.eye(2), rtol=0, atol=0.02)
    if not (square and np.isfinite(positions).all() and (spacings > 0).all()):
        raise InputError(limits.IMPOSSIBLE)
    if not all(parallel(frame, first) for frame in frames):
        raise InputError("has slices that are not parallel, as a localiser has; a 3D scan is needed")
    if any(frame.header.shape != first.header.shape for frame in frames) or not np.allclose(
        spacings, first.spacing, rtol=_ROUNDING
    ):
        raise InputError("has slices of different sizes in one series; export the scan alone")

    heights = positions @ np.cross(*first.axes)
    order = np.argsort(heights)
    frames = [frames[index] for index in order]
    positions = positions[order]
    z_indices = _uneven_z_indices(frames, positions, heights[order])
    depth = len(frames) if z_indices is None else round(z_indices[-1]) + 1
    size = (*first.header.shape[::-1], depth)
    limits.check_size(size)
    axes = first.axes / np.linalg.norm(first.axes, axis=1, keepdims=True)
    steps = np.column_stack([*(axes * first.spacing[:, None]), (positions[-1] - positions[0]) / (depth - 1)])
    grid = limits.checked_grid(size, affine(steps, target=positions[0]))
    if np.abs(grid.corners - grid.without_shear().corners).max() < _SAME_POSITION_MM:  # rounding, not tilt
        grid = grid.without_shear()
    return Stack(frames, grid, z_indices)


def _uneven_z_indices(frames: list[Frame], positions: np.ndarray, heights: np.ndarray) -> np.ndarray | None:
    """`Stack.z_indices` for ordered frames at [n, 3] `positions` (LPS mm), and `heights` mm along their normal."""
    gaps = np.diff(heights)
    if repeats := np.count_nonzero(gaps < _SAME_POSITION_MM):
        raise InputError(
            f"has {len(positions)} slices in {len(positions) - repeats} places (several time points or echoes, or "
            "slices exported twice); export the one volume to register"
        )

    def lie_at(fractions: np.ndarray) -> bool:
        """Whether the frames are at these fractions of the straight way from the first to the last."""
        expected = positions[0] + np.outer(fractions, positions[-1] - positions[0])
        return bool(np.linalg.norm(positions - expected, axis=1).max() <= min(_ROUNDING_MM, 0.2 * gaps.mean()))

    if lie_at(np.linspace(0, 1, len(frames))):
        return None
    length = heights[-1] - heights[0]
    fractions = (heights - heights[0]) / length
    if not lie_at(fractions):
        raise InputError("has slices that are shifted sideways against each other; export the scan alone")
    if _has_holes(gaps) or _skips_numbers(frames, gaps):
        raise InputError(
            f"has missing slices (the others are {gaps.min():.3g} to {gaps.max():.3g} mm apart); "
            "export the whole series again"
        )
    spacing = max(np.quantile(gaps, 0.25, method="lower"), gaps.mean() / _MOST_UPSAMPLING)  # that of the thin slices
    return fractions * max(round(length / spacing), len(gaps))


def _has_holes(gaps: np.ndarray) -> bool:
    """Whether any of the gaps, in mm between ordered slices, has room for another slice at the spacing around it."""
    around = ndimage.grey_opening(gaps, _SLAB_GAPS, mode="reflect")
    return bool((gaps > _ROOM_FOR_A_SLICE * around).any() or gaps.max() > _WIDEST_UNEVEN_GAP_MM)


def _skips_numbers(frames: list[Frame], gaps: np.ndarray) -> bool:
    """Whether the instance numbers run along the ordered frames, and skip some at a gap that has room for those."""
    steps = np.diff(np.array([frame.header.instance_number for frame in frames], float))
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    spanned = np.abs(steps) / np.abs(steps).min()
    return bool(((spanned > 1) & (gaps / spanned > gaps.min() * _ROOM_FOR_A_SLICE / 2)).any())
