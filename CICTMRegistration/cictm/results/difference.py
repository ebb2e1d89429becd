"""What changed between two scans of one person, with neither reshaped."""

import numpy as np

from cictm.geometry import Grid, Volume
from cictm.geometry.affines import move
from cictm.preprocessing import Brain
from cictm.similarity.pyramid import as_blurred_as

_SHADING_MM = 20  # differences that vary more slowly than this are the scanner's
_FLOOR = 0.3  # added to both before dividing, which keeps the ratio steady in dark regions
_UNCHANGED = (0.3, 0.2, 0.12)  # of the intensity range, round by round: only such voxels set scale and shading


def difference(scans: tuple[Volume, Volume], brains: tuple[Brain, Brain], rigid: np.ndarray) -> Volume:
    """Moving minus fixed, in % of the brain's intensity range, around both brains in the fixed world.

    The fixed and the moving scan are as they were read, so that regions left out of the registration show too.
    `rigid` (4×4, LPS mm) takes fixed points to moving points. It is 0 outside the brain, and where a scan ends.
    """
    back = np.linalg.inv(rigid)
    grid = brains[0].mask.grid.covering(np.concatenate([brains[0].points, move(back, brains[1].points)]), margin=4)
    first, second = (scan.coarsened(1) for scan in scans)
    a = as_blurred_as(first, second.grid, back).on(grid)
    b = as_blurred_as(second, first.grid, rigid).on(grid, rigid)
    seen = Volume.coverage(first.grid).on(grid).array * Volume.coverage(second.grid).on(grid, rigid).array > 0
    masks = brains[0].mask.on(grid).array > 0.5, brains[1].mask.on(grid, rigid).array > 0.5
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
    own, theirs = image.on(coarse).array, model.on(coarse).array
    usable = inside = Volume.from_array(inside, image.grid).on(coarse).array > 0.99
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
    return (slope * image.array + offset) * Volume.from_array(gain, coarse).on(image.grid, extend=True).array
