"""Why a GPU is not used, and what happens when one fails. The GPU is pretended."""

import logging
import weakref

import numpy as np
import pytest
import torch

from cictm import InputError
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.geometry.volume import Volume
from cictm.networks import inference
from cictm.networks.anatomy import AnatomyConfig, AnatomyNetwork, predict_anatomy
from cictm.networks.config import Box
from cictm.networks.inference import FieldNetwork, predict
from cictm.runtime import devices
from pretend_cuda import NO_DRIVER, OLD_DRIVER, pretend_cuda

A_GPU = torch.device("meta")


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"driver_error": OLD_DRIVER}, "driver is too old"),
        ({"driver_error": NO_DRIVER}, "no CUDA GPU was found"),
        ({"driver_error": "Unexpected error from cudaGetDeviceCount(). Error 803: unsupported driver"}, "Error 803"),
        ({"kernel_error": "CUDA error: no kernel image is available for execution on the device"}, "model of GPU"),
        ({"kernel_error": "CUDA error: out of memory\nMore words"}, "ran out of memory"),
    ],
)
def test_the_reason_for_the_cpu_is_the_real_one(monkeypatch, machine, words):
    pretend_cuda(monkeypatch, [8], **machine)
    device, why = devices.choose_device("auto")
    assert device.type == "cpu"
    assert words in why
    with pytest.raises(InputError, match=words):
        devices.choose_device("cuda")


def test_the_gpus_tensors_are_freed_before_the_cpu_starts():
    held = weakref.WeakSet()

    def work(device):
        if device.type == "cpu":
            return len(held)
        tensor = torch.empty(5, device=device)
        held.add(tensor)
        raise torch.cuda.OutOfMemoryError

    assert devices.on_device_or_cpu(work, A_GPU, "a card") == (0, torch.device("cpu"), "the GPU ran out of memory")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (RuntimeError("CUDA error: the launch timed out and was terminated"), "the GPU failed (CUDA error: the launch"),
        (RuntimeError("Expected all tensors to be on the same device"), "has a bug"),
        (RuntimeError("CUDA error: device-side assert triggered"), "has a bug"),
        (TypeError("can't convert cuda:0 device type tensor to numpy"), "has a bug"),
    ],
)
def test_a_bug_is_told_from_a_fault_of_the_card_and_both_keep_their_traceback(caplog, error, words):
    def stumbles_on_a_gpu(device):
        if device.type != "cpu":
            raise error

    with caplog.at_level(logging.DEBUG, "cictm"):
        _, device, why = devices.on_device_or_cpu(stumbles_on_a_gpu, A_GPU, "a card")
    assert device.type == "cpu"
    assert words in why
    assert "in stumbles_on_a_gpu" in caplog.text
    assert [record.message for record in caplog.records if record.levelno == logging.WARNING] == [
        f"Falling back to the CPU: {why}."
    ]


class Amplifier(FieldNetwork):
    """Gives 1 everywhere, by way of its `gain`. That overflows in half precision above 65,504."""

    def __init__(self, gain):
        super().__init__(Box(box_mm=(32, 32, 32), spacing_mm=2))
        self.gain = gain

    def forward(self, pairs):
        large = torch.nn.functional.linear(torch.ones(1), torch.tensor([[self.gain]]))
        return (large.float() / self.gain).expand(len(pairs), 3, *pairs.shape[2:])


def predicted(network):
    pyramid = Pyramid({2: Volume(torch.ones(1, 4, 4, 4), Grid((4, 4, 4), np.eye(4)))})
    return predict(network, pyramid, pyramid, HalfwayAffines(np.eye(4), np.eye(4))).forward.data


@pytest.mark.parametrize(("gain", "note"), [(1e6, f"a card; {devices.IN_FLOAT32}"), (1024.0, "a card")])
def test_a_network_that_fails_in_half_precision_runs_again_in_float32(monkeypatch, gain, note):
    monkeypatch.setattr(inference, "mixed_precision", lambda _device: torch.autocast("cpu", torch.float16))
    field, device, why = devices.on_device_or_cpu(lambda _device: predicted(Amplifier(gain)), A_GPU, "a card")
    assert (field == 2).all()
    assert device == A_GPU
    assert why == note


def test_a_network_that_gives_nan_only_on_the_gpu_runs_on_the_cpu():
    def work(device):
        return predicted(Amplifier(1.0 if device.type == "cpu" else np.nan))

    field, device, why = devices.on_device_or_cpu(work, A_GPU, "a card")
    assert (field == 2).all()
    assert device.type == "cpu"
    assert "not numbers" in why


def test_a_network_that_gives_nan_on_the_cpu_is_refused():
    with pytest.raises(InputError, match="The network gave values that are not numbers"):
        predicted(Amplifier(np.nan))


def test_nan_from_the_anatomy_network_does_not_pass_for_missing_anatomy():
    network = AnatomyNetwork(AnatomyConfig(2, (1, 1, 1, 1), labels=(0, 4), outputs=("lesion", "t1")))
    network.to_scores.bias.data.fill_(torch.nan)
    brain = Pyramid({1: Volume(torch.ones(1, 4, 4, 4), Grid((4, 4, 4), np.eye(4)))})
    with pytest.raises(InputError, match="not numbers"):
        predict_anatomy(network, brain, np.eye(4))
