"""`cictm doctor` on pretended machines."""

import platform
from types import SimpleNamespace

import pytest
import SimpleITK as sitk
import torch
from typer.testing import CliRunner

from cictm.__main__ import app
from cictm.runtime import devices
from cictm.workflows import doctor
from pretend_cuda import NO_DRIVER, OLD_DRIVER, pretend_cuda


@pytest.mark.parametrize(
    ("system", "has_card", "cuda", "visible", "words"),
    [
        ("Linux", False, None, None, "No NVIDIA card was found"),
        ("Linux", True, None, None, "pip uninstall torch"),
        ("Windows", True, None, None, "On Windows, a plain pip install torch"),
        ("Darwin", False, None, None, "Macs have no CUDA"),
        ("Linux", True, {"driver_error": OLD_DRIVER}, None, "driver that supports CUDA 13.0"),
        ("Linux", False, {"driver_error": NO_DRIVER}, None, "--gpus all"),
        ("Linux", True, {"driver_error": "No CUDA GPUs are available"}, "", "CUDA_VISIBLE_DEVICES is ''"),
        ("Linux", True, {"kernel_error": "CUDA error: no kernel image is available"}, None, "An old card"),
        ("Linux", True, {"driver_error": "CUDA unknown error"}, None, "Restart the computer"),
    ],
)
def test_the_advice_fits_the_machine(monkeypatch, system, has_card, cuda, visible, words):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(devices, "has_nvidia_card", lambda: has_card)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if cuda:
        pretend_cuda(monkeypatch, [8], **cuda)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    outcome = CliRunner().invoke(app, ["doctor"])
    assert "CICTM will use the CPU" in outcome.output
    assert words in outcome.output
    assert outcome.exit_code == 0


def pretend_demo(monkeypatch, shift_mm, gpu_report):
    """A working card, whose mapping is the CPU's but for a shift. A first run takes 60 s, then 2 s on it or 9 s."""
    pretend_cuda(monkeypatch, [8])
    runs = []
    clock = SimpleNamespace(now=0)

    def register(*_, device, **__):
        on_cpu = device == "cpu"
        clock.now += 60 if device not in runs else 9 if on_cpu else 2
        runs.append(device)
        forward = sitk.TranslationTransform(3, (5, 0, 0) if on_cpu else (5, 0.6 * shift_mm, 0.8 * shift_mm))
        return SimpleNamespace(forward=forward, report={"device": "cpu"} if on_cpu else gpu_report)

    monkeypatch.setattr(doctor, "register", register)
    monkeypatch.setattr(doctor, "time", SimpleNamespace(perf_counter=lambda: clock.now))


@pytest.mark.parametrize(("shift_mm", "words", "status"), [(0.02, "They agree.", 0), (1.5, "--device cpu", 3)])
def test_with_a_gpu_the_demo_is_timed_on_both_devices_and_compared(monkeypatch, shift_mm, words, status):
    pretend_demo(monkeypatch, shift_mm, {"device": "cuda", "device_note": "Card 0"})
    outcome = CliRunner().invoke(app, ["doctor"])
    assert "CICTM will use the GPU: Card 0." in outcome.output
    assert "2.0 s on the GPU and 9.0 s on the CPU" in outcome.output
    assert f"differ by {shift_mm:.3f} mm on average" in outcome.output
    assert words in outcome.output
    assert outcome.exit_code == status


def test_a_demo_that_fell_back_to_the_cpu_does_not_pass_for_a_gpus(monkeypatch):
    pretend_demo(monkeypatch, 0, {"device": "cpu", "device_note": devices.OUT_OF_MEMORY})
    diagnosis = doctor.doctor()
    assert diagnosis.gpu_failed
    assert diagnosis.comparison is None
    assert "Close the other programs" in str(diagnosis)
