"""The model's t at each voxel, and its family-wise p from the largest |t| under many rearrangements of the effect.

nilearn fits the model, to the effect and to every rearrangement. What is rearranged is the part of the effect that the
covariates do not explain (Smith's procedure), so that thousands of fits are one matrix product. There are two kinds,
and the larger p counts: permutations within sites, which hold for skewed values, and sign flips, which hold for groups
of unequal spread. nilearn's own permutations mix the sites, and find too much if one is noisier than another.
"""

from typing import NamedTuple

import numpy as np
from nilearn.mass_univariate import permuted_ols

from cictm.errors import InputError
from cictm.progress import Counter
from cictm.voxelwise.model import Model, residual
from cictm.voxelwise.options import ALPHA
from cictm.voxelwise.parallel import for_each

_VOXELS_AT_ONCE, _DRAWS_AT_ONCE = 2048, 1000
_TIE = 1e-3  # a draw that changes nothing gives the same t but for rounding
_LARGEST_T = 1000  # stands for a perfect fit, whose t is infinite or, by rounding, NaN
_ALIKE = 0.98  # a draw that correlates so well with the effect has much the same t


class Statistics(NamedTuple):
    """`slope`, in the values' units per unit of the effect, `t` and `p` are [voxel].

    `null` is [kind, draw]: the largest |t| of each, in ascending order.
    """

    slope: np.ndarray
    t: np.ndarray
    p: np.ndarray
    null: np.ndarray


def rearranged(model: Model, count: int, seed: int) -> np.ndarray:
    """Float32 [scan, kind, draw]: `model.tested` at length 1, permuted within each site, and with random signs."""
    generator, tested = np.random.default_rng(seed), (model.tested / np.linalg.norm(model.tested)).astype(np.float32)
    draws = np.empty((len(tested), 2, count), np.float32)
    for rows in model.blocks:
        draws[rows, 0] = generator.permuted(np.broadcast_to(tested[rows, None], (len(rows), count)), axis=0)
    draws[:, 1] = np.where(generator.integers(2, size=(len(tested), count), dtype=bool), -1, 1) * tested[:, None]
    for kind in np.moveaxis(draws, 1, 0):
        own = 1 - np.square(model.nuisance.T.astype(np.float32) @ kind).sum(axis=0)
        kind[:, own < _TIE] = tested[:, None]  # it equals a covariate, so it has no t and counts against the effect
        if np.mean(np.square(tested @ kind) > _ALIKE**2 * own) >= ALPHA:
            raise InputError(
                f"There are too few scans that differ in {model.effect.name!r}"
                f"{' within a site' * (len(model.blocks) > 1)}: hardly any effect could reach p < {ALPHA}."
            )
    return draws


def infer(values: np.ndarray, model: Model, draws: np.ndarray, progress: Counter) -> Statistics:
    """Two-sided, for [scan, voxel] `values`, which are never copied whole. `draws` are from `rearranged`."""
    voxels, starts = values.shape[1], range(0, values.shape[1], _VOXELS_AT_ONCE)
    slope, t, largest = np.zeros(voxels), np.zeros(voxels), [np.zeros(draws[0].size, np.float32)]
    batches = np.array_split(draws.reshape(len(draws), -1), -(-draws[0].size // _DRAWS_AT_ONCE), axis=1)
    nuisance = model.nuisance.astype(np.float32)

    def fit(start: int) -> None:
        part = values[:, start : start + _VOXELS_AT_ONCE]
        left = residual(part, model.nuisance)
        varies = np.flatnonzero(np.linalg.norm(left, axis=0) > 1e-6 * np.linalg.norm(part, axis=0))
        if len(varies):
            left = np.asfortranarray(left[:, varies])
            slope[start + varies] = model.tested @ left / (model.tested @ model.tested)
            sizes = np.fmin(_sizes_of_t(model.tested[:, None], left, model.nuisance)[0], _LARGEST_T)
            t[start + varies] = np.copysign(sizes, slope[start + varies])
            left = left.astype(np.float32)
            largest.append(np.concatenate([_sizes_of_t(batch, left, nuisance).max(axis=1) for batch in batches]))

    for_each(fit, starts, lambda done: progress(min(done * _VOXELS_AT_ONCE, voxels), voxels))
    null, count = np.sort(np.fmin(np.max(largest, axis=0), _LARGEST_T).reshape(draws.shape[1:])), draws.shape[2]
    as_large = count - np.searchsorted(null.max(axis=0), np.abs(t) * (1 - _TIE))
    return Statistics(slope, t, (1 + as_large) / (1 + count), null)


def _sizes_of_t(tested: np.ndarray, values: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """|t| as [column of `tested`, voxel]. `nuisance` has the intercept, as nilearn's would make all float64."""
    with np.errstate(invalid="ignore", divide="ignore"):
        t: np.ndarray = permuted_ols(tested, values, nuisance, model_intercept=False, n_perm=0)["t"]
    return np.abs(t, out=t)
