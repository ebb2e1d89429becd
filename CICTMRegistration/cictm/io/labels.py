"""Telling a label map from an image, and recovering its whole numbers, by its voxels alone. It needs only NumPy."""

import numpy as np

_FEW_VALUES = 8
_SPARSE = 0.003  # fraction of the voxels: numbered seeds or landmarks, which have no patches either
_EQUAL_NEIGHBOURS = 0.4  # fraction of the marked voxels
_MOST_VALUES = 2**16
_QUANTISATION_STEPS = (2**8 - 1, 2**15 - 1, 2**16 - 1)  # into which nibabel and SPM divide an image's range
_FLOAT_ERROR = 1e-6  # of the range: a header's slope and intercept have single precision
_NEAR = 0.25  # thirds and other plain fractions are farther from a whole number
_BY_CHANCE = 1e-6


def looks_like_labels(voxels: np.ndarray) -> bool:
    """Whether a [z, y, x] array holds whole numbers in patches of one value, which interpolation would corrupt.

    The numbers may be slightly off, as `restore_labels` describes. NaN is left out.
    """
    return _has_patches(voxels) and (voxels.dtype.kind != "f" or _stand_for_integers(_distinct_values(voxels)))


def restore_labels(voxels: np.ndarray) -> np.ndarray:
    """A [z, y, x] label map with the whole numbers that it was meant to hold, in the same type. NaN stays.

    A program that saves floats in an integer type spreads them over that type's range, and stores a slope and an
    intercept, so that 4 reads as 3.9988. An array with no such error, or with true fractions, is returned as it is.
    """
    if voxels.dtype.kind != "f":
        return voxels
    values = _distinct_values(voxels)
    if not np.any(values % 1) or not _stand_for_integers(values):
        return voxels
    restored = np.rint(voxels)
    restored += 0  # turns -0 into 0
    return restored


def _has_patches(voxels: np.ndarray) -> bool:
    """Whether many neighbouring voxels are equal, as in no scan, even of 8 bits. 0 and the background are left out."""
    rows = voxels[:: 1 + len(voxels) // 64]
    values, counts = np.unique(rows[:, ::2, ::2], return_counts=True)
    if len(values) <= _FEW_VALUES:  # a mask of scattered voxels has no patches
        return True
    marked = (rows[..., 1:] != values[counts.argmax()]) & (rows[..., 1:] != 0) & np.isfinite(rows[..., 1:])
    return bool(marked.mean() < _SPARSE or (rows[..., 1:] == rows[..., :-1])[marked].mean() > _EQUAL_NEIGHBOURS)


def _distinct_values(voxels: np.ndarray) -> np.ndarray:
    """The finite values of a [z, y, x] array, sorted. Of more than any atlas has, only the first slices' are given."""
    values = np.empty(0)
    for plane in voxels:
        values = np.union1d(values, np.unique(plane[np.isfinite(plane)]))
        if len(values) > _MOST_VALUES:
            break
    return values


def _stand_for_integers(values: np.ndarray) -> bool:
    """Whether sorted, distinct values are whole, are quantised whole numbers, or are too near them for chance."""
    integers = np.rint(values)
    error = np.abs(values - integers).max(initial=0)
    labels = np.count_nonzero(np.unique(integers))
    if error == 0 or (error < _NEAR and (2 * error) ** labels < _BY_CHANCE):
        return True
    span = integers[-1] - integers[0]
    slack = _FLOAT_ERROR * span
    for steps in _QUANTISATION_STEPS:
        step = span / steps
        if 0 < step <= 1 and error <= step / 2 + slack:
            levels = integers[0] + step * np.rint((values - integers[0]) / step)
            if np.abs(values - levels).max() <= slack:
                return True
    return False
