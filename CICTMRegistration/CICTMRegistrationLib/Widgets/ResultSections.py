"""A registration or a change in the panel: whether to trust it, what it found, and the ways of looking at it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic

import qt
import slicer
from slicer.i18n import tr as _

from cictm.workflows.longitudinal.report_rows import table_rows
from CICTMRegistrationLib.Scene import ReportText, Views
from CICTMRegistrationLib.Scene.ChangeResult import ChangeResult
from CICTMRegistrationLib.Scene.Inputs import ROLES
from CICTMRegistrationLib.Scene.RegistrationResult import RegistrationResult
from CICTMRegistrationLib.Scene.Result import AnyResult
from CICTMRegistrationLib.Tasks import UserError
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.Settings import Settings
from CICTMRegistrationLib.Widgets.ViewButtons import ViewButtons

_VIEW_OF = {"fold": "folds", "mismatch": "mismatch", "larger": "log_jacobian", "smaller": "log_jacobian"}


class ResultSection(slicer.util.VTKObservationMixin, Generic[AnyResult]):
    """A box with a menu of the scene's results of one `kind`, and the verdict of the chosen `result`.

    The other keywords are the object names of its widgets.
    """

    def __init__(
        self, kind: type[AnyResult], settings: Settings, *, box: str, menu: str, verdict: str, reasons: str
    ) -> None:
        super().__init__()
        self.result: AnyResult | None = None
        self._kind = kind
        self._settings = settings
        self._all: list[AnyResult] = []
        self._superseded = False
        self._menu = Controls.named(qt.QComboBox(), menu, _("The results in this scene, oldest first."))
        self._menu.minimumContentsLength = 20  # or a long name would widen the panel
        self._menu.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon
        self._menu.connect("activated(int)", lambda index: self.present(self._all[index]))
        bold = qt.QFont()
        bold.setBold(True)
        self._verdict = Controls.label(verdict)
        self._verdict.setFont(bold)
        self._reasons = Controls.label(reasons)
        self.widget = Controls.named(qt.QGroupBox(), box)
        self._column = qt.QVBoxLayout(self.widget)
        self._append(self._menu, self._verdict, self._reasons)
        for event in (slicer.mrmlScene.NodeRemovedEvent, slicer.mrmlScene.EndBatchProcessEvent):
            self.addObserver(slicer.mrmlScene, event, self.refresh)

    def present(self, result: AnyResult) -> None:
        """Describe a result, and show what matters most in it."""
        self.result = result
        self._superseded = False
        self.refresh()
        self._showFirstView(result)

    def supersede(self) -> None:
        """Mark the result as an earlier one, so that it is not taken for that of the run which is starting."""
        self._superseded = True
        self.update()

    def refresh(self, *_event: Any) -> None:
        """Follow the scene, without changing what the slice views show."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self._all = self._kind.all()
        anchor = self.result and self.result.anchor
        self.result = next((each for each in self._all if each.anchor is anchor), None)
        if self.result is None:
            self._superseded = False
            self.result = self._successor()
        if self.result is not None:
            self._menu.clear()
            self._menu.addItems([each.title for each in self._all])
            self._menu.currentIndex = self._all.index(self.result)
            self._menu.visible = len(self._all) > 1
            Controls.say(self._verdict, ReportText.signedHeadline(self.result.report["verdict"]))
            Controls.say(self._reasons, "\n".join(f"• {reason}" for reason in self.result.report["reasons"]))
            self._describe(self.result)
        self._onRefreshed()

    def update(self) -> None:
        """Follow the choices: the title says whether the result is about the scans that are chosen."""
        raise NotImplementedError

    def _describe(self, result: AnyResult) -> None:
        raise NotImplementedError

    def _showFirstView(self, result: AnyResult) -> None:
        raise NotImplementedError

    def _successor(self) -> AnyResult | None:
        """The result to describe when none is chosen, or the chosen one has gone."""
        return self._all[-1] if self._all else None

    def _onRefreshed(self) -> None:
        self.update()

    def _append(self, *widgets: Any) -> None:
        for widget in widgets:
            self._column.addWidget(widget)

    def _sayPair(self, label: Any, sentence: str, result: AnyResult) -> None:
        """Fill the names of the run's inputs into a `sentence`, and add the options that were not the default."""
        nodes = {role: result.node(role) for role in ("fixed", "moving", "checked")}
        names = {role: node.GetName() if node else _("a deleted node") for role, node in nodes.items()}
        Controls.say(label, " ".join([sentence.format(**names), *ReportText.howMade(result.report)]))


