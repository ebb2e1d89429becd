"""The general linear model's t at each voxel, and its family-wise error (FWE) p from the maximum |t| of many draws.

Unequal variances (heteroscedasticity) are met twice. What holds throughout the brain is weighted away; see `variances`.
For what is local, t takes the larger of the ordinary and the HC2 (sandwich) standard error, which for two groups are
Student's and Welch's. HC2 alone finds far too much in a small group with skewed values, and has much less power.

A draw rearranges the part of the effect that the covariates do not explain (Smith's procedure), so that thousands of
fits are three matrix products. There are two kinds, and the larger maximum counts: permutations within sites, which
hold for skewed values, and sign flips, which hold for unequal variances.
"""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cictm.errors import InputError
from cictm.runtime.progress import CountCallback
from cictm.workflows.morphometry.design import Model, residual, varying
from cictm.workflows.morphometry.options import ALPHA
from cictm.workflows.morphometry.parallel import for_each
from cictm.workflows.morphometry.variances import scan_variances

_VOXELS_AT_ONCE, _DRAWS_AT_ONCE = 2048, 128
_TIE = 1e-3  # a draw that changes nothing gives the same t but for rounding
_LARGEST_T = 1000  # stands for a perfect fit, whose t is infinite
_ALIKE = 0.98  # a draw that correlates so well with the effect has much the same t


class Draws(NamedTuple):
    """Each is [scan, draw]: `orders` permute the scans within each site, and `signs` are 1 or -1."""

    orders: np.ndarray
    signs: np.ndarray


class Statistics(NamedTuple):
    """`slope`, in the values' units per unit of the effect, `t` and `p` are [voxel].

    `null` is [draw]: the maximum |t| of each, in ascending order. `variances` are [scan], and weighted the fit.
    """

    slope: np.ndarray
    t: np.ndarray
    p: np.ndarray
    null: np.ndarray
    variances: np.ndarray


def draw_permutations(model: Model, count: int, seed: int) -> Draws:
    """`count` permutations and as many sign flips. Refuses a model that so many leave as it is that no p is small."""
    generator = np.random.default_rng(seed)
    orders = np.empty((len(model.tested), count), np.int32)
    for rows in model.blocks:
        orders[rows] = generator.permuted(np.broadcast_to(rows[:, None], (len(rows), count)), axis=0)
    draws = Draws(orders, 2 * generator.integers(2, size=orders.shape, dtype=np.int8) - 1)
    tested = _unit(model.tested).astype(np.float32)
    for kind in _regressors(model, draws):
        if np.mean(np.abs(tested @ kind) > _ALIKE) >= ALPHA:
            where = " within a site" if len(model.blocks) > 1 else ""
            raise InputError(
                f"There are too few scans that differ in {model.effect.name!r}{where}: "
                f"hardly any effect could reach p < {ALPHA}."
            )
    return draws


def infer(values: np.ndarray, model: Model, draws: Draws, progress: CountCallback) -> Statistics:
    """Two-sided, for [scan, voxel] `values`, which are never copied whole. `draws` are from `draw_permutations`."""
    with threadpool_limits(1, user_api="blas"):  # or the number of threads would change the rounding
        variances = scan_variances(values, np.column_stack([_unit(model.tested), model.nuisance]))
        scales = 1 / np.sqrt(variances)
        weighted = model.whitened(scales)
        batches = [
            kind[:, first : first + _DRAWS_AT_ONCE]
            for kind in _regressors(weighted, draws)
            for first in range(0, kind.shape[1], _DRAWS_AT_ONCE)
        ]
    voxels = values.shape[1]
    count = draws.orders.shape[1]
    slope = np.zeros(voxels)
    t = np.zeros(voxels)
    largest = [np.zeros(2 * count, np.float32)]

    def fit(start: int) -> None:
        part = scales[:, None] * values[:, start : start + _VOXELS_AT_ONCE]
        varies = np.flatnonzero(varying(part, weighted.nuisance))
        if not len(varies):
            return
        left = residual(part[:, varies], weighted.nuisance)
        slope[start + varies] = weighted.tested @ left / (weighted.tested @ weighted.tested)
        left = _unit(left)
        (squares,) = _squared_t(_unit(weighted.tested)[:, None], left, np.square(left), weighted)
        t[start + varies] = np.copysign(np.sqrt(squares), slope[start + varies])
        left = left.astype(np.float32)
        squared = np.square(left)
        largest.append(np.concatenate([_squared_t(batch, left, squared, weighted).max(axis=1) for batch in batches]))

    for_each(fit, range(0, voxels, _VOXELS_AT_ONCE), lambda done: progress(min(done * _VOXELS_AT_ONCE, voxels), voxels))
    by_kind = np.sort(np.sqrt(np.max(largest, axis=0)).reshape(2, count))
    null = by_kind.max(axis=0)
    as_large = count - np.searchsorted(null, np.abs(t) * (1 - _TIE))
    return Statistics(slope, t, (1 + as_large) / (1 + count), null, variances)


def _regressors(model: Model, draws: Draws) -> list[np.ndarray]:
    """The permuted and the flipped effect, each float32 [scan, draw], less the covariates' part and at length 1."""
    tested = _unit(model.tested).astype(np.float32)
    kinds = []
    for drawn in (tested[draws.orders], tested[:, None] * draws.signs):
        own = residual(drawn, model.nuisance.astype(np.float32))
        is_covariate = np.square(own).sum(axis=0) < _TIE  # such a draw has no t, and counts against the effect
        own[:, is_covariate] = tested[:, None]
        kinds.append(_unit(own))
    return kinds


def _squared_t(regressors: np.ndarray, values: np.ndarray, squared_values: np.ndarray, model: Model) -> np.ndarray:
    """t² as [draw, voxel], with the larger of the ordinary and the HC2 variance.

    The [scan, draw] `regressors` and the [scan, voxel] `values` are orthogonal to the model's nuisance and of length 1.
    For a regressor x with the slope b, the HC2 variance is the sum of x² (y - bx)² / (1 - leverage), multiplied out.
    """
    squares = np.square(regressors)
    leverages = squares + model.nuisance_leverages.astype(squares.dtype)[:, None]
    weights = squares / np.maximum(1 - leverages, _TIE)
    slopes = regressors.T @ values
    robust = slopes * (weights * squares).sum(axis=0)[:, None]
    robust -= (2 * weights * regressors).T @ values
    robust *= slopes
    robust += weights.T @ squared_values
    explained = np.square(slopes, out=slopes)
    variances = np.maximum((1 - explained) / model.freedom, robust, out=robust)
    return np.asarray(explained / np.maximum(variances, _LARGEST_T**-2, out=variances))


def _unit(columns: np.ndarray) -> np.ndarray:
    return np.asarray(columns / np.linalg.norm(columns, axis=0))
