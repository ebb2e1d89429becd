"""Choosing between a CUDA GPU and the CPU."""

import shutil
import subprocess
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F

from cictm.errors import InputError

T = TypeVar("T")

ASKED_FOR = "the CPU was asked for"
OUT_OF_MEMORY = "the GPU ran out of memory"
NO_CUDA_BUILD = "this build of PyTorch has no CUDA support"
NO_GPU = "no CUDA GPU was found"


def choose_device(wanted: str) -> tuple[torch.device, str]:
    """The device for `auto`, `cpu` or `cuda`, and a few words for the report on why it was chosen."""
    if wanted == "cpu":
        return torch.device("cpu"), ASKED_FOR
    obstacle = _cuda_obstacle()
    if obstacle is None:
        return torch.device("cuda"), torch.cuda.get_device_name()
    if wanted == "cuda":
        raise InputError(f"The device cuda cannot be used: {obstacle}. Choose auto or cpu.")
    return torch.device("cpu"), obstacle


def on_device_or_cpu(work: Callable[[torch.device], T], device: torch.device, why: str) -> tuple[T, torch.device, str]:
    """Do `work` on what `choose_device` gave, and again on the CPU if a GPU fails. Also gives where it ran, and why."""
    try:
        return work(device), device, why
    except RuntimeError as error:
        if device.type == "cpu":
            raise
        return work(torch.device("cpu")), torch.device("cpu"), why_it_failed(error)


def why_it_failed(error: RuntimeError) -> str:
    """A few words for the report on an error that a GPU raised during a run."""
    line = str(error).partition("\n")[0]
    lacks_memory = isinstance(error, torch.cuda.OutOfMemoryError) or "out of memory" in line or "ALLOC_FAILED" in line
    return OUT_OF_MEMORY if lacks_memory else f"the GPU failed ({line})"


def has_nvidia_card() -> bool:
    """Whether NVIDIA's driver lists a card, whatever torch makes of it."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return False
    try:
        listing = subprocess.run([program, "-L"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"GPU 0" in listing.stdout or b"mismatch" in listing.stdout  # as after a driver update, until a restart


def _cuda_obstacle() -> str | None:
    """Why CUDA cannot be used, or None. A listed GPU may still lack kernels, so it must pass a small trial."""
    if not torch.cuda.is_available():
        return NO_GPU if torch.version.cuda else NO_CUDA_BUILD
    try:
        ones = torch.ones(1, 1, 3, 3, 3, device="cuda")
        sampled = F.grid_sample(ones, ones.new_zeros(1, 3, 3, 3, 3), align_corners=True)
        F.conv3d(sampled, ones).item()
    except (RuntimeError, AssertionError) as error:
        return f"the GPU failed a trial computation ({str(error).splitlines()[0]})"
    return None
