"""Long work as a generator, which hands control back to the window at every `yield`.

Cancelling closes the generator, so its `finally` and `with` blocks do the cleaning up.
"""

import errno
import logging
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import qt
import slicer
from slicer.i18n import tr as _

T = TypeVar("T")


class UserError(Exception):
    """An error that the panel shows as it is. Its text says why and what to do, in plain words, and names no node."""


class Progress(NamedTuple):
    """What is going on and the fraction done. `device` is the worker's word on what it runs on, when it has one."""

    stage: str
    done: float
    device: dict[str, Any] | None = None


Steps: TypeAlias = Generator[Progress | None, None, T]  # None means waiting for something else
_WAIT_MS = 10


class TaskOutcome(NamedTuple):
    """What the steps returned, or a problem in plain words. Cancelled work has neither."""

    value: Any = None
    problem: str | None = None


def atOnce(steps: Steps[T]) -> T:
    """Run steps that never wait, and take a moment at most."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


class Task:
    """Runs steps on the GUI thread, once started. `onEnd` is called exactly once. Closing the scene cancels it."""

    def __init__(
        self, steps: Steps, onProgress: Callable[[Progress], None], onEnd: Callable[[TaskOutcome], None]
    ) -> None:
        self._steps = steps
        self._onProgress = onProgress
        self._onEnd = onEnd
        self._observer: int | None = None

    def start(self) -> None:
        """Run the first step now, so that it sees the scene as it was at the click."""
        self._observer = slicer.mrmlScene.AddObserver(slicer.vtkMRMLScene.StartCloseEvent, lambda *_: self.cancel())
        self._advance()

    def cancel(self) -> None:
        """Stop, and leave the scene as it was."""
        if self._observer is not None:
            self._steps.close()
            self._end(TaskOutcome())

    def _advance(self) -> None:
        if self._observer is None:
            return
        try:
            progress = next(self._steps)
        except StopIteration as end:
            self._end(TaskOutcome(end.value))
        except Exception as error:  # whatever it was, the panel must hear of it
            self._end(TaskOutcome(problem=inPlainWords(error)))
        else:
            if progress is not None:
                self._onProgress(progress)
            qt.QTimer.singleShot(_WAIT_MS if progress is None else 0, self._advance)

    def _end(self, outcome: TaskOutcome) -> None:
        slicer.mrmlScene.RemoveObserver(self._observer)
        self._observer = None
        self._onEnd(outcome)


def inPlainWords(error: Exception) -> str:
    """What to tell the user. An error that nobody foresaw also goes to the log."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError):
        return _("There is not enough memory for these scans. Close other programs and try again.")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return _("The disk is full. Free some space and try again.")
    logging.error("CICTM failed", exc_info=error)
    return _("Something went wrong. Your scans are unchanged. View > Error Log has the details.")
