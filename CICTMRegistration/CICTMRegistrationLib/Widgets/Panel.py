"""The module's panel: two scans and Register at the top, and the sections below."""

from functools import partial
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from cictm import resources
from CICTMRegistrationLib.Scene import Figures, Inputs, Samples, Views
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.AdvancedSection import AdvancedSection
from CICTMRegistrationLib.Widgets.ResultSection import ResultSection
from CICTMRegistrationLib.Widgets.Runner import Runner
from CICTMRegistrationLib.Widgets.Settings import Settings
from CICTMRegistrationLib.Widgets.UseSection import UseSection
from CICTMRegistrationLib.Work import Runs


class Panel(slicer.util.VTKObservationMixin):
    """`widget` goes into the module's layout."""

    def __init__(self) -> None:
        super().__init__()
        self.settings, self.runner = Settings(self._onChoice), Runner(self._update)
        self.results = ResultSection(self.settings, self._update)
        self._advanced = AdvancedSection(self.settings, self.results.refresh)
        self._use = UseSection(self.settings, self.runner, self.results)
        self._scans = self._scansForm()
        self._register = Controls.button("register", _("Register"), "", self.register)
        self._obstacle = Controls.label("obstacle")

        self.widget = qt.QWidget()
        column = qt.QVBoxLayout(self.widget)
        top = self._scans, self._advanced.widget, self._register, self._obstacle, self.runner.widget
        notice = Controls.label("notice", Figures.notice())
        for part in (*top, self.results.widget, self._use.widget, self._checkSection(), notice):
            column.addWidget(part)
        self.settings.restore()
        self.results.refresh()

    def cleanup(self) -> None:
        """End any work and the worker, and stop watching the scene."""
        self.runner.cancel()
        self.runner.worker.stop()
        self.results.views.stopFlicker()
        for observer in (self, self.settings, self.results):
            observer.removeObservers()

    def loadDemo(self) -> None:
        """Choose the bundled head and the template."""
        self.settings["fixed"], self.settings["moving"] = Samples.template(), Samples.head()
        Views.showLayers(self.settings["moving"])
        self.results.refresh()

    def register(self) -> None:
        """Start with the present choices."""
        steps = partial(Runs.register, self.runner.worker, self.settings.choices())
        self.results.supersede()
        self.runner.start(steps, self.results.present, self.runner.status)

    def _scansForm(self) -> Any:
        kinds, holder = ["vtkMRMLScalarVolumeNode"], qt.QWidget()
        form = qt.QFormLayout(holder)
        form.setContentsMargins(0, 0, 0, 0)
        moving = Controls.nodeChoice("moving", _("The scan that is moved and reshaped, as a copy."), kinds)
        fixed = Controls.nodeChoice("fixed", _("The scan that stays still. The results are on its grid."), kinds)
        form.addRow(_("Moving scan:"), self.settings.bind(moving))
        form.addRow(_("Fixed scan:"), self.settings.bind(fixed))
        about = _("Take the standard brain, {name}, as the fixed scan.").format(name=resources.TEMPLATE_NAME)
        template = Controls.button("template", _("Use MNI152 as fixed"), about, lambda: fixed.write(Samples.template()))
        about = _("A real head and the standard brain, ready to register.")
        form.addRow(Controls.row(template, Controls.button("demo", _("Load demo scans"), about, self.loadDemo)))
        return holder

    def _checkSection(self) -> Any:
        section, form = Controls.folded("checking", _("Check another transform"))
        about = _("One that puts the moving scan on the fixed scan, such as from Elastix or ANTs.")
        choice = Controls.nodeChoice("checked", about, ["vtkMRMLTransformNode"], subclasses=True)
        form.addRow(_("Transform:"), self.settings.bind(choice))
        about = _("Look for folds and volume change in the fixed scan, and for mismatch if a moving scan is chosen.")
        self._check = Controls.button("check", _("Check"), about, self._onCheck)
        self._checkObstacle, self._checkProblem = Controls.label("checkObstacle"), Controls.label("checkProblem")
        for part in (self._check, self._checkObstacle, self._checkProblem):
            form.addRow(part)
        return section

    def _onCheck(self) -> None:
        steps = partial(Runs.inspect, self.runner.worker, self.settings.choices())
        self.results.supersede()
        self.runner.start(steps, self.results.present, self._checkProblem)

    def _onChoice(self) -> None:
        self.removeObservers(self._update)
        for node in {self.settings[name] for name in ("moving", "fixed", "initial")} - {None}:
            for event in (
                node.TransformModifiedEvent,
                slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent,
                "ModifiedEvent",
            ):
                self.addObserver(node, event, self._update)
        if not self.runner.busy:
            for line in (self.runner.status, self._checkProblem):
                Controls.say(line, "")
        self._update()

    def _update(self, *_event: Any) -> None:
        busy, choices = self.runner.busy, self.settings.choices()
        self._scans.enabled = self._advanced.widget.enabled = not busy
        obstacle = None if busy else Inputs.obstacle(choices)
        self._register.enabled = not busy and obstacle is None
        self._register.toolTip = (
            _("Work is under way.") if busy else obstacle or _("Match the moving scan to the fixed scan.")
        )
        Controls.say(self._obstacle, obstacle or "")
        obstacle = None if busy else Inputs.obstacleToChecking(choices)
        self._check.enabled = not busy and obstacle is None
        Controls.say(self._checkObstacle, obstacle or "")
        self._advanced.update()
        self._use.update()
        self.results.retitle()
