"""Transforms and fields as other programs save them move points as in ITK, or are refused for the true reason."""

import nibabel as nib
import numpy as np
import pytest
import scipy.io
import SimpleITK as sitk

import synthetic
from cictm import InputError
from cictm.geometry.affines import apply_affine
from cictm.io import itk
from cictm.io.label_maps import read_layers
from cictm.io.nifti import read_volume
from cictm.io.transforms import read_initial_transform, read_transform
from small_scans import POINTS, SCAN

TURN, CENTRE, SHIFT, POINT = synthetic.rotation(10, 20, 30), [5, -6, 7], [1, 2, 3], [11.0, 12.0, -13.0]
LATTICE = [4, 4, 4, -60, -60, -60, 40, 40, 40, *np.eye(3).ravel()]
VECTORS = synthetic.waves(POINTS).astype(np.float32)


def saved(path, *entries):
    """Each entry is an ITK class, its parameters and its fixed parameters; a composite has only the first."""
    if path.suffix == ".mat":
        ((kind, parameters, fixed),) = entries
        columns = {f"{kind}_double_3_3": np.array(parameters, float), "fixed": np.array(fixed, float)}
        scipy.io.savemat(path, columns, format="4", oned_as="column")
        return path
    lines = ["#Insight Transform File V1.0"]
    for kind, *numbers in entries:
        lines.append(f"Transform: {kind}_double_3_3")
        for key, values in zip(("Parameters", "FixedParameters"), numbers, strict=False):
            lines.append(f"{key}: {' '.join(map(str, values))}")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("name", ["a.tfm", "a.mat"])
@pytest.mark.parametrize(
    "entry",
    [
        ("Rigid3DTransform", [*TURN.ravel(), *SHIFT], CENTRE),
        ("FixedCenterOfRotationAffineTransform", [*TURN.ravel(), *SHIFT], CENTRE),
        ("ScalableAffineTransform", [*TURN.ravel(), *SHIFT], CENTRE),
        ("MatrixOffsetTransformBase", [*TURN.ravel(), *SHIFT], CENTRE),
        ("CenteredAffineTransform", [*TURN.ravel(), *CENTRE, *SHIFT], [0, 0, 0]),
    ],
    ids=lambda entry: entry[0],
)
def test_linear_classes_that_simpleitk_lacks_are_read(tmp_path, name, entry):
    expected = TURN @ np.subtract(POINT, CENTRE) + CENTRE + SHIFT
    np.testing.assert_allclose(apply_affine(read_initial_transform(saved(tmp_path / name, entry)), POINT), expected)


def test_a_composite_of_such_classes_keeps_its_order(tmp_path):
    coefficients = np.random.default_rng(0).normal(0, 9, 192).tolist()
    euler = ("CenteredEuler3DTransform", [0.1, 0.2, 0.3, *CENTRE, *SHIFT], CENTRE)
    path = saved(
        tmp_path / "a.tfm", ["CompositeTransform"], euler, ("BSplineDeformableTransform", coefficients, LATTICE)
    )
    spline = sitk.BSplineTransform(3)
    spline.SetFixedParameters(LATTICE)
    spline.SetParameters(coefficients)
    expected = sitk.Euler3DTransform(CENTRE, 0.1, 0.2, 0.3, SHIFT).TransformPoint(spline.TransformPoint(POINT))
    assert spline.TransformPoint(POINT) != tuple(POINT)
    np.testing.assert_allclose(read_transform(path).TransformPoint(POINT), expected)


@pytest.mark.parametrize("read", [read_transform, read_initial_transform])
@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([("ThinPlateSplineKernelTransform", range(12), range(12))], "kind that SimpleITK cannot read"),
        ([("InverseDisplacementFieldTransform", [0] * 192, LATTICE)], "kind that SimpleITK cannot read"),
        ([("ConstantVelocityFieldTransform", [0] * 192, LATTICE)], "kind that SimpleITK cannot read"),
        ([("TranslationTransform", SHIFT, [])] * 2, "does not say how they combine"),
    ],
)
def test_a_whole_transform_that_cannot_be_used_is_not_called_damaged(tmp_path, read, entries, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path / "a.tfm", *entries))


@pytest.mark.parametrize("read", [read_transform, read_initial_transform])
def test_an_object_that_is_no_transform_is_refused_by_its_type(read):
    with pytest.raises(InputError, match="is of the type ndarray; give a path"):
        read(np.eye(4))


@pytest.mark.parametrize("name", ["a.tfm", "a.mat"])
@pytest.mark.parametrize("kind", ["DisplacementFieldTransform", "BSplineTransform"])
def test_a_grid_that_its_parameters_do_not_fill_never_reaches_itk(tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr(sitk, "ReadTransform", lambda *_: pytest.fail("ITK would take the memory"))
    with pytest.raises(InputError, match="cut short"):
        read_transform(saved(tmp_path / name, (kind, [0] * 192, [900, 900, 900, *LATTICE[3:]])))


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_a_field_whose_vectors_are_absent_never_reaches_itk(tmp_path, monkeypatch, name):
    sitk.WriteImage(synthetic.like(VECTORS, SCAN), path := tmp_path / name, useCompression=True)
    np.testing.assert_array_equal(np.moveaxis(read_transform(path).data.numpy(), 0, -1), VECTORS)
    path.write_bytes(path.read_bytes().replace(b"14 12 10", b"14 12 90"))
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", lambda *_: pytest.fail("ITK would take the memory"))
    with pytest.raises(InputError, match="cut short"):
        read_transform(path)


def test_a_segmentation_whose_voxels_are_absent_never_reaches_itk(tmp_path, monkeypatch):
    sitk.WriteImage(sitk.Compose([SCAN > 0] * 2), path := tmp_path / "a.seg.nrrd", useCompression=True)
    assert read_layers(path, "label map")[0].shape == (10, 12, 14, 2)
    path.write_bytes(path.read_bytes().replace(b"14 12 10", b"14 12 90"))
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", lambda *_: pytest.fail("ITK would take the memory"))
    with pytest.raises(InputError, match="cut short"):
        read_layers(path, "label map")


def test_a_field_is_the_same_in_every_form_of_nifti(tmp_path):
    sitk.WriteImage(synthetic.like(VECTORS, SCAN), plain := tmp_path / "plain.nii")
    image, content = nib.load(plain), plain.read_bytes()
    (no_offset := tmp_path / "no offset.nii").write_bytes(content[:108] + bytes(4) + content[112:])
    version_2 = nib.Nifti2Image(image.get_fdata() * [-1, -1, 1], image.affine)
    version_2.header.set_intent("displacement vector")
    nib.save(version_2, tmp_path / "two.nii.gz")
    fields = [read_transform(source) for source in (no_offset, tmp_path / "two.nii.gz", image, version_2)]
    for field in (*fields, read_volume(no_offset)):
        np.testing.assert_array_equal(np.moveaxis(field.data.numpy(), 0, -1), VECTORS)
        np.testing.assert_allclose(field.grid.matrix, itk.grid_of(SCAN).matrix, atol=1e-4)
