"""What changed between two scans of one person, with neither reshaped."""

import numpy as np

from cictm.geometry import Volume
from cictm.similarity.pyramid import as_blurred_as

_SHADING_MM = 20  # differences that vary more slowly than this are the scanner's
_FLOOR = 0.3  # added to both before dividing, which keeps the ratio steady in dark regions


def difference(fixed: Volume, moving: Volume, rigid: np.ndarray, brain: Volume) -> Volume:
    """Moving minus fixed, in % of the brain's intensity range, on the grid of the fixed `brain` mask.

    The scans are as they were read, so that regions left out of the registration show too. `rigid` (4×4, LPS mm)
    takes fixed points to moving points. It is 0 outside the brain, and where the moving scan ends.
    """
    grid, first, second = brain.grid, fixed.coarsened(1), moving.coarsened(1)
    inside = (brain.array > 0) & (Volume.coverage(moving.grid).on(grid, rigid).array > 0)
    images = (
        as_blurred_as(first, second.grid, np.linalg.inv(rigid)).on(grid),
        as_blurred_as(second, first.grid, rigid).on(grid, rigid),
    )
    a, b = (_scaled(image.array, inside) for image in images)
    shading = [Volume.from_array(each, grid).coarsened(4).blurred(_SHADING_MM) for each in (a, b)]
    gain = Volume(shading[0].data / shading[1].data.clamp(min=1e-6), shading[0].grid).on(grid, extend=True)
    return Volume.from_array(100 * (b * gain.array - a), grid)


def _scaled(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    dark, bright = np.percentile(values[inside][::7], (3, 95)).astype(np.float32)
    return np.maximum((values - dark) / max(bright - dark, np.float32(1e-30)) + np.float32(_FLOOR), 0) * inside
