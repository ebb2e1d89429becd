"""The saved files, read with SimpleITK alone, and loading them back."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import cictm
import synthetic
from synthetic import brain_points, distances, through

array = sitk.GetArrayFromImage


def saved_field(folder, name):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(folder / f"{name}.nii.gz", sitk.sitkVectorFloat64))


def test_simpleitk_reproduces_the_warped_scan_from_the_forward_field_alone(a_pair, a_result_folder):
    fixed, moving = sitk.ReadImage(a_pair.fixed), sitk.ReadImage(a_pair.moving, sitk.sitkFloat32)
    expected = array(sitk.Resample(moving, fixed, saved_field(a_result_folder, "forward")))
    np.testing.assert_allclose(
        array(sitk.ReadImage(a_result_folder / "warped.nii.gz")), expected, atol=1e-3 * expected.max()
    )


def test_the_inverse_field_brings_points_back(a_result, a_result_folder):
    forward, inverse = (saved_field(a_result_folder, name) for name in ("forward", "inverse"))
    points = brain_points()
    misses = distances(through(inverse, through(forward, points)), points)
    assert misses.mean() < 0.02
    assert a_result.report["quality"]["inverse_error_mm"] == pytest.approx(misses.mean(), rel=0.5)
    np.testing.assert_allclose(through(forward, points), through(a_result.forward, points), atol=1e-3)
    np.testing.assert_allclose(through(inverse, points), through(a_result.inverse, points), atol=1e-3)


def test_each_image_is_on_its_scans_grid(a_pair, a_result_folder):
    on_fixed = dict.fromkeys(("warped", "log_jacobian", "displacement", "fixed_mask"), a_pair.fixed)
    for name, scan in (on_fixed | {"moving_mask": a_pair.moving}).items():
        assert sitk.ReadImage(a_result_folder / f"{name}.nii.gz").IsSameImageGeometryAs(
            sitk.ReadImage(scan), 1e-4, 1e-5
        ), name


def test_the_maps_describe_the_residual_of_the_saved_field(a_result, a_result_folder):
    forward, affine = saved_field(a_result_folder, "forward"), sitk.ReadTransform(a_result_folder / "affine.tfm")
    points = brain_points()
    residual = distances(through(affine.GetInverse(), through(forward, points)), points)
    np.testing.assert_allclose(synthetic.values_at(a_result.displacement, points), residual, atol=0.1)
    slopes = (
        np.stack([through(forward, points + step) - through(forward, points - step) for step in np.eye(3)], axis=-1) / 2
    )
    absolute = synthetic.values_at(a_result.log_jacobian, points) + a_result.report["affine_log_volume"]
    assert np.abs(absolute - np.log(np.linalg.det(slopes))).mean() < 0.01


def test_a_saved_result_loads_back_and_saves_again(a_result, a_result_folder, tmp_path):
    cictm.load(a_result_folder).save(tmp_path, compress=False)
    loaded, points = cictm.load(tmp_path), brain_points()
    assert loaded.report == a_result.report == json.loads((tmp_path / "report.json").read_text())
    for name in ("forward", "inverse"):
        np.testing.assert_allclose(
            through(getattr(loaded, name), points), through(getattr(a_result, name), points), atol=1e-3
        )
    for name in ("warped", "log_jacobian", "displacement", "fixed_mask", "moving_mask"):
        np.testing.assert_array_equal(array(getattr(loaded, name)), array(getattr(a_result, name)))
    (tmp_path / "inverse.nii").write_bytes((tmp_path / "inverse.nii").read_bytes()[:1000])
    with pytest.raises(cictm.InputError, match="damaged"):
        cictm.load(tmp_path)


def test_a_loaded_result_no_longer_needs_its_folder(a_result_folder, tmp_path):
    folder = shutil.copytree(a_result_folder, tmp_path / "result")
    loaded = cictm.load(folder)
    shutil.rmtree(folder)
    loaded.save(folder)
    for original in a_result_folder.iterdir():
        copy = folder / original.name
        if original.suffix == ".gz":
            np.testing.assert_array_equal(nib.load(copy).dataobj, nib.load(original).dataobj)
        else:
            assert copy.read_bytes() == original.read_bytes()


def test_the_methods_paragraph_says_what_ran_and_only_that(a_pair, a_result):
    rigid, refined = cictm.register(a_pair.fixed, a_pair.moving, "rigid").report["methods"], a_result.report["methods"]
    for words in ("Swin-UNet", "differ from the paper (spacing in mm 2 instead of 1;", "refined by", "inferred"):
        assert words in refined
        assert words not in rigid
    assert a_result.report["weights_sha256"][:12] in refined
    assert "symmetric rigid fit" in rigid
    assert "registered to the fixed image supplied by the user" in rigid


def test_nothing_from_headers_or_file_names_reaches_the_result(a_pair, tmp_path):
    scan = nib.load(a_pair.fixed)
    scan.header["descrip"] = scan.header["aux_file"] = b"Surname"
    scan.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Surname"))
    nib.save(scan, path := tmp_path / "Surname.nii")
    cictm.register(path, path, "rigid").save(tmp_path / "result", compress=False)
    files = list((tmp_path / "result").iterdir())
    assert {"report.json", "report.html", "warped.nii"} <= {file.name for file in files}
    assert [file.name for file in files if b"Surname" in file.read_bytes()] == []


def test_a_sheared_scan_gives_files_that_simpleitk_reads(a_pair, tmp_path):
    scan = nib.load(a_pair.fixed)
    nib.save(nib.Nifti1Image(scan.dataobj, scan.affine + 0.02 * np.eye(4, k=1)), tmp_path / "sheared.nii")
    cictm.register(tmp_path / "sheared.nii", a_pair.moving, "affine").save(tmp_path / "result")
    warped = sitk.ReadImage(tmp_path / "result" / "warped.nii.gz")
    expected = sitk.Resample(
        sitk.ReadImage(a_pair.moving, sitk.sitkFloat32), warped, saved_field(tmp_path / "result", "forward")
    )
    np.testing.assert_allclose(array(warped), array(expected), atol=2)
