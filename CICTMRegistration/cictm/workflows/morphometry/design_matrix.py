"""The design matrix of the general linear model (GLM): from the user's columns to its regressors, or to a refusal."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from cictm.errors import InputError
from cictm.io.scan_table.cells import CERTAIN_CODES, missing_codes_among
from cictm.io.scan_table.record import ScanRecord
from cictm.io.scan_table.table import ALIASES
from cictm.io.tables import BLANKS, is_blank, parse_number, plain
from cictm.workflows.morphometry.options import MorphometryOptions

_LEAST_DOF = 5
_LEAST_OWN_FRACTION = 0.1  # an effect is confounded if the covariates leave less of its variance than this,
_LEAST_OWN_SCANS = 5  # and what they leave amounts to fewer scans than this
_MOST_LISTED = 8
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[+-]?[1-9]\d\d")
_SEXES = {"female": "f", "male": "m"}


class Variable(NamedTuple):
    """A column of the cohort's table: for each scan a number, the name of a group, or None if the value is missing."""

    name: str
    values: Sequence[float | str | None]
    is_categorical: bool


@dataclass(frozen=True)
class DesignMatrix:
    """A GLM's design, partitioned into the regressor of interest and the nuisance regressors.

    Its rows are the scans `used`, as indices into the entries. `left_out` says by name why each other scan is not.
    `groups` are those of a categorical effect: the contrast is the first minus the second. `regressor` ([scan]) is the
    effect, in its own units, residualised on `nuisance`. That ([scan, column]) is an orthonormal basis of the intercept
    and the covariates. `blocks` are the exchangeability blocks: the rows of each site.
    """

    used: list[int]
    left_out: dict[str, str]
    effect: Variable
    groups: tuple[str, ...]
    covariates: list[Variable]
    regressor: np.ndarray
    nuisance: np.ndarray
    blocks: list[np.ndarray]

    @property
    def dof(self) -> int:
        """The degrees of freedom of t."""
        return len(self.used) - self.nuisance.shape[1] - 1

    @cached_property
    def nuisance_leverages(self) -> np.ndarray:
        """[scan]: the diagonal of the hat matrix of the intercept and the covariates."""
        return np.asarray(np.square(self.nuisance).sum(axis=1))

    def whitened(self, scales: np.ndarray) -> "DesignMatrix":
        """The design for weighted least squares, of values that were multiplied by these [scan] `scales`."""
        nuisance = orth(scales[:, None] * self.nuisance)
        return replace(self, regressor=residual(scales * self.regressor, nuisance), nuisance=nuisance)


def build_design(entries: Sequence[ScanRecord], options: MorphometryOptions) -> DesignMatrix:
    """The design for the scans that have a usable map, or an `InputError` if it cannot test the effect."""
    effect, *covariates = _read_variables(entries, options)
    groups = _compared_groups(effect, options.groups, entries) if effect.is_categorical else ()
    used = []
    left_out = {}
    for index, entry in enumerate(entries):
        if lacking := [column.name for column in (effect, *covariates) if column.values[index] is None]:
            left_out[entry.name] = f"It has no value for {' or '.join(lacking)}."
        elif groups and effect.values[index] not in groups:
            left_out[entry.name] = f"Its {effect.name} is {effect.values[index]}, which is not compared."
        else:
            used.append(index)
    if len(used) < _LEAST_DOF + 2:
        raise _too_few(len(used), len(entries), _LEAST_DOF + 2)
    effect, *covariates = (
        column._replace(values=[column.values[index] for index in used]) for column in (effect, *covariates)
    )
    covariates = [column for column in covariates if column.name != "site" or len(set(column.values)) > 1]
    for column in (effect, *covariates):
        _check_varies(column)
    if len(used) < (needed := _LEAST_DOF + 2 + sum(_regressors(column).shape[1] for column in covariates)):
        raise _too_few(len(used), len(entries), needed)
    values = np.array([value == groups[0] for value in effect.values] if groups else effect.values, float)
    nuisance = _nuisance_basis(values, effect.name, covariates)
    sites = np.array(next((column.values for column in covariates if column.name == "site"), [""] * len(used)))
    blocks = [np.flatnonzero(sites == site) for site in np.unique(sites)]
    regressor = residual(values, nuisance)
    return DesignMatrix(used, left_out, effect, groups, covariates, regressor, nuisance, blocks)


