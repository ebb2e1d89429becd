"""`cictm inspect`: reading ITK's transforms, the maps against a closed form and against ITK, and the folder."""

import contextlib
import gzip
import json
import random
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import cictm
import synthetic
from cictm.__main__ import app
from cictm.geometry.grid import Grid
from cictm.io import itk
from cictm.io.label_maps import read_layers
from cictm.io.transforms import read_transform

GRID = synthetic.oblique_grid((2.2, 2.4, 2.6), (10, -7, 15), extent=(160, 190, 170), flips=(-1, 1, 1))
FIXED, POINTS = synthetic.moved(sitk.Transform(), GRID), synthetic.world_points(GRID)
MASK = FIXED > 20
SMALL = synthetic.oblique_grid((20.0, 25.0, 30.0), (30, 10, -20), flips=(1, -1, 1))
VECTORS = synthetic.waves(synthetic.world_points(SMALL))
AFFINE = synthetic.linear_map(synthetic.rotation(20, 5, -30) * [1.1, 0.95, 1.2], shift=(5, -3, 2))


def a_spline():
    spline = sitk.BSplineTransformInitializer(GRID, [3, 3, 3])
    spline.SetParameters(np.random.default_rng(0).normal(0, 9, spline.GetNumberOfParameters()).tolist())
    return spline


def write_field(path, intent=1007, vectors=VECTORS):
    sitk.WriteImage(synthetic.like(vectors, SMALL), path)
    if intent != 1007:
        image = nib.load(path, mmap=False)
        stored = nib.Nifti1Image(image.get_fdata() * [-1, -1, 1], None, image.header)
        stored.header.set_intent(intent)
        nib.save(stored, path)
    return path


@pytest.mark.parametrize(("name", "intent"), [("a.nii.gz", 1007), ("a.nii", 1006), ("a.nrrd", 1007), ("a.mha", 1007)])
def test_a_field_is_read_as_itk_reads_it_and_refused_if_cut_short(tmp_path, name, intent):
    path = write_field(tmp_path / name, intent)
    field, by_itk = read_transform(path), sitk.ReadImage(path)
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(by_itk), VECTORS, atol=1e-6)
    np.testing.assert_allclose(np.moveaxis(field.data.numpy(), 0, -1), VECTORS, atol=1e-6)
    np.testing.assert_allclose(field.grid.matrix, itk.grid_of(SMALL).matrix, atol=1e-4)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(cictm.InputError, match="cut short"):
        read_transform(path)


