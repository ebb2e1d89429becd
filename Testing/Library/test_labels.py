"""Telling label maps from images."""

import numpy as np
import pytest
import SimpleITK as sitk

import synthetic
from cictm.labels import looks_like_labels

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
