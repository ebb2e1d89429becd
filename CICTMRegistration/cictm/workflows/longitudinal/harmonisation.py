"""Making two visits alike in shading, tone and sharpness. A difference in any would be matched as one in shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.volume import Volume
from cictm.workflows.longitudinal.visit import MaskedImage, Visit, equalise_rician_floor

_SHADING_MM, _NOISE_MM = 12, 1.0
_FEWEST_SAMPLES, _MOST_SAMPLES = 1000, 200_000
_AXES, _PAIRS = np.eye(3, dtype=int), np.triu_indices(3)


class Harmonised(NamedTuple):
    """`blur_mm` is the σ by which the sharper visit was blurred, along the axis that needed most.

    `contrast` is by what share after's range from dark to bright was wider, at the same brightness. `tone` is how
    much brighter its mid-grey was once dark and bright agree, as a share of that range.
    """

    visits: Sequence[Visit]
    blur_mm: float = 0.0
    contrast: float = 0.0
    tone: float = 0.0


def harmonise_visits(visits: Sequence[Visit], affines: HalfwayAffines, region: Grid) -> Harmonised:
    """Each visit goes half the way in shading and tone. `affines` align the brains inside `region`, a halfway grid."""
    brains = _in_one_shading([visit.brain for visit in visits], affines, region.with_spacing(4))
    if (found := _differences(brains, affines, region.with_spacing(1))) is None:
        return Harmonised(visits)
    spread, brighter = found
    (dark, bright), harmonised, most = brighter.domain, [], 0.0
    greys = np.linspace(dark, bright, 12)
    for (image, inner), (_, skull, noise), frame, sign in zip(brains, visits, affines, (1, -1), strict=True):
        grid = image.grid
        to_axes = np.linalg.inv(grid.direction) @ frame[:3, :3]
        sigmas = np.sqrt(np.maximum(sign * np.diag(to_axes @ spread @ to_axes.T), 0))
        toned = image.array + np.interp(image.array, greys, sign * brighter(greys) / 2)
        skull = skull and MaskedImage(equalise_rician_floor(skull.image.blurred(sigmas), noise), skull.region)
        harmonised.append(Visit(MaskedImage(Volume.from_array(toned, grid).blurred(sigmas), inner), skull, noise))
        most = max(most, float(sigmas.max()))
    _, slope, bend = (brighter.coef / (bright - dark)).tolist()
    return Harmonised(harmonised, most, 2 * slope, -bend)


def _shared(brains: Sequence[MaskedImage], affines: HalfwayAffines, grid: Grid) -> np.ndarray:
    before, after = (brain.region.resample(grid, frame).array for brain, frame in zip(brains, affines, strict=True))
    return before * after


def _in_one_shading(brains: Sequence[MaskedImage], affines: HalfwayAffines, grid: Grid) -> list[MaskedImage]:
    shared = _shared(brains, affines, grid)
    before, after = (
        Volume.from_array(brain.image.coarsened(3).resample(grid, frame).array * shared, grid)
        .blurred(_SHADING_MM)
        .array
        for brain, frame in zip(brains, affines, strict=True)
    )
    gain, harmonised = np.sqrt((np.abs(after) + 1e-4) / (np.abs(before) + 1e-4)), []
    for brain, frame, own in zip(brains, affines, (gain, 1 / gain), strict=True):
        gains = Volume.from_array(own, grid).resample(brain.image.grid, np.linalg.inv(frame), extend=True)
        harmonised.append(MaskedImage(Volume(brain.image.data * gains.data, gains.grid), brain.region))
    return harmonised


def _differences(
    brains: Sequence[MaskedImage], affines: HalfwayAffines, grid: Grid
) -> tuple[np.ndarray, Polynomial] | None:
    """The 3×3 covariance (mm²) of the blur that after has beyond before's, and how much brighter it is at each grey.

    Blurring adds half the covariance times the curvature. Edges that have moved, as in atrophy, add a multiple of the
    slope instead, so that is fitted too, lest it be taken for either. `grid` has 1 mm voxels.
    """
    before, after = (
        brain.image.resample(grid, frame, extend=True).blurred(_NOISE_MM).array
        for brain, frame in zip(brains, affines, strict=True)
    )
    inner = Volume.from_array(_shared(brains, affines, grid), grid).blurred(1).array > 0.9
    voxels = np.argwhere(inner[1:-1, 1:-1, 1:-1]) + 1
    if len(voxels) < _FEWEST_SAMPLES:
        return None
    voxels, mean = voxels[:: 1 + len(voxels) // _MOST_SAMPLES], (before + after) / 2

    def at(step: np.ndarray | int, image: np.ndarray = mean) -> np.ndarray:
        return image[tuple((voxels + np.flip(step)).T)].astype(float)

    grey = at(0)
    slope = np.linalg.norm([at(axis) - at(-axis) for axis in _AXES], axis=0)
    curvatures = [
        (at(u) - 2 * grey + at(-u)) / 2 if u @ v else (at(u + v) - at(u - v) - at(v - u) + at(-u - v)) / 4
        for u, v in zip(_AXES[_PAIRS[0]], _AXES[_PAIRS[1]], strict=True)
    ]
    dark, bright = np.percentile(grey, (0.5, 99)) + np.array([0, 1e-6])
    level = np.interp(grey, (dark, bright), (-1, 1))
    terms = np.array([*curvatures, *(level**power * each for each in (slope, 1) for power in range(3))])
    fitted = np.linalg.lstsq(terms @ terms.T, terms @ (at(0, after) - at(0, before)), rcond=None)[0]
    spread = np.zeros((3, 3))
    spread[_PAIRS] = spread[_PAIRS[::-1]] = fitted[:6]
    return spread, Polynomial(fitted[-3:], domain=(dark, bright))
