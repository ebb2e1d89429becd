"""The linear model: from the user's columns to a design matrix, or to a refusal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from cictm.errors import InputError
from cictm.io.scan_table.record import ScanRecord
from cictm.workflows.morphometry import columns
from cictm.workflows.morphometry.columns import Column
from cictm.workflows.morphometry.options import Options

_LEAST_FREEDOM = 5
# An effect is confounded if so little of its variance is its own, and that little amounts to so few scans.
_LEAST_OWN_SHARE, _LEAST_OWN_SCANS = 0.1, 5
_MOST_LISTED = 8


@dataclass(frozen=True)
class Model:
    """For the scans `used`, which are indices into the entries. `left_out` says by name why each other one is not.

    `groups` are those of a grouping effect: the contrast is the first minus the second. `tested` ([scan]) is the
    effect, in its own units, less what the covariates explain. `nuisance` ([scan, column]) is an orthonormal basis of
    the intercept and the covariates. `blocks` hold the rows of each site.
    """

    used: list[int]
    left_out: dict[str, str]
    effect: Column
    groups: tuple[str, ...]
    covariates: list[Column]
    tested: np.ndarray
    nuisance: np.ndarray
    blocks: list[np.ndarray]

    @property
    def freedom(self) -> int:
        """The degrees of freedom of t."""
        return len(self.used) - self.nuisance.shape[1] - 1

    @cached_property
    def nuisance_leverages(self) -> np.ndarray:
        """[scan]: the diagonal of the hat matrix of the intercept and the covariates."""
        return np.asarray(np.square(self.nuisance).sum(axis=1))

    def whitened(self, scales: np.ndarray) -> "Model":
        """For weighted least squares: the model of values that were multiplied by these [scan] `scales`."""
        nuisance = orth(scales[:, None] * self.nuisance)
        return replace(self, tested=residual(scales * self.tested, nuisance), nuisance=nuisance)


def build(entries: Sequence[ScanRecord], options: Options) -> Model:
    """From the rows of the scans that have a usable map."""
    effect, *covariates = _read_columns(entries, options)
    groups = _compared_groups(effect, options.groups, entries) if effect.is_grouping else ()
    used, left_out = [], {}
    for index, entry in enumerate(entries):
        if lacking := [column.name for column in (effect, *covariates) if column.values[index] is None]:
            left_out[entry.name] = f"It has no value for {' or '.join(lacking)}."
        elif groups and effect.values[index] not in groups:
            left_out[entry.name] = f"Its {effect.name} is {effect.values[index]}, which is not compared."
        else:
            used.append(index)
    if len(used) < _LEAST_FREEDOM + 2:
        raise _too_few(len(used), len(entries), _LEAST_FREEDOM + 2)
    effect, *covariates = (
        column._replace(values=[column.values[index] for index in used]) for column in (effect, *covariates)
    )
    covariates = [column for column in covariates if column.name != "site" or len(set(column.values)) > 1]
    for column in (effect, *covariates):
        _check_variety(column)
    if len(used) < (needed := _LEAST_FREEDOM + 2 + sum(_matrix(column).shape[1] for column in covariates)):
        raise _too_few(len(used), len(entries), needed)
    values = np.array([value == groups[0] for value in effect.values] if groups else effect.values, float)
    nuisance = _basis(values, effect.name, covariates)
    sites = np.array(next((column.values for column in covariates if column.name == "site"), [""] * len(used)))
    blocks = [np.flatnonzero(sites == site) for site in np.unique(sites)]
    return Model(used, left_out, effect, groups, covariates, residual(values, nuisance), nuisance, blocks)


def residual(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What an orthonormal [scan, column] basis leaves of [scan, ...] values."""
    return np.asarray(values - basis @ (basis.T @ values))


