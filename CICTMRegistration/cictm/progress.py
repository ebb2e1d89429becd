"""The stages of a registration: telling the caller about each, and timing it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cictm.settings import Settings

Progress = Callable[[str, float], None]  # what is starting, and the share of the stages that are done

_STAGES = {
    "reading": "Reading the scans",
    "preprocessing": "Finding and evening out the brains",
    "linear": "Lining up the brains",
    "network": "Running the network",
    "anatomy": "Recognising brain regions",
    "refinement": "Refining the alignment",
    "inverse": "Inverting and testing for folds",
}


class Stages:
    """Use as `with stages("reading"): ...`. `seconds` then holds how long each stage took."""

    def __init__(self, settings: Settings, progress: Progress | None) -> None:
        self._progress = progress
        optional = settings.uses_network, settings.uses_features, settings.method == "refined", settings.deformable
        self._total = 3 + sum(optional)
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        if self._progress:
            self._progress(_STAGES[name], len(self.seconds) / self._total)
        start = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - start, 3)
