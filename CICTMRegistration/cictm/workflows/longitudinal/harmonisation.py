"""Harmonising two visits in outline, noise floor, bias field, tone and sharpness.

A difference in any of these would be matched as one in shape. Two masks never quite agree, and a tenth of a millimetre
all around the brain is half a percent of its volume, so visits are compared with no edge that a mask has drawn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from scipy import ndimage

from cictm.geometry.affines import affine, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid, with_rim
from cictm.geometry.volume import Volume
from cictm.preprocessing.brain_extraction import background_level
from cictm.preprocessing.scan import PreprocessedScan, Scan, crop

_SKULL_MM = (6, 22)  # from the brain: the skull's outer part, the scalp, and a little air
_BRIGHT = 0.8  # the intensity of bright tissue; air is 0
_SCALP = 0.2  # the least intensity of scalp
_LEAST_SCALP = 0.1  # the fraction of that shell
_FAINT = 0.05  # below this intensity, a scan was cut out
_RICIAN_FLOOR = 0.12
_BLUR = 0.6  # in voxels. Sampling smooths noise more between voxels than at them, which would bias the fit
_COARSE_BLUR = 0.85  # coarse voxels also alias
_IN_A_HEAD = 0.2  # the level of the blurred mask about 2 mm outside it, to see the cortex end
_IF_STRIPPED = 0.97  # its level 4 to 8 mm inside, by the voxels' size
_SHADING_MM = 12
_NOISE_MM = 1.0
_FEWEST_SAMPLES, _MOST_SAMPLES = 1000, 200_000
_AXES = np.eye(3, dtype=int)
_ROWS, _COLUMNS = np.triu_indices(3)  # the six entries of a symmetric 3×3 matrix


class MaskedImage(NamedTuple):
    """An unmasked image in the scan's own world (LPS mm), and on its grid the `region` (0 or 1) to be matched."""

    image: Volume
    region: Volume


class Visit(NamedTuple):
    """One scan of a longitudinal pair, scaled so that air is near 0 and bright tissue near 0.8."""

    brain: MaskedImage  # with its Rician floor equalised
    skull: MaskedImage | None  # its floor is equalised only after blur matching, or its strong edges would move
    noise: float  # the level that was taken off the air


def prepare_visit(scan: Scan) -> tuple[PreprocessedScan, Visit]:
    """Preprocess a scan as for any registration, and make a `Visit` of its own intensities."""
    brain = scan.preprocess()
    background = background_level(scan.image)
    image = scan.image.coarsened(1)
    inside = brain.mask.resample(image.grid).array > 0.5
    grid, window = crop(image.grid, inside, _SKULL_MM[1] + 2)
    values = image.array[window] - np.float32(background)
    scale = _BRIGHT / max(np.percentile(np.abs(values[inside[window]][::7]), 95), 1e-30)
    noise = float(background * scale) if image.array.min() >= 0 else 0
    head = _smooth(np.clip(values * np.float32(scale), -2, 2), grid)
    shell = _skull_shell(head, brain)
    mask = brain.mask.resample(head.grid)
    if shell is None and brain.mask_source != "stripped":  # the mask may reach beyond where the scan was cut out
        mask = Volume.from_array(mask.array * ndimage.binary_fill_holes(head.blurred(1).array > _FAINT), mask.grid)
    if shell:
        inner = mask.blurred(2.0).array > _IN_A_HEAD
    else:
        inner = mask.blurred(2 * np.clip(grid.spacing, 1, 2)).array > _IF_STRIPPED
    if brain.excluded is not None:
        inner &= brain.excluded.blurred(1).resample(head.grid).array < 0.05
    matched = MaskedImage(equalise_rician_floor(head, noise), Volume.from_array(inner, head.grid))
    return brain, Visit(matched, MaskedImage(head, shell) if shell else None, noise)


