"""From a scan as it was read to a brain that is ready to be registered."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io.images import Source, read_image, read_scan
from cictm.networks.anatomy import Anatomy
from cictm.preprocessing.brain_extraction import background_level, extract_brain
from cictm.preprocessing.envelope import envelope_of
from cictm.preprocessing.intensity import n4_correct, rescale_intensity
from cictm.preprocessing.missing_anatomy import find_missing_anatomy
from cictm.preprocessing.mni_registration import TemplateAffine, coarse_mni_affine, header_mni_affine, register_to_mni
from cictm.preprocessing.mni_template import mni_template
from cictm.preprocessing.modality import Modality, classify_modality, in_brain_window, is_in_hounsfield_units
from cictm.preprocessing.user_masks import MaskFindings, UserMasks

_SMALLEST_BRAIN_MM3 = 4000
_CROP_MARGIN_MM = 8
_LARGEST_BOX_MM3 = 330**3  # a head with its neck and shoulders fits, and memory stays bounded
_MOST_EXCLUDED = 0.75  # of the brain: more suggests a brain mask that was given as an exclusion mask
_SAMPLE_STRIDE = 29  # a prime, so that the sampled voxels do not line up


class Lesion(NamedTuple):
    """One connected abnormal region: its volume, where most of it lies in plain words, and its centre in LPS mm."""

    ml: float
    place: str
    centre: np.ndarray


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """A brain that is ready to be registered: extracted, bias-corrected and scaled, but not resampled.

    It stays in its own world (LPS mm); `mni_affine` says where MNI152 lies in that.
    """

    pyramid: Pyramid  # missing where it is `excluded`
    unmasked: Pyramid  # the same, with what is excluded
    mask: Volume  # 0 or 1, on the scan's grid cropped to the brain, and no finer than about 1 mm
    mask_source: str  # given, stripped, network, template or foreground
    points: np.ndarray  # [n, 3], every 4 mm throughout the mask
    mni_affine: TemplateAffine
    modality: Modality
    excluded: Volume | None  # for cost-function masking: 0 or 1, on the mask's grid and within the mask
    envelope: Volume  # the mask with its sulci and ventricles closed: 0 or 1, every 2 mm
    given: MaskFindings
    is_mni152: bool
    is_average: bool = False  # its file says so
    anatomy: Anatomy | None = None  # once the anatomy network has run
    lesions: tuple[Lesion, ...] = ()  # that it found, and that are `excluded`
    is_synthetic: bool = False  # its pyramids hold the anatomy network's T1, in place of another contrast

    def without_surroundings(self) -> PreprocessedScan:
        """The brain with all outside its mask missing, so that two masks' unequal edges do not pull on each other."""
        return replace(self, pyramid=self.pyramid.without(Volume(1 - self.mask.data, self.mask.grid)))

    @property
    def volume_ml(self) -> float:
        """The volume of the brain mask."""
        return round(_millilitres(self.mask), 1)

    @property
    def excluded_ml(self) -> float:
        """The volume of the part of the brain mask that is left out of the matching."""
        return 0.0 if self.excluded is None else round(_millilitres(self.excluded), 2)


def _millilitres(mask: Volume) -> float:
    return int(np.count_nonzero(mask.array)) * mask.grid.voxel_volume / 1000


