"""The people that the anatomy network learns from: their scans, preprocessed once and kept in 8 bits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io.atomic import atomic_write
from cictm.io.images import read_image
from cictm.io.scan_table.record import ScanRecord
from cictm.networks.anatomy import GRID
from cictm.preprocessing.brain_extraction import background_level
from cictm.preprocessing.scan import PreprocessedScan, preprocess
from cictm.workflows.batch.fingerprints import cache_key

# Label numbers of the MICCAI 2012 protocol, with DLMUSE's lobes of white matter.
LATERAL_VENTRICLES = (51, 52)
VENTRICLES = (4, 11, 49, 50, *LATERAL_VENTRICLES)
WHITE_MATTER = (44, 45, *range(81, 96))
CORTEX = tuple(range(100, 208))

_BRIGHTEST_IN_HEAD = 2.0  # where the brain's own range ends at 1


class TissueLevels(NamedTuple):
    """The median intensity of each tissue in one image."""

    fluid: float
    grey: float
    white: float


class Quantised(NamedTuple):
    """An image from 0 to `top` as [z, y, x] bytes on a grid in the subject's world (LPS mm)."""

    voxels: np.ndarray
    grid: Grid
    top: float = 1.0

    def volume(self) -> Volume:
        """The image in float32."""
        return Volume(torch.from_numpy(self.voxels)[None] * (self.top / 255), self.grid)


@dataclass(frozen=True, eq=False)
class Subject:
    """One person's images, all in one world (LPS mm), to which `mni_affine` (4×4) takes MNI152.

    `images` are preprocessed brains: the T1 first, then any other contrasts. `head` is the unstripped T1 on the same
    scale of intensities. `labels` holds the number of the region at each voxel.
    """

    mni_affine: np.ndarray
    images: Sequence[Quantised]
    mask: Quantised
    head: Quantised | None
    lesion: Quantised | None
    labels: Volume | None

    def labels_at(self, points: np.ndarray) -> np.ndarray:
        """The nearest voxel's label at [..., 3] points of MNI152 (LPS mm)."""
        assert self.labels is not None
        indices = np.rint(apply_affine(self.labels.grid.inverse @ self.mni_affine, points))
        x, y, z = np.moveaxis(np.clip(indices, 0, self.labels.grid.size - 1).astype(int), -1, 0)
        return self.labels.array[z, y, x].astype(int)

    @cached_property
    def levels(self) -> list[TissueLevels]:
        """For each of the `images`, at the voxels that the T1 shows to be least mixed with other tissues."""
        labels = self.labels_at(GRID.voxel_centres())
        arrays = [image.volume().resample(GRID, self.mni_affine).array for image in self.images]
        tissues = []
        for members, percentiles in ((LATERAL_VENTRICLES, (0, 20)), (CORTEX, (35, 65)), (WHITE_MATTER, (40, 100))):
            tissue = np.isin(labels, members)
            low, high = np.percentile(arrays[0][tissue], percentiles)
            tissues.append(tissue & (arrays[0] >= low) & (arrays[0] <= high))
        return [TissueLevels(*(float(np.median(array[tissue])) for tissue in tissues)) for array in arrays]

    @cached_property
    def steps_to_ventricles(self) -> np.ndarray:
        """[(x, y, z), z, y, x] on `GRID`: the step, in its voxels, to the nearest voxel of a lateral ventricle."""
        elsewhere = ~np.isin(self.labels_at(GRID.voxel_centres()), LATERAL_VENTRICLES)
        nearest = ndimage.distance_transform_edt(elsewhere, return_distances=False, return_indices=True)
        return (nearest - np.indices(GRID.shape))[::-1].astype(np.int8)

    @cached_property
    def lesion_points(self) -> np.ndarray:
        """[n, 3]: the lesion's voxels in MNI152 (LPS mm)."""
        assert self.lesion is not None
        return self.lesion.volume().resample(GRID, self.mni_affine).points()


def load_subject(rows: Sequence[ScanRecord], folder: Path) -> Subject:
    """From one person's rows of a table: the T1 with its labels, mask and lesion, then aligned other contrasts.

    What is preprocessed is kept in `folder`, under a name that follows the voxels.
    """
    first = rows[0]
    scans = [read_image(row.image or "", "scan") for row in rows]
    labels = read_image(first.labels, "label map", is_mask=True) if first.labels else None
    if labels and not all(np.isin(labels.array, tissue).any() for tissue in (LATERAL_VENTRICLES, CORTEX, WHITE_MATTER)):
        raise InputError(f"The labels of {first.name!r} must be numbered as in the MICCAI 2012 protocol or in DLMUSE.")
    lesion = read_image(first.exclude, "exclusion mask", is_mask=True) if first.exclude else None
    mask = read_image(first.mask, "mask", is_mask=True) if first.mask else None
    path = folder / f"{hashlib.sha256(cache_key(*scans, lesion, mask).encode()).hexdigest()[:20]}.npz"
    if not path.exists():
        _store(path, scans, lesion, mask)
    with np.load(path) as file:

        def stored(name: str, top: float = 1.0) -> Quantised:
            voxels = file[name]
            return Quantised(voxels, Grid(voxels.shape, file[f"{name}_matrix"]), top)

        return Subject(
            mni_affine=file["pose"],
            images=[stored(f"image{number}") for number in range(len(scans))],
            mask=stored("mask"),
            head=stored("head", _BRIGHTEST_IN_HEAD) if "head" in file else None,
            lesion=stored("lesion") if "lesion" in file else None,
            labels=labels,
        )


def _store(path: Path, scans: Sequence[Volume], lesion: Volume | None, mask: Volume | None) -> None:
    """The lesion is not left out of the preprocessing, since the network must find it in scans where it was not."""
    brain = preprocess(scans[0], "scan", mask)
    brains = [brain, *(preprocess(scan, "scan", brain.mask) for scan in scans[1:])]
    volumes = {f"image{number}": each.pyramid.levels[1] for number, each in enumerate(brains)}
    volumes["mask"] = brain.mask.coarsened(2)
    if brain.mask_source in ("given", "network"):
        volumes["head"] = _head(scans[0], brain)
    if lesion is not None:
        volumes["lesion"] = Volume.from_array(lesion.array != 0, lesion.grid).coarsened(2)
    arrays = {"pose": brain.mni_affine.matrix}
    for name, volume in volumes.items():
        arrays[name] = np.rint(255 * np.nan_to_num(volume.array).clip(0, 1)).astype(np.uint8)
        arrays[f"{name}_matrix"] = volume.grid.matrix
    with atomic_write(path) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _head(scan: Volume, brain: PreprocessedScan) -> Volume:
    """The scan every 2 mm in its own world, as a share of `_BRIGHTEST_IN_HEAD` on the preprocessed brain's scale."""
    head = Volume(scan.data - background_level(scan), scan.grid).coarsened(2)
    inside = brain.mask.resample(head.grid).array > 0.5
    gain = np.nanmedian(brain.pyramid.levels[2].resample(head.grid).array[inside]) / np.median(head.array[inside])
    return Volume(head.data * float(gain / _BRIGHTEST_IN_HEAD), head.grid)
