"""`cictm.morphometry` and its command, on cohort folders whose maps are known."""

import csv
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

import cictm
import synthetic
import synthetic_cohort
from cictm.__main__ import app
from simulated_studies import t_by_the_book
from synthetic_cohort import BRAIN, GRID, POINTS, bump, result_of, type_in

COUNT = 24
GROWING, SHRINKING = synthetic.BRAIN_CENTRE + np.array([(-13, -4, 3), (12, 6, -5)])  # on the right, and on the left
QUICK = {"permutations": 200}


@pytest.fixture(scope="module")
def a_study(tmp_path_factory):
    """Two spots change with age, brains shrink with it, the older site adds an offset, and outside all is wild."""
    random = np.random.default_rng(0)
    sites, men = np.arange(COUNT) % 3, np.arange(COUNT) % 2
    ages = np.round(random.uniform(20, 60, COUNT) + 8 * sites, 1)
    maps = random.normal(0, 0.2, (COUNT, *BRAIN.shape)) + 0.3 * (sites == 2)[:, None, None, None]
    maps += np.multiply.outer(ages - 50, 0.02 * bump(GROWING) - 0.012 * bump(SHRINKING) + ~BRAIN)
    columns = {"age": ages, "sex": np.array(["female", "M"])[men], "site": sites + 1}
    reports = {number: {"affine_log_volume": -0.003 * age} for number, age in enumerate(ages)}
    folder = synthetic_cohort.write(tmp_path_factory.mktemp("study"), maps, columns, reports)
    design = np.column_stack([ages, np.ones(COUNT), men, sites == 1, sites == 2])
    return SimpleNamespace(folder=folder, maps=maps, ages=ages, design=design)


@pytest.fixture(scope="module")
def an_output(a_study, tmp_path_factory):
    """Of the command, with labels for the two spots."""
    folder = tmp_path_factory.mktemp("output")
    labels = np.uint8(bump(GROWING) > 0.5) + 7 * np.uint8(bump(SHRINKING) > 0.5)
    sitk.WriteImage(synthetic.like(labels, GRID), folder / "labels.nrrd")
    options = {"cohort": a_study.folder, "effect": "Age", "covariates": "gender", "labels": folder / "labels.nrrd"}
    outcome = run(output=folder, **options)
    assert outcome.exit_code == 0, outcome.output
    return SimpleNamespace(folder=folder, shown=outcome.output)


def run(**options):
    return CliRunner().invoke(app, ["morphometry", *(f"--{name}={value}" for name, value in (QUICK | options).items())])


