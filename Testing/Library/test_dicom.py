"""DICOM gives the right voxels in the right places, or a refusal that names nobody."""

import logging
import re
import shutil
import tempfile
import warnings

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

import synthetic
from small_scans import (
    POINTS,
    UID_ROOT,
    VOXELS,
    assert_reads_as,
    compressed,
    enhanced,
    item,
    refusal,
    slices,
    written,
)

OTHER = VOXELS[:, ::-1].copy()
CORONAL, SAGITTAL = [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
)
def test_a_series_is_read_from_its_folder_or_any_file(tmp_path, syntax):
    paths = written(slices(voxels=VOXELS.astype("<i2" if syntax.is_little_endian else ">i2")), tmp_path, syntax=syntax)
    assert_reads_as(tmp_path)
    assert_reads_as(paths[4])


def test_itk_agrees_on_what_these_files_mean(tmp_path):
    written(slices(), tmp_path / "classic")
    (whole,) = written([enhanced(slices())], tmp_path / "enhanced")
    for source in (sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "classic")), whole):
        image = sitk.ReadImage(source, imageIO="GDCMImageIO")
        assert_reads_as(whole, sitk.GetArrayFromImage(image), synthetic.world_points(image))


def test_a_disc_with_nested_folders_copies_and_strays_is_read(tmp_path):
    images, disc = slices(), tmp_path / "Köpfe 脳"
    paths = written(images[:6], disc / "a" / "b") + written(images[6:], disc / "c", "Ü.")
    shutil.copy(paths[2], disc / "copy")
    paths[0].rename(paths[0].with_name("slice.img"))
    written([item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2", Modality="SR")], disc, "report")
    (disc / "readme.dcm").write_text("Doe " * 99)
    (disc / "empty").touch()
    assert_reads_as(disc)
    assert "holds no image" in refusal(disc / "report0")


def test_a_file_named_like_another_format_is_still_dicom(tmp_path):
    assert_reads_as(written(slices(), tmp_path)[0].rename(tmp_path / "1.img"))


def test_files_without_a_preamble_are_read(tmp_path):
    for path in written(slices(), tmp_path, syntax=uid.ImplicitVRLittleEndian):
        content = path.read_bytes()
        path.write_bytes(content[144 + int.from_bytes(content[140:144], "little") :])
    assert_reads_as(tmp_path)


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_compressed_slices_are_read_and_leave_nothing_on_disk(tmp_path, monkeypatch, compressor):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "temporary"))
    scratch.mkdir()
    images = slices(RescaleSlope=2, RescaleIntercept=-7)
    paths = written(images, tmp_path / "脳", syntax=compressed(images, compressor, tmp_path))
    assert_reads_as(tmp_path / "脳", 2 * VOXELS - 7)
    paths[0].write_bytes(paths[0].read_bytes()[:-60])
    assert "cut short" in refusal(tmp_path / "脳")
    assert not list(scratch.iterdir())


def test_a_fragment_that_claims_gigabytes_never_reaches_itk(tmp_path, monkeypatch):
    images = slices()
    syntax = compressed(images, "JPEG", tmp_path)
    images[0].PixelData = images[0].PixelData[:7] + b"\xf0" + images[0].PixelData[8:]
    written(images, tmp_path, syntax=syntax)
    monkeypatch.setattr(sitk, "ReadImage", lambda *_, **__: pytest.fail("ITK would take the memory"))
    assert "damaged" in refusal(tmp_path)


def test_compressed_frames_are_read(tmp_path):
    whole = enhanced(slices())
    (path,) = written([whole], tmp_path)
    whole.compress(uid.RLELossless, VOXELS, encoding_plugin="pydicom")
    written([whole], tmp_path, syntax=uid.RLELossless)
    assert_reads_as(path)
    written([whole], tmp_path, syntax=uid.MPEG2MPML)
    assert "export it uncompressed" in refusal(path)


