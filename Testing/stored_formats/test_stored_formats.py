"""The folders, weights and checkpoint that commit 69090e6 wrote open whole. SimpleITK reads the expected values."""

import csv
import hashlib
import json
import logging

import numpy as np
import pytest
import SimpleITK as sitk
from safetensors import safe_open

import cictm
import cictm_training
import stored_formats
import synthetic

POINTS = synthetic.BRAIN_CENTRE + np.random.default_rng(0).uniform(-40, 40, (50, 3))
FIXED = "scans/fixed.nii.gz"
MOVING = "scans/person0.nii.gz"
BEFORE = "scans/before.nii.gz"
AFTER = "scans/after.nii.gz"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Each test works in a copy of its own."""
    monkeypatch.chdir(stored_formats.unpack(tmp_path))
    return tmp_path


def document(path):
    return json.loads(path.read_bytes())


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def field(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


def names(folder):
    return {path.name for path in folder.iterdir()}


def tensors(path):
    with safe_open(path, "np") as file:
        return np.concatenate([file.get_tensor(name).ravel() for name in sorted(file.keys())])


@pytest.mark.parametrize(
    ("name", "suffix", "extra_images"), [("result", ".nii.gz", []), ("one_person", ".nii", ["rigid", "difference"])]
)
def test_a_result_loads_and_is_saved_again_whole(stored, name, suffix, extra_images):
    folder = stored / name
    report = document(folder / "report.json")
    assert report["extra_images"] == extra_images
    cictm.load(folder).save("again", compress=suffix == ".nii.gz")
    assert names(stored / "again") == names(folder)
    assert (stored / "again/report.html").read_text("utf-8") == (folder / "report.html").read_text("utf-8")
    for result in map(cictm.load, (folder, "again")):
        assert {key: result.report[key] for key in report} == report
        for role in ("warped", "log_jacobian", "displacement", "fixed_mask", "moving_mask", *extra_images):
            image = getattr(result, role)
            expected = sitk.ReadImage(folder / f"{role}{suffix}")
            np.testing.assert_array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(expected))
            np.testing.assert_allclose(synthetic.world_points(image), synthetic.world_points(expected), atol=1e-3)
        for role in ("forward", "inverse"):
            expected = synthetic.through(field(folder / f"{role}{suffix}"), POINTS)
            np.testing.assert_allclose(synthetic.through(getattr(result, role), POINTS), expected, atol=1e-3)


def test_a_result_carries_a_scan_and_points(stored):
    cictm.apply("result", MOVING, "carried.nii.gz")
    forward = field("result/forward.nii.gz")
    expected = sitk.Resample(sitk.ReadImage(MOVING, sitk.sitkFloat32), sitk.ReadImage(FIXED), forward)
    brain = voxels("result/fixed_mask.nii.gz") > 0
    np.testing.assert_allclose(voxels("carried.nii.gz")[brain], sitk.GetArrayFromImage(expected)[brain], atol=0.6)

    np.savetxt("points.csv", POINTS, delimiter=",", header="x,y,z", comments="")
    cictm.apply("result", "points.csv", "carried.csv", frame="lps")
    expected = synthetic.through(field("result/inverse.nii.gz"), POINTS)
    np.testing.assert_allclose(np.loadtxt("carried.csv", delimiter=",", skiprows=1), expected, atol=0.01)


def test_a_new_result_replaces_one_persons_with_its_extra_images(stored):
    cictm.load("result").save("one_person")
    assert names(stored / "one_person") == names(stored / "result")


def test_morphometry_reads_the_cohort_and_replaces_its_earlier_result(stored):
    volumes = rows(stored / "morphometry/volumes.csv")
    effect = voxels("morphometry/effect.nii.gz")
    result = cictm.morphometry("cohort", "age", "morphometry", labels="scans/labels.nii.gz", permutations=200)
    assert len(result.report["used"]) == 7
    assert "person3.nii.gz" in str(result.report["left_out"])
    assert rows(stored / "morphometry/volumes.csv") == volumes
    # Scans have since been weighted by their variances, which moves the effect a little.
    assert np.corrcoef(voxels("morphometry/effect.nii.gz").ravel(), effect.ravel())[0, 1] > 0.9


def test_a_cohort_that_is_run_again_keeps_the_users_decision_note_and_column(stored, a_scheduler):
    study = cictm.cohort(
        "scans/eight.csv", FIXED, "cohort", "affine", keep="log_jacobian", shard="4/8", scheduler=a_scheduler
    )
    assert study.members[3].report["settings"]["method"] == "affine"
    assert len(names(stored / "cohort/registrations")) == 8
    typed = [(row["decision"], row["note"], row["rater"]) for row in rows(stored / "cohort/summary.csv")]
    assert typed.pop(3) == ("exclude", "moved", "AB")
    assert typed == [("", "", "")] * 7


def test_the_template_is_known_by_its_mark_and_the_weights_register_to_it(stored):
    weights = stored / "run/weights.safetensors"
    report = cictm.register("template/template.nii.gz", MOVING, "network", weights=weights, lazy=True).report
    assert report["weights_sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()
    assert "trained for 2 steps on 2 scans" in report["methods"]
    assert "registered to a study-specific template" in report["methods"]
    assert report["reshaped"]
    assert report["quality"]["correlation"] > 0.7


def test_a_templates_folder_is_accepted(stored, a_scheduler):
    """A template is slow, so it is stopped by missing scans, which it reads only once it has accepted the folder."""
    (stored / "scans/two.csv").write_text("image\ngone.nii.gz\nlost.nii.gz\n")
    with pytest.raises(cictm.InputError, match="at least 2 usable scans"):
        cictm.template("scans/two.csv", "template", scheduler=a_scheduler)
    path = stored / "template/template.json"
    path.write_text(json.dumps(document(path) | {"kind": "something else"}))
    with pytest.raises(cictm.InputError, match=r"template\.json"):
        cictm.template("scans/two.csv", "template", scheduler=a_scheduler)


def test_a_change_is_replaced(stored):
    earlier = document(stored / "change/report.json")["brain_volume_change_pct"]
    cictm.change(AFTER, BEFORE, "affine", weights="none").save("change")
    assert document(stored / "change/report.json")["brain_volume_change_pct"] == pytest.approx(-earlier, abs=0.2)


def test_a_table_of_visits_is_run_again(stored, a_scheduler):
    (earlier,) = rows(stored / "visits/summary.csv")
    (stored / "scans/visits.csv").write_text("subject,image,years\na,before.nii.gz,0\na,after.nii.gz,1\n")
    cictm.change_per_year("scans/visits.csv", "visits", "affine", weights="none", scheduler=a_scheduler)
    (later,) = rows(stored / "visits/summary.csv")
    assert float(later["change_pct_per_year"]) == pytest.approx(2 * float(earlier["change_pct_per_year"]), abs=0.2)
    assert len(list(stored.glob("visits/**/report.json"))) == 1


def test_an_inspection_is_replaced(stored):
    cictm.inspect(synthetic.linear_map(np.eye(3) * 1.1), FIXED, "inspection")
    assert document(stored / "inspection/report.json")["affine_log_volume"] == pytest.approx(3 * np.log(1.1), abs=1e-3)


def test_a_prepared_cohort_keeps_its_scans_and_its_split(stored):
    split = rows(stored / "prepared/split.csv")
    files = names(stored / "prepared/prepared_scans")
    cictm_training.prepare("scans/four.csv", "prepared")
    assert rows(stored / "prepared/split.csv") == split
    assert names(stored / "prepared/prepared_scans") == files


def test_training_goes_on_from_the_checkpoint(stored, caplog):
    curve = rows(stored / "run/validation.csv")
    earlier = tensors("run/weights.safetensors")
    with caplog.at_level(logging.INFO):
        weights = cictm_training.train("prepared", "run", max_steps=3, device="cpu")
    assert "Resuming at step 2" in caplog.text
    *kept, last = rows(stored / "run/validation.csv")
    assert kept == curve
    assert int(last["step"]) == 3
    assert 0 < np.abs(tensors(weights) - earlier).max() < 0.01


def test_an_evaluations_folder_is_accepted(stored):
    """An evaluation is slow, so it is stopped by missing scans, which it reads only once it has accepted the folder."""
    for file in stored.glob("prepared/prepared_scans/*"):
        file.unlink()
    with pytest.raises(cictm.InputError, match="prepared scan"):
        cictm_training.evaluate("prepared", "evaluation", weights="run/weights.safetensors")
    path = stored / "evaluation/evaluation.json"
    path.write_text(json.dumps(document(path) | {"kind": "something else"}))
    with pytest.raises(cictm.InputError, match=r"evaluation\.json"):
        cictm_training.evaluate("prepared", "evaluation", weights="run/weights.safetensors")