def rows_in(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def small_cohort(folder, reports=(), **columns):
    maps = np.random.default_rng(0).normal(0, 0.1, (12, *BRAIN.shape))
    return synthetic_cohort.write(folder / "cohort", maps, {"age": range(20, 80, 5)} | columns, reports)


def on_the_maps_grid(image):
    return sitk.GetArrayFromImage(sitk.Resample(image, GRID, interpolator=sitk.sitkNearestNeighbor))


@pytest.mark.parametrize("voxel_size", [2, 5])
def test_effect_and_t_are_those_of_least_squares_on_maps_smoothed_within_the_brain(a_study, voxel_size):
    result = cictm.morphometry(a_study.folder, "age", covariates=["sex"], fwhm=8, voxel_size=voxel_size, **QUICK)
    tested = sitk.GetArrayFromImage(result.maps["mask"]) > 0
    points = synthetic.world_points(result.maps["mask"])[tested].tolist()
    x, y, z = np.transpose([GRID.TransformPhysicalPointToIndex(point) for point in points])
    assert np.allclose(POINTS[z, y, x], points, atol=1e-3)
    assert tested.sum() * np.prod(result.maps["mask"].GetSpacing()) == pytest.approx(4 / 3 * np.pi * 26**3, rel=0.05)
    sigmas = 8 / 2.3548 / np.array(GRID.GetSpacing()[::-1])
    weight, *sums = (ndimage.gaussian_filter(each * BRAIN, sigmas)[z, y, x] for each in (1.0, *a_study.maps))
    slope = np.linalg.lstsq(a_study.design, sums / weight, rcond=None)[0][0]
    t = t_by_the_book(a_study.design, sums / weight)
    found = {name: sitk.GetArrayFromImage(image)[tested] for name, image in result.maps.items()}
    assert np.abs(found["effect"] - 100 * slope).max() < 0.03 * 100 * slope.max()
    assert np.corrcoef(found["t"], t)[0, 1] > 0.999
    assert np.polyfit(t, found["t"], 1)[0] == pytest.approx(1, abs=0.05)


def test_the_clusters_are_the_two_spots(an_output):
    first, second = rows_in(an_output.folder / "clusters.csv")[:2]
    for row, centre, about in ((first, GROWING, ("larger", "label_1")), (second, SHRINKING, ("smaller", "label_7"))):
        assert (row["direction"], row["region"]) == about
        assert synthetic.distances(np.array([-float(row["r"]), -float(row["a"]), float(row["s"])]), centre) < 5
    p = sitk.ReadImage(an_output.folder / "p_corrected.nii.gz")
    significant = synthetic.world_points(p)[sitk.GetArrayFromImage(p) < 0.05]
    assert np.minimum(*(synthetic.distances(significant, centre) for centre in (GROWING, SHRINKING))).max() < 20
    listed = sum(int(row["volume_mm3"]) for row in rows_in(an_output.folder / "clusters.csv"))
    assert listed == pytest.approx(len(significant) * 15)


def test_the_report_and_the_terminal_state_the_model(an_output):
    report = json.loads((an_output.folder / "report.json").read_text())
    assert (report["kind"], report["format"], len(report["used"])) == ("morphometry", 1, COUNT)
    assert report["test"]["covariates"] == [
        {"column": "site", "groups": {"1": 8, "2": 8, "3": 8}},
        {"column": "sex", "groups": {"F": 12, "M": 12}},
    ]
    assert all(words in report["methods"] for words in ("19 degrees", "200 permutations within sites", "6 mm FWHM"))
    assert all(words in an_output.shown for words in ("24 of 24 maps", "adjusted for site and sex", "per year of age"))


def test_the_figure_has_the_right_of_the_brain_on_its_left(an_output):
    pixels = np.asarray(Image.open(an_output.folder / "figure.png").convert("RGB")).astype(int)
    axial = pixels[: len(pixels) // 3, pixels.shape[1] // 2 : 3 * pixels.shape[1] // 4]  # through the growing spot
    rows, columns = np.nonzero(axial[..., 0] - axial[..., 2] > 100)
    blue_rows, blue_columns = np.nonzero(axial[..., 2] - axial[..., 0] > 30)
    assert columns.mean() < blue_columns.mean()
    assert rows.mean() < blue_rows.mean()  # and the front at the top


def coloured_in(png, rows=slice(None)):
    pixels = np.asarray(Image.open(png).convert("RGB")).astype(int)[rows]
    return np.ptp(pixels, axis=-1) > 25


def test_the_labels_outlines_are_closed(an_output):
    outlines = coloured_in(an_output.folder / "labels.png")
    patches, _ = ndimage.label(outlines, np.ones((3, 3)))
    large = [patches[box] == number for number, box in enumerate(ndimage.find_objects(patches), start=1)]
    large = [patch for patch in large if min(patch.shape) > 30]
    assert len(large) > 8
    assert all(ndimage.binary_fill_holes(patch).sum() > 1.2 * patch.sum() for patch in large)


def test_an_effect_that_is_not_significant_has_no_colour(tmp_path):
    report = cictm.morphometry(small_cohort(tmp_path), "age", tmp_path / "output", **QUICK).report
    assert report["test"]["significant_voxels"] == 0
    assert not coloured_in(tmp_path / "output/figure.png", slice(1050)).any()  # above the colour bar


def test_two_sites_first_subjects_are_two_people(tmp_path):
    images = [f"{site}/sub-0{number}/t1.nii" for site in "ab" for number in range(6)]
    folder = small_cohort(tmp_path, image=images, site=[name[0] for name in images], age=[20, 50, 30, 70] * 3)
    assert cictm.morphometry(folder, "age", **QUICK).report["used"] == images


def test_the_maps_and_the_methods_are_of_the_cohorts_own_fixed_image(tmp_path):
    folder = small_cohort(tmp_path)
    mask = nibabel.load(folder / "fixed_mask.nii.gz")
    mask.set_sform(mask.affine, "template")
    nibabel.save(mask, folder / "fixed_mask.nii.gz")
    report = cictm.morphometry(folder, "age", tmp_path / "output", **QUICK).report
    assert nibabel.load(tmp_path / "output/t.nii.gz").header["sform_code"] == 5
    assert report["registration_methods"] == synthetic_cohort.REPORT["methods"]
    assert "MNI" not in report["methods"]


def test_absolute_volume_adds_the_affine(a_study):
    effects = (
        on_the_maps_grid(cictm.morphometry(a_study.folder, "age", absolute=absolute, **QUICK).maps["effect"])
        for absolute in (True, False)
    )
    assert np.allclose(np.subtract(*effects)[BRAIN], -0.3, atol=1e-3)


def test_only_the_seed_changes_the_result(a_study):
    first, same, other = (
        on_the_maps_grid(cictm.morphometry(a_study.folder, "age", **options, **QUICK).maps["p_corrected"])
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 1})
    )
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


