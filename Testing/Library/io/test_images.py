"""Scans as people save them are read alike; what cannot be registered is refused in one line."""

import gzip
import re
import subprocess
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import cictm
import synthetic
from cictm import InputError
from cictm.__main__ import app
from cictm.geometry.affines import RAS_TO_LPS, affine
from cictm.io import itk, keep_form
from cictm.io.images import read_image, read_voxels
from cictm.io.transforms import read_transform

SCAN = sitk.Round(
    synthetic.moved(sitk.Transform(), synthetic.oblique_grid((2.0, 3.0, 4.0), (10, 20, 30), (60, 75, 80)))
)
VOXELS, GRID = sitk.GetArrayFromImage(SCAN), itk.grid_of(SCAN)
TO_RAS = RAS_TO_LPS @ GRID.matrix


def nifti(array=VOXELS.T, matrix=TO_RAS):
    return nib.Nifti1Image(array, matrix)


def saved(image, path):
    if isinstance(image, sitk.Image):
        sitk.WriteImage(image, path)
    else:
        nib.save(image, path)
    return path


def assert_is_the_scan(source):
    np.testing.assert_allclose(read_image(source, "scan").resample(GRID, extend=True).array, VOXELS, atol=0.05)


def refusal(source):
    with pytest.raises(InputError, match=r"^The fixed scan [^\n]+\.$") as error:
        read_image(source, "fixed scan")
    return str(error.value)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.hdr"])
@pytest.mark.parametrize(
    ("order", "pixels"), [("LPS", sitk.sitkUInt8), ("SAR", sitk.sitkFloat64), ("RIA", sitk.sitkInt32)]
)
def test_format_storage_order_and_pixel_type_do_not_matter(tmp_path, name, order, pixels):
    assert_is_the_scan(saved(sitk.Cast(sitk.DICOMOrient(SCAN, order), pixels), tmp_path / name))


def test_other_ways_of_saving_the_same_scan(tmp_path):
    in_metres = nifti(matrix=affine(0.001) @ TO_RAS)
    in_metres.header.set_xyzt_units("meter")
    scaled = nifti()
    scaled.set_data_dtype(np.int16)
    big_endian = nib.Nifti1Image(VOXELS.T, TO_RAS, nib.Nifti1Header(endianness=">"))
    others = [in_metres, scaled, big_endian, nifti(VOXELS.T[..., None]), nib.Nifti2Image(VOXELS.T, TO_RAS)]
    for image in others:
        assert_is_the_scan(saved(image, tmp_path / "a.nii.gz"))
    assert_is_the_scan(saved(nib.MGHImage(VOXELS.T, TO_RAS), tmp_path / "a.mgz"))
    assert_is_the_scan(saved(nifti(), tmp_path / "a.nii.gz").rename(tmp_path / "Köpfe 脳 1.NII.GZ"))
    assert_is_the_scan(SCAN)
    assert_is_the_scan(sitk.JoinSeries([SCAN]))


def test_a_sheared_header_keeps_its_world_positions(tmp_path):
    sheared = TO_RAS + 0.1 * np.eye(4, k=1) * [1, 1, 1, 0]
    grid = read_image(saved(nifti(matrix=sheared), tmp_path / "a.nii"), "scan").grid
    np.testing.assert_allclose(RAS_TO_LPS @ grid.matrix, sheared, atol=1e-5)


def test_a_sheared_sform_does_not_conflict_with_the_nearest_qform(tmp_path):
    sheared = TO_RAS + 0.2 * np.eye(4, k=1) * [1, 1, 1, 0]
    image = nifti(matrix=sheared)
    image.set_qform(sheared, code=1, update_affine=False)
    grid = read_image(saved(image, tmp_path / "a.nii"), "scan").grid
    np.testing.assert_allclose(RAS_TO_LPS @ grid.matrix, sheared, atol=1e-5)


def test_nan_in_a_mask_is_outside(tmp_path):
    mask = read_image(saved(nifti(np.where(VOXELS.T > 150, 1, np.nan)), tmp_path / "a.nii"), "mask", is_mask=True)
    np.testing.assert_array_equal(mask.array, VOXELS > 150)


