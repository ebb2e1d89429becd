"""Training the anatomy network, on a cohort whose labels are octants of grey and of white matter."""

import numpy as np
import pytest
import torch

from cictm.network import AnatomyNetwork, load_weights
from cictm_training.anatomy import examples
from cictm_training.anatomy.regions import Regions
from cictm_training.anatomy.trainer import train_anatomy
from cictm_training.preparation import cache
from cictm_training.preparation.folder import scan_file


@pytest.fixture(scope="module")
def scans(a_cohort):
    return [cache.load(scan_file(a_cohort.folder, record.key)) for record in a_cohort.part("train")]


@pytest.fixture(scope="module")
def regions(scans):
    return Regions.of(scans)


def test_each_region_finds_its_mirror_image_and_a_code_apart_from_its_neighbours(regions):
    assert regions.labels[regions.mirrored].tolist() == [0, *(regions.labels[1:] ^ 1)]
    codes, touching = regions.codes(8), (regions.contacts > 2000) & ~np.eye(len(regions.labels), dtype=bool)
    assert not codes[0].any()
    np.testing.assert_allclose(torch.cdist(codes, codes)[touching], 1, atol=0.3)


@pytest.mark.parametrize("seed", range(6))
def test_an_example_keeps_its_labels_on_their_tissue_and_their_side(scans, regions, seed):
    image, voxels, found = examples.drawn(scans[0], regions, np.random.default_rng(seed))
    labels, values = regions.labels[found], image.data.flatten()[voxels]
    assert values[labels >= 140000].median() > 1.1 * values[labels // 70000 == 1].median()
    left = image.grid.matrix[0, 3] + 2 * (voxels.numpy() % image.grid.size[0])
    clear = (labels > 0) & (np.abs(left) > 20)
    assert np.mean((labels[clear] % 2 == 1) == (left[clear] > 0)) > 0.99


def test_training_writes_weights_that_load_with_their_codes(a_cohort, regions, tmp_path):
    dice = train_anatomy(a_cohort.folder, tmp_path / "anatomy.safetensors", steps=2)
    weights = load_weights(tmp_path / "anatomy.safetensors", AnatomyNetwork)
    assert (weights.step, weights.training["validation_dice"]) == (2, round(dice, 4))
    torch.testing.assert_close(weights.network.codes, regions.codes(8), atol=2e-3, rtol=0)
