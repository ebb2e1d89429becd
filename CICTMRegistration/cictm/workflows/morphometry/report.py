"""What an analysis reports: its maps, clusters and regional volumes, and report.json with a methods paragraph."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import ndimage

import cictm
from cictm.geometry.affines import RAS_TO_LPS, apply_affine
from cictm.geometry.volume import Volume
from cictm.io import output_dir
from cictm.io.atomic import REPORT
from cictm.io.image_writing import image_bytes
from cictm.qc.schema import NOTICE
from cictm.workflows.morphometry.design_matrix import DesignMatrix, Variable, group_key
from cictm.workflows.morphometry.options import ALPHA, MorphometryOptions
from cictm.workflows.morphometry.permutation_glm import Statistics
from cictm.workflows.morphometry.regions import Atlas
from cictm.workflows.morphometry.selection import Sample
from cictm.workflows.morphometry.smoothing import Smoother

KIND = "morphometry"
FORMAT = 1
CLUSTERS = "clusters.csv"
FIGURE = "figure.png"
VOLUMES = "volumes.csv"
LABELS = "labels.png"
TEST_FILES = ("effect.nii.gz", "t.nii.gz", "p_corrected.nii.gz", "mask.nii.gz", CLUSTERS, FIGURE)
LABEL_FILES = (VOLUMES, LABELS)
CLUSTER_COLUMNS = ("cluster", "direction", "volume_mm3", "r", "a", "s", "t", "p_corrected", "effect_pct", "region")
_REGIONAL_METHODS = (
    "Regional volumes in each scan's native space were the integrals of the unsmoothed Jacobian determinant, affine "
    "part included, over labels on the fixed image."
)
_MOST_CODES = 6
_SMALL_GROUP = 5  # one sign flip in 16 gives all of five scans one sign, so their p can hardly fall below 0.05

Report = dict[str, Any]
Rows = list[dict[str, Any]]


class Maps(NamedTuple):
    """The statistical maps, in the fixed world. `effect` is 100·ln of a volume ratio; `mask` is what was tested."""

    effect: Volume
    t: Volume
    p_corrected: Volume
    mask: Volume

    @staticmethod
    def from_statistics(statistics: Statistics, smoother: Smoother) -> "Maps":
        """The maps on the `smoother`'s grid. Outside the brain p is 1, and the others are 0."""
        effect, t, mask = map(smoother.image, (100 * statistics.slope, statistics.t, np.ones_like(statistics.t)))
        return Maps(effect, t, smoother.image(statistics.p, outside=1), mask)

    @property
    def significant(self) -> np.ndarray:
        """Boolean [z, y, x]: where the FWE-corrected p is below alpha."""
        return np.asarray(self.p_corrected.array < ALPHA)

    def stored(self) -> dict[str, np.ndarray]:
        """By name, the [z, y, x] voxels in the type that their file has."""
        return {name: image.array for name, image in self._asdict().items()} | {"mask": self.mask.array.astype("u1")}

    def files(self) -> dict[str, bytes]:
        """The content of each map's file, by its name."""
        by_file = {f"{name}.nii.gz": voxels for name, voxels in self.stored().items()}
        return {name: image_bytes(voxels, self.mask.grid, name) for name, voxels in by_file.items()}