@pytest.mark.parametrize("packed", [list, lambda images: [enhanced(images)]])
def test_tilt_shuffling_and_each_slices_own_rescale_are_honoured(tmp_path, packed):
    z = np.arange(len(VOXELS))[:, None, None]
    tilted = POINTS + z[..., None] * 0.4 * (POINTS[0, 1, 0] - POINTS[0, 0, 0])
    images = slices(points=tilted)
    for index, image in enumerate(images):
        image.RescaleSlope, image.RescaleIntercept = 0.5 + index, -index
    written(packed(images[::-2] + images[::2]), tmp_path)
    assert_reads_as(tmp_path, VOXELS * (0.5 + z) - z, tilted)


def test_bits_above_the_stored_ones_are_not_part_of_the_value(tmp_path):
    written(slices(voxels=VOXELS & 0x0FFF | 0x4000, BitsStored=12, HighBit=11), tmp_path)
    assert_reads_as(tmp_path)


def test_the_parts_of_a_concatenation_are_joined(tmp_path):
    images = slices(ConcatenationUID="1.2.3")
    assert_reads_as(written([enhanced(images[:5]), enhanced(images[5:])], tmp_path)[1])


def chosen_from(message, folder):
    return [folder / name for name in re.findall(r"with '([^']+)'", message)]


def test_several_series_are_listed_with_a_file_that_chooses_each(tmp_path):
    written(slices(12, OTHER, EchoTime=90), tmp_path, "a")
    written(slices(3), tmp_path, "b")
    written([enhanced(slices(20, -VOXELS))], tmp_path / "deeper")
    message = refusal(tmp_path)
    assert "holds 3 DICOM series; to choose one, give the path of any of its files" in message
    assert "series 12 (MR, 10 axial images of 14 x 12, TE 90 ms)" in message
    for path, voxels in zip(chosen_from(message, tmp_path), (VOXELS, OTHER, -VOXELS), strict=True):
        assert_reads_as(path, voxels)


def test_the_list_says_if_a_file_would_choose_only_part_of_a_series(tmp_path):
    written(slices()[:5], tmp_path / "a")
    written(slices()[5:], tmp_path / "b")
    written(slices(4), tmp_path / "c")
    assert refusal(tmp_path).count("in 2 folders") == 1


@pytest.mark.parametrize("difference", [{"EchoTime": 80}, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}])
def test_echoes_and_phase_in_one_series_are_chosen_like_series(tmp_path, difference):
    images = slices() + slices(voxels=OTHER, **difference)
    written(images, tmp_path / "classic")
    first, second = chosen_from(refusal(tmp_path / "classic"), tmp_path / "classic")
    assert_reads_as(first)
    assert_reads_as(second, OTHER)
    assert "20 slices in 10 places" in refusal(written([enhanced(images)], tmp_path / "enhanced")[0])


def accessories(folder):
    planes = slices(1)[:3] + slices(1, ImageOrientationPatient=CORONAL)[3:6]
    written(planes + slices(1, ImageOrientationPatient=SAGITTAL)[6:9], folder, "scout")
    written(slices(2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), folder, "marked")
    written(slices(98, PhotometricInterpretation="PALETTE COLOR"), folder, "colour")
    written(slices(99)[:1], folder, "single")


def test_localisers_and_a_reference_picture_are_passed_over(tmp_path):
    accessories(tmp_path)
    assert "holds no 3D scan" in refusal(tmp_path)
    written(slices(ImageOrientationPatient=SAGITTAL)[:1] + slices(), tmp_path)
    assert_reads_as(tmp_path)
    assert "not parallel" in refusal(tmp_path / "scout0")


@pytest.mark.parametrize(
    "broken",
    [
        slices(4)[:3] + slices(4)[5:],
        slices(4, ImageOrientationPatient=None),
        slices(4, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])[:1],
    ],
)
def test_a_broken_series_is_not_passed_over_for_a_whole_one(tmp_path, broken):
    written(slices(), tmp_path)
    written(broken, tmp_path, "broken")
    assert "holds 2 DICOM series" in refusal(tmp_path)


