"""The paper's losses against scikit-image and closed forms."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.metrics import structural_similarity

from cictm.networks.config import NetworkConfig
from cictm_training import losses
from cictm_training.training.config import read_config


def blob_image(seed, shape=(32, 36, 40)):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return torch.tensor((image - image.min()) / np.ptp(image), dtype=torch.float32)[None]


def test_ssim_matches_scikit_image():
    a, b = blob_image(0), (blob_image(0) + blob_image(1)) / 2
    expected = structural_similarity(
        a[0].numpy(), b[0].numpy(), data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    luminance, structure = losses.ssim_factors(a, b)
    assert (luminance * structure)[5:-5, 5:-5, 5:-5].mean() == pytest.approx(expected, abs=1e-4)


def test_ms_ssim_of_a_brighter_copy_is_the_luminance_of_the_coarsest_scale():
    dim, bright = torch.full((1, 32, 32, 32), 0.2), torch.full((1, 32, 32, 32), 0.6)
    assert losses.ms_ssim(dim, bright) == pytest.approx(((2 * 0.12 + 1e-4) / (0.4 + 1e-4)) ** 0.1333, abs=1e-3)


def test_ms_ssim_of_voxel_sized_stripes_is_the_contrast_of_the_finest_scale():
    grey = torch.full((1, 32, 32, 64), 0.5)
    striped = grey + 0.1 * (-1) ** torch.arange(64)
    assert losses.ms_ssim(grey, striped) == pytest.approx((9e-4 / (0.01 + 9e-4)) ** 0.0448, abs=1e-3)


def test_ms_ssim_is_one_for_equal_images_and_has_a_gradient_for_opposite_ones():
    a = blob_image(0).requires_grad_()
    assert losses.ms_ssim(a, a).item() == pytest.approx(1, abs=1e-5)
    opposite = losses.ms_ssim(a, 1 - a.detach())
    opposite.backward()
    assert opposite < 0.1
    assert a.grad.isfinite().all()


@pytest.mark.parametrize(("slope", "folded"), [(0.3, 0.0), (-1.5, 0.5)])
def test_smoothness_and_folding_of_a_linear_field(slope, folded):
    field = torch.zeros(3, 5, 6, 7)
    field[0] = slope * torch.arange(7)
    assert losses.smoothness(field) == pytest.approx(slope**2 / 9)
    assert losses.negative_jacobian(field) == pytest.approx(folded)
    assert losses.antifold(field) == pytest.approx(folded**3 / 9)


def test_the_true_shift_and_its_inverse_cost_nothing_and_a_wrong_inverse_does():
    moving = torch.nn.functional.pad(blob_image(0, (20, 20, 20)), [6] * 6)
    fixed, shift = moving.roll(-3, dims=3), torch.tensor([3.0, 0, 0]).view(3, 1, 1, 1).expand(3, 32, 32, 32)
    right, wrong = (losses.terms(losses.TERMS, moving, fixed, shift, back) for back in (-shift, shift))
    assert right == pytest.approx(dict.fromkeys(losses.TERMS, 0), abs=1e-4)
    assert wrong["flow_inverse"] == pytest.approx(6**2 / 3)
    assert min(wrong["similarity"], wrong["image_cycle"]) > 0.01
    assert losses.terms(["mse"], moving, fixed, shift, shift, directions=1)["mse"] == pytest.approx(0, abs=1e-9)


def test_the_paper_configuration_is_the_papers_network_and_loss_from_the_first_step():
    config = read_config("paper")
    assert config.sizes == NetworkConfig()
    assert config.directions == 2
    weights = {"similarity": 1, "smoothness": 0.5, "image_cycle": 10, "flow_inverse": 1, "negative_jacobian": 1000}
    assert config.terms_at(0) == config.terms_at(1) == weights
