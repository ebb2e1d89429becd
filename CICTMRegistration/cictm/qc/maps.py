"""The maps that describe a mapping: volume change, displacement, and what still does not match."""

import numpy as np
import torch

from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import as_blurred_as
from cictm.geometry.volume import Volume
from cictm.preprocessing.scan import PreprocessedScan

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


_SHADING_MM = 20  # differences that vary more slowly than this are the scanner's
_FLOOR = 0.3  # added to both before dividing, which keeps the ratio steady in dark regions
_UNCHANGED = (0.3, 0.2, 0.12)  # of the intensity range, round by round: only such voxels set scale and shading


def difference(
    scans: tuple[Volume, Volume], brains: tuple[PreprocessedScan, PreprocessedScan], rigid: np.ndarray
) -> Volume:
    """Moving minus fixed, in % of the brain's intensity range, around both brains in the fixed world.

    The fixed and the moving scan are as they were read, so that regions left out of the registration show too.
    `rigid` (4×4, LPS mm) takes fixed points to moving points. It is 0 outside the brain, and where a scan ends.
    """
    back = np.linalg.inv(rigid)
    grid = brains[0].mask.grid.covering(
        np.concatenate([brains[0].points, apply_affine(back, brains[1].points)]), margin=4
    )
    first, second = (scan.coarsened(1) for scan in scans)
    a = as_blurred_as(first, second.grid, back).resample(grid)
    b = as_blurred_as(second, first.grid, rigid).resample(grid, rigid)
    seen = (
        Volume.coverage(first.grid).resample(grid).array * Volume.coverage(second.grid).resample(grid, rigid).array > 0
    )
    masks = brains[0].mask.resample(grid).array > 0.5, brains[1].mask.resample(grid, rigid).array > 0.5
    both = masks[0] & masks[1] & seen

    dark, bright = np.percentile(a.array[both][::7], (3, 95)).astype(np.float32)
    a = Volume((a.data - dark) / max(bright - dark, 1e-30) + _FLOOR, grid)
    shown = both | (seen & _without_rims(masks[0] ^ masks[1], grid))
    return Volume.from_array(100 * (_matched(b, a, both) - a.array) * shown, grid)


def _without_rims(either: np.ndarray, grid: Grid) -> np.ndarray:
    """Of the voxels that only one mask has, those in a thick part, such as a resection, and not at the masks' edges."""
    cores = Volume.from_array(either, grid).blurred(3).array > 0.75
    return either & (Volume.from_array(cores, grid).blurred(3).array > 0.02)


def _matched(image: Volume, model: Volume, inside: np.ndarray) -> np.ndarray:
    """[z, y, x]: an image with the scale, offset and shading of a `model` on its grid, fitted where they agree."""
    coarse = image.grid.with_spacing(3)
    own, theirs = image.resample(coarse).array, model.resample(coarse).array
    usable = inside = Volume.from_array(inside, image.grid).resample(coarse).array > 0.99
    gain = np.ones_like(own)
    for limit in (*_UNCHANGED, 0):
        source, target = (np.percentile(values[usable], (15, 85)) for values in (own, theirs / gain))
        slope = np.float32(np.ptp(target) / max(np.ptp(source), 1e-30))
        offset = np.float32(target[0] - slope * source[0])
        scaled = slope * own + offset
        if limit and np.count_nonzero(agreeing := inside & (np.abs(scaled * gain - theirs) < limit)) > 100:
            usable = agreeing
        sums = [Volume.from_array(each * usable, coarse).blurred(_SHADING_MM).array for each in (theirs, scaled)]
        gain = (sums[0] + 1e-4) / np.maximum(sums[1] + 1e-4, 1e-4)
    return (slope * image.array + offset) * Volume.from_array(gain, coarse).resample(image.grid, extend=True).array
