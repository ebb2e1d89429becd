"""NRRD and MetaImage as ITK writes them, and as other programs do."""

import gzip
import re

import numpy as np
import pytest
import SimpleITK as sitk

from cictm.io.images import read_image
from small_scans import POINTS, SCAN, VOXELS, assert_reads_as, refusal

ORIGIN = POINTS[0, 0, 0]
STEPS = np.array([POINTS[0, 0, 1], POINTS[0, 1, 0], POINTS[1, 0, 0]]) - ORIGIN


def vectors(rows):
    return " ".join(f"({', '.join(map(str, row))})" for row in rows)


def nrrd(folder, scale=1, data=None, steps=STEPS, **changes):
    fields = {
        "type": "signed short int",
        "dimension": 3,
        "sizes": "14 12 10",
        "space": "LPS",
        "space_directions": vectors(steps * scale),
        "space_origin": vectors([ORIGIN * scale]),
        "encoding": "raw",
        "endian": "little",
    } | changes
    lines = [f"{key.replace('_', ' ')}: {value}" for key, value in fields.items() if value is not None]
    header = "\r\n".join(["NRRD0005", "# Jane Doe", "space:=Doe: RAS", *lines, "", ""])
    (folder / "a.nrrd").write_bytes(header.encode() + (data or VOXELS.tobytes()))
    return folder / "a.nrrd"


def mha(folder, *edits, data=None):
    sitk.WriteImage(SCAN, path := folder / "a.mha")
    header = path.read_bytes()[: -VOXELS.nbytes].decode()
    for pattern, replacement in edits:
        header, count = re.subn(pattern, replacement, header)
        assert count
    path.write_bytes(header.encode() + (data or VOXELS.tobytes()))
    return path


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("compress", [False, True])
def test_any_characters_and_case_in_names_are_read(tmp_path, suffix, compress):
    (tmp_path / "plain").mkdir()
    sitk.WriteImage(SCAN, tmp_path / "plain" / f"a{suffix}", useCompression=compress)
    folder = (tmp_path / "plain").rename(tmp_path / "Köpfe 脳 %d")
    assert_reads_as((folder / f"a{suffix}").rename(folder / f"Ü 脳{suffix.upper()}"))


@pytest.mark.parametrize("name", ["a.nhdr", "a.mhd"])
def test_a_header_without_its_voxels_is_refused(tmp_path, name):
    sitk.WriteImage(SCAN, tmp_path / name)
    (tmp_path / "a.raw").unlink()
    assert "not where it says" in refusal(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_damaged_compressed_voxels_are_refused(tmp_path, name):
    sitk.WriteImage(SCAN, path := tmp_path / name, useCompression=True)
    content = path.read_bytes()
    for damaged in (content[:-2], content[:-500], content[:-500] + b"?" + content[-499:]):
        path.write_bytes(damaged)
        assert "damaged" in refusal(path)


@pytest.mark.parametrize(
    ("space", "signs"), [("RAS", (-1, -1, 1)), ("left-anterior-superior", (1, -1, 1)), ("LPS", (1, 1, 1))]
)
def test_nrrd_spaces_are_converted(tmp_path, space, signs):
    assert_reads_as(nrrd(tmp_path, signs, space=space))


def test_nrrd_units_shear_byte_order_skips_and_extra_axes_are_honoured(tmp_path):
    assert_reads_as(nrrd(tmp_path, 0.1, space_units='"cm" "cm" "cm"'))
    assert_reads_as(nrrd(tmp_path, 1000, space_units='"microns" "µm" "um"'))
    assert_reads_as(nrrd(tmp_path, data=VOXELS.byteswap().tobytes(), endian="big"))
    assert_reads_as(nrrd(tmp_path, data=b"junk" + VOXELS.tobytes(), byte_skip=-1))
    packed = b"a\nb\n" + gzip.compress(b"junk" + VOXELS.tobytes())
    assert_reads_as(nrrd(tmp_path, data=packed, encoding="gz", line_skip=2, byte_skip=4))
    assert_reads_as(nrrd(tmp_path, dimension=4, sizes="14 12 10 1", space_directions=f"{vectors(STEPS)} none"))
    assert_reads_as(nrrd(tmp_path, dimension=4, sizes="1 14 12 10", space_directions=f"none {vectors(STEPS)}"))
    sheared = POINTS + np.arange(10)[:, None, None, None] * [0.1, 0, 0]
    assert_reads_as(nrrd(tmp_path, steps=STEPS + 0.1 * np.eye(3, k=-2)), points=sheared)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"space": "scanner-xyz"}, "which side is left"),
        ({"space": "3D-right-handed"}, "which side is left"),
        ({"space": None, "space_dimension": 3}, "which side is left"),
        ({"space_directions": None}, "which side is left"),
        ({"space_directions": "(1,0,0) (1,0,0) (0,0,nan)"}, "impossible"),
        ({"space_directions": "(2) (3) (4)"}, "damaged"),
        ({"space_units": '"Doe" "mm" "mm"'}, "unknown unit"),
        ({"endian": None}, "damaged"),
        ({"encoding": "text"}, "damaged"),
        ({"data_file": "LIST"}, "damaged"),
        ({"data_file": "Doe.raw"}, "not where it says"),
        ({"sizes": "14 -12 10"}, "impossible"),
        ({"sizes": "9999 9999 9999"}, "too large"),
    ],
)
def test_a_nrrd_that_leaves_something_open_is_refused(tmp_path, changes, cause):
    assert cause in refusal(nrrd(tmp_path, **changes))


