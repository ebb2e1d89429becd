"""The module's panel: two scans and Register at the top, and the sections below."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from cictm import resources
from cictm.qc.schema import NOTICE
from CICTMRegistrationLib.Scene import Inputs, Samples, Spaces, Views
from CICTMRegistrationLib.Tasks import Steps
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.AdvancedSection import AdvancedSection
from CICTMRegistrationLib.Widgets.ResultSections import ChangeSection, RegistrationSection, ResultSection
from CICTMRegistrationLib.Widgets.Runner import Runner
from CICTMRegistrationLib.Widgets.Settings import Settings
from CICTMRegistrationLib.Widgets.UseSection import UseSection
from CICTMRegistrationLib.Work import Runs


class Panel(slicer.util.VTKObservationMixin):
    """All the module's controls. `widget` goes into the module's layout."""

    def __init__(self) -> None:
        super().__init__()
        self.settings = Settings(self._onChoice)
        self.runner = Runner(self._update)
        self.results = RegistrationSection(self.settings, self._update)
        self.changes = ChangeSection(self.settings, self.results.refresh)
        self._advanced = AdvancedSection(self.settings, self.results.refresh)
        self._use = UseSection(self.settings, self.runner, self.results)
        self._scans = self._scansForm()
        self._register = Controls.button("register", _("Register"), "", self.register)
        about = _("Measure how the brain has changed in volume between two visits, instead of registering.")
        self._twoDates = Controls.named(qt.QCheckBox(_("Same patient, two dates")), "twoDates", about)
        self.settings.bind(Controls.propertyChoice(self._twoDates, "checked", "toggled(bool)"))
        start = Controls.row(self._register, self._twoDates)
        self._validationError = Controls.label("obstacle")
        self._registering = Controls.stack(self.results.widget, self._use.widget, self._checkSection())

        self.widget = qt.QWidget()
        column = qt.QVBoxLayout(self.widget)
        top = self._scans, self._advanced.widget, start, self._validationError, self.runner.widget
        for part in (*top, self._registering, self.changes.widget, Controls.label("notice", NOTICE)):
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
        self.settings["fixed"] = Samples.template()
        self.settings["moving"] = Samples.head()
        Views.showLayers(self.settings["moving"])
        self.results.refresh()

    def register(self) -> None:
        """Start with the present choices."""
        if self.settings["twoDates"]:
            self._start(Runs.change, self.changes, self.runner.status)
        else:
            self._start(Runs.register, self.results, self.runner.status)

    def _start(self, run: Callable[..., Steps], section: ResultSection, problems: Any) -> None:
        section.supersede()
        self.runner.start(partial(run, self.runner.worker, self.settings.choices()), section.present, problems)

    def _scansForm(self) -> Any:
        kinds = ["vtkMRMLScalarVolumeNode"]
        holder = qt.QWidget()
        form = qt.QFormLayout(holder)
        form.setContentsMargins(0, 0, 0, 0)
        moving = Controls.nodeChoice("moving", _("The scan that is moved and reshaped, as a copy."), kinds)
        fixed = Controls.nodeChoice("fixed", _("The scan that stays still. The results are on its grid."), kinds)
        self._movingTitle = qt.QLabel()
        self._fixedTitle = qt.QLabel()
        form.addRow(self._movingTitle, self.settings.bind(moving))
        form.addRow(self._fixedTitle, self.settings.bind(fixed))
        about = _("Take the standard brain, {name}, as the fixed scan.").format(name=resources.TEMPLATE_NAME)
        template = Controls.button("template", _("Use MNI152 as fixed"), about, lambda: fixed.write(Samples.template()))
        about = _("A real head and the standard brain, ready to register.")
        self._samples = Controls.row(template, Controls.button("demo", _("Load demo scans"), about, self.loadDemo))
        form.addRow(self._samples)
        return holder

    def _checkSection(self) -> Any:
        section, form = Controls.collapsed("checking", _("Check another transform"))
        about = _("One that puts the moving scan on the fixed scan, such as from Elastix or ANTs.")
        choice = Controls.nodeChoice("checked", about, ["vtkMRMLTransformNode"], subclasses=True)
        form.addRow(_("Transform:"), self.settings.bind(choice))
        about = _("Look for folds and volume change in the fixed scan, and for mismatch if a moving scan is chosen.")
        self._check = Controls.button("check", _("Check"), about, self._onCheck)
        self._checkValidationError = Controls.label("checkObstacle")
        self._checkProblem = Controls.label("checkProblem")
        for part in (self._check, self._checkValidationError, self._checkProblem):
            form.addRow(part)
        return section

    def _onCheck(self) -> None:
        self._start(Runs.inspect, self.results, self._checkProblem)

    def _onChoice(self) -> None:
        self.removeObservers(self._update)
        for scan in filter(None, (self.settings[role] for role in Inputs.ROLES)):
            Spaces.rememberStudyTemplate(scan)
        voxelsModified = slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent
        for node in {self.settings[name] for name in ("moving", "fixed", "initial")} - {None}:
            for event in (node.TransformModifiedEvent, voxelsModified, "ModifiedEvent"):
                self.addObserver(node, event, self._update)
        if not self.runner.busy:
            for line in (self.runner.status, self._checkProblem):
                Controls.say(line, "")
        self._update()

    def _update(self, *_event: Any) -> None:
        busy = self.runner.busy
        choices = self.settings.choices()
        twoDates = self.settings["twoDates"]
        self._scans.enabled = self._advanced.widget.enabled = self._twoDates.enabled = not busy
        self._samples.visible = self._registering.visible = not twoDates
        self._movingTitle.text = _("Later scan (moving):") if twoDates else _("Moving scan:")
        self._fixedTitle.text = _("Earlier scan (fixed):") if twoDates else _("Fixed scan:")
        self._register.text = _("Measure change") if twoDates else _("Register")
        if twoDates:
            self.results.views.stopFlicker()
            action = _("Measure the change in volume from the earlier scan to the later one.")
        else:
            action = _("Match the moving scan to the fixed scan.")
        error = None if busy else (Inputs.changeValidationError if twoDates else Inputs.validationError)(choices)
        self._register.enabled = not busy and error is None
        self._register.toolTip = _("Work is under way.") if busy else error or action
        Controls.say(self._validationError, error or "")
        error = None if busy else Inputs.inspectionValidationError(choices)
        self._check.enabled = not busy and error is None
        Controls.say(self._checkValidationError, error or "")
        self._advanced.update()
        self._use.update()
        self.results.update()
        self.changes.update()
