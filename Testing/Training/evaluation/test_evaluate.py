"""The metrics against other libraries, and `evaluate` on the synthetic cohort."""

import csv
import json
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage, stats
from scipy.spatial import distance
from skimage import metrics as reference

import cictm_training
import synthetic
from cictm import InputError, resources
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.networks.inference import Prediction
from cictm.networks.weights import load_weights
from cictm_training.data.prepared_cohort import Prepared, Record, scan_file
from cictm_training.evaluation import methods
from cictm_training.scoring.cases import Case, held_out_pairs
from cictm_training.scoring.metrics import METRICS


def test_the_eight_metrics_agree_with_other_libraries():
    a = sitk.GetArrayFromImage(synthetic.template())[40:140:2, 40:200:2, 10:120:2] / 255
    b = 0.9 * ndimage.gaussian_filter(np.roll(a, 2, axis=1), 1)
    joint = np.histogram2d(a.ravel(), b.ravel(), 32, [[0, 1], [0, 1]])[0]
    slopes = [sitk.GetArrayFromImage(sitk.GradientMagnitude(sitk.GetImageFromArray(each))).ravel() for each in (a, b)]
    expected = {
        "ssim": reference.structural_similarity(a, b, data_range=1, gaussian_weights=True, use_sample_covariance=False),
        "ncc": stats.pearsonr(a.ravel().astype(float), b.ravel())[0],
        "mi": stats.entropy(joint.sum(0)) + stats.entropy(joint.sum(1)) - stats.entropy(joint.ravel()),
        "psnr": reference.peak_signal_noise_ratio(a, b, data_range=1),
        "mask_dice": 1 - distance.dice(a.ravel() > 0.1, b.ravel() > 0.1),
        "mse": reference.mean_squared_error(a, b),
        "mae": distance.cityblock(a.ravel(), b.ravel()) / a.size,
    }
    found = {name: metric(a, b) for name, metric in METRICS.items()}
    assert found.pop("gradient_similarity") == pytest.approx(stats.pearsonr(*slopes)[0], abs=0.02)  # edges differ
    assert found == pytest.approx(expected, rel=2e-4)


@pytest.fixture(scope="module")
def a_case(a_cohort):
    return Case.load(*(scan_file(a_cohort.folder, record.key) for record in a_cohort.records[:2]), spacing=2)


def field_on(case, displace):
    points = synthetic.world_points(itk.to_image(np.zeros(case.grid.shape, np.float32), case.grid))
    return Volume(torch.tensor(displace(points), dtype=torch.float32).movedim(-1, 0).contiguous(), case.grid)


def test_label_dice_agrees_with_simpleitk(a_table, a_case):
    def matrix(each):
        return sitk.AffineTransform(each[:3, :3].ravel(), each[:3, 3])

    def bend(points):
        return synthetic.waves(points) / 2

    to_fixed, to_moving = map(matrix, a_case.affines)
    forward = sitk.CompositeTransform([to_moving, synthetic.field_transform(bend), to_fixed.GetInverse()])
    fixed, moving = (sitk.ReadImage(a_table.with_name(f"{number}_labels.nii")) for number in (0, 1))
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed, sitk.Resample(moving, fixed, forward, sitk.sitkNearestNeighbor))
    expected = np.mean([overlap.GetDiceCoefficient(int(n)) for n in np.unique(sitk.GetArrayViewFromImage(fixed))[1:]])
    field = field_on(a_case, bend)
    assert a_case.score(Prediction(field, field), ())["label_dice"] == pytest.approx(expected, abs=0.002)


def test_folds_and_inverse_error_are_those_of_the_raw_fields(a_case):
    shift = field_on(a_case, lambda points: 0 * points + [0, 1.5, 2])
    mirror = field_on(a_case, lambda points: points * [-2, 0, 0])
    shifted, mirrored = (a_case.score(Prediction(field, field), ()) for field in (shift, mirror))
    assert (shifted["folded_pct"], shifted["inverse_error_mm"]) == pytest.approx((0, 5), abs=0.01)
    assert (mirrored["folded_pct"], mirrored["inverse_error_mm"]) == pytest.approx((100, 0), abs=0.1)


