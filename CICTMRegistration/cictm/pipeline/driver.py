"""What `register` and `change` share around their stages: reading, threads, the device, progress and the record."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from cictm.io.images import Source, path_of
from cictm.io.transforms import read_initial_transform
from cictm.options import RegistrationOptions
from cictm.preprocessing.scan import Scan
from cictm.runtime import devices, threads
from cictm.runtime.progress import StageCallback

T = TypeVar("T")

# By the names under which a report keeps their seconds.
_STAGE_DESCRIPTIONS = {
    "reading": "Reading the scans",
    "preprocessing": "Finding and evening out the brains",
    "linear": "Lining up the brains",
    "network": "Running the network",
    "anatomy": "Comparing the anatomy",
    "refinement": "Refining the alignment",
    "inverse": "Inverting and testing for folds",
    "measuring": "Measuring the change",
}


class ScanSource(NamedTuple):
    """A scan and its masks as the user gave them, not yet read. `role`, such as "fixed", names it in messages."""

    image: Source
    role: str
    mask: Source | None
    exclude: Source | None


def input_files(fixed: ScanSource, moving: ScanSource, *others: object) -> list[Path]:
    """The files and folders behind two scans and any other inputs, which saving a result must spare."""
    given = [source for scan in (fixed, moving) for source in (scan.image, scan.mask, scan.exclude)]
    return [path.resolve() for path in map(path_of, [*given, *others]) if path]


class Driver:
    """Runs up to `stage_count` stages on one pair of scans, and keeps the record of where and how long they ran."""

    def __init__(self, options: RegistrationOptions, stage_count: int, progress: StageCallback | None) -> None:
        self.options = options
        self._stage_count = stage_count
        self._progress = progress
        self._device, self._device_note = devices.choose_device(options.device)
        self._seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Announce the block as a stage, and time it."""
        if self._progress:
            self._progress(_STAGE_DESCRIPTIONS[name], len(self._seconds) / self._stage_count)
        start = time.perf_counter()
        yield
        self._seconds[name] = round(time.perf_counter() - start, 3)

    def read(self, *sources: ScanSource | Scan) -> tuple[list[Scan], np.ndarray | None]:
        """The scans, unless they were read before, and the initial transform (4×4, fixed to moving points, LPS mm)."""
        initial = None if self.options.initial is None else read_initial_transform(self.options.initial)
        return threads.in_parallel(*(partial(_read, source) for source in sources)), initial

    def on_device(self, work: Callable[[torch.device], T]) -> T:
        """Do `work` on the chosen device, and again on the CPU if a GPU fails."""
        outcome, self._device, self._device_note = devices.on_device_or_cpu(work, self._device, self._device_note)
        return outcome

    def record(self, **findings: Any) -> dict[str, Any]:
        """The report's part on how this run went, with further `findings`. Later stages still add their seconds."""
        return {
            "settings": self.options.for_report(threads.count()),
            "device": self._device.type,
            "device_note": self._device_note,
            **findings,
            "seconds": self._seconds,
        }


@contextmanager
def driving(options: RegistrationOptions, stage_count: int, progress: StageCallback | None) -> Iterator[Driver]:
    """A `Driver`, for a block that has as many threads as the options ask for."""
    with threads.limited_to(options.threads):
        yield Driver(options, stage_count, progress)


def _read(source: ScanSource | Scan) -> Scan:
    return Scan.read(*source) if isinstance(source, ScanSource) else source
