"""The one piece of work that is under way: its progress, its device, and Cancel."""

from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Tasks import Progress, Steps, Task, TaskOutcome, inPlainWords
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Work import Dependencies
from CICTMRegistrationLib.Work.WorkerProcess import Worker


class Runner:
    """Runs one task at a time, with its messages in the panel. `onBusy` is called whenever `busy` changes."""

    def __init__(self, onBusy: Callable[[], None]) -> None:
        self.worker = Worker()
        self.busy = False
        self._onBusy = onBusy
        self._task: Task | None = None
        self._progress = Controls.named(qt.QProgressBar(), "progress")
        cancel = Controls.button("cancel", _("Cancel"), _("Stop, and keep nothing."), self.cancel)
        self._running = Controls.row(self._progress, cancel)
        self.status = Controls.label("status")
        self._device = Controls.label("deviceInUse")
        self.widget = Controls.stack(self._running, self.status, self._device)
        self._running.visible = False
        self._advice = ""

    def start(
        self, steps: Callable[[], Steps], onDone: Callable[[Any], None], problems: Any, needsWorker: bool = True
    ) -> None:
        """Run `steps`, and give `onDone` what they return. If they fail, the label `problems` says why."""
        for line in (problems, self.status):
            Controls.say(line, "")
        self._setBusy(True)  # already, since the installers keep the window alive
        try:
            if needsWorker:
                Dependencies.ensure(self._announce)
        except Exception as error:  # whatever it was, the panel must not stay locked
            self._end(TaskOutcome(problem=inPlainWords(error)), onDone, problems)
            return
        self._progress.value = 0
        self._running.visible = True
        self._task = Task(steps(), self._onProgress, lambda outcome: self._end(outcome, onDone, problems))
        self._task.start()

    def cancel(self) -> None:
        """End any work, and keep nothing of it."""
        if self._task is not None:
            self._task.cancel()

    def _announce(self, text: str) -> None:
        Controls.say(self.status, text)
        slicer.app.processEvents()  # the installer that follows may not let the window draw

    def _setBusy(self, busy: bool) -> None:
        self.busy = busy
        self._onBusy()

    def _onProgress(self, progress: Progress) -> None:
        Controls.say(self.status, f"{progress.stage}…")
        self._progress.value = max(self._progress.value, round(100 * progress.done))
        if device := progress.device:
            self._advice = _adviceOn(device)
            running = _("Running on the GPU ({note}).") if device["kind"] == "cuda" else _("Running on the CPU.")
            Controls.say(self._device, f"{running.format(note=device['note'])} {self._advice}".strip())

    def _end(self, outcome: TaskOutcome, onDone: Callable[[Any], None], problems: Any) -> None:
        self._task = None
        self._running.visible = False
        Controls.say(self.status, "")
        Controls.say(self._device, self._advice)
        self._setBusy(False)
        if outcome.value is None:
            Controls.say(problems, outcome.problem or _("Cancelled."))
        else:
            onDone(outcome.value)


def _adviceOn(device: dict[str, Any]) -> str:
    """Why an NVIDIA card that is present goes unused, and what to do about it."""
    reinstall = _(
        "In the module PyTorch Utils, uninstall PyTorch, restart Slicer, and install it again with a CUDA backend."
    )
    advice = {
        "build": _("This PyTorch was built for the CPU only.") + " " + reinstall,
        "driver": _("PyTorch cannot reach it, most often because its driver is too old. Update the NVIDIA driver."),
        "memory": _("It ran out of memory. Close other programs that use it."),
        "failure": _("PyTorch could not compute on it: {note}.").format(note=device["note"]) + " " + reinstall,
    }
    return _("Your NVIDIA card is not used.") + " " + advice[device["unused"]] if device["unused"] else ""
