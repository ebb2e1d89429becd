"""From a scan as it was read to a brain that is ready to be registered."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io.images import Source, read_image, read_scan
from cictm.preprocessing import intensity
from cictm.preprocessing.brain_extraction import background_level, extract_brain
from cictm.preprocessing.envelope import envelope_of
from cictm.preprocessing.missing_anatomy import find_missing_anatomy
from cictm.preprocessing.mni_registration import TemplateAffine, coarse_mni_affine, header_mni_affine, register_to_mni
from cictm.preprocessing.mni_template import mni_template
from cictm.preprocessing.modality import Modality, classify_modality
from cictm.preprocessing.user_masks import binarised, outline_fit

_SMALLEST_BRAIN_MM3 = 4000
_CROP_MARGIN_MM = 8
_LARGEST_BOX_MM3 = 330**3  # a head with its neck and shoulders fits, and memory stays bounded
_MOST_EXCLUDED = 0.75  # of the brain: more suggests a brain mask that was given as an exclusion mask


@dataclass(frozen=True)
class GivenMasks:
    """What was noticed about the user's masks. A figure is None if there was no such mask, or nothing to judge it by.

    `outline_fit` is that of the brain mask. `excluded_on_brain` is the share of the exclusion mask that lies on the
    brain. `thresholded` names the masks that held probabilities, and `empty` those that held nothing.
    """

    outline_fit: float | None = None
    excluded_on_brain: float | None = None
    thresholded: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """One preprocessed scan. It stays in its own world (LPS mm); `mni_affine` says where MNI152 lies in that."""

    pyramid: Pyramid
    mask: Volume  # 0 or 1, on the scan's grid cropped to the brain, and no finer than about 1 mm
    mask_source: str  # given, stripped, deepbet, template or foreground
    points: np.ndarray  # [n, 3], every 4 mm throughout the mask
    mni_affine: TemplateAffine
    modality: Modality
    excluded: Volume | None  # 0 or 1, on the mask's grid and within the mask
    envelope: Volume  # the mask with its sulci and ventricles closed: 0 or 1, every 2 mm
    given: GivenMasks
    is_mni152: bool
    is_average: bool = False  # its file says so

    def without_surroundings(self) -> PreprocessedScan:
        """Missing outside the mask, so that two masks' edges, which never quite agree, do not pull on each other."""
        return replace(self, pyramid=self.pyramid.without(Volume(1 - self.mask.data, self.mask.grid)))

    @property
    def volume_ml(self) -> float:
        """The volume of the mask."""
        return round(_millilitres(self.mask), 1)

    @property
    def excluded_ml(self) -> float:
        """The volume of its part that is left out."""
        return 0.0 if self.excluded is None else round(_millilitres(self.excluded), 2)


def _millilitres(mask: Volume) -> float:
    return int(np.count_nonzero(mask.array)) * mask.grid.voxel_volume / 1000


