"""`prepare`: the same preprocessing as `register`, once per scan, past bad scans."""

import csv
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import cictm_training
import synthetic
from cictm import InputError
from cictm.__main__ import app
from cictm.io.images import read_image
from cictm.preprocessing.scan import preprocess
from cictm_training.data import cache
from cictm_training.data.prepared_cohort import Prepared, scan_file


def test_a_prepared_scan_is_what_register_would_use_to_eight_bits(a_table, a_cohort):
    scan = cache.load(scan_file(a_cohort.folder, a_cohort.records[1].key))
    brain = preprocess(read_image(a_table.with_name("1.nii"), "scan"), "scan")
    np.testing.assert_allclose(scan.normalised.mni_affine, brain.mni_affine.matrix, atol=1e-3)
    for spacing, level in brain.pyramid.levels.items():
        np.testing.assert_allclose(scan.normalised.pyramid.levels[spacing].array, level.array, atol=0.0025)
    original, points = sitk.ReadImage(a_table.with_name("1_labels.nii")), scan.labels.points()[::500]
    expected = [original[original.TransformPhysicalPointToIndex(point)] for point in points.tolist()]
    assert scan.labels.array[scan.labels.array > 0][::500].tolist() == expected


def test_the_folder_lists_the_split_as_text_and_reads_back(a_cohort):
    rows = list(csv.DictReader((a_cohort.folder / "split.csv").read_text().splitlines()))
    assert sorted(row["part"] for row in rows) == ["test", "train", "train", "train", "validation"]
    assert rows[0]["subject"] == "'=Surname0"
    assert Prepared.read(a_cohort.folder) == a_cohort
    assert (a_cohort.folder / "cohort.png").read_bytes().startswith(b"\x89PNG")


def test_running_again_does_only_what_is_damaged_and_lists_bad_scans(a_table, a_cohort, tmp_path):
    scans, folder = (
        shutil.copytree(a_table.parent, tmp_path / "scans"),
        shutil.copytree(a_cohort.folder, tmp_path / "out"),
    )
    grid = synthetic.oblique_grid((3.0, 3.0, 3.0), (0, 0, 0), (120, 120, 120))
    sitk.WriteImage(
        synthetic.like(np.random.default_rng(0).random(grid.GetSize(), np.float32), grid), scans / "noise.nii"
    )
    sitk.WriteImage(sitk.ReadImage(scans / "0.nii"), scans / "copy.nii.gz")
    sitk.WriteImage(2 * sitk.ReadImage(scans / "0.nii"), scans / "bright.nii")
    (scans / "cut.nii").write_bytes((scans / "0.nii").read_bytes()[:5000])
    bad = {
        "absent.nii": "does not exist",
        "cut.nii": "cut short",
        "noise.nii": "not recognised as a brain",
        "copy.nii.gz": "copy of '0.nii'",
        "bright.nii,,,,,0.nii": "whole numbers",
    }
    (scans / "scans.csv").write_text("\n".join([a_table.read_text(), *bad]))
    damaged, *kept = (scan_file(folder, record.key) for record in a_cohort.records)
    whole, times = damaged.read_bytes(), [path.stat().st_mtime_ns for path in kept]
    damaged.write_bytes(whole[:3000] + bytes(8) + whole[3008:])
    outcome = CliRunner().invoke(app, ["prepare", "--scans", str(scans / "scans.csv"), "--output", str(folder)])
    assert outcome.exit_code == 0
    lines = [line for line in outcome.output.splitlines() if line.startswith("Left out")]
    assert [cause in line for line, cause in zip(lines, bad.values(), strict=True)] == [True] * 5
    assert Prepared.read(folder).records[:5] == a_cohort.records
    assert cache.is_complete(damaged)
    assert [path.stat().st_mtime_ns for path in kept] == times


def test_what_was_trained_on_stays_out_of_the_test_when_its_subject_is_renamed_or_merged(a_table, a_cohort, tmp_path):
    folder, parts = shutil.copytree(a_cohort.folder, tmp_path / "out"), [record.part for record in a_cohort.records]

    def parts_with(subjects):
        rows = [f"{a_table.parent}/{n}.nii,{a_table.parent}/{n}_labels.nii,{name}" for n, name in enumerate(subjects)]
        (tmp_path / "t.csv").write_text("\n".join(["image,labels,subject", *rows]))
        return [record.part for record in cictm_training.prepare(tmp_path / "t.csv", folder).records]

    assert parts_with("edcba") == parts
    assert parts_with(["e" if part == "validation" else "z" for part in parts]).count("train") >= 4


def test_a_given_mask_is_used_and_an_excluded_region_is_missing(a_table, tmp_path):
    scan = sitk.ReadImage(a_table.with_name("0.nii"))
    lesion = synthetic.distances(synthetic.world_points(scan), synthetic.BRAIN_CENTRE) < 15
    sitk.WriteImage(synthetic.like(lesion.astype(np.uint8), scan), tmp_path / "lesion.nii")
    sitk.WriteImage(scan > 0, tmp_path / "mask.nii")
    (tmp_path / "t.csv").write_text(f"image,mask,exclude\n{a_table.with_name('0.nii')},mask.nii,lesion.nii")
    path = scan_file(tmp_path, cictm_training.prepare(tmp_path / "t.csv", tmp_path).records[0].key)
    image = cache.load(path).normalised.pyramid.levels[2]
    missing = image.from_array(np.isnan(image.array), image.grid).points()
    assert cache.mask_source(path) == "given"
    assert 14 < synthetic.distances(missing, synthetic.BRAIN_CENTRE).max() < 19


def test_nothing_is_lost_to_a_wrong_folder_or_a_table_of_bad_scans(a_table, a_cohort, tmp_path):
    (tmp_path / "split.csv").write_text("image\nabsent.nii")
    with pytest.raises(InputError, match="would overwrite"):
        cictm_training.prepare(a_table, tmp_path)
    with pytest.raises(InputError, match="would overwrite the table"):
        cictm_training.prepare(a_cohort.folder / "split.csv", a_cohort.folder)
    with pytest.raises(InputError, match=r"None of the 1 scans.*does not exist"):
        cictm_training.prepare(tmp_path / "split.csv", a_cohort.folder)
    assert Prepared.read(a_cohort.folder) == a_cohort
