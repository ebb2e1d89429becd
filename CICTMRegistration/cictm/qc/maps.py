"""QC maps: log-Jacobian, displacement, residual mismatch, and one person's difference image."""

from collections.abc import Sequence

import numpy as np
import torch

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import blurred_like
from cictm.geometry.volume import Volume
from cictm.preprocessing.scan import PreprocessedScan

_WINDOW_SIGMA_MM = 3
_SAME_CONTRAST = 0.5  # correlation over the brain
_BIAS_FIELD_MM = 20  # differences that vary more slowly than this are the scanner's
_FLOOR = 0.3  # added to both scans before dividing, which keeps the ratio steady in dark regions
_UNCHANGED = (0.3, 0.2, 0.12)  # of the intensity range, round by round: only such voxels set scale and bias field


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
    window_weight, *sums = Volume(products, first.grid).blurred(_WINDOW_SIGMA_MM).data.numpy()
    mean_a, mean_b, aa, bb, ab = (total / np.maximum(window_weight, 0.05) for total in sums)
    var_a, var_b = np.maximum(aa - mean_a**2, 0), np.maximum(bb - mean_b**2, 0)
    covariance = ab - mean_a * mean_b
    if correlation(a[weight], b[weight]) > _SAME_CONTRAST:  # then a sulcus on a gyrus is no match
        covariance = np.maximum(covariance, 0)
    explained = np.minimum(covariance**2 / (var_a * var_b + 1e-10), 1)
    return Volume.from_array(100 * np.sqrt(np.maximum(var_a, var_b) * (1 - explained)), first.grid)


def difference(scans: Sequence[Volume], brains: Sequence[PreprocessedScan], rigid: np.ndarray) -> Volume:
    """Moving minus fixed, in % of the brain's intensity range, around both brains in the fixed world.

    The fixed and the moving scan are as they were read, so that regions left out of the registration show too.
    `rigid` (4×4, LPS mm) takes fixed points to moving points. It is 0 outside the brain, and where a scan ends.
    """
    back = np.linalg.inv(rigid)
    fixed_brain, moving_brain = brains
    points = np.concatenate([fixed_brain.points, apply_affine(back, moving_brain.points)])
    grid = fixed_brain.mask.grid.covering(points, margin=4)
    fixed, moving = (scan.coarsened(1) for scan in scans)
    in_view = Volume.coverage(fixed.grid).resample(grid).array > 0
    in_view &= Volume.coverage(moving.grid).resample(grid, rigid).array > 0
    in_fixed = fixed_brain.mask.resample(grid).array > 0.5
    in_moving = moving_brain.mask.resample(grid, rigid).array > 0.5
    both = in_fixed & in_moving & in_view
    shown = both | (in_view & _without_rims(in_fixed ^ in_moving, grid))

    reference = blurred_like(fixed, moving.grid, back).resample(grid)
    dark, bright = np.percentile(reference.array[both][::7], (3, 95)).astype(np.float32)  # a sample is enough
    reference = Volume((reference.data - dark) / max(bright - dark, 1e-30) + _FLOOR, grid)
    aligned = blurred_like(moving, fixed.grid, rigid).resample(grid, rigid)
    return Volume.from_array(100 * (_match_intensities(aligned, reference, both) - reference.array) * shown, grid)


def _without_rims(either: np.ndarray, grid: Grid) -> np.ndarray:
    """The thick parts, such as a resection, of the voxels that only one mask has: not those at the masks' edges."""
    cores = Volume.from_array(either, grid).blurred(3).array > 0.75
    return either & (Volume.from_array(cores, grid).blurred(3).array > 0.02)


def _match_intensities(image: Volume, reference: Volume, inside: np.ndarray) -> np.ndarray:
    """[z, y, x]: an image with the scale, offset and bias field of a `reference`, fitted where they agree."""
    coarse = image.grid.with_spacing(3)
    own, theirs = image.resample(coarse).array, reference.resample(coarse).array
    usable = inside = Volume.from_array(inside, image.grid).resample(coarse).array > 0.99
    gain = np.ones_like(own)
    for limit in (*_UNCHANGED, 0):
        source, target = (np.percentile(values[usable], (15, 85)) for values in (own, theirs / gain))
        slope = np.float32(np.ptp(target) / max(np.ptp(source), 1e-30))
        offset = np.float32(target[0] - slope * source[0])
        scaled = slope * own + offset
        if limit and np.count_nonzero(agreeing := inside & (np.abs(scaled * gain - theirs) < limit)) > 100:
            usable = agreeing
        wanted = Volume.from_array(theirs * usable, coarse).blurred(_BIAS_FIELD_MM).array
        given = Volume.from_array(scaled * usable, coarse).blurred(_BIAS_FIELD_MM).array
        gain = (wanted + 1e-4) / np.maximum(given + 1e-4, 1e-4)
    return (slope * image.array + offset) * Volume.from_array(gain, coarse).resample(image.grid, extend=True).array