def varying(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Boolean [voxel]: where an orthonormal [scan, column] basis leaves more of [scan, voxel] values than rounding."""
    return np.asarray(np.linalg.norm(residual(values, basis), axis=0) > 1e-6 * np.linalg.norm(values, axis=0))


def _read_columns(entries: Sequence[ScanRecord], options: Options) -> list[Column]:
    """The effect, then any site, then the other covariates."""
    effect, *covariates = (columns.find(name, entries) for name in (options.effect, *options.covariates))
    if effect in covariates:
        raise InputError(f"The column {effect!r} is the effect, so it cannot be a covariate too.")
    with_site = "site" in covariates or (options.site and any(entry.site for entry in entries))
    groupings = [columns.find(name, entries) for name in options.categorical] + [effect] * bool(options.groups)
    names = dict.fromkeys([effect, *["site"] * with_site, *covariates])
    return [columns.read(name, entries, as_groups=name in groupings) for name in names]


def _compared_groups(effect: Column, wanted: Sequence[str], entries: Sequence[ScanRecord]) -> tuple[str, ...]:
    """Unless the user names them, the later in the alphabet is compared with the earlier."""
    counts = Counter(str(value) for value in effect.values if value is not None).most_common()
    by_key = {columns.group_key(name): name for name, _ in counts}
    keys = [columns.group_key(name) for name in wanted] or sorted(by_key, reverse=True)
    found = ", ".join(f"{name!r} ({count})" for name, count in counts[:_MOST_LISTED])
    found += " and more" * (len(counts) > _MOST_LISTED)
    if wanted and len(by_key.keys() & keys) < 2:
        raise InputError(f"The groups {' and '.join(wanted)} are not two of those in {effect.name!r}: {found}.")
    if len(keys) > 2:
        rarest = next(entry for entry, value in zip(entries, effect.values, strict=True) if value == counts[-1][0])
        raise InputError(
            f"The effect {effect.name!r} has {len(keys)} groups: {found}. Name the two to compare in --groups, "
            f"or correct any slip; {counts[-1][0]!r} is in {rarest.place}."
        )
    return tuple(by_key[key] for key in keys)


def _too_few(used: int, usable: int, needed: int) -> InputError:
    whose = f", of the {usable} with a usable result," * (used < usable)
    return InputError(f"There are too few scans: {used}{whose} can enter the model, which needs at least {needed}.")


def _check_variety(column: Column) -> None:
    distinct = len(set(column.values))
    if distinct == 1:
        raise InputError(f"The column {column.name!r} is {column.values[0]!r} for every scan used, so it says nothing.")
    if column.is_grouping and distinct > len(column.values) / 2:
        raise InputError(
            f"The column {column.name!r} has {distinct} groups among {len(column.values)} scans, such as "
            f"{column.values[0]!r}. If these are quantities, write them as plain numbers; otherwise merge groups."
        )


def _matrix(column: Column) -> np.ndarray:
    """[scan, column], standardised: the numbers, or an indicator for each group but one."""
    values = np.array(column.values)[:, None]
    matrix = (values == np.unique(values)[1:]).astype(float) if column.is_grouping else values
    return np.asarray((matrix - matrix.mean(axis=0)) / matrix.std(axis=0))


def _basis(effect: np.ndarray, name: str, covariates: Sequence[Column]) -> np.ndarray:
    """Add the covariates one by one, so that a refusal can name the one at fault."""
    design, centred = np.ones((len(effect), 1)), effect - effect.mean()
    basis = orth(design)
    for count, column in enumerate(covariates, start=1):
        design = np.hstack([design, _matrix(column)])
        basis, so_far = orth(design, rcond=1e-6), [each.name for each in covariates[:count]]
        if basis.shape[1] < design.shape[1]:
            raise InputError(
                f"The covariate {column.name!r} is collinear with {' and '.join(so_far[:-1])}: "
                "it repeats what the model holds already, so leave it out."
            )
        own = np.square(residual(centred, basis)).sum() / np.square(centred).sum()
        if own < _LEAST_OWN_SHARE and own * len(effect) < _LEAST_OWN_SCANS:
            remedy = "it must vary within sites" if so_far == ["site"] else f"leave out the covariate {column.name!r}"
            raise InputError(
                f"The effect {name!r} is confounded with {' and '.join(so_far)}: {100 * (1 - own):.0f} % of its "
                f"variance is shared, and no test can tell them apart; {remedy}."
            )
    return basis