@pytest.mark.parametrize("suffix", [".tfm", ".mat", ".h5"])
def test_a_transform_file_is_refused_wherever_it_is_cut(tmp_path, suffix):
    path = tmp_path / f"affine{suffix}"
    sitk.WriteTransform(AFFINE, path)
    assert read_transform(path).TransformPoint((1, 2, 3)) == pytest.approx(AFFINE.TransformPoint((1, 2, 3)))
    whole = path.read_bytes()
    for length in range(len(whole) - 1, -1, -1 - len(whole) // 400 * 30):
        path.write_bytes(whole[:length])
        with pytest.raises(cictm.InputError, match="cut short"):
            read_transform(path)


def test_what_is_no_itk_field_is_refused(tmp_path):
    nib.save(nib.Nifti1Image(np.zeros((8, 8, 8, 3)), np.eye(4)), tmp_path / "fsl.nii")
    header = nib.load(write_field(tmp_path / "huge.nii")).header
    header.set_data_shape((2000, 2000, 2000, 1, 3))
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    refused = [
        (tmp_path / "fsl.nii", "not an ITK displacement field"),
        (FIXED, "not an ITK displacement field"),
        (sitk.Compose([MASK] * 3), "not an ITK displacement field"),
        (tmp_path / "huge.nii.gz", "2000 x 2000 x 2000 vectors"),
        (sitk.AffineTransform(2), "not a 3D transform"),
        (tmp_path, "is a folder"),
        (write_field(tmp_path / "nan.nii", vectors=np.where(VECTORS > 2.9, np.nan, VECTORS)), "undefined"),
        (
            sitk.DisplacementFieldTransform(synthetic.like(np.zeros_like(POINTS), GRID)[:30]),
            "covers only 3. % of the fixed brain",
        ),
    ]
    for transform, words in refused:
        with pytest.raises(cictm.InputError, match=words):
            cictm.inspect(transform, FIXED, fixed_mask=MASK)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.tfm", "a.seg.nrrd"])
def test_a_fuzzed_file_is_read_or_refused(tmp_path, name):
    path, chance, rounds, accepted = tmp_path / name, random.Random(0), 100, 0
    sitk.WriteTransform(AFFINE, path) if name == "a.tfm" else write_field(path)
    whole = path.read_bytes()
    for _ in range(rounds):
        content = bytearray(whole)
        for _ in range(chance.randint(0, 3)):
            content[chance.randrange(min(len(whole), 352))] = chance.randrange(256)
        path.write_bytes(content)
        with contextlib.suppress(cictm.InputError):
            read_layers(path, "label map") if "seg" in name else read_transform(path)
            accepted += 1
    assert 0 < accepted < rounds


def test_thick_voxels_are_divided_and_very_many_are_thinned_out():
    grid = Grid((30, 200, 100), np.diag([-0.9, 1.2, 5, 1])).fold_test_grid()
    assert grid.shape == (117, 200, 100)
    assert np.diag(grid.matrix).tolist() == [-0.9, 1.2, 1.25, 1]
    grid = Grid((175, 1024, 1024), np.diag([0.25, 0.25, 1, 1])).fold_test_grid()
    assert grid.shape == (175, 512, 256)
    assert np.diag(grid.matrix).tolist() == [1, 0.5, 1, 1]


def test_the_volume_change_of_a_composite_is_that_of_itks_own_points(tmp_path):
    composite = sitk.CompositeTransform([AFFINE, a_spline()])
    sitk.WriteTransform(composite, tmp_path / "composite.h5")
    inspected = cictm.inspect(tmp_path / "composite.h5", FIXED, fixed_mask=MASK, moving=FIXED)
    inside = sitk.GetArrayFromImage(MASK) > 0
    points = POINTS[inside][::500]
    slopes = [
        synthetic.through(composite, points + step) - synthetic.through(composite, points) for step in np.eye(3) / 100
    ]
    expected = np.log(np.linalg.det(100 * np.stack(slopes, axis=-1)))
    found = sitk.GetArrayFromImage(inspected.log_jacobian)[inside][::500] + inspected.report["affine_log_volume"]
    assert expected.std() > 0.05
    np.testing.assert_allclose(found, expected, atol=0.003)
    assert inspected.report["verdict"] == "check"
    assert inspected.report["quality"]["folded_voxels"] == 0
    assert "mismatch" in {hotspot["kind"] for hotspot in inspected.report["places"]}


def test_the_command_finds_a_fold_of_one_voxel_and_replaces_only_its_own_files(tmp_path):
    vectors, output = np.zeros_like(POINTS), tmp_path / "out"
    vectors[33, 40, 36] = 1.5 * (POINTS[33, 40, 37] - POINTS[33, 40, 36])  # past its neighbour
    images = {"transform": synthetic.like(vectors, GRID), "fixed": FIXED, "fixed-mask": MASK}
    for name, image in images.items():
        sitk.WriteImage(image, tmp_path / f"{name}.nii")
    arguments = ["inspect", "--output", str(output), *(f"--{name}={tmp_path / name}.nii" for name in images)]
    cictm.inspect(AFFINE, FIXED, output, fixed_mask=MASK)
    assert not sitk.GetArrayFromImage(sitk.ReadImage(output / "folds.nii.gz")).any()
    (output / "warped.nii.gz").write_text("mine")

    outcome = CliRunner().invoke(app, arguments)
    assert outcome.exit_code == 3
    assert "Verdict: fail" in outcome.output
    assert "Fold at LPS" in outcome.output
    folded = np.argwhere(sitk.GetArrayFromImage(sitk.ReadImage(output / "folds.nii.gz")))
    assert [33, 40, 36] in folded.tolist()
    assert np.abs(folded - [33, 40, 36]).max() == 1
    moves = sitk.GetArrayFromImage(sitk.ReadImage(output / "displacement.nii.gz"))
    assert moves[33, 40, 36] == pytest.approx(1.5 * 2.2, abs=0.01)
    report = json.loads((output / "report.json").read_text())
    assert report["format"] == 1
    assert report["quality"]["folded_voxels_in_brain"] == len(folded)
    assert (output / "warped.nii.gz").read_text() == "mine"
    with pytest.raises(cictm.InputError, match="overwrite the input"):
        cictm.inspect(AFFINE, FIXED, output, fixed_mask=output / "folds.nii.gz")
    with pytest.raises(cictm.InputError, match="holds no result of cictm register"):
        cictm.apply(output, [0, 0, 0])


def test_a_result_or_somebody_elses_file_is_not_overwritten(a_result_folder, tmp_path):
    (tmp_path / "folds.nii.gz").write_text("mine")
    with pytest.raises(cictm.InputError, match="not part of an inspection"):
        cictm.inspect(AFFINE, FIXED, tmp_path)
    shutil.copy(a_result_folder / "report.json", tmp_path)
    with pytest.raises(cictm.InputError, match=r"report\.json', which is not part of an inspection"):
        cictm.inspect(AFFINE, FIXED, tmp_path)