def preprocess(scan: Volume, role: str, mask: Volume | None = None, exclude: Volume | None = None) -> PreprocessedScan:
    """Mask, correct, scale and pose a scan.

    `mask` (non-zero is brain) and `exclude` (non-zero counts as missing) may be on any grid in its world.
    """
    original = scan
    background = background_level(scan := scan.coarsened(1))
    scan = Volume.from_array(scan.array - np.float32(background), scan.grid)
    given = {"mask": mask and binarised(mask, is_brain=True), "exclusion mask": exclude and binarised(exclude)}
    mask, exclude = (each and each.volume for each in given.values())
    excluded = None if exclude is None else _excluded(exclude, scan.grid, role)
    scan_mni_affine = coarse_mni_affine(scan)
    inside, source = (
        extract_brain(scan, scan_mni_affine) if mask is None else (mask.resample(scan.grid).array > 0.5, "given")
    )
    if np.count_nonzero(inside) * scan.grid.voxel_volume < _SMALLEST_BRAIN_MM3:
        cause = "No brain was found in" if mask is None else "The given mask covers almost nothing of"
        raise InputError(f"{cause} the {role}.")

    grid, window = crop(scan.grid, inside, _CROP_MARGIN_MM)
    if grid.size.prod() * grid.voxel_volume > _LARGEST_BOX_MM3:
        sides = " x ".join(f"{side:.0f}" for side in grid.size * grid.spacing - 2 * _CROP_MARGIN_MM)
        found = "No brain was found in the {}: what it shows" if mask is None else "The given mask of the {}"
        raise InputError(f"{found.format(role)} measures {sides} mm, which is far more than a head.")
    cropped = Volume.from_array(scan.array[window], grid)
    region = Volume.from_array(inside[window], grid)
    healthy = region if excluded is None else Volume.from_array(inside[window] & ~excluded[window], grid)
    if healthy is not region and healthy.array.sum() < (1 - _MOST_EXCLUDED) * region.array.sum():
        raise InputError(f"The exclusion mask covers most of the brain in the {role}; it must be 0 where to register.")
    image = intensity.rescale_intensity(intensity.n4_correct(cropped, healthy), healthy)
    pyramid = Pyramid.of(image, inside[window])
    if excluded is not None:
        pyramid = pyramid.without(Volume.from_array(excluded[window], grid))
    points = region.resample(grid.with_spacing(4)).points(above=0)
    envelope = envelope_of(region)
    start = scan_mni_affine if mask is None else coarse_mni_affine(image)
    if start is not None:
        shown = region if source == "stripped" else Volume(region.data * (cropped.data.abs() > 0), grid)
        if gaps := find_missing_anatomy(envelope if shown is region else envelope_of(shown), start, shown):
            pyramid = pyramid.without(gaps)
    mni_affine = (
        TemplateAffine(header_mni_affine(points), score=0.0) if start is None else register_to_mni(pyramid, start)
    )
    samples = cropped.array[healthy.array > 0][::29] + background
    noticed = GivenMasks(
        outline_fit=outline_fit(scan, envelope, scan_mni_affine) if mask and scan_mni_affine is not None else None,
        excluded_on_brain=_share_on_brain(exclude, envelope, mni_affine.matrix) if exclude else None,
        thresholded=tuple(name for name, each in given.items() if each and each.thresholded),
        empty=tuple(name for name, each in given.items() if each and not each.volume.array.any()),
    )
    return PreprocessedScan(
        pyramid=pyramid,
        mask=region,
        mask_source=source,
        points=points,
        mni_affine=mni_affine,
        modality=classify_modality(original, samples, background, pyramid, mni_affine.matrix),
        excluded=None if excluded is None else Volume(region.data - healthy.data, grid),
        envelope=envelope,
        given=noticed,
        is_mni152=mni_template().is_same_as(original),
    )


def _excluded(exclude: Volume, grid: Grid, role: str) -> np.ndarray:
    """The voxels of `grid` that a 0-or-1 exclusion mask touches, as a boolean [z, y, x] array."""
    excluded = exclude.coarsened(1).resample(grid).array > 0.02
    if exclude.array.any() and not excluded.any():
        raise InputError(f"The exclusion mask lies outside the {role}; was it drawn on another scan?")
    return excluded


def _share_on_brain(exclude: Volume, envelope: Volume, mni_affine: np.ndarray) -> float | None:
    """Of a 0-or-1 mask: what lies in a brain's `envelope` or, as a cavity may, where the posed template has brain."""
    points = exclude.coarsened(1).points(above=0.02)
    if not len(points):
        return None
    in_envelope = envelope.nearest_values(points) > 0
    in_template = mni_template().distance.nearest_values(apply_affine(np.linalg.inv(mni_affine), points)) < 2
    return float(np.mean(in_envelope | in_template))


def crop(grid: Grid, inside: np.ndarray, margin_mm: float) -> tuple[Grid, tuple[slice, ...]]:
    """The part of `grid` around a boolean [z, y, x] mask, and the slices that cut it out."""
    spans = np.array([np.flatnonzero(inside.any(axis=others))[[0, -1]] for others in ((0, 1), (0, 2), (1, 2))])
    margin = np.ceil(margin_mm / grid.spacing).astype(int)
    start, stop = np.maximum(spans[:, 0] - margin, 0), np.minimum(spans[:, 1] + 1 + margin, grid.size)
    return grid.window(start, stop), tuple(map(slice, start[::-1], stop[::-1]))


class Scan(NamedTuple):
    """`role` is fixed or moving. The masks may be on any grid in the image's world (LPS mm)."""

    role: str
    image: Volume
    mask: Volume | None
    exclude: Volume | None
    is_average: bool = False
    brain: PreprocessedScan | None = None

    @staticmethod
    def read(image: Source, role: str, mask: Source | None = None, exclude: Source | None = None) -> Scan:
        """From paths or images in memory."""

        def read_mask(source: Source | None, kind: str) -> Volume | None:
            return None if source is None else read_image(source, f"{role} {kind}", is_mask=True)

        volume, is_average = read_scan(image, f"{role} scan")
        return Scan(role, volume, read_mask(mask, "mask"), read_mask(exclude, "exclusion mask"), is_average)

    def preprocess(self) -> PreprocessedScan:
        """See `preprocess`."""
        if self.brain:
            return self.brain
        return replace(preprocess(self.image, f"{self.role} scan", self.mask, self.exclude), is_average=self.is_average)

    def with_preprocessing(self) -> Scan:
        """With its `brain`, so that it can be registered many times and is preprocessed once."""
        return self._replace(brain=self.preprocess())