def preprocess(scan: Volume, role: str, mask: Volume | None = None, exclude: Volume | None = None) -> PreprocessedScan:
    """Extract a scan's brain, correct its bias field, scale it to [0, 1] and register it affinely to MNI152.

    `mask` (non-zero is brain) and `exclude` (non-zero counts as missing) may be on any grid in its world (LPS mm).
    `role`, such as "fixed scan", names the scan in errors.
    """
    given = UserMasks.binarised(mask, exclude)
    head = scan.coarsened(1)
    if is_ct := is_in_hounsfield_units(head):
        head = in_brain_window(head)
    background = background_level(head)
    head = Volume.from_array(head.array - np.float32(background), head.grid)
    excluded = given.excluded_voxels(head.grid, role)
    head_affine = coarse_mni_affine(head)
    if given.brain is None:
        inside, source = extract_brain(head, head_affine)
    else:
        inside = given.brain.resample(head.grid).array > 0.5
        source = "given"
    grid, window = _crop_to_brain(head.grid, inside, role, is_given=given.brain is not None)
    cropped = Volume.from_array(head.array[window], grid)
    region = Volume.from_array(inside[window], grid)

    healthy = region if excluded is None else Volume.from_array(inside[window] & ~excluded[window], grid)
    if excluded is not None and healthy.array.sum() < (1 - _MOST_EXCLUDED) * region.array.sum():
        raise InputError(f"The exclusion mask covers most of the brain in the {role}; it must be 0 where to register.")
    image = rescale_intensity(n4_correct(cropped, healthy), healthy)
    unmasked = Pyramid.from_image(image, inside[window])

    points = region.resample(grid.with_spacing(4)).points(above=0)
    envelope = envelope_of(region)
    start = head_affine if given.brain is None else coarse_mni_affine(image)
    if start is not None:
        tissue = region if source == "stripped" else Volume(region.data * (cropped.data != 0), grid)
        if missing := find_missing_anatomy(envelope if tissue is region else envelope_of(tissue), start, tissue):
            unmasked = unmasked.without(missing)
    pyramid = unmasked if excluded is None else unmasked.without(Volume.from_array(excluded[window], grid))
    if start is None:
        mni_affine = TemplateAffine(header_mni_affine(points), score=0.0)
    else:
        mni_affine = register_to_mni(pyramid, start)

    intensities = cropped.array[healthy.array > 0][::_SAMPLE_STRIDE] + background
    modality = classify_modality(scan, intensities, background, pyramid, mni_affine.matrix)
    return PreprocessedScan(
        pyramid=pyramid,
        unmasked=unmasked,
        mask=region,
        mask_source=source,
        points=points,
        mni_affine=mni_affine,
        modality=modality._replace(kind="ct") if is_ct else modality,
        excluded=None if excluded is None else Volume(region.data - healthy.data, grid),
        envelope=envelope,
        given=given.findings(head, head_affine, envelope, mni_affine.matrix),
        is_mni152=mni_template().is_same_as(scan),
    )


def _crop_to_brain(grid: Grid, inside: np.ndarray, role: str, *, is_given: bool) -> tuple[Grid, tuple[slice, ...]]:
    """The part of `grid` around a boolean [z, y, x] brain mask, and its slices, if a brain can have that size."""
    if np.count_nonzero(inside) * grid.voxel_volume < _SMALLEST_BRAIN_MM3:
        cause = "The given mask covers almost nothing of" if is_given else "No brain was found in"
        raise InputError(f"{cause} the {role}.")
    box, window = crop(grid, inside, _CROP_MARGIN_MM)
    if box.size.prod() * box.voxel_volume > _LARGEST_BOX_MM3:
        sides = " x ".join(f"{side:.0f}" for side in box.size * box.spacing - 2 * _CROP_MARGIN_MM)
        subject = f"The given mask of the {role}" if is_given else f"No brain was found in the {role}: what it shows"
        raise InputError(f"{subject} measures {sides} mm, which is far more than a head.")
    return box, window


def crop(grid: Grid, inside: np.ndarray, margin_mm: float) -> tuple[Grid, tuple[slice, ...]]:
    """The part of `grid` around a boolean [z, y, x] mask, and the slices that cut it out."""
    spans = np.array([np.flatnonzero(inside.any(axis=others))[[0, -1]] for others in ((0, 1), (0, 2), (1, 2))])
    margin = np.ceil(margin_mm / grid.spacing).astype(int)
    start = np.maximum(spans[:, 0] - margin, 0)
    stop = np.minimum(spans[:, 1] + 1 + margin, grid.size)
    return grid.window(start, stop), tuple(map(slice, start[::-1], stop[::-1]))


class Scan(NamedTuple):
    """A scan as it was read, in its `role` (such as fixed), with the user's masks on any grid in its world (LPS mm)."""

    role: str
    image: Volume
    mask: Volume | None
    exclude: Volume | None
    is_average: bool = False
    patient: str = ""  # as in `LazyImage`
    brain: PreprocessedScan | None = None

    @staticmethod
    def read(image: Source, role: str, mask: Source | None = None, exclude: Source | None = None) -> Scan:
        """Read a scan and its masks, from paths or images in memory."""

        def read_mask(source: Source | None, kind: str) -> Volume | None:
            return None if source is None else read_image(source, f"{role} {kind}", is_mask=True)

        volume, is_average, patient = read_scan(image, f"{role} scan")
        return Scan(role, volume, read_mask(mask, "mask"), read_mask(exclude, "exclusion mask"), is_average, patient)

    def preprocess(self) -> PreprocessedScan:
        """The scan's brain, ready to be registered. It is computed now, unless `with_preprocessing` has kept it."""
        if self.brain:
            return self.brain
        return replace(preprocess(self.image, f"{self.role} scan", self.mask, self.exclude), is_average=self.is_average)

    def with_preprocessing(self) -> Scan:
        """The scan with its preprocessed `brain` kept, so that it can be registered many times."""
        return self._replace(brain=self.preprocess())
