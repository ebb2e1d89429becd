"""The module's panel: two scans and Register at the top, and the sections below."""

from functools import partial
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from cictm import resources
from CICTMRegistrationLib.Scene import Figures, Inputs, Samples, StudyTemplates, Views
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.AdvancedSection import AdvancedSection
from CICTMRegistrationLib.Widgets.ChangeSection import ChangeSection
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
        self.changes = ChangeSection(self.settings, self.results.refresh)
        self._advanced = AdvancedSection(self.settings, self.results.refresh)
        self._use = UseSection(self.settings, self.runner, self.results)
        self._scans = self._scansForm()
        self._register = Controls.button("register", _("Register"), "", self.register)
        about = _("Measure how the brain has changed in volume between two visits, instead of registering.")
        self._twoDates = Controls.named(qt.QCheckBox(_("Same patient, two dates")), "twoDates", about)
        self.settings.bind(Controls.propertyChoice(self._twoDates, "checked", "toggled(bool)"))
        start = Controls.row(self._register, self._twoDates)
        self._obstacle = Controls.label("obstacle")
        self._registering = Controls.stack(self.results.widget, self._use.widget, self._checkSection())

        self.widget = qt.QWidget()
        column = qt.QVBoxLayout(self.widget)
        top = self._scans, self._advanced.widget, start, self._obstacle, self.runner.widget
        notice = Controls.label("notice", Figures.notice())
        for part in (*top, self._registering, self.changes.widget, notice):
            column.addWidget(part)
        self.settings.restore()
        self.results.refresh()
        self.changes.refresh()

    def cleanup(self) -> None:
        """End any work and the worker, and stop watching the scene."""
        self.runner.cancel()
        self.runner.worker.stop()
        self.results.views.stopFlicker()
        for observer in (self, self.settings, self.results, self.changes):
            observer.removeObservers()

    def loadDemo(self) -> None:
        """Choose the bundled head and the template."""
        self.settings["fixed"], self.settings["moving"] = Samples.template(), Samples.head()
        Views.showLayers(self.settings["moving"])
        self.results.refresh()

    def register(self) -> None:
        """Start with the present choices."""
        run, section = (Runs.change, self.changes) if self.settings["twoDates"] else (Runs.register, self.results)
        section.supersede()
        self.runner.start(
            partial(run, self.runner.worker, self.settings.choices()), section.present, self.runner.status
        )

    def _scansForm(self) -> Any:
        kinds, holder = ["vtkMRMLScalarVolumeNode"], qt.QWidget()
        form = qt.QFormLayout(holder)
        form.setContentsMargins(0, 0, 0, 0)
        moving = Controls.nodeChoice("moving", _("The scan that is moved and reshaped, as a copy."), kinds)
        fixed = Controls.nodeChoice("fixed", _("The scan that stays still. The results are on its grid."), kinds)
        self._roles = qt.QLabel(), qt.QLabel()
        for title, choice in zip(self._roles, (moving, fixed), strict=True):
            form.addRow(title, self.settings.bind(choice))
        about = _("Take the standard brain, {name}, as the fixed scan.").format(name=resources.TEMPLATE_NAME)
        template = Controls.button("template", _("Use MNI152 as fixed"), about, lambda: fixed.write(Samples.template()))
        about = _("A real head and the standard brain, ready to register.")
        self._samples = Controls.row(template, Controls.button("demo", _("Load demo scans"), about, self.loadDemo))
        form.addRow(self._samples)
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
        for scan in filter(None, (self.settings[role] for role in Inputs.ROLES)):
            StudyTemplates.remember(scan)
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
        busy, choices, twoDates = self.runner.busy, self.settings.choices(), self.settings["twoDates"]
        self._scans.enabled = self._advanced.widget.enabled = self._twoDates.enabled = not busy
        self._samples.visible = self._registering.visible = not twoDates
        if twoDates:
            self.results.views.stopFlicker()
        self._roles[0].text, self._roles[1].text, self._register.text, action = _words(twoDates)
        obstacle = None if busy else (Inputs.obstacleToChange if twoDates else Inputs.obstacle)(choices)
        self._register.enabled = not busy and obstacle is None
        self._register.toolTip = _("Work is under way.") if busy else obstacle or action
        Controls.say(self._obstacle, obstacle or "")
        obstacle = None if busy else Inputs.obstacleToChecking(choices)
        self._check.enabled = not busy and obstacle is None
        Controls.say(self._checkObstacle, obstacle or "")
        self._advanced.update()
        self._use.update()
        self.results.retitle()
        self.changes.update()


def _words(twoDates: bool) -> tuple[str, str, str, str]:
    """What the moving and the fixed scan are called, and the button's text and tool tip."""
    if twoDates:
        about = _("Measure the change in volume from the earlier scan to the later one.")
        return _("Later scan (moving):"), _("Earlier scan (fixed):"), _("Measure change"), about
    return _("Moving scan:"), _("Fixed scan:"), _("Register"), _("Match the moving scan to the fixed scan.")
