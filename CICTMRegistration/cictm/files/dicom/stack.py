"""Placing DICOM frames on a grid by their positions alone. File names, numbers and slice thickness can mislead."""

import numpy as np

from cictm.errors import InputError
from cictm.files import limits
from cictm.files.dicom.headers import Frame
from cictm.geometry import Grid
from cictm.geometry.affines import affine

_ROUNDING = 1e-3  # of direction cosines and relative pixel sizes, which headers hold as short text
_ROUNDING_MM = 0.2
_SAME_PLACE_MM = 0.01


def is_mosaic(frame: Frame) -> bool:
    """Whether the frame is Siemens' picture of a whole volume, with its slices side by side."""
    return "MOSAIC" in frame.kind


def parallel(one: Frame, other: Frame, tolerance: float = _ROUNDING) -> bool:
    """Whether both have axes, and those are the same."""
    return one.axes is not None and other.axes is not None and np.abs(one.axes - other.axes).max() <= tolerance


def arrange(frames: list[Frame]) -> tuple[list[Frame], Grid]:
    """The frames in the order of z, and their grid in LPS mm. It is sheared if the gantry was tilted."""
    first = frames[0]
    if any(map(is_mosaic, frames)):
        raise InputError("is a DICOM mosaic, as used for fMRI and diffusion; convert it and give one volume as NIfTI")
    if any(frame.header.dtype is None for frame in frames):
        raise InputError("holds colour or one-bit pictures; one real number per voxel is needed")
    size = (*first.header.shape[::-1], len(frames))
    limits.check_size(size)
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
    positions = positions[order]
    step = _even_step(positions, np.diff(heights[order]))
    axes = first.axes / np.linalg.norm(first.axes, axis=1, keepdims=True)
    steps = np.column_stack([*(axes * first.spacing[:, None]), step])
    grid = limits.checked_grid(size, affine(steps, target=positions[0]))
    if np.abs(grid.corners - grid.without_shear().corners).max() < _SAME_PLACE_MM:  # rounding, not tilt
        grid = grid.without_shear()
    return [frames[index] for index in order], grid


def _even_step(positions: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The step, in LPS mm, between [n, 3] ordered positions whose planes are `gaps` mm apart."""
    if repeats := np.count_nonzero(gaps < _SAME_PLACE_MM):
        raise InputError(
            f"has {len(positions)} slices in {len(positions) - repeats} places (several time points or echoes, or "
            "slices exported twice); export the one volume to register"
        )
    expected, step = np.linspace(positions[0], positions[-1], len(positions), retstep=True)
    if np.linalg.norm(positions - expected, axis=1).max() <= min(_ROUNDING_MM, 0.2 * gaps.mean()):
        return np.asarray(step)
    if gaps.max() - gaps.min() < 0.01 * gaps.mean():
        raise InputError("has slices that are shifted sideways against each other; export the scan alone")
    raise InputError(
        f"has missing or unevenly spaced slices ({gaps.min():.3g} to {gaps.max():.3g} mm apart); "
        "export the whole series again"
    )
