"""Telling a label map from an image, by its voxels alone."""

import numpy as np

_FEW_VALUES = 8
_SPARSE = 0.003  # share of the voxels: numbered seeds or landmarks, which have no patches either


def looks_like_labels(voxels: np.ndarray) -> bool:
    """Whether a [z, y, x] array holds whole numbers in patches of one value, which interpolation would corrupt.

    In a scan, even one of 8 bits, few neighbours are equal. Zero and the commonest value, its background, are left out.
    """
    rows = voxels[:: 1 + len(voxels) // 64]
    if rows.dtype.kind == "f" and np.any(rows[np.isfinite(rows)] % 1):
        return False
    values, counts = np.unique(rows[:, ::2, ::2], return_counts=True)
    if len(values) <= _FEW_VALUES:  # a mask of scattered voxels has no patches
        return True
    marked = (rows[..., 1:] != values[counts.argmax()]) & (rows[..., 1:] != 0) & np.isfinite(rows[..., 1:])
    return bool(marked.mean() < _SPARSE or (rows[..., 1:] == rows[..., :-1])[marked].mean() > 0.4)