def test_a_contrast_runs_the_way_that_its_words_say(tmp_path):
    groups = ["$\\ill$", "well"] * 6
    maps = np.random.default_rng(0).normal(0, 0.01, (12, *BRAIN.shape)) + np.reshape([0.1, 0] * 6, (12, 1, 1, 1))
    folder = synthetic_cohort.write(tmp_path / "cohort", maps, {"group": groups})
    for given, words, size in (((), "well minus $\\ill$", -10), ("$\\ILL$, well", "$\\ill$ minus well", 10)):
        result = cictm.morphometry(folder, "group", tmp_path / "output" if given else None, groups=given, **QUICK)
        assert words in result.report["test"]["units"]
        assert np.allclose(on_the_maps_grid(result.maps["effect"])[BRAIN], size, atol=0.7)


def test_scans_that_cannot_be_compared_are_left_out_and_named(tmp_path):
    reports = {
        0: {"verdict": "fail", "reasons": ["It folds."]},
        1: {"verdict": "fail", "reasons": ["It is overruled."]},
        2: {"verdict": "check", "reasons": ["It is odd."]},
        4: {"same_person": True, "smoothness_used": 3.0},
        5: {"anatomy_sha256": None},
    }
    maps = np.random.default_rng(0).normal(0, 0.1, (17, *BRAIN.shape))
    maps[[0, 3, 4, 5, 6, 15, 16]] += 100
    columns = {"image": [f"scan{number}.nii" for number in (*range(16), 9)], "age": [*range(20, 80, 4), "n/a", 50]}
    folder = synthetic_cohort.write(tmp_path / "cohort", maps, columns, reports | {16: {"scan_sha256": "sha9"}})
    type_in(folder, "decision", {1: "include", 3: "exclude"})
    (result_of(folder, 6) / "report.json").unlink()
    outcome = run(cohort=folder, effect="age", output=tmp_path / "output")
    report = json.loads((tmp_path / "output/report.json").read_text())
    reasons = {0: "It folds", 3: "excluded", 4: "same person", 5: "learned features", 6: "not been", 15: "for age"}
    assert "copy of 'scan9.nii'" in report["left_out"].pop("scan9.nii (2)")
    assert list(report["left_out"]) == [f"scan{number}.nii" for number in reasons]
    assert all(words in report["left_out"][f"scan{number}.nii"] for number, words in reasons.items())
    assert report["doubtful"] == {"scan1.nii": "It is overruled.", "scan2.nii": "It is odd."}
    assert all(name in outcome.output for name in (*report["left_out"], *report["doubtful"]))
    assert np.abs(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "output/effect.nii.gz"))).max() < 1


