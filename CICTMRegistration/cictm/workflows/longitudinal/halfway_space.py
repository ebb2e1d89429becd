"""The space halfway between two visits, which favours neither (Reuter et al. 2012), and what they look like there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from cictm.geometry.affines import affine, apply_affine, log_volume
from cictm.geometry.grid import ALIGNED, Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.pipeline.pair_type import PairType
from cictm.preprocessing.mni_template import mni_template
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import maps, metrics
from cictm.qc.schema import HalfwayMetrics
from cictm.registration.fold_test import is_folded
from cictm.workflows.longitudinal.harmonisation import Harmonised

_MARGIN_MM = 12
_LEAST_SCANNER_DRIFT = 0.003  # the skulls of noisy copies in 2 mm voxels differ by up to 0.002
_FLUID, _WHITE = 2, 85  # percentiles of a T1 brain
_TISSUE = 0.35  # of the way from fluid to white matter: cortex is brighter
_SURELY_ONE_PERSON = 0.4  # of `own_pattern`; `classify_pair` asks for more if both scans are like a template


class RegisteredVisits(NamedTuple):
    """The mapping between two visits, in a halfway space that is close to MNI152."""

    pair_type: PairType
    affines: HalfwayAffines  # of the brains
    harmonised: Harmonised
    field: Volume | None = None  # the halfway field in mm, after those affines
    skull: HalfwayAffines | None = None  # of the heads around the brains, if both scans have one
    skull_match: float | None = None  # the correlation of those heads

    @property
    def comparable(self) -> bool:
        """Whether these may be one person's visits. Between two people, nothing is measured."""
        return self.pair_type.same_person or self.pair_type.own_pattern > _SURELY_ONE_PERSON