def test_formats_that_lose_the_orientation_are_refused(tmp_path):
    for name in ("a.vtk", "a.tif"):
        assert "not a NIfTI" in refusal(saved(SCAN, tmp_path / name))
    header = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 20 20 20\nspacings: 2 2 2\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + bytes(range(200)) * 40)
    assert "which side is left" in refusal(tmp_path / "a.nrrd")


def test_nan_and_infinity_become_the_lowest_value(tmp_path):
    array = VOXELS.T + 50
    array[0, 0, :2] = np.nan, np.inf
    read = read_image(saved(nifti(array), tmp_path / "a.nii"), "scan").array
    np.testing.assert_array_equal(read[:2, 0, 0], np.nanmin(array))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("kept", [0.002, 0.5, 0.98])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    path = saved(SCAN if name in ("a.nrrd", "a.mha") else nifti(), tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    assert "cut short" in refusal(path)


def test_a_file_whose_checksum_is_wrong_is_refused(tmp_path):
    content = bytearray(gzip.compress(nifti().to_bytes(), compresslevel=0))
    content[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    assert "damaged" in refusal(tmp_path / "a.nii.gz")


def test_what_is_no_image_is_refused(tmp_path):
    (tmp_path / "empty.nii").touch()
    (tmp_path / "notes.txt").write_text("Patient: Doe")
    assert "does not exist" in refusal(tmp_path / "absent.nii")
    assert "does not exist" in refusal("")
    assert "is a folder" in refusal(tmp_path)
    assert "empty file" in refusal(tmp_path / "empty.nii")
    assert "not a NIfTI" in refusal(tmp_path / "notes.txt")


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nifti(np.zeros_like(VOXELS)), "same value"),
        (nifti(np.full_like(VOXELS, np.nan)), "same value"),
        (nifti(np.stack([VOXELS] * 3, axis=-1)), "4D series"),
        (nifti(VOXELS[:, :, :1]), "too few slices"),
        (nifti(VOXELS[:, :, 0]), "too few slices"),
        (nifti(VOXELS.astype(np.complex64)), "complex"),
        (nifti(matrix=None), "which side is left"),
        (nifti(matrix=np.diag([100.0, 100, 100, 1])), "each side must be"),
        (sitk.Compose([SCAN] * 3), "3 values per voxel"),
    ],
)
def test_an_image_that_cannot_be_registered_is_refused(tmp_path, image, cause):
    assert cause in refusal(saved(image, tmp_path / ("a.nrrd" if isinstance(image, sitk.Image) else "a.nii")))


def coregistered(kind=nib.Nifti1Image):
    """As SPM leaves a scan: the sform is `TO_RAS`, and the qform 6 mm from it."""
    image = kind(VOXELS.T, TO_RAS)
    image.set_data_dtype(np.int16)
    image.set_qform(affine(target=[6, 0, 0]) @ TO_RAS, code=1)
    image.header["descrip"] = b"Doe"
    return image


def test_the_command_in_the_refusal_of_two_orientations_works_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(cictm.__file__).parents[1]))
    path = saved(coregistered(), tmp_path / "it's $HOME & 脳.nii")
    before = path.read_bytes()
    (command,) = re.findall("disagree.*`(.*)`", refusal(path))
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    (copy,) = tmp_path.glob("*.nii.gz")
    assert_is_the_scan(copy)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("kind", "name"), [(nib.Nifti1Pair, "a.img"), (nib.Nifti2Image, "a.nii.gz")])
def test_a_copy_with_the_qform_alone_has_the_same_values_and_no_free_text(tmp_path, kind, name):
    original = nib.load(saved(coregistered(kind), tmp_path / name))
    arguments = ["qform", str(tmp_path / name), str(tmp_path / "copy.nii")]
    assert keep_form.main(arguments) is None
    voxels, grid = read_voxels(tmp_path / "copy.nii", "scan")
    np.testing.assert_array_equal(voxels.T, original.get_fdata().astype(np.float32))
    np.testing.assert_allclose(RAS_TO_LPS @ grid.matrix, original.get_qform(), atol=1e-4)
    assert b"Doe" not in (tmp_path / "copy.nii").read_bytes()[:540]
    assert "exists already" in keep_form.main(arguments)


