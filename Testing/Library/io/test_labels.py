"""Telling label maps from images."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import synthetic
from cictm.io.label_maps import LabelMap
from cictm.io.labels import looks_like_labels, restore_labels

SCAN = sitk.GetArrayFromImage(synthetic.template()).round()
PARCELS = np.kron(np.random.default_rng(0).integers(1, 2000, (20, 20, 20)), np.ones((4, 4, 4), int))
SPECKS = np.random.default_rng(0).random((40, 50, 60)) < 0.002
SEEDS = SPECKS * np.arange(SPECKS.size).reshape(SPECKS.shape)


@pytest.mark.parametrize("voxels", [PARCELS, PARCELS.astype(np.float32), SPECKS.astype(np.uint8), SEEDS, SCAN > 0])
def test_label_maps_and_masks_are_recognised_in_any_type(voxels):
    assert looks_like_labels(voxels)


@pytest.mark.parametrize("voxels", [SCAN.astype(np.uint8), SCAN - 1024, np.where(SCAN > 0, SCAN, np.nan), PARCELS / 7])
def test_scans_and_fractions_are_not_whatever_their_background(voxels):
    assert not looks_like_labels(voxels)


def resaved(labels, stored_type, path):
    """As nibabel saves floats under the header of an integer image: with a slope and an intercept."""
    image = nib.Nifti1Image(labels.T.astype(float), np.diag([1.0, 1.2, 2.0, 1.0]))
    image.set_data_dtype(stored_type)
    nib.save(image, path)
    return nib.load(path).get_fdata(dtype=np.float32).T


def parcels_of(values):
    return np.asarray(values)[PARCELS[:24, :24, :24] % len(values)]


@pytest.mark.parametrize(
    ("values", "stored_type"),
    [
        (range(208), np.int16),
        (range(208), np.uint8),
        ([0, 17, 53], np.uint8),
        ([0, 1, 2, 4], np.uint8),
        ([0, 2, 41, 251, 254], np.uint8),
        ([0, 1], np.int16),
        ([-1, 0, 5], np.int16),
        ([3, 4, 9], np.uint16),
        ([0, 2, 1035, 14175], np.int16),
        ([0, 2, 1035, 14175], np.int32),
    ],
)
def test_labels_that_nibabel_rescaled_are_read_as_their_whole_numbers(tmp_path, values, stored_type):
    labels = parcels_of(values)
    voxels = resaved(labels, stored_type, tmp_path / "labels.nii")
    assert looks_like_labels(voxels)
    np.testing.assert_array_equal(restore_labels(voxels), labels)
    np.testing.assert_array_equal(LabelMap(tmp_path / "labels.nii", "label_").layers[0], labels)


def test_a_selection_of_rescaled_labels_is_restored_and_nan_stays(tmp_path):
    labels = parcels_of([0, 10, 11, 12, 17, 18, 53, 2035])
    voxels = resaved(labels, np.int16, tmp_path / "labels.nii")
    voxels[labels == 2035] = np.nan
    np.testing.assert_array_equal(restore_labels(voxels), np.where(labels == 2035, np.nan, labels))


@pytest.mark.parametrize("stored_type", [np.float32, np.int16])
@pytest.mark.parametrize("values", [[0, 0.9998], [0.0004, 0.002, 1], [0, 0.0007, 0.003], [0, 0.5, 1], [0, 2.1, 2.9, 4]])
def test_a_statistic_of_each_region_is_not_rounded(tmp_path, values, stored_type):
    voxels = resaved(parcels_of(values), stored_type, tmp_path / "map.nii")
    assert not looks_like_labels(voxels)
    np.testing.assert_array_equal(restore_labels(voxels), voxels)
