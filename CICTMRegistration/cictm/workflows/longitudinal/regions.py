"""Regions in the halfway space, named by the anatomy network or drawn by the user, and their change in volume."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.io.images import Source
from cictm.io.label_maps import LabelMap
from cictm.networks.anatomy import anatomy_features
from cictm.networks.weights import bundled_anatomy
from cictm.workflows.apply.resampling import pull_nearest
from cictm.workflows.longitudinal import rescan_error
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.report_rows import PART


def _sides(*right: int) -> tuple[int, ...]:
    return tuple(label + side for label in right for side in (0, 1))


# By DLMUSE's label numbers, on which the network was trained. A lobe is its white matter and its cortex.
_GROUPS = {
    "Ventricles": (4, *_sides(49, 51)),
    "Left hippocampus": (48,),
    "Right hippocampus": (47,),
    "Deep grey matter": (23, 30, *_sides(36, 55, 57, 59)),
    "Frontal lobes": _sides(81, 104, 112, 118, 120, 124, 136, 140, 142, 146, 150, 152, 162, 164, 178, 182, 186, 190)
    + _sides(192, 204),
    "Parietal lobes": _sides(85, 106, 148, 168, 174, 176, 194, 198),
    "Temporal lobes": _sides(87, 116, 122, 132, 154, 170, 180, 184, 200, 202, 206),
    "Occipital lobes": _sides(83, 108, 114, 128, 134, 144, 156, 160, 196),
    "Cerebellum": (*_sides(38, 40), 71, 72, 73),
    "Brain stem": (35,),
}
_OTHERS = (0, 1, 11, 46, 69, 95, *_sides(31, 61, 75, 89, 91, 93, 100, 102, 138, 166, 172))
_SCORED = sorted({*_OTHERS, *(label for group in _GROUPS.values() for label in group)})  # in the network's order
_MOST_LABELS = 2000
_BESIDE_MM, _MOST_BESIDE = 4, 0.01  # of a named region, near what is cut off or excluded
_LEAST_MEASURED = 0.8  # of a region: the rest lies outside a mask, or is cut off or excluded


def read_labels(source: Source) -> LabelMap:
    """The user's regions in the before scan's world, if they fit into one image of whole numbers."""
    labels = LabelMap(source, "Label ")
    values = labels.values[0]
    if len(labels.layers) > 1:
        raise InputError(f"{labels.subject} has segments in several layers; save it so that none overlap.")
    if len(values) > _MOST_LABELS or np.any(values % 1) or np.abs(values).max() >= 2**31:
        raise InputError(f"{labels.subject} must hold up to {_MOST_LABELS} whole numbers, each below 2³¹.")
    return labels


class Regions(NamedTuple):
    """`voxels` holds a label or 0, [z, y, x] on the halfway grid. `names` says what each label is."""

    voxels: np.ndarray
    names: Mapping[int, str]

    @staticmethod
    def named(halfway_pair: HalfwayPair) -> "Regions":
        """Model-labelled, in the mean of two T1 scans, so that both visits have the same."""
        members = torch.tensor([[label in group for group in (_OTHERS, *_GROUPS.values())] for label in _SCORED])
        shares = anatomy_features(
            bundled_anatomy().network, Pyramid({1: halfway_pair.mean}), halfway_pair.mni_affine, members.float()
        )
        voxels = np.zeros(halfway_pair.grid.shape, np.uint8)
        for label, share in enumerate(shares.data[1:], start=1):
            voxels[Volume(share[None], shares.grid).resample(halfway_pair.grid).array > 0.5] = label
        voxels *= halfway_pair.tissue | (voxels == 1)
        cut = np.zeros(len(_GROUPS) + 1, bool)
        if (missing := np.isnan(halfway_pair.mean.array)).any():  # the network cannot say what lay there
            beside = voxels[ndimage.maximum_filter(missing, 2 * _BESIDE_MM + 1)]
            cut = np.bincount(beside, minlength=len(cut)) > _MOST_BESIDE * np.bincount(
                voxels.ravel(), minlength=len(cut)
            )
        return Regions(voxels, {label: name + PART * int(cut[label]) for label, name in enumerate(_GROUPS, start=1)})

    @staticmethod
    def drawn(labels: LabelMap, halfway_pair: HalfwayPair) -> "Regions":
        """Carried from the before scan."""
        labels.check_on(halfway_pair.brains[0].mask, "before scan")
        stored = labels.layers[0, ..., None].astype(np.int32)
        voxels = pull_nearest(stored, labels.grid, halfway_pair.transforms[0], halfway_pair.grid)[..., 0]
        return Regions(voxels, dict(zip(map(int, labels.values[0]), labels.names, strict=True)))

    def changes(self, halfway_pair: HalfwayPair) -> Iterator[dict[str, Any]]:
        """Each region's part of the report. One that was not compared for the most part has no figures."""
        marked = self.voxels != 0
        labels, logs, shared = self.voxels[marked], halfway_pair.log_jacobian.array[marked], halfway_pair.shared[marked]
        for label, name in self.names.items():
            own = labels == label
            measured = logs[own & shared]
            usable = len(measured) > _LEAST_MEASURED * np.count_nonzero(own)
            volume = len(measured) * halfway_pair.grid.voxel_volume / 1000
            yield {
                "label": label,
                "name": name,
                "volume_ml": round(volume, 2),
                "change_pct": round(change_pct(measured), 3) if usable else None,
                "rescan_error_pct": rescan_error.regional_error_pct(name.removesuffix(PART), volume)
                if usable
                else None,
            }


def change_pct(logs: np.ndarray) -> float:
    """100·ln(after/before) of the volume of halfway voxels that have these log-Jacobians. Each visit has half."""
    halves = np.exp(logs.astype(float) / 2)
    return float(100 * np.log(halves.sum() / (1 / halves).sum()))
