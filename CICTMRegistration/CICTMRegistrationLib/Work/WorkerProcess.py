"""The worker, which is kept between jobs so that only the first pays for imports and models."""

import json
import logging
import os
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Tasks import Progress, Steps, UserError
from CICTMRegistrationLib.Work import worker

IDLE_MINUTES = 20  # after which its memory, and any GPU, are worth more than a quick start
_SECONDS_TO_END = 5
_LINES_TO_LOG = 60


class Worker:
    """The child process, from Slicer's side. For each job: enter `folder`, write the images there, and `run`."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._idle = qt.QTimer()
        self._idle.setSingleShot(True)
        self._idle.connect("timeout()", self.stop)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An empty folder for one job, which is removed however the block ends. It starts the process if needed."""
        self._idle.stop()
        temporary = Path(slicer.app.temporaryPath).absolute()
        if self._process is None or not self._process.isAlive() or self._process.folder.parent != temporary:
            self.stop()
            self._process = _Process(temporary / f"cictm-{os.urandom(8).hex()}")
        folder = self._process.folder
        try:
            _makeFolder(folder)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            self._idle.start(round(IDLE_MINUTES * 60_000))

    def run(self, job: dict[str, Any]) -> Steps[dict[str, Any]]:
        """Do a job. Gives its answer, or raises `UserError`. Closing the steps early ends the process."""
        process = self._process
        assert process is not None
        draft = process.folder / "draft.json"
        draft.write_text(json.dumps(job), encoding="ascii")
        draft.replace(process.folder / worker.JOB)
        try:
            while True:
                message = process.nextMessage()
                if message is not None and "stage" not in message:
                    break
                yield None if message is None else Progress(**message)
        except BaseException:
            self.stop()
            raise
        if "problem" in message:
            raise UserError(message["problem"])
        return json.loads((process.folder / message["answer"]).read_text(encoding="ascii"))

    def stop(self) -> None:
        """End the process, if there is one, and wait until it has let go of its files."""
        self._idle.stop()
        if self._process is not None:
            self._process.end()
            self._process = None


def _makeFolder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UserError(
            _(
                "CICTM could not start: {reason}. "
                "Check the temporary directory under Edit > Application Settings > Modules."
            ).format(reason=error.strerror)
        ) from error


class _Process:
    """One life of `worker.py`. Slicer passes on its output on the GUI thread."""

    def __init__(self, folder: Path) -> None:
        interpreter = shutil.which("PythonSlicer")
        if interpreter is None:
            raise UserError(_("Slicer's Python program, PythonSlicer, was not found. Reinstall Slicer."))
        self.folder = folder
        self._messages: deque[dict[str, Any]] = deque()
        self._otherOutput: deque[str] = deque(maxlen=_LINES_TO_LOG)
        self._pid: int | None = None
        self._status: int | None = None
        self._unwanted = False
        self._launcher = slicer.util.launchConsoleProcess(
            [interpreter, "-u", worker.__file__, str(folder)],
            useStartupEnvironment=False,
            blocking=False,
            logCallback=self._onLine,
            completedCallback=self._onCompleted,
        )

    def isAlive(self) -> bool:
        return self._launcher.poll() is None

    def nextMessage(self) -> dict[str, Any] | None:
        """The next message, or None if there is none yet. Raises `UserError` if there never will be."""
        if self._messages:
            return self._messages.popleft()
        if self._status is None:
            return None
        logging.error("The CICTM worker ended with status %s:\n%s", self._status, "\n".join(self._otherOutput))
        raise UserError(
            _(
                "CICTM stopped unexpectedly, perhaps for lack of memory. "
                "Your scans are unchanged. View > Error Log has the details."
            )
        )

    def end(self) -> None:
        """End the interpreter, as soon as its pid is known. It would outlive PythonSlicer, which only launches it."""
        self._unwanted = True
        if self._pid is not None and self.isAlive():
            with suppress(OSError, subprocess.TimeoutExpired):
                os.kill(self._pid, signal.SIGTERM)
                self._launcher.wait(_SECONDS_TO_END)

    def _onLine(self, line: str) -> None:
        try:
            message = json.loads(line.partition(worker.MARKER)[2])
        except ValueError:
            if line:
                self._otherOutput.append(line)
            return
        if "pid" not in message:
            self._messages.append(message)
            return
        self._pid = message["pid"]
        if self._unwanted:
            self.end()

    def _onCompleted(self, status: int) -> None:
        self._launcher.stdout.close()
        self._status = status