@dataclass(frozen=True, eq=False)
class HalfwayPair:
    """Two registered visits in their halfway space (LPS mm). All arrays are [z, y, x] on `grid`, of 1 mm voxels."""

    brains: Sequence[PreprocessedScan]  # before and after
    grid: Grid
    transforms: Sequence[Transform]  # from halfway points to the same anatomy in before and in after
    affines: HalfwayAffines  # rigid, but for undoing the scanner's drift
    skull_log_volume: float | None  # ln(after / before), if both scans have a skull
    scanner_drift: float  # that value if it is beyond the error of the skulls' fit, and otherwise 0
    mni_affine: np.ndarray  # from MNI152 to the halfway space

    @staticmethod
    def from_registration(brains: Sequence[PreprocessedScan], registered: RegisteredVisits) -> "HalfwayPair":
        """Move a registration of before and after from its own space, near MNI152, to the middle of their worlds."""
        before, after = brains
        fitted = registered.affines
        middle = fitted.midpoint(before.points.mean(axis=0), after.points.mean(axis=0))
        half = _rigid_square_root(fitted.nearest_rigid(middle).affine)
        back = np.linalg.inv(half)
        from_fit = (half @ fitted.to_fixed + back @ fitted.to_moving) / 2
        to_fit = np.linalg.inv(from_fit)
        points = np.concatenate([apply_affine(half, before.points), apply_affine(back, after.points)])
        codes = before.mask.grid.codes if before.mask.grid.codes == after.mask.grid.codes else ALIGNED
        grid = replace(Grid.around(points, _MARGIN_MM, 1), codes=codes)

        field = Transform.linear(from_fit).residual
        if registered.field is not None:
            vectors = torch.tensordot(torch.from_numpy(from_fit[:3, :3]).float(), registered.field.data, dims=1)
            field = Volume(vectors, registered.field.grid).resample(grid, to_fit, extend=True)
        to_before = Transform(fitted.to_fixed @ to_fit, Volume(-field.data, field.grid))
        to_after = Transform(fitted.to_moving @ to_fit, field)

        skull_log_volume = log_volume(registered.skull.affine) if registered.skull else None
        drift = skull_log_volume if skull_log_volume and abs(skull_log_volume) > _LEAST_SCANNER_DRIFT else 0.0
        half_drift = np.eye(4)
        if registered.skull and drift:
            _, stretches, axes = np.linalg.svd((back @ registered.skull.affine @ back)[:3, :3])
            half_drift = affine(axes.T * np.sqrt(stretches) @ axes, grid.centre, grid.centre)
        affines = HalfwayAffines(back @ np.linalg.inv(half_drift), half @ half_drift)
        mni_by_before = np.linalg.inv(to_before.affine) @ before.mni_affine.matrix
        mni_affine = (mni_by_before + np.linalg.inv(to_after.affine) @ after.mni_affine.matrix) / 2
        return HalfwayPair(brains, grid, (to_before, to_after), affines, skull_log_volume, drift, mni_affine)

    @cached_property
    def mean(self) -> Volume:
        """The mean of the two preprocessed brains, NaN where either is cut off or excluded."""
        before, after = self._images
        return Volume((before.data + after.data) / 2, self.grid)

    @cached_property
    def shared(self) -> np.ndarray:
        """Boolean: inside both masks, and neither cut off nor excluded."""
        return np.logical_and(*self._masks) & np.isfinite(self.mean.array)

    @cached_property
    def tissue(self) -> np.ndarray:
        """Boolean: `shared` without its fluid, which grows as the brain shrinks. Only in a T1 can it be told apart."""
        if not self.in_t1 or not self.shared.any():
            return self.shared
        fluid, white = np.percentile(self.mean.array[self.shared][::7], (_FLUID, _WHITE))
        return self.shared & (self.mean.array > fluid + _TISSUE * (white - fluid))

    @property
    def in_t1(self) -> bool:
        """Whether both scans look T1-weighted."""
        return all(brain.modality.kind == "t1" for brain in self.brains)

    @cached_property
    def log_jacobian(self) -> Volume:
        """ln(volume after / volume before), less the scanner's drift, and 0 outside `shared`."""
        before, after = (
            maps.log_jacobian(jacobians).resample(self.grid).array + np.float32(log_volume(transform.affine))
            for jacobians, transform in zip(self._jacobians, self.transforms, strict=True)
        )
        return Volume.from_array(np.where(self.shared, after - before - self.scanner_drift, 0), self.grid)

    def quality_metrics(self) -> HalfwayMetrics:
        """How well the visits agree, and how much of the brain was compared."""
        before, after = (image.coarsened(2) for image in self._images)
        inside = Volume.from_array(self.shared, self.grid).resample(self.grid.with_spacing(2)).array > 0.99
        found: HalfwayMetrics = {
            "folded_voxels": sum(int(np.count_nonzero(is_folded(each))) for each in self._jacobians),
            "correlation": maps.correlation(before.array[inside], after.array[inside]),
            "largest_mismatch_ml": metrics.largest_patch_ml(maps.mismatch(before, after, inside), inside),
            "enhanced_ml": _enhanced_voxels(*(image.array[self.shared] for image in self._images)) / 1000,
            "mask_agreement": np.count_nonzero(self.shared) / np.max([*map(np.count_nonzero, self._masks), 1]),
            "coverage": np.mean(np.logical_and(*map(_in_field_of_view, self.brains))),
            "sd_log_jacobian": self.log_jacobian.array[self.shared].std() if self.shared.any() else 0,
        }
        return metrics.rounded(found, decimals=4)

    @cached_property
    def _images(self) -> list[Volume]:
        sides = zip(self.transforms, self.brains, strict=True)
        return [transform.warp(brain.pyramid.levels[1], self.grid, extend=True) for transform, brain in sides]

    @cached_property
    def _masks(self) -> list[np.ndarray]:
        sides = zip(self.transforms, self.brains, strict=True)
        return [transform.warp(brain.mask, self.grid).array > 0.5 for transform, brain in sides]

    @cached_property
    def _jacobians(self) -> list[Volume]:
        return [transform.residual.jacobians() for transform in self.transforms]


def _in_field_of_view(brain: PreprocessedScan) -> np.ndarray:
    """[n]: whether a scan shows each voxel of the template's brain."""
    distance = mni_template().distance
    image = brain.pyramid.levels[4].resample(distance.grid, brain.mni_affine.matrix, extend=True)
    return np.isfinite(image.array[distance.array == 0])


def _enhanced_voxels(before: np.ndarray, after: np.ndarray) -> int:
    """How many more voxels outshine both white matter and the other visit in one list of intensities than in the other.

    Noise and misalignment do that in both alike.
    """
    if not len(before):
        return 0
    before, after = (each / max(np.percentile(each[::7], _WHITE), 1e-6) for each in (before, after))
    in_before = np.count_nonzero((before > 1.1) & (before > after + 0.3))
    in_after = np.count_nonzero((after > 1.1) & (after > before + 0.3))
    return abs(int(in_before) - int(in_after))


def _rigid_square_root(rigid: np.ndarray) -> np.ndarray:
    """The 4×4 rotation and shift that gives `rigid` when it is done twice."""
    turn = Rotation.from_rotvec(Rotation.from_matrix(rigid[:3, :3]).as_rotvec() / 2).as_matrix()
    return affine(turn, target=np.linalg.solve(turn + np.eye(3), rigid[:3, 3]))
