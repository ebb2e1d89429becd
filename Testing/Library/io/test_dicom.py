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
from cictm.io.dicom import headers
from cictm.io.images import read_image, read_scan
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


def test_the_patient_id_is_read_to_be_compared(tmp_path):
    written(slices(), tmp_path)
    assert read_scan(tmp_path, "scan").patient == "Doe77"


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


@pytest.mark.parametrize(("compressor", "marker", "at"), [("JPEG", b"\xff\xc3", 5), ("JPEG2000", b"\xff\x51", 7)])
def test_a_picture_that_claims_to_be_huge_never_reaches_itk(tmp_path, monkeypatch, compressor, marker, at):
    images = slices()
    syntax = compressed(images, compressor, tmp_path)
    content = bytearray(images[0].PixelData)
    content[content.index(marker) + at] = 0xF0
    images[0].PixelData = bytes(content)
    written(images, tmp_path, syntax=syntax)
    monkeypatch.setattr(sitk, "ReadImage", lambda *_, **__: pytest.fail("ITK would take the memory"))
    assert "damaged" in refusal(tmp_path)


def test_a_deflated_file_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(headers, "_MOST_INFLATED_BYTES", 10**5)
    images = slices()
    images[0].PixelData += bytes(10**5)
    written(images, tmp_path, syntax=uid.DeflatedExplicitVRLittleEndian)
    assert "export it uncompressed" in refusal(tmp_path)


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


def test_echoes_in_one_series_are_chosen_like_series(tmp_path):
    images = slices() + slices(voxels=OTHER, EchoTime=80)
    written(images, tmp_path / "classic")
    first, second = chosen_from(refusal(tmp_path / "classic"), tmp_path / "classic")
    assert_reads_as(first)
    assert_reads_as(second, OTHER)
    assert "20 slices in 10 places" in refusal(written([enhanced(images)], tmp_path / "enhanced")[0])


@pytest.mark.parametrize("series", [3, 4])
def test_phase_in_files_of_its_own_is_read_only_if_one_of_them_is_given(tmp_path, series):
    phase = written(slices(series, OTHER, ImageType=["ORIGINAL", "PRIMARY", "P"]), tmp_path, "a")
    written(slices(), tmp_path, "b")
    assert_reads_as(tmp_path)
    assert_reads_as(phase[0], OTHER)


@pytest.mark.parametrize("others", [["PHASE"], ["REAL", "IMAGINARY", "PHASE"]])
def test_the_magnitude_is_taken_from_a_file_that_holds_other_components_too(tmp_path, others):
    whole = enhanced(slices(voxels=OTHER) * len(others) + slices())
    components = np.repeat([*others, "MAGNITUDE"], len(VOXELS)).tolist()
    for frame, component in zip(whole.PerFrameFunctionalGroupsSequence, components, strict=True):
        kind = item(FrameType=["ORIGINAL", "PRIMARY", "T1", "NONE"], ComplexImageComponent=component)
        frame.MRImageFrameTypeSequence = [kind]
    assert_reads_as(written([whole], tmp_path)[0])
    assert_reads_as(tmp_path)


@pytest.mark.parametrize("count", [24, 48, 1000, VOXELS[0].nbytes])
@pytest.mark.parametrize("spare", [bytes, np.random.default_rng(0).bytes])
def test_spare_bytes_within_or_after_the_pixel_data_do_not_matter(tmp_path, spare, count):
    smooth = np.broadcast_to(VOXELS[:, :1], VOXELS.shape) + np.arange(12, dtype=np.int16)[:, None]
    images = slices(voxels=smooth)
    for image in images:
        image.PixelData += spare(count)
    for path in written(images, tmp_path):
        path.write_bytes(path.read_bytes() + b"\xe1\x7f\1\0SQ\0\0\xff\xff\xff\xff" + spare(count))
    assert_reads_as(tmp_path, smooth)


