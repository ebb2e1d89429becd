"""Training pairs, configurations and the three networks' directions."""

import numpy as np
import pytest
import torch

from cictm import InputError, resources
from cictm.kernels import primitives
from cictm.networks.config import Box
from cictm.networks.inference import network_grid
from cictm.networks.weights import load_weights
from cictm_training.baselines import ICNet, VoxelMorph
from cictm_training.baselines.voxelmorph import integrated
from cictm_training.data import cache
from cictm_training.data.prepared_cohort import TEMPLATE_KEY, scan_file
from cictm_training.training.config import BUNDLED, MODELS, read_config
from cictm_training.training.module import loss_terms
from cictm_training.training.optimiser import MuonAndAdam
from cictm_training.training.pairs import Pairs
from cictm_training.warping import warp


def pairs_of(cohort, config):
    files = [scan_file(cohort.folder, record.key) for record in cohort.part("train")]
    return Pairs(files, scan_file(cohort.folder, TEMPLATE_KEY), config)


def correlation(a, b):
    return np.corrcoef(a[0, 20:-20, 20:-20, 20:-20].flatten(), b[0, 20:-20, 20:-20, 20:-20].flatten())[0, 1]


def test_the_teacher_aligns_a_pair_in_the_directions_that_the_losses_expect(a_cohort):
    config = read_config("cpu")
    pair = pairs_of(a_cohort, config)[0]
    (fixed, moving), (forward, backward) = pair.images(), pair.teacher_fields(network_grid(config.sizes)) / 2
    assert correlation(moving, fixed) < 0.9
    assert min(correlation(warp(moving, forward), fixed), correlation(warp(fixed, backward), moving)) > 0.96


def test_pairs_follow_from_their_number_and_some_have_the_template(a_cohort, tiny):
    pairs = pairs_of(a_cohort, read_config(tiny("template_share: 0.5", "augment: false")))
    template = cache.load_normalised(scan_file(a_cohort.folder, TEMPLATE_KEY)).mni_affine
    affines = [pairs[number].affines for number in range(40)]
    assert 12 < sum(np.array_equal(each.to_fixed, template) for each in affines) < 28
    assert not any(np.array_equal(*each) for each in affines)
    np.testing.assert_array_equal(pairs[7].affines, affines[7])


@pytest.mark.parametrize("name", BUNDLED)
def test_every_bundled_configuration_runs_a_step_without_leaving_its_device(a_cohort, name, monkeypatch):
    config = read_config(name).model_copy(update={"mixed_precision": False})
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # which refuses the meta device
    network, pair = MODELS[config.model](config.sizes).to("meta"), pairs_of(a_cohort, config)[0].to("meta")
    assert not primitives.uses_numba(pair.images()[0])
    terms = loss_terms(network, pair, config, list(config.terms_at(1)))
    sum(terms.values()).backward()
    assert terms.keys() == {name for name, weight in config.loss.items() if weight}
    assert all(parameter.grad is not None for parameter in network.parameters())  # or several GPUs would hang


def test_the_bundled_weights_came_from_a_bundled_configuration():
    assert load_weights(resources.WEIGHTS).training["config"] == read_config("cpu-finish").model_dump()


def test_a_network_learns_one_pair_from_the_teacher(a_cohort, tiny):
    config = read_config(tiny("augment: false"))
    torch.manual_seed(0)
    network, pair, distances = MODELS["cictm"](config.sizes), pairs_of(a_cohort, config)[0], []
    optimiser = MuonAndAdam(network)
    optimiser.param_groups[0]["lr"] = 1e-2
    for _ in range(50):
        optimiser.zero_grad()
        distances.append(loss_terms(network, pair, config, ["teacher"])["teacher"])
        distances[-1].backward()
        optimiser.step()
    assert distances[-1] < 0.6 * distances[0]


def test_voxelmorph_integrates_a_linear_velocity_to_its_exponential():
    voxels_from_centre = 2 * (torch.arange(21.0) - 10)
    velocity = torch.zeros(3, 5, 5, 21)
    velocity[0] = -0.3 * voxels_from_centre
    torch.testing.assert_close(integrated(velocity)[0, 2, 2], np.expm1(-0.3) * voxels_from_centre, atol=0.01, rtol=0)


def test_the_baselines_have_their_published_size_and_reach():
    voxelmorph, icnet = VoxelMorph(Box()), ICNet(Box())
    assert sum(parameter.numel() for parameter in voxelmorph.parameters()) == pytest.approx(0.3e6, rel=0.1)
    torch.nn.init.normal_(icnet.to_field.weight, std=1e9)
    assert icnet(torch.rand(1, 2, 16, 32, 48)).abs().max() == 7


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("step: 5", "step: Extra inputs"),
        ("rate: fast", "rate: Input should be a valid number"),
        ("rate: .nan", "rate"),
        ("loss: {cycle: 1}", "loss has no term cycle"),
        ("network: {depth: [2]}", "has no size depth"),
        ("network: {heads: [5, 5, 5]}", "divide among its heads"),
        ("network: {heads: [0, 0, 0]}", "positive"),
        ("base: huge", "base must be one of"),
        ("steps: [", "line"),
    ],
)
def test_a_wrong_configuration_is_refused_in_one_line(tiny, line, cause):
    with pytest.raises(InputError, match=f"^[^\n]*{cause}[^\n]*$"):
        read_config(tiny(line))
