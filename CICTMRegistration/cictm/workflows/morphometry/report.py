"""The content of report.json: the model, who was used, and a paragraph for an article's methods."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

import cictm
from cictm.qc.verdict import NOTICE
from cictm.workflows.morphometry.columns import Column, group_key
from cictm.workflows.morphometry.design import Model
from cictm.workflows.morphometry.findings import Maps
from cictm.workflows.morphometry.options import ALPHA, Options
from cictm.workflows.morphometry.permutation import Statistics
from cictm.workflows.morphometry.regions import Regions
from cictm.workflows.morphometry.saving import FORMAT, KIND
from cictm.workflows.morphometry.selection import Sample

_REGIONAL_METHODS = (
    "Regional volumes in each scan's native space were the integrals of the unsmoothed Jacobian determinant, affine "
    "part included, over labels on the fixed image."
)
_MOST_CODES = 6
_SMALL_GROUP = 5  # one draw in 16 flips all of so few alike

Report = dict[str, Any]


def report(sample: Sample, options: Options, test: Report | None, regions: Regions | None, files: list[str]) -> Report:
    """`test` is from `of_the_test`, if there was an effect."""
    methods, notes = [], list[str]()
    if sample.model and test:
        methods.append(_methods(sample.model, options, test, len(sample.left_out)))
        notes += _notes(sample.model, {group_key(scan.entry.site) for scan in sample.used if scan.entry.site})
    if regions:
        methods.append(_REGIONAL_METHODS)
        if regions.outside:
            notes.append(f"Partly outside the brain, where volumes are only approximate: {_and(regions.outside)}.")
    names = [member.entry.name for member in sample.members]
    return {
        "kind": KIND,
        "format": FORMAT,
        "notice": NOTICE,
        "notes": notes,
        "test": test,
        "used": [scan.entry.name for scan in sample.used],
        "doubtful": {
            scan.entry.name: " ".join(scan.report["reasons"])
            for scan in sample.used
            if scan.report["verdict"] != "pass"
        },
        "left_out": {name: sample.left_out[name] for name in names if name in sample.left_out},
        "methods": " ".join(methods),
        "registration_methods": Counter(scan.report["methods"] for scan in sample.used).most_common(1)[0][0],
        "made_with": sample.used[0].report["made_with"],
        "versions": {module.__name__: module.__version__ for module in (cictm, np, scipy)},
        "files": files,
    }


def of_the_test(model: Model, options: Options, maps: Maps, statistics: Statistics, clusters: int) -> Report:
    """The model, the settings and the outcome."""
    adjusted = f", adjusted for {_and([column.name for column in model.covariates])}" * bool(model.covariates)
    return {
        "title": f"Effect of {_term(model.effect)} in {len(model.used)} scans{adjusted}",
        "units": _units(model, options),
        "effect": _described(model.effect),
        "contrast": list(model.groups),
        "covariates": [_described(column) for column in model.covariates],
        "degrees_of_freedom": model.freedom,
        "variance_ratio": round(float(statistics.variances.max() / statistics.variances.min()), 3),
        "volume": "absolute" if options.absolute else "relative",
        "fwhm_mm": float(options.fwhm),
        "spacing_mm": maps.mask.grid.spacing.round(4).tolist(),
        "permutations": int(options.permutations),
        "within_sites": len(model.blocks) > 1,
        "seed": int(options.seed),
        "alpha": ALPHA,
        "critical_t": round(float(np.quantile(statistics.null, 1 - ALPHA, method="higher")), 3),
        "voxels": int(np.count_nonzero(maps.mask.array)),
        "significant_voxels": int(maps.significant.sum()),
        "clusters": clusters,
        "smallest_p": float(f"{maps.p_corrected.array.min():.4g}"),
    }


def _units(model: Model, options: Options) -> str:
    """Of the effect's map, with its sign."""
    volume, name = "Absolute volume" if options.absolute else "Volume relative to brain size", model.effect.name
    if model.groups:
        contrast, larger = " minus ".join(model.groups), f"in {model.groups[0]}"
    else:
        contrast, larger = f"per {'year' if name == 'age' else 'unit'} of {name}", f"with higher {name}"
    return f"{volume} in % (100 ln of the ratio), {contrast}. Positive: larger {larger}."


def _methods(model: Model, options: Options, test: Report, left_out: int) -> str:
    maps = "with the affine part, for absolute volume" if options.absolute else "without the affine part"
    smoothed = f"smoothed within the brain mask with a Gaussian of {options.fwhm:g} mm FWHM and " * (options.fwhm > 0)
    spacing = " × ".join(f"{step:.3g}" for step in test["spacing_mm"])
    contrast = f" as {' minus '.join(model.groups)}" * bool(model.groups)
    adjusted = f", adjusted for {_and([_term(column) for column in model.covariates])}" * bool(model.covariates)
    within = " within sites" if test["within_sites"] else ""
    return (
        f"Tensor-based morphometry was done with CICTM {cictm.__version__} on one scan each of {len(model.used)} "
        f"people{f', after leaving out {left_out} of the cohort' * bool(left_out)}. Maps of the log-Jacobian "
        f"determinant ({maps}) were {smoothed}sampled every {spacing} mm, at {test['voxels']:,} voxels. At each, a "
        f"general linear model was fitted to test {_term(model.effect)}{contrast}{adjusted}, with {model.freedom} "
        "degrees of freedom. To allow for unequal variances, it was fitted by weighted least squares, with each scan's "
        "variance a log-linear function of the model's columns, pooled over the brain (largest to smallest "
        f"{test['variance_ratio']:.2f}), and t took the larger of the ordinary and the heteroscedasticity-consistent "
        "(HC2) standard error. Two-sided p values were corrected for family-wise error by the largest |t| in each of "
        f"{options.permutations:,} permutations{within} of the tested variable's residual, and in as many sign flips "
        f"of it (seed {options.seed}). The larger of the two p values was used, and p < {ALPHA} was taken as "
        "significant."
    )


def _notes(model: Model, sites: set[str]) -> Iterator[str]:
    """What the user should know about how the columns were taken."""
    columns = (model.effect, *model.covariates)
    if len(sites) > 1 and all(column.name != "site" for column in columns):
        yield f"The scans come from {len(sites)} sites, which the model ignores: a site can pass for an effect."
    for name in model.groups:
        if (size := model.effect.values.count(name)) <= _SMALL_GROUP:
            yield f"With only {size} in the group {name!r}, even a large effect may not be significant."
    for column in columns:
        counts = Counter(column.values)
        if column.is_grouping and (single := [repr(name) for name, count in counts.items() if count == 1]):
            yield f"In {column.name}, only one scan has {' or '.join(single)}; check the spelling."
        if not column.is_grouping and 2 < len(counts) <= _MOST_CODES and counts.keys() <= set(range(10)):
            remedy = "compare two with --groups" if column is model.effect else "name it in --categorical"
            yield f"The column {column.name} was taken as a quantity. If its numbers are codes for groups, {remedy}."


def _described(column: Column) -> Report:
    """The size of each group, or the numbers' range."""
    if column.is_grouping:
        return {"column": column.name, "groups": dict(sorted(Counter(column.values).items(), key=str))}
    values = np.array(column.values)
    return {"column": column.name, "min": float(values.min()), "max": float(values.max())}


def _term(column: Column) -> str:
    if not column.is_grouping:
        return column.name
    groups = _described(column)["groups"]
    sizes = ", ".join(f"{name}: {count}" for name, count in groups.items())
    return f"{column.name} ({sizes if len(groups) == 2 else f'{len(groups)} groups'})"


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