class RegistrationSection(ResultSection[RegistrationResult]):
    """The section for registrations, hidden until the scene holds one. `onChange` follows each `refresh`."""

    def __init__(self, settings: Settings, onChange: Callable[[], None]) -> None:
        super().__init__(
            RegistrationResult, settings, box="result", menu="results", verdict="verdict", reasons="reasons"
        )
        self._onChange = onChange
        self._notes = Controls.label("notes")
        self._folds = Controls.label("foldCount")
        self._pair = Controls.label("pair")
        self.views = ViewButtons(settings, self._correct)
        about = _("Click a place to go there. Volumes are after the affine.")
        self._hotspots = Controls.table("places", about, (_("Worst places"), _("How much")), height=150)
        for signal in ("cellClicked(int,int)", "cellActivated(int,int)"):
            self._hotspots.connect(signal, lambda row, _column: self._goTo(row))
        self._append(self._notes, self._folds, self._pair, self.views.widget, self._hotspots)

    def update(self) -> None:
        own = {role: self.result and self.result.node(role) for role in ROLES}
        current = not self._superseded and all(own[role] in (None, self._settings[role]) for role in ROLES)
        self.widget.title = _("Result") if current else _("Earlier result")

    def _successor(self) -> RegistrationResult | None:
        return next(filter(Views.chosen, self._all), super()._successor())

    def _onRefreshed(self) -> None:
        self.widget.visible = self.result is not None
        self.views.follow(self.result)
        self._watchOutlines()
        for result in self._all:
            result.restoreInterpolation()
        self._onChange()

    def _describe(self, result: RegistrationResult) -> None:
        report = result.report
        Controls.say(self._notes, "\n".join(report.get("notes", ())))
        Controls.say(self._folds, ReportText.folds(report["quality"]))
        if not result.isRegistration:
            pair = _("Checked {checked} in {fixed}.")
        elif report["device"] == "cuda":
            pair = _("Matched {moving} to {fixed}, on the GPU.")
        else:
            pair = _("Matched {moving} to {fixed}, on the CPU.")
        self._sayPair(self._pair, pair, result)
        Controls.fill(self._hotspots, list(map(ReportText.hotspotRow, report["places"])))

    def _showFirstView(self, result: RegistrationResult) -> None:
        metrics = result.report["quality"]
        if metrics["folded_voxels"] and result.report["places"]:
            self.views.show("folds", fit=True)
            self._goTo(0)
        elif result.node("difference") is not None:
            self.views.show("difference", fit=True)
        else:
            deformed = metrics["displacement_max_mm"] > 0.01 or result.node("warped") is None
            self.views.show("displacement" if deformed else "fade", fit=True)

    def _goTo(self, row: int) -> None:
        assert self.result is not None
        hotspot = self.result.report["places"][row]
        left, posterior, superior = hotspot["point_lps"]
        self.views.show(_VIEW_OF[hotspot["kind"]])
        Views.jumpTo((-left, -posterior, superior))

    def _correct(self, role: str) -> None:
        assert self.result is not None
        try:
            for each in ROLES:
                self._settings[each] = self.result.need(each)
            self._settings[f"{role}Mask"] = Views.correctOutline(self.result, role)
            self.views.follow(self.result)
        except UserError as error:
            Controls.say(self.views.meaning, str(error))

    def _watchOutlines(self, *_event: Any) -> None:
        """Make an outline its scan's mask once it is edited, however the user got to the editor."""
        self.removeObservers(self._onOutlineEdited)
        self.removeObservers(self._watchOutlines)
        for result in self._all:
            self.addObserver(result.anchor, result.anchor.ReferenceAddedEvent, self._watchOutlines)
            for outline in filter(None, (result.node(f"{role}_outline") for role in ROLES)):
                self.addObserver(outline, slicer.vtkSegmentation.SourceRepresentationModified, self._onOutlineEdited)

    def _onOutlineEdited(self, outline: Any, _event: str) -> None:
        for result in self._all:
            for role in ROLES:
                if outline is result.node(f"{role}_outline") and self._settings[role] is result.node(role):
                    self._settings[f"{role}Mask"] = outline


