"""One scan, preprocessed by the code that `register` uses, in a file of 8-bit volumes."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.geometry.pyramid import SPACINGS_MM, Pyramid
from cictm.geometry.volume import Volume
from cictm.io.atomic import atomic_write
from cictm.preprocessing.scan import PreprocessedScan, crop
from cictm.registration.linear import NormalisedImage

_MISSING = 255
_INTENSITIES = np.append(np.linspace(0, 1, _MISSING), np.nan).astype(np.float32)


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """A preprocessed brain in its own world (LPS mm), with its `mask` and any `labels`, each on its own grid."""

    normalised: NormalisedImage
    mask: Volume
    labels: Volume | None


def store(path: Path, brain: PreprocessedScan, labels: Volume | None) -> None:
    """Write a scan's file, atomically. `labels` may be on any grid in the brain's world."""
    volumes = {}
    for spacing, level in brain.pyramid.levels.items():
        quantised = np.nan_to_num(np.rint(level.array * (_MISSING - 1)), nan=_MISSING)
        volumes[f"image{spacing}"] = quantised.astype(np.uint8), level.grid
    volumes["mask"] = brain.mask.array.astype(np.uint8), brain.mask.grid
    if labels is not None:
        labels = _cropped(labels)
        volumes["labels"] = labels.array.astype(np.min_scalar_type(int(labels.array.max()))), labels.grid
    arrays = {
        "pose": brain.mni_affine.matrix,
        "points": brain.points.astype(np.float32),
        "mask_source": np.array(brain.mask_source),
    }
    for name, (array, grid) in volumes.items():
        arrays |= {name: array, f"{name}_matrix": grid.matrix}
    with atomic_write(path) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def is_complete(path: Path) -> bool:
    """Whether a scan's file is there and every checksum in it holds."""
    try:
        with _opened(path) as file:
            return file.zip is not None and file.zip.testzip() is None
    except InputError:
        return False


def mask_source(path: Path) -> str:
    """How a prepared scan's brain mask was found: given, stripped or network, for example."""
    with _opened(path) as file:
        return str(file["mask_source"])


def load_normalised(path: Path, spacings: Collection[int] = SPACINGS_MM) -> NormalisedImage:
    """A scan's images at `spacings` mm, in [0, 1] or NaN, in its own world."""
    with _opened(path) as file:
        levels = {spacing: _volume(file, f"image{spacing}", _INTENSITIES) for spacing in spacings}
        return NormalisedImage(Pyramid(levels), file["points"], file["pose"])


def load(path: Path) -> PreparedScan:
    """A prepared scan, with its mask and any labels."""
    with _opened(path) as file:
        labels = _volume(file, "labels") if "labels" in file else None
        return PreparedScan(load_normalised(path), _volume(file, "mask"), labels)


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as stream, NpzFile(stream) as file:
            yield file
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"The prepared scan {str(path)!r} is missing or damaged; run cictm prepare again.") from None


def _volume(file: NpzFile, name: str, values: np.ndarray | None = None) -> Volume:
    stored = file[name]
    return Volume.from_array(stored if values is None else values[stored], Grid(stored.shape, file[f"{name}_matrix"]))


def _cropped(labels: Volume) -> Volume:
    """Labels cropped to their extent and 12 mm more, so that what a warp spills over their edge still counts."""
    grid, window = crop(labels.grid, labels.array > 0, margin_mm=12)
    return Volume.from_array(labels.array[window], grid)
