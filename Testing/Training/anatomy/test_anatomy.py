"""Training the anatomy network, on brains whose labels are the ventricles, cortex and white matter of each side."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from typer.testing import CliRunner

import synthetic
from cictm import InputError
from cictm.__main__ import app
from cictm.io.scan_table import read_scan_table
from cictm.networks.anatomy import AnatomyNetwork
from cictm.networks.weights import load_weights
from cictm_training.anatomy import examples, trainer
from cictm_training.anatomy.regions import Regions
from cictm_training.anatomy.subjects import load_subject

TUMOUR = np.array([30.0, 10.0, 25.0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With scans.csv, of four people, and patients.csv, of one with a bright tumour in a T1 and a T2."""
    folder = tmp_path_factory.mktemp("anatomy")
    rows = ["image,labels"]
    for number in range(4):
        scan = synthetic.moved(sitk.Transform(), synthetic.oblique_grid((2.0, 2.2, 2.5), (9 * number, -7, 15)))
        values = sitk.GetArrayFromImage(scan)
        points = synthetic.world_points(scan)
        ventricles = (values < 110) & (synthetic.distances(points, [0, 15, 18]) < 25)
        right = np.select([ventricles, values > 195, values > 100], [51, 44, 100])
        sitk.WriteImage(scan, folder / f"{number}.nii")
        labels = np.uint8(right + (right > 0) * (points[..., 0] > 0))
        sitk.WriteImage(synthetic.like(labels, scan), folder / f"{number}_labels.nii")
        rows.append(f"{number}.nii,{number}_labels.nii")
    (folder / "scans.csv").write_text("\n".join(rows))
    tumour = synthetic.distances(points, TUMOUR) < 15
    images = {"t1": np.where(tumour, 300, values), "t2": np.where(values > 20, 300 - values, 0), "tumour": tumour}
    for name, voxels in images.items():
        sitk.WriteImage(synthetic.like(np.float32(voxels), scan), folder / f"{name}.nii")
    (folder / "patients.csv").write_text("subject,image,exclude\nA,t1.nii,tumour.nii\nA,t2.nii,")
    (folder / "run/subjects").mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def subjects(folder):
    return [load_subject([entry], folder / "run/subjects") for entry in read_scan_table(folder / "scans.csv")[:2]]


@pytest.fixture(scope="module")
def regions(subjects):
    return Regions.of(subjects)


def test_each_region_finds_its_mirror_image_and_a_code_apart_from_its_neighbours(regions):
    assert regions.labels.tolist() == [0, 44, 45, 51, 52, 100, 101]
    assert regions.labels[regions.mirrored].tolist() == [0, 45, 44, 52, 51, 101, 100]
    codes = regions.codes(8)
    touching = (regions.contacts > 2000) & ~np.eye(len(regions.labels), dtype=bool)
    assert not codes[0].any()
    np.testing.assert_allclose(torch.cdist(codes, codes)[touching], 1, atol=0.3)


@pytest.mark.parametrize("seed", range(6))
def test_an_example_keeps_its_labels_on_their_tissue_and_their_side(subjects, regions, seed, monkeypatch):
    monkeypatch.setattr(examples, "_SHARE_IN_DRAWN_CONTRAST", 0)
    example = examples.random_example(subjects[0], [], regions, np.random.default_rng(seed))
    known = example.regions != examples.IGNORED
    labels = regions.labels[example.regions[known]]
    values = example.image.data.flatten()[example.voxels[known]]
    assert values[np.isin(labels, (44, 45))].median() > 1.05 * values[labels >= 100].median()
    left = example.image.grid.voxel_centres().reshape(-1, 3)[example.voxels[known], 0]
    clear = (labels > 0) & (np.abs(left) > 20)
    assert np.mean(np.isin(labels[clear], (45, 52, 101)) == (left[clear] > 0)) > 0.99


def test_a_lesion_is_a_target_and_hides_its_regions(subjects, regions, monkeypatch):
    monkeypatch.setattr(examples, "_SHARE_WITH_LESION", 1)
    example = examples.random_example(subjects[0], [], regions, np.random.default_rng(0))
    in_lesion = example.outputs[:, examples.OUTPUTS.index("lesion")] > 0.5
    assert 0 < in_lesion.float().mean() < 0.5
    assert (example.regions[in_lesion] == examples.IGNORED).all()


def test_a_run_goes_on_from_earlier_weights_with_patients_and_resumes_exactly(folder):
    (folder / "names.csv").write_text("Regions\nName;Label\nRight white matter;44\n\nLeft white matter;45,0\n")
    arguments = ["--data", folder / "scans.csv", "--output", folder / "run", "--label-names", folder / "names.csv"]
    run = CliRunner().invoke(app, ["train", "--config", "anatomy", "--max-steps", "1", *map(str, arguments)])
    assert "Saved step 1 of 1" in run.stdout
    first = shutil.move(folder / "run/weights.safetensors", folder)
    (folder / "run/checkpoint.ckpt").unlink()
    shutil.copytree(folder / "run", folder / "stopped")
    options = {"max_steps": 2, "patients": folder / "patients.csv", "start": folder / first}
    whole = load_weights(trainer.train_anatomy(folder / "scans.csv", folder / "run", **options), AnatomyNetwork)
    assert whole.network.config.names[:3] == ("Label 0", "Right white matter", "Left white matter")
    assert whole.network.config.labels == (0, 44, 45, 51, 52, 100, 101)
    assert whole.training["patients"] == 1

    trainer.train_anatomy(folder / "scans.csv", folder / "stopped", **options | {"max_steps": 1})
    resumed = load_weights(trainer.train_anatomy(folder / "scans.csv", folder / "stopped", **options), AnatomyNetwork)
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)


def test_labels_of_another_protocol_are_refused(a_table, tmp_path):
    with pytest.raises(InputError, match="MICCAI 2012"):
        trainer.train_anatomy(a_table, tmp_path, max_steps=1)