def with_fields(image, path, **fields):
    """Saved with header fields that nibabel would not write."""
    content = image.to_bytes()
    header = nib.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


@pytest.mark.parametrize(
    "fields",
    [{"scl_slope": 2, "scl_inter": np.nan}, {"scl_slope": 2, "dim": [4, *GRID.size, 0, 0, 0, 0], "vox_offset": 0}],
)
def test_header_fields_that_were_left_unset_do_not_matter(tmp_path, fields):
    assert_is_the_scan(with_fields(nifti(VOXELS.T / 2), tmp_path / "a.nii", **fields))


@pytest.mark.parametrize("sform_code", [0, 1])
def test_a_quaternion_that_rounding_left_too_long_is_a_half_turn(tmp_path, sform_code):
    axis = np.array([0.6, 0.0, 0.8])
    matrix = affine((2 * np.outer(axis, axis) - np.eye(3)) * [2, 3, 4], target=[5, 6, 7])

    def with_length(length):
        b, c, d = length * axis
        fields = {"quatern_b": b, "quatern_c": c, "quatern_d": d, "qform_code": 1, "sform_code": sform_code}
        return with_fields(nifti(matrix=matrix), tmp_path / "a.nii", **fields)

    np.testing.assert_allclose(RAS_TO_LPS @ read_image(with_length(1 + 1e-6), "scan").grid.matrix, matrix, atol=1e-5)
    assert ("disagree" if sform_code else "impossible") in refusal(with_length(1.5))


def test_nibabel_images_are_read_as_their_files(tmp_path):
    scaled = nifti()
    scaled.set_data_dtype(np.int16)
    in_metres = nifti(matrix=affine(0.001) @ TO_RAS)
    in_metres.header.set_xyzt_units("meter")
    images = {
        "a.nii.gz": scaled,
        "b.nii": in_metres,
        "c.nii.bz2": nib.Nifti2Image(VOXELS.T[..., None], TO_RAS),
        "d.img": nib.Nifti1Pair(VOXELS.T, TO_RAS),
        "e.mgz": nib.MGHImage(VOXELS.T, TO_RAS),
    }
    for name, image in images.items():
        assert_is_the_scan(image)
        assert_is_the_scan(nib.load(saved(image, tmp_path / name)))
    assert_is_the_scan(nib.load(with_fields(nifti(), tmp_path / "f.nii", vox_offset=0)))
    moved_later = nifti(matrix=np.eye(4))
    moved_later.affine[:] = TO_RAS
    assert_is_the_scan(moved_later)
    mask = nib.Nifti1Image(VOXELS.T > 150, TO_RAS, scaled.header)
    np.testing.assert_array_equal(read_voxels(mask, "mask")[0], (VOXELS > 150).astype(np.uint8), strict=True)


def test_nibabel_images_get_the_checks_of_their_files(tmp_path):
    cut, unset = saved(nifti(), tmp_path / "a.nii"), saved(nib.MGHImage(VOXELS.T, TO_RAS), tmp_path / "a.mgh")
    cut.write_bytes(cut.read_bytes()[:-9])
    unset.write_bytes(unset.read_bytes()[:28] + bytes(2) + unset.read_bytes()[30:])
    assert "cut short" in refusal(nib.load(cut))
    assert "4D series" in refusal(nifti(np.stack([VOXELS.T] * 2, -1)))
    assert "each side must be" in refusal(nifti(matrix=affine(100)))
    for image in (nifti(matrix=None), nib.AnalyzeImage(VOXELS.T, TO_RAS), nib.load(unset)):
        assert "which side is left" in refusal(image)
    image = coregistered()
    assert "set_qform(None)" in refusal(image)
    assert "Doe" not in refusal(image)
    image.set_qform(None)
    assert_is_the_scan(image)


