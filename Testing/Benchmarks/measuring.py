"""What the benchmarks share: the scans, scorer and peers in the folder `shared` beside the checkout, and clocks."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk

PROJECT = Path(__file__).resolve().parents[2]
SHARED = PROJECT.parent / "shared"
DATA, BENCH = SHARED / "data", SHARED / "bench"
STRIPPED, HEADS = ("oasis/1006", "oasis/1110"), ("heads/aomic1", "heads/omega2")
SIZES = {
    f"{kind}, {mm:g} mm": (names, mm)
    for kind, names in (("Stripped", STRIPPED), ("Whole heads", HEADS))
    for mm in (2, 1, 0.5)
}


def skip_without_data():
    if not BENCH.is_dir():
        print(f"Skipped: the benchmark's data and scorer are not in {SHARED}.")
        sys.exit(0)


def read(name, pixel=sitk.sitkFloat32):
    (path,) = DATA.glob(f"{name}.*gz")
    with tempfile.TemporaryDirectory() as folder:
        nibabel.save(nibabel.load(path), f"{folder}/scan.nii")
        return sitk.ReadImage(f"{folder}/scan.nii", pixel)


def at_size(name, mm, kind="t1"):
    """A 1 mm scan, or its labels, at 2, 1 or 0.5 mm, in 16 bits."""
    image = read(f"{name}_{kind}", sitk.sitkInt16)
    if mm > 1:
        return (sitk.BinShrink if kind == "t1" else sitk.Shrink)(image, [mm] * 3)
    return sitk.Expand(image, [round(1 / mm)] * 3, sitk.sitkLinear if kind == "t1" else sitk.sitkNearestNeighbor)


def read_pairs(path):
    folder = "../dkt/" if path.name == "dkt_pairs.tsv" else ""
    rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t")
    return [(folder + row["fixed"], folder + row["moving"]) for row in rows]


def oasis(pair, kind):
    """The files of a pair of OASIS numbers. "../dkt/1000" names that person's scan of the other protocol."""
    return [DATA / "oasis" / f"{number}_{kind}.nii.gz" for number in pair]


def last_line(script, *arguments):
    command = [sys.executable, "-B", BENCH / script, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1]


def score(pair, folder, suffix):
    fields = folder / f"forward{suffix}", folder / f"inverse{suffix}"
    return json.loads(last_line("score.py", *oasis(pair, "labels"), *fields))


def seconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def command(name, **options):
    """The seconds and the peak gigabytes of `cictm name --option=value`."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    # GNU time, because a child of this large process would be charged with its memory.
    line = ["time", "--format=%e %M", sys.executable, "-m", "cictm", name, *flags]
    elapsed, peak_kib = map(float, subprocess.run(line, check=True, capture_output=True).stderr.split()[-2:])
    return elapsed, peak_kib * 1024 / 1e9


def mean_distance(first, second, mask):
    """In mm, between where two transforms send the points of a mask."""
    indices = np.argwhere(sitk.GetArrayViewFromImage(mask))[::211, ::-1]
    points = map(mask.TransformIndexToPhysicalPoint, indices.tolist())
    return np.mean([np.linalg.norm(np.subtract(first.TransformPoint(p), second.TransformPoint(p))) for p in points])


def print_header(*columns):
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def print_row(*cells):
    print(f"| {' | '.join(f'{cell:.1f}' if isinstance(cell, float) else cell for cell in cells)} |", flush=True)


def conclude(targets):
    """Print whether each target was met, and end with status 1 if one was not."""
    print("", *(f"{'met' if passed else 'MISSED'}: {line}" for line, passed in targets.items()), sep="\n")
    sys.exit(0 if all(targets.values()) else 1)
