"""Whether `cictm morphometry` finds what is known, and only that; its memory; and its volumes against manual labels."""

import argparse
import csv
import json
import tempfile
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import measuring
import numpy as np
import SimpleITK as sitk
from measuring import DATA, oasis, print_header, print_row
from scipy import stats

import cictm
from cictm.io import output_dir
from cictm.io.scan_table import read_scan_table
from cictm.io.scan_table.record import ScanRecord
from cictm.workflows.cohort import store, summary
from cictm.workflows.cohort.store import Cohort
from cictm.workflows.morphometry import run
from cictm.workflows.morphometry.design_matrix import build_design
from cictm.workflows.morphometry.options import ALPHA, FWHM_MM, MorphometryOptions
from cictm.workflows.morphometry.permutation_glm import draw_permutations, permutation_test
from cictm.workflows.morphometry.selection import select_sample
from cictm.workflows.morphometry.smoothing import Smoother, read_file

VENTRICLES, HIPPOCAMPI = (51, 52), (47, 48)  # the lateral ventricles; IXI's labels are numbered as oasis's
NULL_VOXEL_MM, NULL_PERMUTATIONS = 6, 200
FIXED, PEOPLE, RESCAN = 1000, (1001, 1002, 1003, 1006, 1007, 1008, 1009, 1010, 1110, 1119, 1125), 1023
MANY = 2851


def registered(folder, rows, fixed):
    """The cohort in a folder. It is made only if it is not there."""
    if not (folder / store.RECORD).exists():
        with tempfile.TemporaryDirectory() as scratch:
            output_dir.write_table(table := Path(scratch, "scans.csv"), list(rows[0]), rows)
            cictm.cohort(table, fixed, folder, keep="log_jacobian")
    return Cohort.read(folder)


def ixi(folder):
    rows = csv.DictReader((DATA / "train/scans.csv").read_text().splitlines())
    rows = [row | {name: DATA / "train" / row[name] for name in ("image", "labels")} for row in rows]
    return registered(folder, [row for row in rows if row["site"].startswith("IXI")], "mni152")


def labelled_mm3(labels, values):
    return np.isin(sitk.GetArrayViewFromImage(labels), values).sum() * np.prod(labels.GetSpacing())


def ageing(folder):
    """The ventricles are where most scans' own labels put them after the affine alone."""
    cohort = ixi(folder)
    result = cictm.morphometry(cohort, "age", covariates="sex")
    votes, logs = 0, []
    for member in cohort.members:
        labels = sitk.ReadImage(member.entry.labels)
        affine = sitk.ReadTransform(member.folder / "affine.tfm")
        carried = sitk.Resample(labels, result.maps["t"], affine, sitk.sitkNearestNeighbor)
        votes = votes + np.isin(sitk.GetArrayViewFromImage(carried), VENTRICLES)
        logs.append(np.log(labelled_mm3(labels, VENTRICLES)) - member.report["affine_log_volume"])
    effect, p, brain = (sitk.GetArrayFromImage(result.maps[name]) for name in ("effect", "p_corrected", "mask"))
    ventricles = (votes > len(logs) / 2) & (brain > 0)
    larger, smaller = (p < ALPHA) & (effect > 0), (p < ALPHA) & (effect < 0)
    print_header("Age, adjusted for sex", "Voxels", "Growing, %", "Significantly larger, %", "Smaller, %", "% a year")
    for name, where in (("Lateral ventricles", ventricles), ("Rest of the brain", (brain > 0) & ~ventricles)):
        shares = (100 * each[where].mean() for each in (effect > 0, larger, smaller))
        print_row(name, f"{where.sum():,}", *shares, f"{effect[where].mean():+.2f}")
    design = [(1, member.entry.age, member.entry.sex == "M") for member in cohort.members]
    print(f"\nThe labels' own volumes grow by {100 * np.linalg.lstsq(design, logs)[0][1]:+.2f} % a year.")
    print(f"The smallest corrected p in the ventricles is {p[ventricles].min():.4f}.")
    found = larger[ventricles].mean() > 0.1 and not smaller[ventricles].any()
    return {"The ventricles grow significantly with age": found}


