"""Regions in the halfway space, named by the anatomy network or drawn by the user, and their change in volume."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from cictm.geometry.pyramid import Pyramid
from cictm.io.images import Source
from cictm.io.label_maps import LabelMap
from cictm.networks.anatomy import predict_anatomy
from cictm.networks.weights import bundled_anatomy
from cictm.qc.schema import RegionChange
from cictm.workflows.longitudinal import rescan_error
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.report_rows import PART

_NEAR_MISSING_MM = 4
_MOST_NEAR_MISSING = 0.01  # of a named region; with more beside what is cut off or excluded, it is only a part
_LEAST_MEASURED = 0.8  # of a region: the rest lies outside a mask, or is cut off or excluded


def read_labels(source: Source) -> LabelMap:
    """The user's regions in the before scan's world, if they fit into one image of whole numbers."""
    labels = LabelMap(source, "Label ")
    labels.check_fits_one_image()
    return labels


class HalfwayRegions(NamedTuple):
    """Regions of interest on the halfway grid. `voxels` ([z, y, x]) hold 0 or a label, which `names` explains."""

    voxels: np.ndarray
    names: Mapping[int, str]
    source: Literal["given", "model-labelled"] | None

    @staticmethod
    def from_anatomy_network(halfway_pair: HalfwayPair) -> "HalfwayRegions":
        """The anatomy network's segmentation of the mean of two T1 scans, which favours neither visit."""
        mean = Pyramid({1: halfway_pair.mean})
        groups = predict_anatomy(bundled_anatomy().network, mean, halfway_pair.mni_affine).groups
        voxels = np.zeros(halfway_pair.grid.shape, np.uint8)
        for label, share in enumerate(groups.values(), start=1):
            voxels[share.resample(halfway_pair.grid).array > 0.5] = label
        voxels *= halfway_pair.tissue | (voxels == 1)
        names = dict(enumerate(groups, start=1))
        if (missing := np.isnan(halfway_pair.mean.array)).any():  # the network cannot say what lay there
            sizes = np.bincount(voxels.ravel(), minlength=len(names) + 1)
            near = np.bincount(voxels[ndimage.maximum_filter(missing, 2 * _NEAR_MISSING_MM + 1)], minlength=len(sizes))
            is_part = near > _MOST_NEAR_MISSING * sizes
            names = {label: name + PART if is_part[label] else name for label, name in names.items()}
        return HalfwayRegions(voxels, names, "model-labelled")

    @staticmethod
    def from_labels(labels: LabelMap, halfway_pair: HalfwayPair) -> "HalfwayRegions":
        """The user's regions, resampled from the earlier scan."""
        labels.check_on(halfway_pair.brains[0].mask, "before scan")
        voxels = labels.resample(halfway_pair.transforms[0], halfway_pair.grid)
        return HalfwayRegions(voxels, dict(zip(map(int, labels.values[0]), labels.names, strict=True)), "given")

    def changes(self, halfway_pair: HalfwayPair) -> Iterator[RegionChange]:
        """Each region's part of the report. One that was not compared for the most part has no change."""
        marked = self.voxels != 0
        labels = self.voxels[marked]
        logs = halfway_pair.log_jacobian.array[marked]
        shared = halfway_pair.shared[marked]
        for label, name in self.names.items():
            own = labels == label
            measured = logs[own & shared]
            volume = len(measured) * halfway_pair.grid.voxel_volume / 1000
            change = error = None
            if len(measured) > _LEAST_MEASURED * np.count_nonzero(own):
                change = round(change_pct(measured), 3)
                error = rescan_error.regional_error_pct(name.removesuffix(PART), volume)
            yield RegionChange(
                label=label, name=name, volume_ml=round(volume, 2), change_pct=change, rescan_error_pct=error
            )


def change_pct(logs: np.ndarray) -> float:
    """The volume change, as 100·ln(after/before), of halfway voxels with these log-Jacobians. Each visit has half."""
    halves = np.exp(logs.astype(float) / 2)
    return float(100 * np.log(halves.sum() / (1 / halves).sum()))