def test_ants_images_are_read_as_their_files(tmp_path):
    ants = pytest.importorskip("ants")
    assert_is_the_scan(ants.image_read(str(saved(SCAN, tmp_path / "a.nii"))))
    assert "4D series" in refusal(ants.image_read(str(saved(sitk.JoinSeries([SCAN] * 2), tmp_path / "b.nii"))))
    vectors = np.random.default_rng(0).normal(size=(*VOXELS.shape, 3)).astype(np.float32)
    field = ants.image_read(str(saved(synthetic.like(vectors, SCAN), tmp_path / "c.nii")))
    assert "3 values per voxel" in refusal(field)
    np.testing.assert_array_equal(np.moveaxis(read_transform(field).data.numpy(), 0, -1), vectors)
    np.testing.assert_allclose(read_transform(field).grid.matrix, GRID.matrix, atol=1e-4)


@pytest.mark.parametrize("given", [VOXELS, None, 3, b"a.nii", ["a.nii"]], ids=lambda given: type(given).__name__)
def test_an_object_that_is_no_image_is_refused_by_its_type(given):
    with pytest.raises(InputError, match=f"scan is of the type {type(given).__name__}; give a path, or a SimpleITK"):
        cictm.register("mni152", given)


def test_a_header_past_the_limit_is_refused_before_reading(tmp_path):
    header = nifti().header
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(1000))
    assert "too large" in refusal(tmp_path / "a.nii")


def test_a_whole_head_at_a_third_of_a_millimetre_is_within_the_limits(tmp_path):
    header = nifti().header
    header.set_data_shape((854, 1000, 1000))
    header.set_sform(np.diag([0.3, 0.3, 0.3, 1]))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(1000))
    assert "cut short" in refusal(tmp_path / "a.nii")


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.nrrd", "a.mha"])
def test_a_small_file_that_claims_an_allowed_size_takes_no_memory(tmp_path, name):
    size, matrix = (900, 900, 900), np.diag([0.3, 0.3, 0.3, 1])
    header = (nib.MGHImage if name == "a.mgz" else nib.Nifti1Image)(VOXELS.T, matrix).header
    header.set_data_shape(size)
    header.set_zooms([0.3] * 3)
    content = {
        "a.nrrd": b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 900 900 900\nspace: LPS\nencoding: gzip\n"
        b"space directions: (.3,0,0) (0,.3,0) (0,0,.3)\n\n" + gzip.compress(bytes(99_999)),
        "a.mha": b"NDims = 3\nDimSize = 900 900 900\nElementSpacing = .3 .3 .3\nTransformMatrix = 1 0 0 0 1 0 0 0 1\n"
        b"ElementType = MET_DOUBLE\nElementDataFile = LOCAL\n" + bytes(999),
    }.get(name, header.binaryblock + bytes(999))
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("z") else content)
    assert "cut short" in refusal(tmp_path / name)
    assert peak_bytes(lambda: refusal(tmp_path / name)) < 3e6


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", None])
def test_reading_holds_one_copy_of_the_voxels(tmp_path, name):
    array = np.zeros((100, 200, 200))
    array[:, 0, :2] = np.nan, 1
    source = sitk.GetImageFromArray(array)
    if name:
        sitk.WriteImage(source, source := tmp_path / name, useCompression=True)
    assert peak_bytes(lambda: read_image(source, "scan")) < 1.2 * 4 * array.size


def test_an_image_in_memory_is_neither_changed_nor_shared():
    array = np.where(VOXELS > 150, VOXELS, np.nan)
    for read in (read_image(nifti(array.T), "scan").array, read_voxels(nifti(array.T), "scan")[0]):
        assert not np.shares_memory(read, array)
    image = synthetic.like(array, SCAN)
    before = sitk.Hash(image)
    read_image(image, "scan").array[:] = 0
    read_voxels(image, "scan")[0][:] = 0
    assert sitk.Hash(image) == before


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_stored_values_come_back_exactly(tmp_path, name, dtype):
    extremes = np.finfo(dtype) if "f" in dtype else np.iinfo(dtype)
    array = np.array([extremes.min, 1, extremes.max], dtype)[VOXELS.astype(int) % 3]
    read, _ = read_voxels(saved(synthetic.like(array, SCAN), tmp_path / name), "labels")
    np.testing.assert_array_equal(read, array, strict=True)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