def test_held_out_pairs_are_of_different_people_with_labels(tmp_path):
    scans = [("a", "1", True, "test"), ("b", "1", True, "test"), ("c", "2", True, "test"), ("d", "3", False, "test")]
    records = [
        Record(key, who, who, "", None, "", has, key, part)
        for key, who, has, part in [*scans, ("e", "4", True, "train")]
    ]
    pairs = held_out_pairs(Prepared(tmp_path, records, {}, {}), "test")
    assert [(fixed.stem, moving.stem) for fixed, moving in pairs["scan to scan"]] == [("b", "c"), ("c", "b")]
    assert [moving.stem for _, moving in pairs["scan to template"]] == ["a", "b", "c", "d"]


@pytest.fixture
def at_2_mm(monkeypatch):
    """Score on an eighth of the voxels."""
    load = Case.load
    monkeypatch.setattr(Case, "load", lambda fixed, moving, spacing=2: load(fixed, moving, spacing))


@pytest.mark.usefixtures("at_2_mm")
def test_scan_to_scan_pairs_get_label_dice_and_a_spread(a_cohort, tmp_path, monkeypatch):
    data = shutil.copytree(a_cohort.folder, tmp_path / "data")
    replace(a_cohort, folder=data, records=[replace(record, part="test") for record in a_cohort.records]).write()
    available = methods.available
    monkeypatch.setattr(methods, "available", lambda *arguments: {"Network": available(*arguments)["Network"]})
    document = cictm_training.evaluate(data, tmp_path / "out", max_pairs=2)
    rows = list(csv.DictReader((tmp_path / "out/pairs.csv").read_text().splitlines()))
    first, second = (float(row["label_dice"]) for row in rows if row["pairs"] == "scan to scan")
    expected = {"mean": (first + second) / 2, "sd": abs(first - second) / 2**0.5}
    assert document["scores"]["scan to scan"]["Network"]["label_dice"] == pytest.approx(expected)
    assert "2 scan-to-scan and 2 scan-to-template pairs" in document["methods"]
    assert all(row["moving"].startswith("scan ") for row in rows)


@pytest.mark.usefixtures("at_2_mm")
def test_evaluate_compares_all_six_methods(a_cohort, tmp_path, monkeypatch):
    folder, limits, train = tmp_path / "a, [1]", [], cictm_training.train

    def one_step(*arguments, max_steps, max_minutes, **options):
        limits.append(max_minutes)
        return train(*arguments, max_steps=1, **options)

    monkeypatch.setattr("cictm_training.training.trainer.train", one_step)
    document = cictm_training.evaluate(a_cohort.folder, folder, train_baselines=True, device="cpu")
    scores = document["scores"]["scan to template"]
    with_ants = ["ANTs"] if find_spec("ants") else []
    assert list(scores) == ["Affine", "Network", "Refined", *with_ants, "VoxelMorph", "ICNet"]
    assert limits == [load_weights(resources.WEIGHTS).training["total_seconds"] / 60] * 2
    for name in ("Network", "Refined", *with_ants):
        assert scores[name]["ssim"]["mean"] > scores["Affine"]["ssim"]["mean"] + 0.03, name
    for name in ("Refined", *with_ants):
        assert scores[name]["folded_pct"]["mean"] == 0, name
        assert scores[name]["inverse_error_mm"]["mean"] < 0.1, name
    cautions = " ".join(document["cautions"])
    assert "Network was trained on another cohort" in cautions
    assert "ICNet was not trained for as long" in cautions
    assert json.loads((folder / "evaluation.json").read_text()).items() >= document.items()
    row = next(csv.DictReader((folder / "pairs.csv").read_text().splitlines()))
    assert f"| NCC ↑ | {float(row['ncc']):.4f} |" in (folder / "evaluation.md").read_text(encoding="utf-8")
    files = {"evaluation.json", "evaluation.md", "pairs.csv", "case.png", "comparison.png", "voxelmorph", "icnet"}
    assert {path.name for path in folder.iterdir()} - {".cictm-lock"} == files
    with pytest.raises(InputError, match="holds the model icnet"):
        cictm_training.evaluate(a_cohort.folder, folder, folder / "icnet/weights.safetensors")
