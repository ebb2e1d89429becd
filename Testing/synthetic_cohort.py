"""Cohort folders with known log-Jacobians on a small oblique, anisotropic grid. SimpleITK writes the images."""

import csv
import json

import numpy as np
import SimpleITK as sitk

import synthetic
from cictm.io.scan_table import read_scan_table
from cictm.workflows.batch import layout
from cictm.workflows.cohort import summary, summary_edits

GRID = synthetic.oblique_grid((2.0, 2.5, 3.0), (12, -8, 20), extent=(66, 75, 66), flips=(-1, 1, 1))
PLACES = synthetic.world_points(GRID)
BRAIN = synthetic.distances(PLACES, synthetic.BRAIN_CENTRE) < 26
MADE_WITH = {"method": "refined", "smoothness": 1.0}
REPORT = {
    "format": 1,
    "verdict": "pass",
    "reasons": [],
    "same_person": False,
    "contrasts_differ": False,
    "reshaped": True,
    "affine_log_volume": 0.0,
    "quality": dict.fromkeys(summary_edits.FIGURES, 0),
    "moving": {"looks_like": "t1", "brain_ml": 1500},
    "anatomy_sha256": "a",
    "smoothness_used": 2.5,
    "methods": "Scans were registered.",
    "made_with": MADE_WITH,
    "omitted": ["forward", "inverse", "warped", "displacement", "fixed_mask", "moving_mask"],
}


def bump(centre):
    """[z, y, x]: 1 at a point in LPS mm, falling off over 6 mm."""
    return np.exp(-0.5 * (synthetic.distances(PLACES, centre) / 6) ** 2)


def write(folder, maps, columns, reports=()):
    """A scan for each [z, y, x] map. `reports` holds, by a scan's number, how its report differs from the usual."""
    folder.mkdir(exist_ok=True)
    table = {"image": [f"scan{number}.nii" for number in range(len(maps))], **columns}
    _write_rows(folder / "scans.csv", [table, *zip(*table.values(), strict=True)])
    entries = layout.by_place(read_scan_table(folder / "scans.csv"))
    for number, (place, voxels) in enumerate(zip(entries, maps, strict=True)):
        (folder / place).mkdir(parents=True)
        sitk.WriteImage(synthetic.like(np.float32(voxels), GRID), folder / place / "log_jacobian.nii.gz")
        report = REPORT | {"scan_sha256": f"sha{number}"} | dict(reports).get(number, {})
        for name, text in {"report.json": json.dumps(report), "affine.tfm": "not read", layout.STAMP: ""}.items():
            (folder / place / name).write_text(text)
    sitk.WriteImage(synthetic.like(np.float32(BRAIN), GRID), folder / layout.FIXED)
    sitk.WriteImage(synthetic.like(np.uint8(BRAIN), GRID), folder / layout.FIXED_MASK)
    summary.rewrite(folder, folder / "scans.csv", entries, dict.fromkeys(entries, ""), MADE_WITH)
    return folder


def type_in(folder, column, cells):
    """Into a column of summary.csv, which may be new, by the scans' numbers."""
    rows = [{column: ""} | row for row in csv.DictReader((folder / layout.SUMMARY).read_text("utf-8").splitlines())]
    for number, cell in cells.items():
        rows[number][column] = cell
    _write_rows(folder / layout.SUMMARY, [rows[0], *(row.values() for row in rows)])


def result_of(folder, number):
    (found,) = folder.glob(f"{layout.RESULTS}/scan{number}-*")
    return found


def _write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