@pytest.mark.parametrize(
    ("reports", "columns", "words"),
    [
        ({3: {"made_with": {"method": "refined", "smoothness": 2.0}}}, {}, "mixed settings: 1 of 12.*smoothness"),
        ({number: {"contrasts_differ": True} for number in range(4)}, {}, "mixed ways: 4 of 12"),
        ({3: {"omitted": [*synthetic_cohort.REPORT["omitted"], "log_jacobian"]}}, {}, "without log_jacobian"),
        ({}, {"subject": [*range(1, 12), "sub-001"]}, "'scan0.nii' and 'scan11.nii' are of one subject"),
        ({number: {"verdict": "fail"} for number in range(12)}, {}, "No scan"),
    ],
)
def test_a_cohort_that_cannot_be_tested_is_refused(tmp_path, reports, columns, words):
    with pytest.raises(cictm.InputError, match=words):
        cictm.morphometry(small_cohort(tmp_path, reports, **columns), "age", tmp_path / "output")
    assert not (tmp_path / "output").exists()


def test_a_column_added_to_the_summary_counts_but_a_change_to_the_tables_is_refused(tmp_path):
    reports = {number: {"moving": {"looks_like": "t1", "brain_ml": 1400 + number % 5}} for number in range(12)}
    folder = small_cohort(tmp_path, reports)
    type_in(folder, "Score", {number: f"{number**2},5" for number in range(1, 12)})
    type_in(folder, "age", {4: 41})
    report = cictm.morphometry(folder, "score", covariates="brain_ml", **QUICK).report
    assert report["left_out"] == {"scan0.nii": "It has no value for Score."}
    assert (report["test"]["effect"]["max"], report["test"]["covariates"][0]["max"]) == (121.5, 1404)
    with pytest.raises(cictm.InputError, match=r"age of 'scan4\.nii' was changed"):
        cictm.morphometry(folder, "age")


def test_a_linear_method_is_refused_with_one_line_and_status_2(tmp_path):
    record = small_cohort(tmp_path) / "cohort.json"
    record.write_text(record.read_text().replace("refined", "affine"))
    outcome = run(cohort=record.parent, effect="age", output=tmp_path / "output")
    (line,) = outcome.output.splitlines()
    assert outcome.exit_code == 2
    assert "the method affine" in line


@pytest.mark.parametrize("fault", ["damaged", "not numbers", "grid"])
def test_a_spoiled_map_is_refused(tmp_path, fault):
    path = result_of(small_cohort(tmp_path), 7) / "log_jacobian.nii.gz"
    if fault == "damaged":
        path.write_bytes(path.read_bytes()[:-100])
    else:
        sitk.WriteImage(sitk.ReadImage(path)[::-1] if fault == "grid" else GRID + np.inf, path)
    with pytest.raises(cictm.InputError, match=f"scan7.*{fault}"):
        cictm.morphometry(tmp_path / "cohort", "age")


def test_a_rerun_leaves_nothing_of_the_earlier_model_and_spares_other_files(a_study, an_output, tmp_path):
    folder = shutil.copytree(an_output.folder, tmp_path / "output")
    cictm.morphometry(a_study.folder, output=folder, labels=folder / "labels.nrrd")
    assert {path.name for path in folder.glob("[!.]*")} == {"labels.nrrd", "labels.png", "report.json", "volumes.csv"}
    (folder / "figure.png").write_text("mine")
    cictm.morphometry(a_study.folder, output=folder, labels=folder / "labels.nrrd")
    with pytest.raises(cictm.InputError, match=r"overwrite.*figure\.png"):
        cictm.morphometry(a_study.folder, "age", folder)
    with pytest.raises(cictm.InputError, match=r"overwrite.*report\.json"):
        cictm.morphometry(a_study.folder, "age", result_of(a_study.folder, 0))
    assert (folder / "figure.png").read_text() == "mine"


def test_labels_from_an_earlier_result_are_not_removed_with_it(a_study, an_output, tmp_path):
    folder = shutil.copytree(an_output.folder, tmp_path / "output")
    with pytest.raises(cictm.InputError, match="overwrite the input"):
        cictm.morphometry(a_study.folder, output=folder, labels=folder / "mask.nii.gz")


def test_it_needs_no_dask():
    code = "import sys; sys.modules.update(dask=None, distributed=None); import cictm; cictm.morphometry"
    subprocess.run([sys.executable, "-c", code], cwd=cictm.__path__[0] + "/..", check=True)


