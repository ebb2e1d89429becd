"""torch's answers on a machine with NVIDIA cards, as far as choosing a device goes. Nothing computes on them."""

from types import SimpleNamespace

import torch

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11080). Please update your GPU driver."
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU."


def pretend_cuda(monkeypatch, gigabytes, driver_error=None, kernel_error=None):
    """A build for CUDA, with a card named "Card N" for each size in `gigabytes`.

    With a `driver_error`, the cards are counted, since torch does that without CUDA, but starting CUDA raises it.
    A `kernel_error` is raised by the first computation.
    """
    current = [0]

    def init():
        if driver_error:
            raise RuntimeError(driver_error)

    def set_device(card):
        init()
        current[0] = card

    def ones(*shape, device=None, on_the_cpu=torch.ones, **options):
        if device == "cuda" and kernel_error:
            raise RuntimeError(kernel_error)
        return on_the_cpu(*shape, device="cpu" if device == "cuda" else device, **options)

    answers = {
        "init": init,
        "set_device": set_device,
        "is_available": lambda: not driver_error,
        "device_count": lambda: len(gigabytes),
        "get_device_name": lambda: f"Card {current[0]}",
        "get_device_properties": lambda card: SimpleNamespace(total_memory=gigabytes[card] * 2**30),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", ones)
