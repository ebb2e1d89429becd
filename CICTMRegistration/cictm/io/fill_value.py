"""The fill value of a resampled image: what stands where the input has no data. It needs only NumPy."""

import numpy as np

from cictm.errors import InputError

_DARK = 0.1  # of the image's bright end
_BRIGHT_PERCENTILE = 99


def default_fill(voxels: np.ndarray, *, is_label_map: bool) -> float:
    """The fill value for a [z, y, x] image: 0 if that already means "nothing", as in an MRI, and otherwise NaN.

    In a CT, 0 is water, and in a map of p values it is a finding. An image with gaps of its own gets NaN for all.
    """
    if not np.isfinite(voxels).all():
        return np.nan
    background = edge_voxels(voxels)
    if is_label_map:  # its type may have no NaN, so a negative background, such as air in a phantom, goes on
        return min(float(np.percentile(background, 50, method="lower")), 0)
    bright = np.percentile(voxels[::2, ::2, ::2], _BRIGHT_PERCENTILE)
    return 0 if np.median(np.abs(background)) <= _DARK * max(bright, 0) else np.nan


def check_fill(fill: float, dtype: np.dtype) -> None:
    """Refuse a value that the output's type cannot hold."""
    if dtype.kind == "f":
        fits = np.isnan(fill) or abs(fill) <= np.finfo(dtype).max
    else:
        fits = np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max and fill % 1 == 0
    if not fits:
        raise InputError(f"The output holds {dtype.name}, which has no value {fill:g}; choose another --fill.")


def edge_voxels(voxels: np.ndarray) -> np.ndarray:
    """The values along the twelve edges of a [z, y, x] array, which are air even where its faces cut a head."""
    ends = [0, -1]
    edges = (voxels[ends][:, ends], voxels[ends][..., ends], voxels[:, ends][..., ends])
    return np.concatenate([edge.ravel() for edge in edges]).astype(float)