class Nulls:
    """Studies in which the column x has no effect, made from real maps. Each gives the maps and their columns."""

    def __init__(self, cohort):
        sample = select_sample(cohort, MorphometryOptions("age"))
        mask = read_file(cohort.folder / store.FIXED_MASK, "")
        smoother = Smoother(mask, FWHM_MM, NULL_VOXEL_MM)
        self.maps, _ = run.measure(sample, mask.grid, smoother, None, False, lambda *_: None)
        self.maps -= self.maps.mean(axis=0)
        self.ages, self.sexes = (
            np.array([getattr(scan.entry, name) for scan in sample.used]) for name in ("age", "sex")
        )

    def shuffled(self, random):
        return self.maps, {"x": random.permutation(self.ages), "sex": self.sexes}

    def offsets(self, random):
        """Three sites that recruit different ages. Each adds twice one person's departure from the mean."""
        maps, columns = self.shuffled(random)
        sites = np.argsort(np.argsort(columns["x"] + random.normal(0, 10, len(maps)))) * 3 // len(maps)
        return maps + 2 * maps[random.choice(len(maps), 3, replace=False)][sites], columns | {"site": sites}

    def noisy_site(self, random):
        """A quarter of the scans, the youngest and the oldest, come from a site with twice the spread."""
        maps, columns = self.shuffled(random)
        sites = np.argsort(np.argsort(-abs(columns["x"] - columns["x"].mean()))) < len(maps) / 4
        return maps * (1 + sites[:, None]), columns | {"site": sites}

    def few(self, random):
        """Twelve scans with three times their effect of age, and x correlated with age by about 0.7."""
        slope = np.polyfit(self.ages, self.maps, 1)[0]
        some = random.choice(len(self.maps), 12, replace=False)
        ages = self.ages[some]
        return self.maps[some] + 2 * np.outer(ages, slope), {"x": ages + random.normal(0, ages.std(), 12), "age": ages}

    def groups(self, random, scans, spread):
        """A quarter of the scans, with `spread` times the standard deviation, against the rest."""
        some, few = random.choice(len(self.maps), scans, replace=False), np.arange(scans) < scans / 4
        return self.maps[some] * np.where(few, spread, 1)[:, None], {"x": few, "sex": self.sexes[some]}


def false_alarms(study, repeats, **options):
    """The share of studies with a significant voxel, and its exact 95 % interval. Refused ones do not count."""
    found = []
    for seed in range(repeats):
        maps, columns = study(np.random.default_rng([1, seed]))
        rows = [dict(zip(columns, map(str, cells), strict=True)) for cells in zip(*columns.values(), strict=True)]
        entries = [ScanRecord.from_row(row, Path(), f"row {index}") for index, row in enumerate(rows)]
        with suppress(cictm.InputError):
            fitted = build_design(entries, MorphometryOptions("x", tuple(columns.keys() & {"sex", "age"}), **options))
            draws = draw_permutations(fitted, NULL_PERMUTATIONS, seed)
            found.append(permutation_test(maps, fitted, draws, lambda *_: None).p.min() < ALPHA)
    low, high = stats.binomtest(int(sum(found)), len(found)).proportion_ci()
    return low, f"{100 * np.mean(found):.1f} ({100 * low:.1f} to {100 * high:.1f}) of {len(found):,}"


