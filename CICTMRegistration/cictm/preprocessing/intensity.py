"""N4 bias correction and scaling to [0, 1]."""

import numpy as np
import SimpleITK as sitk

from cictm.geometry.volume import Volume
from cictm.io import itk

_N4_SPACING_MM = 6
_N4_ITERATIONS = (15, 15, 10)


def n4_correct(scan: Volume, mask: Volume) -> Volume:
    """`scan` (background zero) divided by the smooth field that N4 fits inside `mask`, which is on its grid."""
    grid = scan.grid.without_shear().with_spacing(_N4_SPACING_MM)
    samples = scan.resample(grid).array
    inside = mask.resample(grid).array > 0.99
    if np.count_nonzero(inside) < 100 or (typical := np.median(samples[inside])) <= 0:
        return scan
    relative = samples / typical
    usable = inside & (relative > 0.15) & (relative < 3)
    image = itk.to_image(np.clip(relative, 0.15, 3), grid)
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations(_N4_ITERATIONS)
    n4.SetNumberOfThreads(1)  # its sums, and so its result, depend on how the work is split
    n4.SetNumberOfWorkUnits(1)
    n4.Execute(image, itk.to_image(usable.astype(np.uint8), grid))
    gain = Volume.from_array(np.exp(-sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image))), grid)
    return Volume.from_array(scan.array * gain.resample(scan.grid, extend=True).array, scan.grid)


def rescale_intensity(scan: Volume, mask: Volume) -> Volume:
    """`scan` scaled to [0, 1] inside `mask`, which is on its grid, and zero outside.

    The extremes are clipped, because a few bright voxels would ruin plain min-max scaling.
    """
    low, bright, high = np.percentile(scan.array[mask.array > 0], (0.01, 95, 99.9)).astype(np.float32)
    high = min(high, low + 2 * (bright - low))
    if high - low <= 0.01 * abs(high):
        return mask  # a uniform object has only its outline to show
    image = np.clip((scan.array - low) / (high - low), 0, 1)
    return Volume.from_array(image * mask.array, scan.grid)
