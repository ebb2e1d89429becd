"""The voxel-wise GLM's t, and its family-wise error (FWE) corrected p from the permutation null of the maximum |t|.

Unequal variances (heteroscedasticity) are met twice. What holds throughout the brain is removed by weighted least
squares. For what is local, t takes the larger of the ordinary and the HC2 (sandwich) standard error, which for two
groups are Student's and Welch's. HC2 alone is anticonservative in a small group with skewed values, and has less power.

A draw rearranges the residualised regressor (Smith's procedure; Winkler et al., NeuroImage 2014), so that thousands of
fits are three matrix products. There are two kinds, and the larger maximum counts: permutations within sites, which
hold for skewed values, and sign flips, which hold for unequal variances.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from threadpoolctl import threadpool_limits

from cictm.errors import InputError
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch.tasks import map_in_threads
from cictm.workflows.morphometry.design_matrix import DesignMatrix, residual, varying
from cictm.workflows.morphometry.options import ALPHA

_VOXELS_AT_ONCE = 2048
_DRAWS_AT_ONCE = 128
_TIE = 1e-3  # a draw that changes nothing gives the same t but for rounding
_LARGEST_T = 1000  # stands for a perfect fit, whose t is infinite
_ALIKE = 0.98  # a draw that correlates so well with the effect has much the same t
_VOXELS_FOR_VARIANCES = 4096
_REWEIGHTINGS = 4  # a noisy scan's errors leak into the others' residuals, but less with each round of weights
_NEGLIGIBLE = 1e-6


class Draws(NamedTuple):
    """The null's draws, each [scan, draw]: `orders` permute the scans within each site, and `signs` are 1 or -1."""

    orders: np.ndarray
    signs: np.ndarray


class Statistics(NamedTuple):
    """A GLM's results: for each voxel the `slope` (values' units per unit of the effect), `t` and FWE-corrected `p`.

    `null` is [draw]: the maximum |t| of each, in ascending order. `variances` are [scan], and weighted the fit.
    """

    slope: np.ndarray
    t: np.ndarray
    p: np.ndarray
    null: np.ndarray
    variances: np.ndarray


def draw_permutations(design: DesignMatrix, count: int, seed: int) -> Draws:
    """`count` permutations and as many sign flips. Refuses a design for which no p could be significant."""
    generator = np.random.default_rng(seed)
    orders = np.empty((len(design.regressor), count), np.int32)
    for rows in design.blocks:
        orders[rows] = generator.permuted(np.broadcast_to(rows[:, None], (len(rows), count)), axis=0)
    draws = Draws(orders, 2 * generator.integers(2, size=orders.shape, dtype=np.int8) - 1)
    regressor = _unit(design.regressor).astype(np.float32)
    for kind in _drawn_regressors(design, draws):
        if np.mean(np.abs(regressor @ kind) > _ALIKE) >= ALPHA:
            where = " within a site" if len(design.blocks) > 1 else ""
            raise InputError(
                f"There are too few scans that differ in {design.effect.name!r}{where}: "
                f"hardly any effect could reach p < {ALPHA}."
            )
    return draws