def test_metaimage_synonyms_units_and_byte_order_are_honoured(tmp_path):
    assert_reads_as(mha(tmp_path, ("TransformMatrix", "Orientation"), ("Offset", "Position"), ("Anatom.*\n", "")))
    assert_reads_as(mha(tmp_path, ("MSB = False", "MSB = True"), data=VOXELS.byteswap().tobytes()))
    assert_reads_as(mha(tmp_path, ("DimSize", "DistanceUnits = cm\nDimSize")), points=10 * POINTS)
    for skip in (4, -1):
        (tmp_path / "脳 1.raw").write_bytes(b"junk" + VOXELS.tobytes())
        assert_reads_as(mha(tmp_path, ("ElementDataFile.*", f"HeaderSize = {skip}\nElementDataFile = 脳 1.raw")))


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ([("TransformMatrix.*\n", "")], "which side is left"),
        ([("TransformMatrix.*", "TransformMatrix = 1 0 0 0 1 0 0 0 1"), ("RAI", "???")], "which side is left"),
        ([("RAI", "LAI")], "disagree"),
        ([("ElementSpacing.*\n", "")], "impossible"),
        ([("ElementSpacing = ", "ElementSpacing = -")], "impossible"),
        ([("DimSize", "ElementNumberOfChannels = 3\nDimSize")], "3 values per voxel"),
    ],
)
def test_a_metaimage_that_leaves_something_open_is_refused(tmp_path, edits, cause):
    assert cause in refusal(mha(tmp_path, *edits))


def test_voxels_that_are_stored_as_text_are_read_too(tmp_path):
    voxels = np.arange(4 * 5 * 6).reshape(4, 5, 6)
    header = (
        "type: short\ndimension: 3\nspace: RAS\nsizes: 6 5 4\nspace directions: (5,0,0) (0,6,0) (0,0,7)\nencoding: text"
    )
    (tmp_path / "text.nrrd").write_text(f"NRRD0004\n{header}\n\n{' '.join(map(str, voxels.ravel()))}\n")
    volume = read_image(tmp_path / "text.nrrd", "scan")
    np.testing.assert_array_equal(volume.array, voxels)
    np.testing.assert_array_equal(volume.grid.axis_vectors, np.diag([-5, -6, 7]))


def test_gzipped_voxels_can_end_a_file_of_unknown_start(tmp_path):
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(b"another header" + VOXELS.tobytes()))
    header = nrrd(tmp_path, data=b" ", encoding="gzip", byte_skip=-1, data_file="a.nii.gz")
    assert_reads_as(header)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(VOXELS.tobytes()[2:]))
    assert "cut short" in refusal(header)


def test_hexadecimal_and_decimal_voxels_are_read(tmp_path):
    decimal = ", ".join(map(str, VOXELS.ravel())).encode()
    assert_reads_as(nrrd(tmp_path, data=VOXELS.tobytes().hex("\n", 35).encode(), encoding="hex"))
    assert_reads_as(nrrd(tmp_path, data=decimal, encoding="ascii"))
    assert_reads_as(mha(tmp_path, ("BinaryData = True", "BinaryData = False"), data=decimal))
    assert "cut short" in refusal(nrrd(tmp_path, data=decimal[:-50], encoding="ascii"))


@pytest.mark.parametrize("entry", ["z%02d.raw 1 10 1", "LIST" + "".join(f"\nz{z:02}.raw" for z in range(1, 11))])
def test_a_file_for_each_slice_is_read_as_itk_reads_it(tmp_path, entry):
    for z, plane in enumerate(VOXELS, 1):
        (tmp_path / f"z{z:02}.raw").write_bytes(plane.tobytes())
    nhdr = nrrd(tmp_path, data=b" ", data_file=entry).rename(tmp_path / "a.nhdr")
    nhdr.write_text(nhdr.read_text().replace(", ", ",").strip() + "\n")
    mhd = mha(tmp_path, ("LOCAL", entry), data=b"\n").rename(tmp_path / "a.mhd")
    for header in (nhdr, mhd):
        assert_reads_as(header, sitk.GetArrayFromImage(sitk.ReadImage(header)))
    (tmp_path / "z07.raw").unlink()
    assert "not where it says" in refusal(nhdr)
    assert "not where it says" in refusal(mhd)


@pytest.mark.parametrize("storage", [{"encoding": "text"}, {"data_file": "LIST\na.nrrd"}])
def test_text_or_listed_voxels_that_are_absent_take_no_memory(tmp_path, monkeypatch, storage):
    monkeypatch.setattr(sitk, "ReadImage", lambda *_, **__: pytest.fail("ITK would take the memory"))
    assert "cut short" in refusal(nrrd(tmp_path, 0.1, type="double", sizes="1000 1000 1000", **storage))