def null(folder, repeats=1000):
    nulls, targets = Nulls(ixi(folder)), {}
    studies = {
        "Shuffled ages": nulls.shuffled,
        "With site offsets": nulls.offsets,
        "With a noisy site": nulls.noisy_site,
        "12 scans, strong covariate": nulls.few,
        "20 against 60 scans, 1.25 times the spread": partial(nulls.groups, scans=80, spread=1.25),
        "8 against 24 scans, 1.5 times the spread": partial(nulls.groups, scans=32, spread=1.5),
    }
    print(f"\nStudies with a finding, in %, at {NULL_VOXEL_MM} mm with {NULL_PERMUTATIONS} permutations:")
    print_header("No effect", "Studies with a finding")
    for name, study in studies.items():
        low, words = false_alarms(study, repeats)
        print_row(name, words)
        targets[f"{name}: findings are not shown to exceed {ALPHA:.0%}"] = low <= ALPHA
    print_row("With site offsets and --no-site", false_alarms(nulls.offsets, repeats // 10, site=False)[1])
    return targets


def repeated(cohort, folder, count):
    """A cohort of `count` invented people at 20 sites, whose files are links to those of a real one."""
    random = np.random.default_rng(0)
    details = zip(
        random.integers(20, 80, count), random.choice(["F", "M"], count), random.integers(20, size=count), strict=True
    )
    rows = [
        {"image": f"{n + 1}.nii", "age": age, "sex": sex, "site": site} for n, (age, sex, site) in enumerate(details)
    ]
    output_dir.write_table(table := folder / "scans.csv", list(rows[0]), rows)
    entries = store.by_subfolder(read_scan_table(table))
    for subfolder, member in zip(entries, cycle(cohort.members)):
        (folder / subfolder).mkdir(parents=True)
        (folder / subfolder / "report.json").write_text(json.dumps(member.report | {"scan_sha256": subfolder}))
        (folder / subfolder / store.STAMP).touch()
        for path in member.folder.iterdir():
            if not (folder / subfolder / path.name).exists():
                (folder / subfolder / path.name).symlink_to(path.absolute())
    for name in (store.FIXED, store.FIXED_MASK):
        (folder / name).symlink_to((cohort.folder / name).absolute())
    summary.rewrite(folder, table, entries, dict.fromkeys(entries, ""), cohort.made_with)


def memory(folder):
    cohort, peaks = ixi(folder), []
    print_header("Maps", "Seconds", "Peak memory, GB")
    for count in (len(cohort.members), MANY):
        with tempfile.TemporaryDirectory() as scratch:
            repeated(cohort, Path(scratch), count)
            output = Path(scratch, "output")
            seconds, peak = measuring.command(
                "morphometry", cohort=scratch, effect="age", covariates="sex", output=output
            )
            voxels = json.loads((output / "report.json").read_text())["test"]["voxels"]
        print_row(f"{count:,}", seconds, f"{peak:.2f}")
        peaks.append(peak)
    each = 1e9 * (peaks[1] - peaks[0]) / (MANY - len(cohort.members)) / voxels
    print(f"\nEach further map takes {each:.1f} bytes for each of its {voxels:,} tested voxels.")
    return {f"{MANY:,} maps fit in 8 GB": peaks[1] < 8, "The maps are held once, as float32": each < 6}


def volumes(folder):
    numbers = (*PEOPLE, RESCAN)
    (fixed,), (labels,) = oasis([FIXED], "t1"), oasis([FIXED], "labels")
    cohort = registered(folder, [{"image": path} for path in oasis(numbers, "t1")], fixed)
    rows, targets = cictm.morphometry(cohort, labels=labels).volumes, {}
    manual = [sitk.ReadImage(path) for path in oasis(numbers, "labels")]
    errors = "Bias, %", "SD of the error, %", "Slope", "Rescan, %", "Manual rescan, %"
    print_header(f"{len(PEOPLE)} people to {FIXED}", "Manual, mL", "Pearson's r", "r of the logarithms", *errors)
    for name, values in {"Lateral ventricles": VENTRICLES, "Hippocampi": HIPPOCAMPI}.items():
        ours = np.array([sum(row[f"label_{value}_mm3"] for value in values) for row in rows])
        theirs = np.array([labelled_mm3(each, values) for each in manual])
        rescans = (f"{100 * (each[-1] / each[PEOPLE.index(1003)] - 1):+.1f}" for each in (ours, theirs))
        ours, theirs = ours[:-1], theirs[:-1]
        line, error = stats.linregress(theirs, ours), 100 * (ours / theirs - 1)
        agreement = f"{line.rvalue:.3f}", f"{np.corrcoef(np.log([ours, theirs]))[0, 1]:.3f}", f"{error.mean():+.1f}"
        span = f"{theirs.min() / 1000:.1f} to {theirs.max() / 1000:.1f}"
        print_row(name, span, *agreement, error.std(ddof=1), f"{line.slope:.2f}", *rescans)
        targets[f"{name}: the volumes correlate with the manual ones"] = line.rvalue > 0 and line.pvalue < 0.05
    return targets


def main():
    parts = {part.__name__: part for part in (ageing, null, memory, volumes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ixi", type=Path, help="the IXI scans' cohort, to mni152; it is made there if need be")
    parser.add_argument("--oasis", type=Path, help=f"the same for the oasis scans, to {FIXED}")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given, targets = parser.parse_args(), {}
    measuring.skip_without_data()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.only:
            cohort = "oasis" if name == "volumes" else "ixi"
            targets |= parts[name](getattr(given, cohort) or Path(scratch, cohort))
    measuring.conclude(targets)


if __name__ == "__main__":
    main()
