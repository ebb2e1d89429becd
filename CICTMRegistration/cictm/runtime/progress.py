"""Telling the caller how far the work is: the stages of a registration, or the scans of a study."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cictm.options import RegistrationOptions

StageCallback = Callable[[str, float], None]  # what is starting, and the share of the stages that are done
CountCallback = Callable[[int, int], None]  # how many are done, and of how many

_STAGES = {
    "reading": "Reading the scans",
    "preprocessing": "Finding and evening out the brains",
    "linear": "Lining up the brains",
    "network": "Running the network",
    "anatomy": "Recognising brain regions",
    "refinement": "Refining the alignment",
    "inverse": "Inverting and testing for folds",
    "measuring": "Measuring the change",
}


class Stages:
    """Use as `with stages("reading"): ...`. `seconds` then holds how long each stage took.

    The `total` of stages is by default that of a registration.
    """

    def __init__(self, settings: RegistrationOptions, progress: StageCallback | None, total: int | None = None) -> None:
        self._progress = progress
        optional = settings.uses_network, settings.uses_features, settings.method == "refined", settings.deformable
        self._total = total or 3 + sum(optional)
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        if self._progress:
            self._progress(_STAGES[name], len(self.seconds) / self._total)
        start = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - start, 3)


class TimeLeft:
    """Call it as a `CountCallback` for words such as "about 5 min left", or none while the pace is unknown."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._recent: deque[tuple[float, int]] = deque()

    def __call__(self, done: int, total: int) -> str:
        now = self._clock()
        self._recent.append((now, done))
        # Only the recent pace counts, since work that was done before passes quickly.
        while len(self._recent) > 5 and now - self._recent[1][0] > 30:
            self._recent.popleft()
        then, done_then = self._recent[0]
        if not done_then < done < total:
            return ""
        seconds = (total - done) * (now - then) / (done - done_then)
        unit, length = ("s", 1) if seconds < 100 else ("min", 60) if seconds < 6000 else ("h", 3600)
        return f"about {max(seconds / length, 1):.{int(unit == 'h')}f} {unit} left"
