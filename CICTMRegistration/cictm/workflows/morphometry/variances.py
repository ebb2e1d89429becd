"""Feasible weighted least squares: each scan's error variance, as a log-linear function of the model's columns.

One function serves the whole brain, up to a factor for each voxel. Thousands of voxels then estimate it, so the
weights cost the test no degrees of freedom, as a variance for each group at each voxel (Welch's t) would.
"""

import numpy as np
from scipy.linalg import orth

from cictm.workflows.morphometry.design import residual, varying

_MOST_VOXELS = 4096
_ROUNDS = 4  # a noisy scan's errors leak into the others' residuals, but less with each round of weights
_LEAST_SHARE = 1e-6


def scan_variances(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """[scan] relative variances with geometric mean 1, from [scan, voxel] `values` and a [scan, column] `design`.

    The design has full rank and spans the intercept.
    """
    sample = values[:, :: -(-values.shape[1] // _MOST_VOXELS)].astype(float)
    basis = orth(design)
    sample = sample[:, varying(sample, basis)]
    logs = np.zeros(len(design))
    if not sample.size:
        return np.exp(logs)
    for _ in range(_ROUNDS):
        scales = np.exp(-logs / 2)[:, None]
        whitened = orth(scales * basis)
        squares = np.square(residual(scales * sample, whitened))
        shares = (squares / squares.mean(axis=0)).mean(axis=1)
        freedom = 1 - np.square(whitened).sum(axis=1)
        informative = freedom > _LEAST_SHARE  # the only scan of a site has no residual
        observed = logs[informative] + np.log(np.maximum(shares[informative] / freedom[informative], _LEAST_SHARE))
        logs = np.zeros(len(design))
        logs[informative] = _shrunken_fit(observed, orth(basis[informative], rcond=_LEAST_SHARE))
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