@pytest.mark.parametrize("spacing", [(0.7, 0.9, 0.8), (5.0, 3.5, 6.0)])
def test_a_regions_volume_is_the_integral_of_det_j_on_any_grid(tmp_path, spacing):
    """Over a box with edges e, the mean of exp(g·x) is the value at its centre times each sinh(g·e/2) / (g·e/2)."""
    gradient = np.array([0.05, -0.03, 0.02])
    maps = [(POINTS - synthetic.BRAIN_CENTRE) @ gradient, np.zeros(BRAIN.shape), np.zeros(BRAIN.shape)]
    reports = {0: {"affine_log_volume": 0.2}, 2: {"verdict": "fail"}}
    folder = synthetic_cohort.write(tmp_path / "cohort", maps, {"subject": ["=1+1"] * 3}, reports)
    grid = synthetic.oblique_grid(spacing, (-30, 15, 40), extent=(30, 28, 24))
    labels = np.full(grid.GetSize()[::-1], 2**24 + 1, np.int32)
    labels[..., : labels.shape[2] // 3] = 2**24
    cictm.morphometry(folder, output=tmp_path, labels=synthetic.like(labels, grid))
    sloped, flat, failed = rows_in(tmp_path / "volumes.csv")
    for value in (2**24, 2**24 + 1):
        edges = (np.ptp(np.argwhere(labels == value), axis=0)[::-1] + 1) * spacing
        halves = gradient @ synthetic.rotation(-30, 15, 40) * edges / 2
        centre = synthetic.world_points(grid)[labels == value].mean(axis=0) - synthetic.BRAIN_CENTRE
        expected = edges.prod() * np.exp(0.2 + gradient @ centre) * np.prod(np.sinh(halves) / halves)
        assert float(sloped[f"label_{value}_mm3"]) == pytest.approx(expected, rel=0.003)
        assert float(flat[f"label_{value}_mm3"]) == pytest.approx(edges.prod(), abs=0.1)
        assert failed[f"label_{value}_mm3"] == ""
    assert (flat["subject"], failed["left_out"]) == ("'=1+1", "Its registration failed.")


def test_overlapping_segments_keep_their_names(a_study, tmp_path):
    layers = np.uint8(np.stack([bump(GROWING) > 0.5, bump(GROWING) > 0.8], axis=-1))
    image = synthetic.like(layers, GRID)
    for layer, name in enumerate(("=spot", "core")):
        for key, value in {"Name": name, "Layer": layer, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{layer}_{key}", str(value))
    sitk.WriteImage(image, tmp_path / "spot.seg.nrrd")
    rows = cictm.morphometry(a_study.folder, output=tmp_path, labels=tmp_path / "spot.seg.nrrd").volumes
    expected = 15 * np.exp(a_study.maps[5] - 0.003 * a_study.ages[5]).ravel() @ layers.reshape(-1, 2)
    assert [rows[5]["=spot_mm3"], rows[5]["core_mm3"]] == pytest.approx(expected, rel=1e-4)
    assert ",'=spot_mm3," in (tmp_path / "volumes.csv").read_text()


@pytest.mark.parametrize(
    ("voxels", "shift", "words"),
    [(BRAIN, 15, "does not lie on"), (BRAIN, 500, "100 %"), (0 * BRAIN, 0, "empty"), (bump(GROWING), 0, "like a scan")],
)
def test_labels_that_are_not_of_the_fixed_brain_are_refused(a_study, voxels, shift, words):
    labels = synthetic.like(np.float32(voxels), GRID)
    labels.SetOrigin(np.add(GRID.GetOrigin(), (shift, 0, 0)))
    with pytest.raises(cictm.InputError, match=words):
        cictm.morphometry(a_study.folder, labels=labels)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"site": ["a", "b"] * 6}, {"site": False}, "2 sites, which the model ignores"),
        ({"site": ["Guys", "HH"] * 5 + ["guys", "Gys"]}, {}, "only one scan has 'Gys'"),
        ({"stage": [1, 2, 3] * 4}, {"covariates": "stage"}, "stage was taken as a quantity"),
        ({"ill": ["yes", "no", "no"] * 4}, {"effect": "ill"}, "only 4 in the group 'yes'"),
    ],
)
def test_a_note_says_what_may_not_have_been_meant(tmp_path, columns, options, words):
    (note,) = cictm.morphometry(small_cohort(tmp_path, **columns), **{"effect": "age"} | options).report["notes"]
    assert words in note
