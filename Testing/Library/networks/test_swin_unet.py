"""The Swin-UNet and its weights on disk."""

import hashlib
import itertools
import pickle
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from cictm import InputError
from cictm.networks.config import NetworkConfig
from cictm.networks.swin_unet import SwinBlock, SwinUNet, WindowAttention
from cictm.networks.weights import load_weights, save_weights

TINY = NetworkConfig(
    (32, 64, 96), 2, embedding=8, depths=(2, 2), decoder_depths=(2, 0), heads=(2, 4), head_channels=(4,)
)


def test_the_default_configuration_is_the_papers_network():
    with torch.device("meta"):
        network = SwinUNet(NetworkConfig())
        fields = network.both_orders(torch.empty(1, 192, 192, 160), torch.empty(1, 192, 192, 160))
    assert [field.shape for field in fields] == [(3, 192, 192, 160)] * 2
    assert sum(isinstance(module, SwinBlock) for module in network.modules()) == 48
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(26.3e6, rel=0.01)
    last = network.decoder[3][1].attend[1]
    assert (last.heads, last.window, last.bias.shape) == (32, (6, 6, 5), (32, 1089))


@pytest.mark.parametrize("shifted", [False, True])
def test_window_attention_equals_attention_written_out_token_by_token(shifted):
    torch.manual_seed(0)
    sides, window = (4, 6, 3), (2, 3, 3)
    attention = WindowAttention(6, 2, window, shifted)
    torch.nn.init.normal_(attention.bias)
    tokens = torch.randn(2, *sides, 6)
    positions = torch.tensor(list(itertools.product(*map(range, sides))))
    windows = (positions - torch.tensor([1, 1, 0]) * shifted) // torch.tensor(window)  # the last axis holds one window
    query, key, value = attention.qkv(tokens.flatten(1, 3)).unflatten(2, (3, 2, 3)).unbind(2)
    expected = []
    for index, position in enumerate(positions):
        together = (windows == windows[index]).all(dim=1)
        z, y, x = (position - positions[together] + torch.tensor(window) - 1).T
        scores = torch.einsum("bhc,bthc->bht", query[:, index], key[:, together]) / 3**0.5
        weights = (scores + attention.bias.view(2, 3, 5, 5)[:, z, y, x]).softmax(dim=-1)
        expected.append(attention.project(torch.einsum("bht,bthc->bhc", weights, value[:, together]).flatten(1)))
    torch.testing.assert_close(attention(tokens).flatten(1, 3), torch.stack(expected, dim=1))


def test_a_new_network_starts_at_the_identity_and_swapping_the_scans_swaps_its_fields():
    torch.manual_seed(0)
    network, (a, b) = SwinUNet(TINY).eval(), torch.rand(2, 1, 48, 32, 16)
    forward, backward = network.both_orders(a, b)
    assert forward.shape == (3, 24, 16, 8)
    assert 0 < forward.abs().max() < 1e-2
    torch.testing.assert_close(network.both_orders(b, a), (backward, forward), atol=1e-9, rtol=1e-4)


def test_weights_come_back_with_their_configuration(tmp_path):
    network = SwinUNet(TINY)
    save_weights(network, tmp_path / "w.safetensors", 7, {"summary": "on nothing"})
    loaded = load_weights(tmp_path / "w.safetensors")
    assert (loaded.network.config, loaded.step, loaded.training) == (TINY, 7, {"summary": "on nothing"})
    assert loaded.sha256 == hashlib.sha256((tmp_path / "w.safetensors").read_bytes()).hexdigest()
    torch.testing.assert_close(loaded.network.state_dict(), network.state_dict(), atol=1e-3, rtol=1e-3)


def test_damaged_or_foreign_weights_are_refused(tmp_path):
    path, network = tmp_path / "w.safetensors", SwinUNet(TINY)
    with pytest.raises(InputError, match="does not exist"):
        load_weights(path)
    save_weights(network, path, 1, {})
    intact = path.read_bytes()
    one_bit_wrong = intact[:-100] + bytes([intact[-100] ^ 1]) + intact[-99:]
    other_window = intact.replace(b"[5, 6, 6]", b"[6, 6, 5]")  # every tensor would still fit
    foreign = safetensors.torch.save({"other": torch.ones(1)}), pickle.dumps(network.state_dict()), b""
    network.config = replace(TINY, embedding=16)
    save_weights(network, path, 1, {})
    for content in (intact[:-100], one_bit_wrong, other_window, path.read_bytes(), *foreign):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged, or was not made for"):
            load_weights(path)


def test_heads_reach_torch_in_a_size_that_fused_attention_takes(monkeypatch):
    attend, sizes = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(*parts, **options):
        sizes.update(part.shape[-1] for part in parts)
        return attend(*parts, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    WindowAttention(48, 4, (2, 3, 3), shifted=True)(torch.randn(1, 4, 6, 3, 48))
    assert sizes == {16}


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients():
    network, pairs = SwinUNet(TINY).train(), torch.rand(2, 2, 48, 32, 16)
    gradients, kept = {}, {False: 0, True: 0}

    def keep(tensor):
        kept[network.gradient_checkpointing] += tensor.numel()
        return tensor

    for checkpointing in (False, True):
        network.gradient_checkpointing = checkpointing
        torch.manual_seed(0)  # for the dropped paths
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss = network(pairs).sum()
        gradients[checkpointing] = torch.autograd.grad(loss, list(network.parameters()))
    torch.testing.assert_close(gradients[True], gradients[False], rtol=0, atol=0)
    assert kept[True] < kept[False] / 4
