"""The space halfway between two visits' worlds, and what each visit looks like there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from cictm.geometry.affines import affine, apply_affine, log_volume
from cictm.geometry.grid import ALIGNED, Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.preprocessing.mni_template import mni_template
from cictm.preprocessing.scan import PreprocessedScan
from cictm.qc import maps, metrics
from cictm.registration.linear import nearest_rigid
from cictm.workflows.longitudinal.visit_registration import Matched

_MARGIN_MM = 12
_LEAST_DRIFT = 0.003  # the skulls of noisy copies in 2 mm voxels differ by up to 0.002
_FLUID, _WHITE = 2, 85  # percentiles of a T1 brain
_TISSUE = 0.35  # of the way from fluid to white matter: cortex is brighter


@dataclass(frozen=True, eq=False)
class HalfwayPair:
    """`grid` has 1 mm voxels in the halfway space (LPS mm). All arrays are [z, y, x] on it.

    `transforms` take its points to the same anatomy in before and in after. `affines` only move and turn, and undo the
    `drift`. That is the log volume ratio of the `skulls`, if there are two and it is beyond the error of their fit, and
    otherwise 0. `mni_affine` takes MNI152 to the halfway space.
    """

    brains: Sequence[PreprocessedScan]
    grid: Grid
    transforms: Sequence[Transform]
    affines: HalfwayAffines
    skulls: float | None
    drift: float
    mni_affine: np.ndarray

    @staticmethod
    def of(brains: Sequence[PreprocessedScan], matched: Matched) -> "HalfwayPair":
        """`brains` are before and after."""
        fitted = matched.affines
        middle = np.mean(
            [apply_affine(np.linalg.inv(f), b.points.mean(axis=0)) for f, b in zip(fitted, brains, strict=True)], 0
        )
        half = _half_of(HalfwayAffines(*(nearest_rigid(frame, middle) for frame in fitted)).affine)
        back = np.linalg.inv(half)
        placed = (half @ fitted.to_fixed + back @ fitted.to_moving) / 2  # from the space of the fit to the halfway one
        points = np.concatenate([apply_affine(half, brains[0].points), apply_affine(back, brains[1].points)])
        before, after = (brain.mask.grid.codes for brain in brains)
        grid = replace(Grid.around(points, _MARGIN_MM, 1), codes=before if before == after else ALIGNED)
        unplaced = np.linalg.inv(placed)

        field = Transform.linear(placed).residual
        if matched.field is not None:
            vectors = torch.tensordot(torch.from_numpy(placed[:3, :3]).float(), matched.field.data, dims=1)
            field = Volume(vectors, matched.field.grid).resample(grid, unplaced, extend=True)
        residuals = Volume(-field.data, field.grid), field
        transforms = [Transform(frame @ unplaced, residual) for frame, residual in zip(fitted, residuals, strict=True)]

        skulls, grown = log_volume(matched.skull.affine) if matched.skull else None, np.eye(4)
        drift = skulls if skulls and abs(skulls) > _LEAST_DRIFT else 0.0
        if matched.skull and drift:
            _, stretches, axes = np.linalg.svd((back @ matched.skull.affine @ back)[:3, :3])
            grown = affine(axes.T * np.sqrt(stretches) @ axes, grid.centre, grid.centre)
        affines = HalfwayAffines(back @ np.linalg.inv(grown), half @ grown)
        mni_affine = np.mean(
            [np.linalg.inv(t.affine) @ b.mni_affine.matrix for t, b in zip(transforms, brains, strict=True)], 0
        )
        return HalfwayPair(brains, grid, transforms, affines, skulls, drift, mni_affine)

    @cached_property
    def mean(self) -> Volume:
        """The mean of the two preprocessed brains, NaN where either is cut off or excluded."""
        return Volume((self._images[0].data + self._images[1].data) / 2, self.grid)

    @cached_property
    def shared(self) -> np.ndarray:
        """Boolean: inside both masks, and neither cut off nor excluded."""
        return self._masks[0] & self._masks[1] & np.isfinite(self.mean.array)

    @cached_property
    def tissue(self) -> np.ndarray:
        """Boolean: that without its fluid, which grows as the brain shrinks. Only in a T1 can it be told apart."""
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
        """ln(volume after / volume before), less the drift, and 0 outside `shared`."""
        before, after = (
            maps.log_jacobian(jacobians).resample(self.grid).array + np.float32(log_volume(transform.affine))
            for jacobians, transform in zip(self._jacobians, self.transforms, strict=True)
        )
        return Volume.from_array(np.where(self.shared, after - before - self.drift, 0), self.grid)

    def figures(self) -> dict[str, float]:
        """How well the visits agree, and how much of the brain was compared."""
        coarse, mni = self.grid.with_spacing(2), mni_template().distance
        before, after = (image.coarsened(2) for image in self._images)
        inside = Volume.from_array(self.shared, self.grid).resample(coarse).array > 0.99
        in_view = [
            np.isfinite(
                brain.pyramid.levels[4].resample(mni.grid, brain.mni_affine.matrix, extend=True).array[mni.array == 0]
            )
            for brain in self.brains
        ]
        figures = {
            "folded_voxels": sum(np.count_nonzero(each.data[1].numpy() <= 0) for each in self._jacobians),
            "correlation": maps.correlation(before.array[inside], after.array[inside]),
            "largest_mismatch_ml": metrics.largest_patch_ml(maps.mismatch(before, after, inside), inside),
            "enhanced_ml": _enhanced_voxels(*(image.array[self.shared] for image in self._images)) / 1000,
            "mask_agreement": np.count_nonzero(self.shared) / np.max([*map(np.count_nonzero, self._masks), 1]),
            "coverage": np.mean(in_view[0] & in_view[1]),
            "sd_log_jacobian": self.log_jacobian.array[self.shared].std() if self.shared.any() else 0,
        }
        return {name: round(np.asarray(value).item(), 4) for name, value in figures.items()}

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


def _enhanced_voxels(before: np.ndarray, after: np.ndarray) -> int:
    """How many more voxels outshine both white matter and the other visit in one list of intensities than in the other.

    Noise and misalignment do that in both alike.
    """
    if not len(before):
        return 0
    before, after = (each / max(np.percentile(each[::7], _WHITE), 1e-6) for each in (before, after))
    counts = [
        int(np.count_nonzero((own > 1.1) & (own > other + 0.3))) for own, other in ((before, after), (after, before))
    ]
    return abs(counts[0] - counts[1])


def _half_of(rigid: np.ndarray) -> np.ndarray:
    """The 4×4 rotation and shift that gives `rigid` when it is done twice."""
    turn = Rotation.from_rotvec(Rotation.from_matrix(rigid[:3, :3]).as_rotvec() / 2).as_matrix()
    return affine(turn, target=np.linalg.solve(turn + np.eye(3), rigid[:3, 3]))
