"""A small oblique scan of random values, and ways of saving it as DICOM."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

import synthetic
from cictm import InputError
from cictm.geometry.affines import apply_affine
from cictm.io.images import read_image, read_voxels

_GRID = synthetic.oblique_grid((2.0, 3.0, 4.0), (10, 20, 30), (27, 35, 39))
VOXELS = np.random.default_rng(0).integers(-500, 2000, _GRID.GetSize()[::-1]).astype(np.int16)
SCAN = synthetic.like(VOXELS, _GRID)
POINTS = synthetic.world_points(SCAN)
PATIENT = {"PatientName": "Doe^Jane", "PatientID": "Doe77", "StudyDate": "19871203", "SeriesDescription": "Doe's T1"}
UID_ROOT = "1.2.4711"


def assert_reads_as(source, voxels=VOXELS, points=POINTS):
    """Every voxel has its value and its place in LPS mm."""
    array, grid = read_voxels(source, "scan")
    np.testing.assert_array_equal(array, voxels)
    np.testing.assert_allclose(apply_affine(grid.matrix, np.indices(grid.shape[::-1]).T), points, atol=2e-3)


def refusal(source):
    with pytest.raises(InputError, match=r"^The scan [^\n]+\.$") as error:
        read_image(source, "scan")
    assert not any(detail in str(error.value) for detail in ("Doe", PATIENT["StudyDate"], UID_ROOT))
    return str(error.value)


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def _text(numbers):
    return [f"{number:.6f}" for number in numbers]


def slices(series=3, voxels=VOXELS, points=POINTS, **elements):
    """One classic MR image per z. The instance numbers are shuffled and the thickness is not the spacing."""
    along_row, down_column = points[0, 0, 1] - points[0, 0, 0], points[0, 1, 0] - points[0, 0, 0]
    column_spacing, row_spacing = np.linalg.norm([along_row, down_column], axis=1)
    common = {
        **PATIENT,
        "SOPClassUID": uid.MRImageStorage,
        "SeriesInstanceUID": f"{UID_ROOT}.{series}",
        "SeriesNumber": series,
        "Modality": "MR",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "EchoTime": 2.5,
        "SliceThickness": 1,
        "ImageOrientationPatient": _text([*along_row / column_spacing, *down_column / row_spacing]),
        "PixelSpacing": _text([row_spacing, column_spacing]),
        "Rows": voxels.shape[1],
        "Columns": voxels.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
    return [
        item(
            **common | elements,
            SOPInstanceUID=f"{UID_ROOT}.{series}.{z}",
            InstanceNumber=z * 7 % len(voxels),
            ImagePositionPatient=_text(points[z, 0, 0]),
            PixelData=plane.tobytes(),
        )
        for z, plane in enumerate(voxels)
    ]


def enhanced(images):
    """Classic images as the frames of one enhanced file."""
    whole = item(**{element.keyword: element.value for element in images[0]})
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedMRImageStorage, len(images)
    whole.PixelData = b"".join(image.PixelData for image in images)
    whole.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=whole.PixelSpacing)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=whole.ImageOrientationPatient)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            MREchoSequence=[item(EffectiveEchoTime=float(image.EchoTime))],
            PixelValueTransformationSequence=[
                item(RescaleSlope=image.get("RescaleSlope", 1), RescaleIntercept=image.get("RescaleIntercept", 0))
            ],
        )
        for image in images
    ]
    for keyword in ("PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient", "RescaleSlope", "EchoTime"):
        whole.pop(keyword, None)
    return whole


def written(images, folder, prefix="", syntax=uid.ExplicitVRLittleEndian):
    """The files' paths, in the images' order. Their names sort differently."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{index * 37 % 101}" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = syntax
        if "PixelData" in image:
            image["PixelData"].VR = "OB" if syntax.is_compressed else "OW"
            image["PixelData"].is_undefined_length = syntax.is_compressed
        if pydicom.__version__.startswith("2"):
            image.is_little_endian, image.is_implicit_VR = syntax.is_little_endian, syntax.is_implicit_VR
            image.save_as(path, write_like_original=False)
        else:
            image.save_as(path, enforce_file_format=True)
    return paths


def compressed(images, compressor, scratch):
    """Replace the images' pixels with what ITK's "JPEG" or "JPEG2000" makes of them; returns the transfer syntax."""
    for image in images:
        plane = sitk.GetImageFromArray(np.frombuffer(image.PixelData, np.int16).reshape(image.Rows, image.Columns))
        sitk.WriteImage(plane, scratch / "one.dcm", useCompression=True, compressor=compressor)
        packed = pydicom.dcmread(scratch / "one.dcm")
        image.PixelData = packed.PixelData
    (scratch / "one.dcm").unlink()
    assert packed.file_meta.TransferSyntaxUID.is_compressed
    return packed.file_meta.TransferSyntaxUID