class ChangeSection(ResultSection[ChangeResult]):
    """The section for changes, shown while two dates are chosen. `onViewsChanged` follows each view that it shows."""

    def __init__(self, settings: Settings, onViewsChanged: Callable[[], None]) -> None:
        super().__init__(
            ChangeResult, settings, box="change", menu="changes", verdict="changeVerdict", reasons="changeReasons"
        )
        self._onViewsChanged = onViewsChanged
        self._pair = Controls.label("changePair")
        self._buttons = {
            view: Controls.button(f"change{view.title()}", title, meaning, partial(self._show, view))
            for view, (title, meaning) in _changeViews().items()
        }
        self._slider = Controls.opacitySlider("changeOpacity")
        self._slider.connect("valueChanged(int)", lambda value: Views.setOpacity(value / 100))
        self._meaning = Controls.label("changeMeaning")
        about = _("A change that is not well beyond the rescan error may be none.")
        self._table = Controls.table("changeFigures", about, ReportText.changeTitles(), height=275)
        self._table.setColumnWidth(1, 130)
        self._notes = Controls.label("changeNotes")
        buttons = Controls.row(*self._buttons.values())
        self._append(self._pair, buttons, self._slider, self._meaning, self._table, self._notes)

    def update(self) -> None:
        change = self.result
        self.widget.visible = change is not None and self._settings["twoDates"]
        if not self._settings["twoDates"]:  # the views may show a registration by the time that this is back
            Controls.say(self._meaning, "")
        current = change and not self._superseded and all(change.node(role) is self._settings[role] for role in ROLES)
        self.widget.title = _("Change") if current else _("Change, from a previous run")

    def _successor(self) -> ChangeResult | None:
        Controls.say(self._meaning, "")
        return super()._successor()

    def _describe(self, result: ChangeResult) -> None:
        self._sayPair(self._pair, _("From {fixed} to {moving}."), result)
        rows = table_rows(result.report)
        Controls.fill(self._table, rows)
        Controls.say(self._notes, "\n".join([*result.report["notes"], result.report["rescan_basis"]]) if rows else "")
        for view, button in self._buttons.items():
            button.enabled = result.has(view)

    def _showFirstView(self, result: ChangeResult) -> None:
        if views := list(filter(result.has, self._buttons)):
            self._show(views[0], fit=True)

    def _show(self, view: str, fit: bool = False) -> None:
        assert self.result is not None
        try:
            self.result.show(view, self._slider.value / 100, fit)
        except UserError as error:
            Controls.say(self._meaning, str(error))
            return
        Controls.say(self._meaning, self._buttons[view].toolTip)
        self._onViewsChanged()


def _changeViews() -> dict[str, tuple[str, str]]:
    """For each view of a change, its title and how to read it."""
    return {
        "map": (_("Change map"), _("Blue has shrunk and red has grown. Small specks are noise: look for patches.")),
        "visits": (_("Fade"), _("Move the slider from the earlier scan (left) to the later. Neither is reshaped.")),
        "regions": (_("Regions"), _("What the figures were measured in, as a network has labelled it.")),
    }