def within_both(parts: Sequence[MaskedImage], affines: HalfwayAffines, device: torch.device) -> tuple[Pyramid, Pyramid]:
    """Before's and after's image at 1 and 2 mm on a device, missing outside what their regions have in common."""

    def within(own: MaskedImage, other: MaskedImage, to_other: np.ndarray) -> Pyramid:
        grid = own.region.grid
        weight = Volume(own.region.data * (other.region.resample(grid, to_other).data > 0.5), grid)
        image = Volume(own.image.data * weight.data, grid)
        levels = {}
        for spacing in (1, 2):
            image, weight = image.coarsened(spacing), weight.coarsened(spacing)
            values = (image.data / weight.data).masked_fill(weight.data < 0.5, np.nan)
            levels[spacing] = with_rim(Volume(values, image.grid), np.nan)
        return Pyramid(levels).to(device)

    before, after = parts
    return within(before, after, affines.affine), within(after, before, np.linalg.inv(affines.affine))


def equalise_rician_floor(image: Volume, noise: float) -> Volume:
    """Smoothed intensities above a background of `noise`, as if every scan had the same strong noise.

    Noise adds to a magnitude image in quadrature. That flattens the dark foot of each edge, so that the brain in a
    noisier scan would seem smaller.
    """
    noise = noise if 0 < noise < 0.7 * _RICIAN_FLOOR else 0  # any other background is an offset
    return Volume(((image.data + noise).square() + _RICIAN_FLOOR**2 - noise**2).sqrt() - _RICIAN_FLOOR, image.grid)


def _smooth(values: np.ndarray, grid: Grid) -> Volume:
    """A slightly blurred image, with voxels from 1.5 mm divided by a sinc filter. Trilinear would leave their mark."""
    parts = np.maximum(np.round(grid.spacing + 0.01), 1).astype(int)
    values = Volume.from_array(values, grid).blurred(np.where(parts > 1, _COARSE_BLUR, _BLUR) * grid.spacing).array
    for axis, count in enumerate(parts[::-1]):
        if count > 1:
            from scipy.signal import resample_poly  # slow to import, and most scans never need it

            values = resample_poly(values, count, 1, axis, padtype="edge")
    return Volume.from_array(values, Grid(values.shape, grid.matrix @ affine(1 / parts)))


def _skull_shell(image: Volume, brain: PreprocessedScan) -> Volume | None:
    """A shell around the brain, above a line from brow to nape, since jaw, eyes and neck move. None if it is empty."""
    small = image.coarsened(3)
    away = ndimage.distance_transform_edt(brain.mask.resample(small.grid).array < 0.5, small.grid.spacing[::-1])
    _, back, up = np.moveaxis(apply_affine(np.linalg.inv(brain.mni_affine.matrix), small.grid.voxel_centres()), -1, 0)
    away -= small.grid.spacing.min() / 2
    depth = np.minimum.reduce([away - _SKULL_MM[0], _SKULL_MM[1] - away, up + 15 + 0.35 * back])
    if np.count_nonzero(small.array[depth > 0] > _SCALP) <= _LEAST_SCALP * np.count_nonzero(depth > 0):
        return None
    inside = Volume.from_array(depth, small.grid).resample(image.grid, extend=True).array > 0
    return Volume.from_array(inside, image.grid)


class Harmonised(NamedTuple):
    """Two visits that were made alike, and by how much after differed from before."""

    visits: Sequence[Visit]
    blur_mm: float = 0.0  # the σ by which the sharper visit was blurred, along the axis that needed most
    contrast: float = 0.0  # by what fraction after's range from dark to bright was wider, at the same brightness
    tone: float = 0.0  # how much brighter its mid-grey was once dark and bright agree, as a fraction of that range


def harmonise_visits(visits: Sequence[Visit], affines: HalfwayAffines, region: Grid) -> Harmonised:
    """Take each visit half the way in shading and tone, and blur the sharper, inside `region`, a halfway grid."""
    brains = _equalise_shading([visit.brain for visit in visits], affines, region.with_spacing(4))
    if (found := _differences(brains, affines, region.with_spacing(1))) is None:
        return Harmonised(visits)
    covariance, brighter = found
    dark, bright = brighter.domain
    greys = np.linspace(dark, bright, 12)
    harmonised = []
    blur_mm = 0.0
    for (image, inner), (_, skull, noise), to_scan, sign in zip(brains, visits, affines, (1, -1), strict=True):
        to_axes = np.linalg.inv(image.grid.direction) @ to_scan[:3, :3]
        sigmas = np.sqrt(np.maximum(sign * np.diag(to_axes @ covariance @ to_axes.T), 0))
        toned = image.array + np.interp(image.array, greys, sign * brighter(greys) / 2)
        skull = skull and MaskedImage(equalise_rician_floor(skull.image.blurred(sigmas), noise), skull.region)
        harmonised.append(Visit(MaskedImage(Volume.from_array(toned, image.grid).blurred(sigmas), inner), skull, noise))
        blur_mm = max(blur_mm, float(sigmas.max()))
    _, slope, bend = (brighter.coef / (bright - dark)).tolist()
    return Harmonised(harmonised, blur_mm, contrast=2 * slope, tone=-bend)


