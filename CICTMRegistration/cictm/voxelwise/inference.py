"""The model's t at each voxel, and its family-wise p from permutations of the largest |t|.

nilearn fits the model, to the effect and to every permutation of it. The permutations are drawn here, because nilearn's
own mix the sites, which finds too much when one site is noisier than another. What is permuted is the part of the
effect that the covariates do not explain (Smith's procedure), so that thousands of fits are one matrix product.
"""

from typing import NamedTuple

import numpy as np
from nilearn.mass_univariate import permuted_ols

from cictm.errors import InputError
from cictm.progress import Counter
from cictm.voxelwise.model import Model, residual
from cictm.voxelwise.options import ALPHA
from cictm.voxelwise.parallel import for_each

_VOXELS_AT_ONCE, _PERMUTATIONS_AT_ONCE = 2048, 1000
_TIE = 1e-3  # a permutation that changes nothing gives the same t but for rounding


class Statistics(NamedTuple):
    """Each is [voxel]. `slope` is in the values' units per unit of the effect. `null` is each permutation's max |t|."""

    slope: np.ndarray
    t: np.ndarray
    p: np.ndarray
    null: np.ndarray


def permuted_effects(model: Model, count: int, seed: int) -> np.ndarray:
    """Float32 [scan, permutation], each of length 1: `model.tested`, shuffled within each site."""
    generator, tested = np.random.default_rng(seed), (model.tested / np.linalg.norm(model.tested)).astype(np.float32)
    shuffled = np.empty((len(tested), count), np.float32)
    for rows in model.blocks:
        shuffled[rows] = generator.permuted(np.broadcast_to(tested[rows, None], (len(rows), count)), axis=0)
    # In a small balanced study, a shuffle can equal a covariate. It has no t, and counts against the effect.
    shuffled[:, np.square(model.nuisance.T.astype(np.float32) @ shuffled).sum(axis=0) > 1 - _TIE] = tested[:, None]
    if np.mean(np.abs(tested @ shuffled) > 1 - 1e-5) >= ALPHA:
        raise InputError(
            f"There are too few scans: {model.effect.name!r} can be shuffled in so few ways"
            f"{' within sites' * (len(model.blocks) > 1)} that no result could reach p < {ALPHA}."
        )
    return shuffled


def infer(values: np.ndarray, model: Model, shuffled: np.ndarray, progress: Counter) -> Statistics:
    """Two-sided, for [scan, voxel] `values`, which are never copied whole. `progress` counts voxels."""
    voxels, starts = values.shape[1], range(0, values.shape[1], _VOXELS_AT_ONCE)
    slope, t, largest = np.zeros(voxels), np.zeros(voxels), [np.zeros(shuffled.shape[1], np.float32)]
    batches = np.array_split(shuffled, -(-shuffled.shape[1] // _PERMUTATIONS_AT_ONCE), axis=1)
    nuisance = model.nuisance.astype(np.float32)

    def fit(start: int) -> None:
        part = values[:, start : start + _VOXELS_AT_ONCE]
        left = residual(part, model.nuisance)
        varies = np.flatnonzero(np.linalg.norm(left, axis=0) > 1e-6 * np.linalg.norm(part, axis=0))
        if len(varies):
            left = np.asfortranarray(left[:, varies])
            slope[start + varies] = model.tested @ left / (model.tested @ model.tested)
            t[start + varies] = _t(model.tested[:, None], left, model.nuisance)[0]
            left = left.astype(np.float32)
            fits = (_t(batch, left, nuisance) for batch in batches)
            largest.append(np.concatenate([np.abs(each, out=each).max(axis=1) for each in fits]))

    for_each(fit, starts, lambda done: progress(min(done * _VOXELS_AT_ONCE, voxels), voxels))
    null = np.sort(np.max(largest, axis=0))
    as_large = len(null) - np.searchsorted(null, np.abs(t) * (1 - _TIE))
    return Statistics(slope, t, (1 + as_large) / (1 + len(null)), null)


def _t(tested: np.ndarray, values: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """[column of `tested`, voxel]. The intercept is in `nuisance`; nilearn's own would turn float32 into float64."""
    return np.asarray(permuted_ols(tested, values, nuisance, model_intercept=False, n_perm=0)["t"])
