"""The test's results as images and as a list of clusters, and the table of regional volumes."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from cictm.geometry.affines import RAS_TO_LPS, apply_affine
from cictm.geometry.volume import Volume
from cictm.workflows.morphometry.options import ALPHA
from cictm.workflows.morphometry.permutation import Statistics
from cictm.workflows.morphometry.regions import Regions
from cictm.workflows.morphometry.selection import Sample
from cictm.workflows.morphometry.smoothing import Smoother

Rows = list[dict[str, Any]]
CLUSTER_COLUMNS = ("cluster", "direction", "volume_mm3", "r", "a", "s", "t", "p_corrected", "effect_pct", "region")


class Maps(NamedTuple):
    """On the grid of the test, in the fixed world. `effect` is 100·ln of a volume ratio; `mask` is what was tested."""

    effect: Volume
    t: Volume
    p_corrected: Volume
    mask: Volume

    @staticmethod
    def of(statistics: Statistics, smoother: Smoother) -> "Maps":
        """Outside the brain p is 1, and the others are 0."""
        effect, t, mask = map(smoother.image, (100 * statistics.slope, statistics.t, np.ones_like(statistics.t)))
        return Maps(effect, t, smoother.image(statistics.p, outside=1), mask)

    @property
    def significant(self) -> np.ndarray:
        """Boolean [z, y, x]."""
        return np.asarray(self.p_corrected.array < ALPHA)

    def stored(self) -> dict[str, np.ndarray]:
        """By name, the [z, y, x] voxels in the type that their file has."""
        return {name: image.array for name, image in self._asdict().items()} | {"mask": self.mask.array.astype("u1")}


def clusters(maps: Maps, regions: Regions | None) -> Rows:
    """A row for each patch of significant voxels of one sign, highest peak first. Peaks are in RAS mm."""
    t, grid, found = maps.t.array, maps.t.grid, []
    for direction, sign in (("larger", 1), ("smaller", -1)):
        patches, count = ndimage.label(maps.significant & (sign * t > 0), np.ones((3, 3, 3)))
        peaks = ndimage.maximum_position(sign * t, patches, np.arange(1, count + 1)) if count else []
        found += [(peak, size, direction) for peak, size in zip(peaks, np.bincount(patches.ravel())[1:], strict=True)]
    rows = []
    for number, (peak, size, direction) in enumerate(sorted(found, key=lambda each: -abs(t[each[0]])), start=1):
        point = apply_affine(grid.matrix, peak[::-1])
        held = [regions.names[each] for each in regions.numbers_at(point[None]).flat if each >= 0] if regions else []
        cells = (
            number,
            direction,
            round(size * grid.voxel_volume),
            *(apply_affine(RAS_TO_LPS, point).round(1) + 0.0).tolist(),
            *(float(f"{image.array[peak]:.4g}") for image in (maps.t, maps.p_corrected, maps.effect)),
            "; ".join(held),
        )
        rows.append(dict(zip(CLUSTER_COLUMNS, cells, strict=True)))
    return rows


def volume_rows(sample: Sample, regions: Regions, volumes: dict[str, np.ndarray]) -> Rows:
    """A row for each scan of the cohort. One that has no `volumes` ([region] in mm³, by name) has None instead."""
    columns, rows = [f"{name}_mm3" for name in regions.names], []
    for member in sample.members:
        name = member.entry.name
        about = {"image": name, "subject": member.entry.subject, "verdict": member.verdict}
        cells = volumes[name].round(1).tolist() if name in volumes else [None] * len(columns)
        rows.append(about | {"left_out": sample.left_out.get(name, "")} | dict(zip(columns, cells, strict=True)))
    return rows
