"""Cohort folders with known log-Jacobians on a small oblique, anisotropic grid, written with SimpleITK alone."""

import csv
import json

import numpy as np
import SimpleITK as sitk

import synthetic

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
    "moving": {"looks_like": "t1"},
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
    names = [f"scan{number}.nii" for number in range(len(maps))]
    places = [f"registrations/{name}" for name in names]
    for number, (place, voxels) in enumerate(zip(places, maps, strict=True)):
        (folder / place).mkdir(parents=True)
        sitk.WriteImage(synthetic.like(np.float32(voxels), GRID), folder / place / "log_jacobian.nii.gz")
        (folder / place / "affine.tfm").write_text("not read")
        report = REPORT | {"scan_sha256": f"sha{number}"} | dict(reports).get(number, {})
        (folder / place / "report.json").write_text(json.dumps(report))
    sitk.WriteImage(synthetic.like(np.float32(BRAIN), GRID), folder / "fixed.nii.gz")
    sitk.WriteImage(synthetic.like(np.uint8(BRAIN), GRID), folder / "fixed_mask.nii.gz")
    record = {"kind": "cohort", "format": 1, "made_with": MADE_WITH, "scans": dict(zip(places, names, strict=True))}
    (folder / "cohort.json").write_text(json.dumps(record))
    table = {"image": names, "decision": [""] * len(maps), **columns, "folder": places}
    with (folder / "summary.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return folder
