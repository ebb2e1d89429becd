"""The maps that describe a mapping: volume change, displacement, and what still does not match."""

import numpy as np
import torch

from cictm.geometry import Volume

_WINDOW_SIGMA_MM = 3
_SAME_CONTRAST = 0.5  # correlation over the brain


def log_jacobian(jacobians: Volume) -> Volume:
    """The log volume ratio from `Volume.jacobians`, positive where the map enlarges. Folds read ln 0.001."""
    return Volume.from_array(np.log(np.maximum(jacobians.array, 1e-3)), jacobians.grid)


def lengths(field: Volume) -> Volume:
    """The length of each vector, in the field's units."""
    vectors = field.data.numpy()
    return Volume.from_array(np.sqrt(np.einsum("i...,i...", vectors, vectors)), field.grid)


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's correlation of two lists of intensities, where neither is missing; 0 if it is undefined."""
    present = np.isfinite(a + b)
    a, b = a[present], b[present]
    return float(np.corrcoef(a, b)[0, 1]) if len(a) > 1 and a.std() * b.std() > 0 else 0.0


def mismatch(first: Volume, second: Volume, inside: np.ndarray) -> Volume:
    """The local contrast of one image that the other does not explain, in % of their range of 0 to 1.

    Both are on one grid, with NaN where they are missing. Only voxels in `inside` (boolean, [z, y, x]) are compared,
    so that the edge of a mask is not taken for anatomy. Local correlation alone would blame flat, noisy tissue.
    """
    weight = inside & np.isfinite(first.array + second.array)
    a, b = (np.where(weight, image.array, np.float32(0)) for image in (first, second))
    products = torch.from_numpy(np.stack([weight.astype(np.float32), a, b, a * a, b * b, a * b]))
    share, *sums = Volume(products, first.grid).blurred(_WINDOW_SIGMA_MM).data.numpy()
    mean_a, mean_b, aa, bb, ab = (total / np.maximum(share, 0.05) for total in sums)
    var_a, var_b, covariance = np.maximum(aa - mean_a**2, 0), np.maximum(bb - mean_b**2, 0), ab - mean_a * mean_b
    if correlation(a[weight], b[weight]) > _SAME_CONTRAST:  # then a sulcus on a gyrus is no match
        covariance = np.maximum(covariance, 0)
    explained = np.minimum(covariance**2 / (var_a * var_b + 1e-10), 1)
    return Volume.from_array(100 * np.sqrt(np.maximum(var_a, var_b) * (1 - explained)), first.grid)