def test_a_trailing_axis_of_length_one_is_dropped_and_a_longer_one_refused(tmp_path, name):
    assert_is_the_scan(saved(sitk.JoinSeries([SCAN]), tmp_path / name))
    assert "4D series" in refusal(saved(sitk.JoinSeries([SCAN] * 2), tmp_path / name))


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.Nifti2Pair])
@pytest.mark.parametrize("names", [("a.hdr", "a.img"), ("Ü 脳.HDR", "Ü 脳.IMG"), ("a.b.hdr", "a.b.img.gz")])
def test_a_pair_is_read_from_either_file(tmp_path, kind, names):
    saved(kind(VOXELS.T, TO_RAS), tmp_path / "x.img")
    header, voxels = (tmp_path / name for name in names)
    (tmp_path / "x.hdr").rename(header)
    assert ".img file is not beside it" in refusal(header)
    voxels.write_bytes((gzip.compress if voxels.suffix == ".gz" else bytes)((tmp_path / "x.img").read_bytes()))
    assert_is_the_scan(header)
    assert_is_the_scan(voxels)


def test_analyze_is_refused(tmp_path):
    assert "which side is left" in refusal(saved(nib.AnalyzeImage(VOXELS.T, TO_RAS), tmp_path / "a.img"))


def test_a_qform_alone_is_enough_unless_its_voxel_size_is_impossible(tmp_path):
    image = nifti(VOXELS.T[::-1], None)
    image.set_qform(TO_RAS @ affine([-1, 1, 1], target=[GRID.size[0] - 1, 0, 0]), code=1)
    assert_is_the_scan(path := saved(image, tmp_path / "a.nii"))
    content = bytearray(path.read_bytes())
    for size in (0, -2, np.nan):
        content[80:84] = np.float32(size).tobytes()
        path.write_bytes(content)
        assert "impossible" in refusal(path)


def test_gzip_is_found_by_content(tmp_path):
    (tmp_path / "a.nii").write_bytes(gzip.compress(nifti().to_bytes()))
    (tmp_path / "a.nii.gz").write_bytes(nifti().to_bytes())
    assert_is_the_scan(tmp_path / "a.nii")
    assert_is_the_scan(tmp_path / "a.nii.gz")


def test_an_mgh_needs_its_orientation_flag_and_one_frame(tmp_path):
    path = saved(nib.MGHImage(VOXELS.T.astype(np.int16), TO_RAS), tmp_path / "a.mgh").rename(tmp_path / "A.MGH")
    assert_is_the_scan(path)
    content = path.read_bytes()
    path.write_bytes(content[:28] + bytes(2) + content[30:])
    assert "which side is left" in refusal(path)
    assert "4D series" in refusal(saved(nib.MGHImage(np.stack([VOXELS.T] * 2, -1), TO_RAS), tmp_path / "a.mgz"))


@pytest.mark.parametrize(
    "content",
    [
        nifti(0 * VOXELS.T).to_bytes(),
        nifti(VOXELS.T[..., :1]).to_bytes(),
        nifti(np.stack([VOXELS.T] * 2, -1)).to_bytes(),
        nifti().to_bytes()[:-1],
        nifti(matrix=affine(100) @ TO_RAS).to_bytes(),
    ],
    ids=["zeros", "one slice", "a series", "truncated", "impossible header"],
)
def test_the_command_ends_with_status_2_and_writes_nothing(tmp_path, monkeypatch, content):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (path := tmp_path / "a.nii").write_bytes(content)
    arguments = ["register", "--fixed", path, "--moving", "mni152", "--output", tmp_path / "result"]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 2
    assert list(tmp_path.iterdir()) == [path]
    assert refusal(path) in result.output
