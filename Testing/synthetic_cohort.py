"""Cohort folders with known log-Jacobians on a small oblique, anisotropic grid. SimpleITK writes the images."""

import csv
import json

import numpy as np
import SimpleITK as sitk

import synthetic
from cictm.io.scan_table import read_scan_table
from cictm.qc.schema import SUMMARY_METRICS
from cictm.workflows.cohort import store, summary

GRID = synthetic.oblique_grid((2.0, 2.5, 3.0), (12, -8, 20), extent=(66, 75, 66), flips=(-1, 1, 1))
POINTS = synthetic.world_points(GRID)
BRAIN = synthetic.distances(POINTS, synthetic.BRAIN_CENTRE) < 26
MADE_WITH = {"method": "refined", "smoothness": 1.0}
REPORT = {
    "format": 1,
    "verdict": "pass",
    "reasons": [],
    "same_person": False,
    "contrasts_differ": False,
    "reshaped": True,
    "device": "cpu",
    "device_note": "as asked",
    "affine_log_volume": 0.0,
    "quality": dict.fromkeys(SUMMARY_METRICS, 0),
    "moving": {"looks_like": "t1", "brain_ml": 1500},
    "anatomy_sha256": "a",
    "smoothness_used": 2.5,
    "methods": "Scans were registered.",
    "made_with": MADE_WITH,
    "omitted": ["forward", "inverse", "warped", "displacement", "fixed_mask", "moving_mask"],
}


def bump(centre):
    """[z, y, x]: 1 at a point in LPS mm, falling off over 6 mm."""
    return np.exp(-0.5 * (synthetic.distances(POINTS, centre) / 6) ** 2)


def write(folder, maps, columns, reports=()):
    """A scan for each [z, y, x] map. `reports` holds, by a scan's number, how its report differs from the usual."""
    folder.mkdir(exist_ok=True)
    table = {"image": [f"scan{number}.nii" for number in range(len(maps))], **columns}
    _write_rows(folder / "scans.csv", [table, *zip(*table.values(), strict=True)])
    entries = store.by_subfolder(read_scan_table(folder / "scans.csv"))
    for number, (subfolder, voxels) in enumerate(zip(entries, maps, strict=True)):
        (folder / subfolder).mkdir(parents=True)
        sitk.WriteImage(synthetic.like(np.float32(voxels), GRID), folder / subfolder / "log_jacobian.nii.gz")
        report = REPORT | {"scan_sha256": f"sha{number}"} | dict(reports).get(number, {})
        for name, text in {"report.json": json.dumps(report), "affine.tfm": "not read", store.STAMP: ""}.items():
            (folder / subfolder / name).write_text(text)
    sitk.WriteImage(synthetic.like(np.float32(BRAIN), GRID), folder / store.FIXED)
    sitk.WriteImage(synthetic.like(np.uint8(BRAIN), GRID), folder / store.FIXED_MASK)
    summary.rewrite(folder, folder / "scans.csv", entries, dict.fromkeys(entries, ""), MADE_WITH)
    return folder


def type_in(folder, column, cells):
    """Into a column of summary.csv, which may be new, by the scans' numbers."""
    rows = [{column: ""} | row for row in csv.DictReader((folder / store.SUMMARY).read_text("utf-8").splitlines())]
    for number, cell in cells.items():
        rows[number][column] = cell
    _write_rows(folder / store.SUMMARY, [rows[0], *(row.values() for row in rows)])


def result_of(folder, number):
    (found,) = folder.glob(f"{store.RESULTS}/scan{number}-*")
    return found


def _write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