def with_one(**elements):
    images = slices()
    images[4].update(elements)
    return images


def moved_by(shift):
    return with_one(ImagePositionPatient=(POINTS[4, 0, 0] + shift).round(4).tolist())


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (slices()[:4] + slices()[5:], "missing or unevenly spaced slices (4 to 8 mm apart)"),
        (slices()[:1] + slices()[2:], "missing or unevenly spaced"),
        (moved_by(0.1 * (POINTS[1, 0, 0] - POINTS[0, 0, 0])), "unevenly spaced"),
        (moved_by(POINTS[0, 0, 1] - POINTS[0, 0, 0]), "shifted sideways"),
        (slices() + slices(voxels=OTHER), "20 slices in 10 places"),
        (slices() + slices(voxels=OTHER)[:1], "11 slices in 10 places"),
        (slices()[:1], "too few slices"),
        (slices(voxels=0 * VOXELS), "same value"),
        (slices(ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]), "mosaic"),
        (slices(ImageOrientationPatient=None), "which side is left"),
        (with_one(ImagePositionPatient=None), "which side is left"),
        (slices(PixelSpacing=None), "how large its pixels are"),
        (slices(PixelSpacing=[3, -2]), "impossible"),
        (slices(ImageOrientationPatient=[1, 0, 0, 1, 0, 0]), "impossible"),
        (with_one(ImageOrientationPatient=synthetic.rotation(10, 21, 30).T[:2].round(6).ravel().tolist()), "parallel"),
        (with_one(PixelSpacing=[3, 2.1]), "different sizes"),
        (slices(PhotometricInterpretation="RGB", SamplesPerPixel=3), "colour"),
        (slices(Rows=60000, Columns=60000), "too large"),
        (slices(Rows=9000, Columns=9000, PixelSpacing=[0.02, 0.02]), "cut short"),
        (slices(Columns=12), "damaged"),
    ],
)
def test_a_series_that_is_no_single_volume_is_refused(tmp_path, images, cause):
    written(images, tmp_path)
    assert cause in refusal(tmp_path)


def test_positions_rounded_to_a_tenth_of_a_millimetre_are_no_gap(tmp_path):
    images = slices()
    for image in images[1:-1]:
        image.ImagePositionPatient = np.round(image.ImagePositionPatient, 1).tolist()
    written(images, tmp_path)
    assert_reads_as(tmp_path)


@pytest.mark.parametrize("kept", [0.15, 0.3, 0.5, 0.65, 0.99])
def test_a_last_slice_that_is_cut_short_is_not_left_out(tmp_path, kept):
    first, *_, last = written(slices(), tmp_path)
    last.write_bytes(last.read_bytes()[: int(kept * last.stat().st_size)])
    assert "cut short" in refusal(tmp_path)
    assert "cut short" in refusal(first)


def test_damage_in_another_series_does_not_matter_to_the_chosen_one(tmp_path):
    chosen, other = written(slices(), tmp_path)[0], written(slices(4), tmp_path, "other")[0]
    other.write_bytes(other.read_bytes()[: -VOXELS[0].nbytes - 12])
    assert_reads_as(chosen)


def test_values_that_pydicom_dislikes_are_not_quoted_anywhere(tmp_path, caplog, capfd):
    for path in written(slices(SeriesNumber=123456789), tmp_path):
        content = path.read_bytes().replace(b"123456789", b"Doe^Jane ")
        path.write_bytes(content.replace(f"{UID_ROOT}.3".encode(), b"Doe^Jane.3"))
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.DEBUG):
        warnings.simplefilter("always")
        assert_reads_as(tmp_path)
        written(slices(4, Modality="DOE"), tmp_path, "other")
        assert "DOE" not in refusal(tmp_path)
    assert "Doe" not in str([caplog.text, capfd.readouterr(), [each.message for each in caught]])
