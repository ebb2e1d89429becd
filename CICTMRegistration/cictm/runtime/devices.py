"""Choosing between a CUDA GPU and the CPU, and falling back when a GPU fails."""

import gc
import logging
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

import torch
import torch.nn.functional as F

from cictm.errors import InputError, NotFiniteError, RunError, first_line, is_out_of_memory, log_traceback

T = TypeVar("T")

ASKED_FOR = "the CPU was asked for"
OUT_OF_MEMORY = "the GPU ran out of memory"
NO_CUDA_BUILD = "this build of PyTorch has no CUDA support"
NO_GPU = "no CUDA GPU was found"
OLD_DRIVER = "the NVIDIA driver is too old for this build of PyTorch"
UNSUPPORTED_CARD = "this build of PyTorch has no code for this model of GPU"
NOT_FINITE = "the GPU gave values that are not numbers"
IN_FLOAT32 = "a network ran again in float32, because half precision gave values that are not numbers"

# What torch and CUDA say, and what it means.
_KNOWN_FAULTS = {
    "out of memory|ALLOC_FAILED": OUT_OF_MEMORY,
    "driver on your system is too old|driver version is insufficient": OLD_DRIVER,
    "Found no NVIDIA driver|No CUDA GPUs are available": NO_GPU,
    "no kernel image": UNSUPPORTED_CARD,
}
_FROM_CUDA = re.compile("CUDA (driver |unknown )?error|CUDA driver|cudaGetDeviceCount|cuDNN|unable to find an engine")
_MISUSE_OF_CUDA = re.compile("device-side assert|illegal memory access|invalid (configuration )?argument")

_local_rank = ContextVar[int | None]("local_rank", default=None)
_fell_back_to_float32 = ContextVar("fell_back_to_float32", default=False)
_log = logging.getLogger("cictm")


def choose_device(wanted: str) -> tuple[torch.device, str]:
    """The device for `auto`, `cpu` or `cuda`, and a few words for the report on why it was chosen."""
    if wanted == "cpu":
        return torch.device("cpu"), ASKED_FOR
    obstacle = _cuda_obstacle()
    if obstacle is None:
        return torch.device("cuda"), torch.cuda.get_device_name()
    if wanted == "cuda":
        raise InputError(f"The device cuda cannot be used: {obstacle}. Choose auto or cpu, or run cictm doctor.")
    if obstacle not in (NO_CUDA_BUILD, NO_GPU):
        _log.info(f"The GPU is not used: {obstacle}.")
    return torch.device("cpu"), obstacle


@contextmanager
def as_local_rank(rank: int) -> Iterator[None]:
    """In the block, `choose_device` deals the cards out by `rank`: this worker's number on its machine, from 0.

    CUDA is not touched unless a GPU is wanted.
    """
    token = _local_rank.set(rank)
    try:
        yield
    finally:
        _local_rank.reset(token)


def on_device_or_cpu(work: Callable[[torch.device], T], device: torch.device, why: str) -> tuple[T, torch.device, str]:
    """Do `work` on what `choose_device` gave, and again on the CPU if a GPU fails. Also gives where it ran, and why."""
    if device.type == "cpu":
        return work(device), device, why
    _fell_back_to_float32.set(False)
    try:
        outcome = work(device)
    except (RuntimeError, TypeError, NotFiniteError) as error:  # NumPy refuses a GPU's tensor with a TypeError
        if isinstance(error, RunError) or is_out_of_memory(error):  # the CPU would fare no better
            raise
        why = _why_it_failed(error)
    else:
        return outcome, device, f"{why}; {IN_FLOAT32}" if _fell_back_to_float32.get() else why
    # Only here has the error gone, whose frames hold the GPU's tensors.
    _log.warning(f"Falling back to the CPU: {why}.")
    gc.collect()
    with suppress(RuntimeError):  # after some faults, every call of CUDA fails
        torch.cuda.empty_cache()
    return work(torch.device("cpu")), torch.device("cpu"), why


def report_float32_fallback() -> None:
    """Say in the log, and in the words that `on_device_or_cpu` gives, that half precision failed."""
    _fell_back_to_float32.set(True)
    _log.warning(f"On the GPU, {IN_FLOAT32}.")


def has_nvidia_card() -> bool:
    """Whether NVIDIA's driver lists a card, whatever torch makes of it."""
    command = ["nvidia-smi", "-L"]
    try:
        listing = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"GPU 0" in listing.stdout or b"mismatch" in listing.stdout  # as after a driver update, until a restart


def _cuda_obstacle() -> str | None:
    """Why CUDA cannot be used, or None. A listed GPU may still lack kernels, so it must pass a small trial."""
    if not (torch.version.cuda or torch.cuda.is_available()):
        return NO_CUDA_BUILD
    try:
        if not torch.cuda.is_available():
            with suppress(AssertionError):  # which gives no reason
                torch.cuda.init()  # raises the reason, of which `is_available` only warns, and only once
            return NO_GPU
        if (rank := _local_rank.get()) is not None:
            torch.cuda.set_device(rank % torch.cuda.device_count())
        ones = torch.ones(1, 1, 3, 3, 3, device="cuda")
        F.conv3d(F.grid_sample(ones, ones.new_zeros(1, 3, 3, 3, 3), align_corners=True), ones).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        fault = _known_fault(error)
        if fault != NO_GPU:
            log_traceback(error, with_messages=True)
        return fault or f"the GPU failed a trial computation ({first_line(error)})"
    return None


def _known_fault(error: Exception) -> str | None:
    if isinstance(error, torch.cuda.OutOfMemoryError):
        return OUT_OF_MEMORY
    if isinstance(error, NotFiniteError):
        return NOT_FINITE
    return next((fault for words, fault in _KNOWN_FAULTS.items() if re.search(words, first_line(error))), None)


def _why_it_failed(error: Exception) -> str:
    """A few words for the report on an error during a run on a GPU, whose traceback is logged."""
    origin = log_traceback(error, with_messages=True)  # a GPU is given voxels, never headers
    line = first_line(error)
    if fault := _known_fault(error):
        return fault
    if _FROM_CUDA.search(line) and not _MISUSE_OF_CUDA.search(line):
        return f"the GPU failed ({line})"
    return f"CICTM's code for GPUs has a bug; please report it with the traceback that --verbose shows ({origin})"
