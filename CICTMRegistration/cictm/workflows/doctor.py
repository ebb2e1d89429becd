"""`cictm.doctor`: which device will be used and why, how to get a GPU working, and whether it agrees with the CPU."""

import os
import platform
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

import cictm
from cictm import resources
from cictm.io.images import read_image
from cictm.options import Device
from cictm.runtime import devices
from cictm.runtime.progress import StageCallback
from cictm.workflows.register import register
from cictm.workflows.result import Registration

_MOST_MEAN_DIFFERENCE_MM = 0.1  # rounding and half precision explain about a fiftieth of this
_REINSTALL = "run pip uninstall torch, and then the command that pytorch.org/get-started/locally gives"
_FOR_THE_DRIVER = "for a CUDA version no higher than nvidia-smi shows"


class DeviceComparison(NamedTuple):
    """The demo's times on the GPU and on the CPU, and how its results differ.

    Times are of a second run, without loading, compiling or writing. The differences are the distances between the
    moving points to which the two take a point of the fixed brain.
    """

    gpu_seconds: float
    cpu_seconds: float
    mean_difference_mm: float
    max_difference_mm: float

    @property
    def agrees(self) -> bool:
        """Whether rounding can explain the difference."""
        return self.mean_difference_mm <= _MOST_MEAN_DIFFERENCE_MM


@dataclass(frozen=True)
class Diagnosis:
    """The device that CICTM will use, and advice on it. As text, it is what `cictm doctor` prints.

    `device` (cpu or cuda) and `device_note` are as in a registration's report. `gpu_failed` is true if a GPU seemed to
    work, but did not finish the demo or gave another mapping. `comparison` is there if it finished.
    """

    software: str
    device: str
    device_note: str
    advice: list[str]
    gpu_failed: bool = False
    comparison: DeviceComparison | None = None

    def __str__(self) -> str:
        processor = "GPU" if self.device == "cuda" else "CPU"
        lines = [self.software, f"CICTM will use the {processor}: {self.device_note}."]
        if demo := self.comparison:
            lines += [
                f"The demo took {demo.gpu_seconds:.1f} s on the GPU and {demo.cpu_seconds:.1f} s on the CPU.",
                f"In the brain, their mappings differ by {demo.mean_difference_mm:.3f} mm on average, "
                f"and by {demo.max_difference_mm:.3f} mm at most.",
            ]
        return "\n".join([*lines, *self.advice])


def doctor(*, threads: int | None = None, progress: StageCallback | None = None) -> Diagnosis:
    """Find out which device `device="auto"` takes and why. If it is a GPU, run the demo twice on it and on the CPU.

    Args:
        threads: CPU threads for the demo; by default as many as torch uses.
        progress: Called as each run of the demo starts, with its description and the fraction of runs done.
    """
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    software = (
        f"CICTM {cictm.__version__}, Python {platform.python_version()}, PyTorch {torch.__version__} {build}, "
        f"on {platform.system()} ({platform.machine()})."
    )
    device, note = devices.choose_device("auto")
    if device.type == "cpu":
        return Diagnosis(software, "cpu", note, _advice(note))
    tell = progress or (lambda stage, done: None)
    tell("Running the demo on the GPU", 0)
    on_gpu, gpu_seconds = _timed_demo("auto", threads)
    note = on_gpu.report["device_note"]
    if on_gpu.report["device"] == "cpu":
        return Diagnosis(software, "cpu", note, _advice(note), gpu_failed=True)
    tell("Running the demo on the CPU", 0.5)
    on_cpu, cpu_seconds = _timed_demo("cpu", threads)
    distances = _distances(on_gpu, on_cpu)
    comparison = DeviceComparison(gpu_seconds, cpu_seconds, float(distances.mean()), float(distances.max()))
    advice = _judgement(comparison)
    return Diagnosis(software, "cuda", note, advice, gpu_failed=not comparison.agrees, comparison=comparison)


def _timed_demo(device: Device, threads: int | None) -> tuple[Registration, float]:
    """The second of two runs, and its seconds. The first loads the networks, and compiles or loads the kernels."""
    for _ in range(2):
        start = time.perf_counter()
        result = register(resources.TEMPLATE_ALIAS, resources.DEMO_SCAN, device=device, threads=threads, lazy=True)
    return result, time.perf_counter() - start


def _distances(first: Registration, second: Registration) -> np.ndarray:
    """[n] in mm: how far apart two registrations to the template take points of its brain, which lie 4 mm apart."""
    template = read_image(resources.TEMPLATE, "template")
    points = template.resample(template.grid.with_spacing(4)).points(above=0).tolist()
    by_first, by_second = (np.array(list(map(result.forward.TransformPoint, points))) for result in (first, second))
    return np.linalg.norm(by_first - by_second, axis=1)


def _judgement(comparison: DeviceComparison) -> list[str]:
    if not comparison.agrees:
        return ["That is more than rounding explains. Give --device cpu to every command, and please report this."]
    if comparison.gpu_seconds > comparison.cpu_seconds:
        return ["They agree, but the CPU is faster here: give --device cpu."]
    return ["They agree."]


def _advice(obstacle: str) -> list[str]:
    """How to get a GPU working, given why `choose_device` found that none does."""
    if platform.system() == "Darwin":
        return ["Macs have no CUDA, and CICTM does not use Apple's GPUs. There is nothing to install."]
    if obstacle == devices.NO_CUDA_BUILD:
        if not devices.has_nvidia_card():
            return [
                "No NVIDIA card was found either. None is needed, and other makers' cards are not used.",
                "If there is one, install NVIDIA's driver for it, and run cictm doctor again.",
            ]
        advice = [f"There is an NVIDIA card. To use it, {_REINSTALL} {_FOR_THE_DRIVER}."]
        if platform.system() == "Windows":
            advice.append("On Windows, a plain pip install torch always gives the build without CUDA.")
        return advice
    if obstacle == devices.NO_GPU:
        return _advice_on_a_missing_card()
    if obstacle == devices.OLD_DRIVER:
        return [
            f"Install an NVIDIA driver that supports CUDA {torch.version.cuda}, and restart the computer.",
            f"Or keep the driver: {_REINSTALL} {_FOR_THE_DRIVER}.",
        ]
    if obstacle == devices.UNSUPPORTED_CARD:
        return [f"An old card needs an older CUDA version, and a new card a newer one: {_REINSTALL} for it."]
    if obstacle == devices.OUT_OF_MEMORY:
        return ["Close the other programs that use the card, which nvidia-smi lists."]
    return [
        "Restart the computer, and update the NVIDIA driver if that does not help.",
        "If it still fails, please report what cictm doctor --verbose prints.",
    ]


def _advice_on_a_missing_card() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [
            f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides all other cards. Unset it, or ask the job for a GPU."
        ]
    if devices.has_nvidia_card():
        return ["There is an NVIDIA card, but PyTorch cannot reach it. Update its driver, and restart the computer."]
    return [
        "None is needed. If there is an NVIDIA card, install NVIDIA's driver for it.",
        "A container sees a card only with docker run --gpus all or apptainer run --nv; a SLURM job needs --gpus 1.",
    ]