def permutation_test(values: np.ndarray, design: DesignMatrix, draws: Draws, progress: CountCallback) -> Statistics:
    """Fit the GLM to [scan, voxel] `values`, which are never copied at once, and test its effect, two-sided."""
    with threadpool_limits(1, user_api="blas"):  # or the number of threads would change the rounding
        variances = _scan_variances(values, np.column_stack([_unit(design.regressor), design.nuisance]))
        scales = 1 / np.sqrt(variances)
        weighted = design.whitened(scales)
        batches = [
            kind[:, first : first + _DRAWS_AT_ONCE]
            for kind in _drawn_regressors(weighted, draws)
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
        slope[start + varies] = weighted.regressor @ left / (weighted.regressor @ weighted.regressor)
        left = _unit(left)
        (squares,) = _squared_t(_unit(weighted.regressor)[:, None], left, np.square(left), weighted)
        t[start + varies] = np.copysign(np.sqrt(squares), slope[start + varies])
        left = left.astype(np.float32)
        squared = np.square(left)
        largest.append(np.concatenate([_squared_t(batch, left, squared, weighted).max(axis=1) for batch in batches]))

    progress(0, voxels)
    with threadpool_limits(1, user_api="blas"):
        starts = range(0, voxels, _VOXELS_AT_ONCE)
        map_in_threads(fit, starts, lambda done, _: progress(min(done * _VOXELS_AT_ONCE, voxels), voxels))
    by_kind = np.sort(np.sqrt(np.max(largest, axis=0)).reshape(2, count))
    null = by_kind.max(axis=0)
    as_large = count - np.searchsorted(null, np.abs(t) * (1 - _TIE))
    return Statistics(slope, t, (1 + as_large) / (1 + count), null, variances)


def _drawn_regressors(design: DesignMatrix, draws: Draws) -> list[np.ndarray]:
    """The permuted and the flipped effect, each float32 [scan, draw], less the covariates' part and at length 1."""
    regressor = _unit(design.regressor).astype(np.float32)
    kinds = []
    for drawn in (regressor[draws.orders], regressor[:, None] * draws.signs):
        own = residual(drawn, design.nuisance.astype(np.float32))
        is_covariate = np.square(own).sum(axis=0) < _TIE  # such a draw has no t, and counts against the effect
        own[:, is_covariate] = regressor[:, None]
        kinds.append(_unit(own))
    return kinds


def _squared_t(
    regressors: np.ndarray, values: np.ndarray, squared_values: np.ndarray, design: DesignMatrix
) -> np.ndarray:
    """t² as [draw, voxel], with the larger of the ordinary and the HC2 variance.

    The [scan, draw] `regressors` and the [scan, voxel] `values` are orthogonal to the nuisance and of length 1.
    For a regressor x with the slope b, the HC2 variance is the sum of x² (y - bx)² / (1 - leverage), multiplied out.
    """
    squares = np.square(regressors)
    leverages = squares + design.nuisance_leverages.astype(squares.dtype)[:, None]
    weights = squares / np.maximum(1 - leverages, _TIE)
    slopes = regressors.T @ values
    robust = slopes * (weights * squares).sum(axis=0)[:, None]
    robust -= (2 * weights * regressors).T @ values
    robust *= slopes
    robust += weights.T @ squared_values
    explained = np.square(slopes, out=slopes)
    variances = np.maximum((1 - explained) / design.dof, robust, out=robust)
    return np.asarray(explained / np.maximum(variances, _LARGEST_T**-2, out=variances))


def _unit(columns: np.ndarray) -> np.ndarray:
    return np.asarray(columns / np.linalg.norm(columns, axis=0))


def _scan_variances(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """[scan] error variances with geometric mean 1, for feasible weighted least squares on [scan, voxel] `values`.

    They are log-linear in the [scan, column] design `matrix`, which has full rank and spans the intercept. One function
    serves the whole brain, up to a factor for each voxel. Thousands of voxels then estimate it, so the weights cost the
    test no degrees of freedom, as a variance for each group at each voxel (Welch's t) would.
    """
    sample = values[:, :: -(-values.shape[1] // _VOXELS_FOR_VARIANCES)].astype(float)
    basis = orth(matrix)
    sample = sample[:, varying(sample, basis)]
    logs = np.zeros(len(matrix))
    if not sample.size:
        return np.exp(logs)
    for _ in range(_REWEIGHTINGS):
        scales = np.exp(-logs / 2)[:, None]
        whitened = orth(scales * basis)
        squares = np.square(residual(scales * sample, whitened))
        relative = (squares / squares.mean(axis=0)).mean(axis=1)
        dof = 1 - np.square(whitened).sum(axis=1)
        informative = dof > _NEGLIGIBLE  # the only scan of a site has no residual
        observed = logs[informative] + np.log(np.maximum(relative[informative] / dof[informative], _NEGLIGIBLE))
        logs = np.zeros(len(matrix))
        logs[informative] = _shrunken_fit(observed, orth(basis[informative], rcond=_NEGLIGIBLE))
    return np.exp(logs)


def _shrunken_fit(observed: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The least-squares fit of [scan] values about their mean, times 1 - 1/F (James-Stein), so 0 if chance explains it.

    The [scan, column] `basis` is orthonormal and spans the intercept.
    """
    scans, columns = basis.shape
    centred = observed - observed.mean()
    scatter = residual(centred, basis)
    fit = centred - scatter
    by_chance = scatter @ scatter * (columns - 1) / (scans - columns)
    if fit @ fit <= by_chance:
        return np.zeros(scans)
    return np.asarray(fit * (1 - by_chance / (fit @ fit)))