def _shared(brains: Sequence[MaskedImage], affines: HalfwayAffines, grid: Grid) -> np.ndarray:
    before, after = (brain.region.resample(grid, to_scan).array for brain, to_scan in zip(brains, affines, strict=True))
    return before * after


def _equalise_shading(brains: Sequence[MaskedImage], affines: HalfwayAffines, grid: Grid) -> list[MaskedImage]:
    """Both brains after a symmetric correction of their differential bias field, estimated on a halfway `grid`."""
    shared = _shared(brains, affines, grid)

    def brightness(brain: MaskedImage, to_scan: np.ndarray) -> np.ndarray:
        image = Volume.from_array(brain.image.coarsened(3).resample(grid, to_scan).array * shared, grid)
        return np.abs(image.blurred(_SHADING_MM).array) + 1e-4

    def scaled(brain: MaskedImage, to_scan: np.ndarray, gain: np.ndarray) -> MaskedImage:
        gains = Volume.from_array(gain, grid).resample(brain.image.grid, np.linalg.inv(to_scan), extend=True)
        return MaskedImage(Volume(brain.image.data * gains.data, gains.grid), brain.region)

    before, after = brains
    gain = np.sqrt(brightness(after, affines.to_moving) / brightness(before, affines.to_fixed))
    return [scaled(before, affines.to_fixed, gain), scaled(after, affines.to_moving, 1 / gain)]


def _differences(
    brains: Sequence[MaskedImage], affines: HalfwayAffines, grid: Grid
) -> tuple[np.ndarray, Polynomial] | None:
    """The 3×3 covariance (mm²) of the blur that after has beyond before's, and how much brighter it is at each grey.

    Blurring adds half the covariance times the curvature. Edges that have moved, as in atrophy, add a multiple of the
    slope instead, so that is fitted too, lest it be taken for either. `grid` has 1 mm voxels.
    """
    before, after = (
        brain.image.resample(grid, to_scan, extend=True).blurred(_NOISE_MM).array
        for brain, to_scan in zip(brains, affines, strict=True)
    )
    inner = Volume.from_array(_shared(brains, affines, grid), grid).blurred(1).array > 0.9
    voxels = np.argwhere(inner[1:-1, 1:-1, 1:-1]) + 1
    if len(voxels) < _FEWEST_SAMPLES:
        return None
    voxels = voxels[:: 1 + len(voxels) // _MOST_SAMPLES]
    mean = (before + after) / 2

    def at(step: np.ndarray | int, image: np.ndarray = mean) -> np.ndarray:
        return image[tuple((voxels + np.flip(step)).T)].astype(float)

    grey = at(0)
    slope = np.linalg.norm([at(axis) - at(-axis) for axis in _AXES], axis=0)
    curvatures = [
        (at(u) - 2 * grey + at(-u)) / 2 if u @ v else (at(u + v) - at(u - v) - at(v - u) + at(-u - v)) / 4
        for u, v in zip(_AXES[_ROWS], _AXES[_COLUMNS], strict=True)
    ]
    dark, bright = np.percentile(grey, (0.5, 99)) + np.array([0, 1e-6])
    level = np.interp(grey, (dark, bright), (-1, 1))
    terms = np.array([*curvatures, *(level**power * each for each in (slope, 1) for power in range(3))])
    fitted = np.linalg.lstsq(terms @ terms.T, terms @ (at(0, after) - at(0, before)), rcond=None)[0]
    covariance = np.zeros((3, 3))
    covariance[_ROWS, _COLUMNS] = covariance[_COLUMNS, _ROWS] = fitted[:6]
    return covariance, Polynomial(fitted[-3:], domain=(dark, bright))
