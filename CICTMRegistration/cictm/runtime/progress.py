"""Telling the caller how far the work is: the stages of a registration, or the scans of a study."""

import time
from collections import deque
from collections.abc import Callable

StageCallback = Callable[[str, float], None]  # what is starting, and the fraction of the stages that are done
CountCallback = Callable[[int, int], None]  # how many are done, and of how many


class TimeLeft:
    """An estimate of the time left. Called as a `CountCallback`, it gives "about 5 min left", or at first nothing."""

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
        decimals = 1 if unit == "h" else 0
        return f"about {max(seconds / length, 1):.{decimals}f} {unit} left"