def cluster_rows(maps: Maps, regions: Atlas | None) -> Rows:
    """A row for each patch of significant voxels of one sign, highest peak first. Peaks are in RAS mm."""
    t = maps.t.array
    grid = maps.t.grid
    found = []
    for direction, sign in (("larger", 1), ("smaller", -1)):
        patches, count = ndimage.label(maps.significant & (sign * t > 0), np.ones((3, 3, 3)))
        peaks = ndimage.maximum_position(sign * t, patches, np.arange(1, count + 1)) if count else []
        found += [(peak, size, direction) for peak, size in zip(peaks, np.bincount(patches.ravel())[1:], strict=True)]
    rows = []
    for number, (peak, size, direction) in enumerate(sorted(found, key=lambda each: -abs(t[each[0]])), start=1):
        point = apply_affine(grid.matrix, peak[::-1])
        held = [regions.names[each] for each in regions.numbers_at(point[None]).flat if each >= 0] if regions else []
        cells = (
            number,
            direction,
            round(size * grid.voxel_volume),
            *(apply_affine(RAS_TO_LPS, point).round(1) + 0.0).tolist(),
            *(float(f"{image.array[peak]:.4g}") for image in (maps.t, maps.p_corrected, maps.effect)),
            "; ".join(held),
        )
        rows.append(dict(zip(CLUSTER_COLUMNS, cells, strict=True)))
    return rows


def volume_rows(sample: Sample, regions: Atlas, volumes: dict[str, np.ndarray]) -> Rows:
    """A row for each scan of the cohort. One that has no `volumes` ([region] in mm³, by name) has None instead."""
    columns = [f"{name}_mm3" for name in regions.names]
    rows = []
    for member in sample.members:
        name = member.entry.name
        about = {"image": name, "subject": member.entry.subject, "verdict": member.verdict}
        cells = volumes[name].round(1).tolist() if name in volumes else [None] * len(columns)
        rows.append(about | {"left_out": sample.left_out.get(name, "")} | dict(zip(columns, cells, strict=True)))
    return rows


def destination(folder: Path, inputs: Sequence[Path]) -> output_dir.Destination:
    """Where an analysis is saved. It replaces all files of an earlier one, and none of the `inputs`."""

    def files_of(report: dict[str, Any]) -> list[str]:
        if (report.get("kind"), report.get("format")) != (KIND, FORMAT):
            return []
        return [REPORT, *(name for name in TEST_FILES + LABEL_FILES if name in report.get("files", ()))]

    return output_dir.Destination(folder, REPORT, "a result of cictm morphometry", files_of, inputs)


def build_report(
    sample: Sample, options: MorphometryOptions, test: Report | None, regions: Atlas | None, files: list[str]
) -> Report:
    """The content of report.json. `test` is from `describe_test`, if an effect was tested."""
    methods = []
    notes: list[str] = []
    if sample.design and test:
        methods.append(_methods(sample.design, options, test, len(sample.left_out)))
        notes += _notes(sample.design, {group_key(scan.entry.site) for scan in sample.used if scan.entry.site})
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


def describe_test(
    design: DesignMatrix, options: MorphometryOptions, maps: Maps, statistics: Statistics, clusters: int
) -> Report:
    """The report's `test`: the GLM, the settings and the outcome."""
    adjusted = f", adjusted for {_and([column.name for column in design.covariates])}" if design.covariates else ""
    return {
        "title": f"Effect of {_term(design.effect)} in {len(design.used)} scans{adjusted}",
        "units": _units(design, options),
        "effect": _described(design.effect),
        "contrast": list(design.groups),
        "covariates": [_described(column) for column in design.covariates],
        "degrees_of_freedom": design.dof,
        "variance_ratio": round(float(statistics.variances.max() / statistics.variances.min()), 3),
        "volume": "absolute" if options.absolute else "relative",
        "fwhm_mm": float(options.fwhm),
        "spacing_mm": maps.mask.grid.spacing.round(4).tolist(),
        "permutations": int(options.permutations),
        "within_sites": len(design.blocks) > 1,
        "seed": int(options.seed),
        "alpha": ALPHA,
        "critical_t": round(float(np.quantile(statistics.null, 1 - ALPHA, method="higher")), 3),
        "voxels": int(np.count_nonzero(maps.mask.array)),
        "significant_voxels": int(maps.significant.sum()),
        "clusters": clusters,
        "smallest_p": float(f"{maps.p_corrected.array.min():.4g}"),
    }