def test_a_header_with_too_few_columns_is_not_taken_for_spare_bytes(tmp_path):
    written(slices(voxels=np.broadcast_to(VOXELS[:, :1], VOXELS.shape), Columns=12), tmp_path)
    assert "damaged" in refusal(tmp_path)


def in_a_private_syntax(paths, *, scrambled=False):
    standard, private = b"1.2.840.10008.1.2.1\0", b"1.2.840.113619.5.2\0\0"
    for path in paths:
        content = path.read_bytes().replace(standard, private)
        end = 144 + int.from_bytes(content[140:144], "little")
        path.write_bytes(content[:end] + (content[end:][::-1] if scrambled else content[end:]))
    return paths


@pytest.mark.parametrize("scrambled", [False, True])
def test_pictures_in_a_private_syntax_do_not_matter_to_the_scan(tmp_path, scrambled):
    paths = written(slices(), tmp_path)
    in_a_private_syntax(written(slices(4)[:2], tmp_path, "foreign"), scrambled=scrambled)
    assert_reads_as(tmp_path)
    assert_reads_as(paths[0])


def test_a_second_scan_in_a_private_syntax_is_listed_and_not_called_damaged(tmp_path):
    written(slices(), tmp_path)
    in_a_private_syntax(written(slices(4), tmp_path, "foreign"))
    readable, foreign = chosen_from(refusal(tmp_path), tmp_path)
    assert_reads_as(readable)
    assert "private encoding" in refusal(foreign)


def ramp(points):
    return points @ [3, -5, 20]


def with_gaps(gaps, *, tilt=0.0, numbers=None):
    """Slices that are these many mm apart, whose values are a linear function of their place."""
    step = (POINTS[1, 0, 0] - POINTS[0, 0, 0]) / 4 + tilt * (POINTS[0, 1, 0] - POINTS[0, 0, 0]) / 3
    points = POINTS[0] + np.cumsum([0, *gaps])[:, None, None, None] * step
    images = slices(voxels=np.round(ramp(points)).astype(np.int16), points=points)
    for image, number in zip(images, numbers or range(len(images)), strict=True):
        image.InstanceNumber = number
    return images, points


@pytest.mark.parametrize(
    ("gaps", "tilt", "numbers"),
    [
        ([2.5] * 6 + [3.75] + [5] * 5, 0.3, None),
        ([5] * 4 + [2.5] * 6, 0, [*range(5), *range(100, 106)]),
        ([2] * 4 + [10] * 4, 0, [None] * 9),
        ([4, 4, 4, 5.5] * 3, 0.2, None),
        ([3.6, 4.4, 4.1, 3.5, 4.5, 4], 0, None),
    ],
)
def test_unevenly_spaced_slices_are_placed_by_their_positions(tmp_path, caplog, gaps, tilt, numbers):
    images, points = with_gaps(gaps, tilt=tilt, numbers=numbers)
    written(images, tmp_path)
    volume = read_image(tmp_path, "scan")
    places = volume.grid.voxel_centres()
    np.testing.assert_allclose(volume.array, ramp(places), atol=0.6)
    np.testing.assert_allclose(places[[0, -1]], points[[0, -1]], atol=2e-3)
    assert volume.grid.spacing[2] < 1.15 * min(gaps)
    assert "resamples them" in caplog.text


@pytest.mark.parametrize("missing", [[1], [10], [16], [19], [4, 5, 6], [3, 5], [2, 5, 8, 11], [3, 5, 7, 9]])
@pytest.mark.parametrize("gaps", [[3] * 20, [2.5] * 13 + [5] * 7])
def test_missing_slices_are_not_taken_for_uneven_spacing(tmp_path, gaps, missing):
    written([image for z, image in enumerate(with_gaps(gaps)[0]) if z not in missing], tmp_path)
    assert "has missing slices" in refusal(tmp_path)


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
        (slices()[:4] + slices()[5:], "missing slices (the others are 4 to 8 mm apart)"),
        (slices()[:1] + slices()[2:], "missing slices"),
        (with_gaps([1, 1, 1, 20, 25, 20])[0], "missing slices"),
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