def group_key(cell: str) -> str:
    """What the spellings of one group have in common."""
    number = parse_number(cell)
    words = " ".join(unicodedata.normalize("NFKC", cell).casefold().rstrip(".").split())
    return _SEXES.get(words, words) if number is None else repr(number)


def residual(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What an orthonormal [scan, column] basis leaves of [scan, ...] values."""
    return np.asarray(values - basis @ (basis.T @ values))


def varying(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Boolean [voxel]: where an orthonormal [scan, column] basis leaves more of [scan, voxel] values than rounding."""
    return np.asarray(np.linalg.norm(residual(values, basis), axis=0) > 1e-6 * np.linalg.norm(values, axis=0))


def _read_variables(entries: Sequence[ScanRecord], options: MorphometryOptions) -> list[Variable]:
    """The effect, then any site, then the other covariates."""
    effect, *covariates = (_find_column(name, entries) for name in (options.effect, *options.covariates))
    if effect in covariates:
        raise InputError(f"The column {effect!r} is the effect, so it cannot be a covariate too.")
    if "site" in covariates or (options.site and any(entry.site for entry in entries)):
        covariates.insert(0, "site")
    categorical = [_find_column(name, entries) for name in options.categorical]
    if options.groups:
        categorical.append(effect)
    names = dict.fromkeys([effect, *covariates])
    return [_read_variable(name, entries, as_groups=name in categorical) for name in names]


def _find_column(name: str, entries: Sequence[ScanRecord]) -> str:
    """What the entries call the column that the user means. The user's own go before the summary's metrics."""
    meant = ALIASES.get(plain(name), plain(name))
    names = dict.fromkeys(column for entry in entries for column in entry.cells)
    for found in (
        [column for column in names if plain(column) == f"table{meant}"],
        [column for column in names if column == name],
        [column for column in names if column.casefold() == name.casefold()],
        [column for column in names if plain(column) == plain(name)],
        [column for column in names if column == meant],
    ):
        if len(found) > 1:
            raise InputError(f"The column {name!r} could be {' or '.join(map(repr, found))}; give its whole name.")
        if found:
            return found[0]
    raise InputError(f"The cohort has no column {name!r}. It has {', '.join(names)}.")


def _read_variable(name: str, entries: Sequence[ScanRecord], *, as_groups: bool) -> Variable:
    """The column of this exact name. Unless `as_groups`, its cells decide whether it holds numbers."""
    cells = [entry.cells.get(name, "").replace("−", "-") for entry in entries]
    given = [(cell, entry.source_line) for cell, entry in zip(cells, entries, strict=True) if not is_blank(cell)]
    if not given:
        raise InputError(f"The column {name!r} is empty for every scan that can be used.")
    values = {line: number for cell, line in given if (number := parse_number(cell)) is not None}
    numbers = [(cell, line) for cell, line in given if parse_number(cell) is not None]
    texts = [(cell, line) for cell, line in given if parse_number(cell) is None]
    if name == "sex" and texts:
        return Variable(name, [entry.sex or None for entry in entries], is_categorical=True)
    if name == "age" and not as_groups:
        return Variable(name, [entry.age for entry in entries], is_categorical=False)
    if as_groups or name in ("site", "sex") or not numbers:
        _refuse_codes(name, values, {value for value in values.values() if value < 0 and value in CERTAIN_CODES})
        return Variable(name, _groups(cells), is_categorical=True)
    if texts:
        kind = "numbers" if len(texts) <= len(numbers) else "text"
        cell, line = texts[0] if kind == "numbers" else numbers[0]
        raise InputError(
            f"The column {name!r} holds mostly {kind}, but has {cell!r} in {line}; "
            "correct that, or name the column in --categorical if it holds groups."
        )
    _refuse_thousands(name, numbers)
    _refuse_codes(name, values, missing_codes_among(values.values()))
    return Variable(name, [parse_number(cell) for cell in cells], is_categorical=False)


def _groups(cells: Sequence[str]) -> list[str | None]:
    """Each group under its first spelling. A treatment may be "none", and a test that can be "+" can be "-"."""
    blanks = BLANKS - ({"none", "-"} if "+" in cells else {"none"})
    names: dict[str, str] = {}
    return [None if cell.lower() in blanks else names.setdefault(group_key(cell), cell) for cell in cells]


def _refuse_thousands(name: str, numbers: Sequence[tuple[str, str]]) -> None:
    """Refuse `numbers`, each a cell and its source line, in which a mark may separate thousands or decimals."""
    for mark in ",.":
        marked = [(cell, line) for cell, line in numbers if mark in cell]
        suspect = mark == "," or any(_HUNDREDS.fullmatch(cell) for cell, _ in numbers)
        if marked and suspect and all(_MAY_BE_THOUSANDS.fullmatch(cell) for cell, _ in marked):
            raise InputError(
                f"The {name} {marked[0][0]!r} in {marked[0][1]} may have a thousands separator or decimals; "
                "write the column without separators, or with a fourth decimal."
            )


def _refuse_codes(name: str, values: Mapping[str, float], codes: Collection[float]) -> None:
    """Refuse any of the `values`, by their source lines, that is one of the `codes` for a missing value."""
    for line, value in values.items():
        if value in codes:
            raise InputError(
                f"The {name} {value:g} in {line} looks like a code for a missing value; leave the cell empty."
            )


def _compared_groups(effect: Variable, wanted: Sequence[str], entries: Sequence[ScanRecord]) -> tuple[str, ...]:
    """The two groups of the contrast: those `wanted`, or else the later in the alphabet and the earlier."""
    counts = Counter(str(value) for value in effect.values if value is not None).most_common()
    by_key = {group_key(name): name for name, _ in counts}
    keys = [group_key(name) for name in wanted] or sorted(by_key, reverse=True)
    found = ", ".join(f"{name!r} ({count})" for name, count in counts[:_MOST_LISTED])
    if len(counts) > _MOST_LISTED:
        found += " and more"
    if wanted and len(by_key.keys() & keys) < 2:
        raise InputError(f"The groups {' and '.join(wanted)} are not two of those in {effect.name!r}: {found}.")
    if len(keys) > 2:
        rarest = next(entry for entry, value in zip(entries, effect.values, strict=True) if value == counts[-1][0])
        raise InputError(
            f"The effect {effect.name!r} has {len(keys)} groups: {found}. Name the two to compare in --groups, "
            f"or correct any slip; {counts[-1][0]!r} is in {rarest.source_line}."
        )
    return tuple(by_key[key] for key in keys)


def _too_few(used: int, usable: int, needed: int) -> InputError:
    whose = f", of the {usable} with a usable result," if used < usable else ""
    return InputError(f"There are too few scans: {used}{whose} can enter the model, which needs at least {needed}.")


def _check_varies(column: Variable) -> None:
    distinct = len(set(column.values))
    if distinct == 1:
        raise InputError(f"The column {column.name!r} is {column.values[0]!r} for every scan used, so it says nothing.")
    if column.is_categorical and distinct > len(column.values) / 2:
        raise InputError(
            f"The column {column.name!r} has {distinct} groups among {len(column.values)} scans, such as "
            f"{column.values[0]!r}. If these are quantities, write them as plain numbers; otherwise merge groups."
        )


def _regressors(column: Variable) -> np.ndarray:
    """[scan, column], standardised: the numbers, or an indicator for each group but one."""
    values = np.array(column.values)[:, None]
    matrix = (values == np.unique(values)[1:]).astype(float) if column.is_categorical else values
    return np.asarray((matrix - matrix.mean(axis=0)) / matrix.std(axis=0))


def _nuisance_basis(effect: np.ndarray, name: str, covariates: Sequence[Variable]) -> np.ndarray:
    """An orthonormal basis of the intercept and the covariates, added one by one so that a refusal can name one."""
    centred = effect - effect.mean()
    design = np.ones((len(effect), 1))
    basis = orth(design)
    for count, column in enumerate(covariates, start=1):
        design = np.hstack([design, _regressors(column)])
        basis = orth(design, rcond=1e-6)
        so_far = [each.name for each in covariates[:count]]
        if basis.shape[1] < design.shape[1]:
            raise InputError(
                f"The covariate {column.name!r} is collinear with {' and '.join(so_far[:-1])}: "
                "it repeats what the model holds already, so leave it out."
            )
        own = np.square(residual(centred, basis)).sum() / np.square(centred).sum()
        if own < _LEAST_OWN_FRACTION and own * len(effect) < _LEAST_OWN_SCANS:
            remedy = "it must vary within sites" if so_far == ["site"] else f"leave out the covariate {column.name!r}"
            raise InputError(
                f"The effect {name!r} is confounded with {' and '.join(so_far)}: {100 * (1 - own):.0f} % of its "
                f"variance is shared, and no test can tell them apart; {remedy}."
            )
    return basis