def _units(design: DesignMatrix, options: MorphometryOptions) -> str:
    """The units of the effect's map, and what its sign means."""
    name = design.effect.name
    if design.groups:
        contrast = f"{' minus '.join(design.groups)}. Positive: larger in {design.groups[0]}"
    else:
        contrast = f"per {'year' if name == 'age' else 'unit'} of {name}. Positive: larger with higher {name}"
    volume = "Absolute volume" if options.absolute else "Volume relative to brain size"
    return f"{volume} in % (100 ln of the ratio), {contrast}."


def _methods(design: DesignMatrix, options: MorphometryOptions, test: Report, left_out: int) -> str:
    maps = "with the affine part, for absolute volume" if options.absolute else "without the affine part"
    sampled = "sampled"
    if options.fwhm:
        sampled = f"smoothed within the brain mask with a Gaussian of {options.fwhm:g} mm FWHM and sampled"
    spacing = " × ".join(f"{step:.3g}" for step in test["spacing_mm"])
    contrast = f" as {' minus '.join(design.groups)}" if design.groups else ""
    adjusted = f", adjusted for {_and([_term(column) for column in design.covariates])}" if design.covariates else ""
    omissions = f", after leaving out {left_out} of the cohort" if left_out else ""
    within = " within sites" if test["within_sites"] else ""
    return (
        f"Tensor-based morphometry was done with CICTM {cictm.__version__} on one scan each of {len(design.used)} "
        f"people{omissions}. Maps of the log-Jacobian "
        f"determinant ({maps}) were {sampled} every {spacing} mm, at {test['voxels']:,} voxels. At each, a "
        f"general linear model was fitted to test {_term(design.effect)}{contrast}{adjusted}, with {design.dof} "
        "degrees of freedom. To allow for unequal variances, it was fitted by weighted least squares, with each scan's "
        "variance a log-linear function of the model's columns, pooled over the brain (largest to smallest "
        f"{test['variance_ratio']:.2f}), and t took the larger of the ordinary and the heteroscedasticity-consistent "
        "(HC2) standard error. Two-sided p values were corrected for family-wise error by the largest |t| in each of "
        f"{options.permutations:,} permutations{within} of the tested variable's residual, and in as many sign flips "
        f"of it (seed {options.seed}). The larger of the two p values was used, and p < {ALPHA} was taken as "
        "significant."
    )


def _notes(design: DesignMatrix, sites: set[str]) -> Iterator[str]:
    """What the user should know about how the columns were taken."""
    columns = (design.effect, *design.covariates)
    if len(sites) > 1 and all(column.name != "site" for column in columns):
        yield f"The scans come from {len(sites)} sites, which the model ignores: a site can pass for an effect."
    for name in design.groups:
        if (size := design.effect.values.count(name)) <= _SMALL_GROUP:
            yield f"With only {size} in the group {name!r}, even a large effect may not be significant."
    for column in columns:
        counts = Counter(column.values)
        if column.is_categorical and (single := [repr(name) for name, count in counts.items() if count == 1]):
            yield f"In {column.name}, only one scan has {' or '.join(single)}; check the spelling."
        if not column.is_categorical and 2 < len(counts) <= _MOST_CODES and counts.keys() <= set(range(10)):
            remedy = "compare two with --groups" if column is design.effect else "name it in --categorical"
            yield f"The column {column.name} was taken as a quantity. If its numbers are codes for groups, {remedy}."


def _described(column: Variable) -> Report:
    """The size of each group, or the numbers' range."""
    if column.is_categorical:
        return {"column": column.name, "groups": dict(sorted(Counter(column.values).items(), key=str))}
    values = np.array(column.values)
    return {"column": column.name, "min": float(values.min()), "max": float(values.max())}


def _term(column: Variable) -> str:
    if not column.is_categorical:
        return column.name
    groups = _described(column)["groups"]
    sizes = ", ".join(f"{name}: {count}" for name, count in groups.items())
    return f"{column.name} ({sizes if len(groups) == 2 else f'{len(groups)} groups'})"


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
