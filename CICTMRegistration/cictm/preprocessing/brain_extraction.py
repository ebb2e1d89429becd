"""Brain extraction (skull stripping): by deepbet in a whole head, and by threshold in a scan that is stripped."""

import copy
import threading
import warnings
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from cictm.geometry.affines import affine, apply_affine, nearest_orthogonal
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io.fill_value import edge_voxels
from cictm.preprocessing.envelope import fill_holes
from cictm.preprocessing.mni_template import mni_template
from cictm.runtime import threads

_FAINT = 0.01  # of bright tissue: anything less is background, or the ringing of an earlier resampling
_SOLID = 0.15  # of bright tissue: anything less may be noise
_LARGEST_BRAIN_MM3 = 2.5e6
_SCALP_MM = (8, 20)  # how far from the brain to look for scalp
_MOST_FAINT_SCALP = 0.2  # the fraction of that shell that may be more than faint in a stripped scan
_MOST_SOLID_SCALP = 0.1
_LEAST_DICE = 0.75  # of deepbet's mask with the template's
_ONE_HEAD_AT_A_TIME = threading.Lock()  # deepbet takes a gigabyte, and with several threads it fills the cores


def background_level(scan: Volume) -> float:
    """The intensity of air, or of the fill around a stripped brain: the median along the grid's twelve edges."""
    return float(np.median(edge_voxels(scan.array)))


def extract_brain(scan: Volume, mni_affine: np.ndarray | None) -> tuple[np.ndarray, str]:
    """A boolean [z, y, x] mask on the grid of `scan`, whose background is zero, and the name of its source.

    `mni_affine` takes MNI152 to the scan's world (LPS mm) and need only be rough. Without one there is no
    brain to extract, and whatever stands out from the background is taken.
    """
    if mni_affine is None:
        return _foreground(scan, np.percentile(np.abs(scan.array[scan.array != 0]), 90)), "foreground"
    distance = mni_template().distance
    values = np.abs(scan.resample(distance.grid, mni_affine).array)
    in_view = Volume.coverage(scan.grid).resample(distance.grid, mni_affine).array > 0
    bright = np.percentile(values[in_view & (distance.array == 0)], 90)
    scalp = values[in_view & (distance.array >= _SCALP_MM[0]) & (distance.array <= _SCALP_MM[1])]
    if np.count_nonzero(scalp > _SOLID * bright) <= _MOST_SOLID_SCALP * len(scalp) and _has_noisy_background(
        scan, bright
    ):
        solid = _outline_in_noise(scan, bright)
        if np.count_nonzero(solid) * scan.grid.voxel_volume < _LARGEST_BRAIN_MM3:
            return solid, "stripped"
    if np.count_nonzero(scalp > _FAINT * bright) <= _MOST_FAINT_SCALP * len(scalp):
        return _foreground(scan, bright), "stripped"
    expected = distance.resample(scan.grid, np.linalg.inv(mni_affine), extend=True).array < 2
    found = _deepbet(scan, mni_affine)
    dice = 2 * np.count_nonzero(found & expected) / (np.count_nonzero(found) + np.count_nonzero(expected))
    if dice > _LEAST_DICE:
        return found, "deepbet"
    return expected, "template"


def _foreground(scan: Volume, bright: np.floating) -> np.ndarray:
    """What stands out from the background, with its holes filled, as a boolean [z, y, x] array."""
    return fill_holes(np.abs(scan.array) > _FAINT * bright)


def _has_noisy_background(scan: Volume, bright: np.floating) -> bool:
    """Whether a scan's background, whose level is zero, is uneven. The grid's edges are its background."""
    return bool(np.mean(np.abs(edge_voxels(scan.array)) <= 1e-4 * bright) < 0.7)


def _outline_in_noise(scan: Volume, bright: np.floating) -> np.ndarray:
    """The largest piece that stands out from a background of noise, with its holes filled: boolean [z, y, x]."""
    small = scan.coarsened(2)
    pieces, _ = ndimage.label(small.array > _SOLID * bright)
    largest = pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
    return Volume.from_array(fill_holes(largest), small.grid).resample(scan.grid).array > 0.5


def _deepbet(scan: Volume, mni_affine: np.ndarray) -> np.ndarray:
    """deepbet's mask on the scan's grid, from an upright copy at 1 mm. Empty where it finds no brain."""
    to_ras = nearest_orthogonal(mni_affine[:3, :3]) @ affine([-1, -1, 1])[:3, :3]
    upright = Grid.centred(apply_affine(mni_affine, mni_template().centroid - [0, 0, 10]), [192, 240, 224], to_ras)
    head = np.ascontiguousarray(scan.resample(upright).array.T)  # deepbet indexes [x, y, z]
    with _ONE_HEAD_AT_A_TIME:
        extractor = copy.copy(_extractor())  # it keeps state between its calls
    with _ONE_HEAD_AT_A_TIME if threads.count() > 1 else nullcontext():
        try:
            mask = extractor.postprocess(extractor.run_model(head) > 0.5)
        except (AssertionError, ValueError):
            return np.zeros(scan.grid.shape, bool)
    return Volume.from_array(mask.T, upright).resample(scan.grid).array > 0.5


@cache
def _extractor() -> Any:
    """deepbet with its two networks, read from open files: on Windows, torch cannot open a path that is not ASCII."""
    from deepbet import BrainExtraction, utils  # slow to import, and stripped scans never need it

    extractor = BrainExtraction.__new__(BrainExtraction)  # its constructor takes only paths
    for name in ("model", "bbox_model"):
        with Path(utils.DATA_PATH, "models", f"{name}.pt").open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.load")  # deprecated, but deepbet ships no other form
            setattr(extractor, name, torch.jit.load(file, map_location="cpu").eval())
    return extractor
