"""A result in the panel: whether to trust it, the ways of looking at it, and its worst places."""

from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Figures, Views
from CICTMRegistrationLib.Scene.Inputs import ROLES
from CICTMRegistrationLib.Scene.Result import Result
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.Settings import Settings
from CICTMRegistrationLib.Widgets.ViewButtons import ViewButtons

_VIEW_OF = {"fold": "folds", "mismatch": "mismatch", "larger": "log_jacobian", "smaller": "log_jacobian"}


class ResultSection(slicer.util.VTKObservationMixin):
    """Hidden until the scene holds a result. `onChange` is called when `result` may have changed."""

    def __init__(self, settings: Settings, onChange: Callable[[], None]) -> None:
        super().__init__()
        self.result: Result | None = None
        self._superseded = False
        self._all: list[Result] = []
        self._settings, self._onChange = settings, onChange
        self._menu = Controls.resultMenu("results", lambda index: self.present(self._all[index]))
        lines = [Controls.boldLabel("verdict"), *map(Controls.label, ("reasons", "notes", "foldCount", "pair"))]
        self._verdict, self._reasons, self._notes, self._folds, self._pair = lines
        self.views = ViewButtons(settings, self._correct)
        about = _("Click a place to go there. Volumes are after the affine.")
        self._places = Controls.table("places", about, (_("Worst places"), _("How much")), height=150)
        for signal in ("cellClicked(int,int)", "cellActivated(int,int)"):
            self._places.connect(signal, lambda row, _column: self._goTo(row))

        self.widget = Controls.named(qt.QGroupBox(_("Result")), "result")
        column = qt.QVBoxLayout(self.widget)
        for part in (self._menu, *lines, self.views.widget, self._places):
            column.addWidget(part)
        for event in (slicer.mrmlScene.NodeRemovedEvent, slicer.mrmlScene.EndBatchProcessEvent):
            self.addObserver(slicer.mrmlScene, event, self.refresh)

    def present(self, result: Result) -> None:
        """Describe a result, and show what matters most in it."""
        self.result, self._superseded = result, False
        self.refresh()
        figures = result.report["quality"]
        if figures["folded_voxels"] and result.report.get("places"):
            self.views.show("folds", fit=True)
            self._goTo(0)
        elif result.node("difference") is not None:
            self.views.show("difference", fit=True)
        else:
            reshaped = figures["displacement_max_mm"] > 0.01 or result.node("warped") is None
            self.views.show("displacement" if reshaped else "fade", fit=True)

    def supersede(self) -> None:
        """Another run has been started, so the verdict on screen must not be taken for that one's."""
        self._superseded = True
        self.retitle()

    def retitle(self) -> None:
        """Say whether the result is about the scans that are chosen."""
        nodes = [(self.result and self.result.node(role), self._settings[role]) for role in ROLES]
        current = not self._superseded and all(own is None or own is chosen for own, chosen in nodes)
        self.widget.title = _("Result") if current else _("Earlier result")

    def refresh(self, *_event: Any) -> None:
        """Follow the scene, without changing what the slice views show."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self._all = Result.all()
        same = [result for result in self._all if self.result and result.anchor is self.result.anchor]
        self.result = result = next(iter([*same, *filter(Views.chosen, self._all), *self._all[::-1]]), None)
        self.widget.visible = result is not None
        self.views.follow(result)
        self._watchOutlines()
        if result is not None:
            Controls.offer(self._menu, [each.title for each in self._all], self._all.index(result))
            self._describe(result)
        for each in self._all:
            each.restoreInterpolation()
        self._onChange()

    def _describe(self, result: Result) -> None:
        report = result.report
        Controls.say(self._verdict, Figures.signedVerdict(report))
        Controls.say(self._reasons, "\n".join(f"• {reason}" for reason in report["reasons"]))
        Controls.say(self._notes, "\n".join(report.get("notes", ())))
        Controls.say(self._folds, Figures.folds(report))
        nodes = {role: result.node(role) for role in (*ROLES, "checked")}
        names = {role: _("a deleted node") if node is None else node.GetName() for role, node in nodes.items()}
        if not result.isRegistration:
            pair = _("Checked {checked} in {fixed}.")
        elif report["device"] == "cuda":
            pair = _("Matched {moving} to {fixed}, on the GPU.")
        else:
            pair = _("Matched {moving} to {fixed}, on the CPU.")
        Controls.say(self._pair, " ".join([pair.format(**names), *Figures.howMade(report)]))
        Controls.fill(self._places, [Figures.place(place) for place in report.get("places", [])])

    def _goTo(self, row: int) -> None:
        assert self.result is not None
        place = self.result.report["places"][row]
        left, posterior, superior = place["point_lps"]
        self.views.show(_VIEW_OF[place["kind"]])
        Views.jumpTo((-left, -posterior, superior))

    def _correct(self, role: str) -> None:
        assert self.result is not None
        try:
            for each in ROLES:
                self._settings[each] = self.result.need(each)
            self._settings[f"{role}Mask"] = Views.correctOutline(self.result, role)
            self.views.follow(self.result)
        except Refusal as refusal:
            Controls.say(self.views.meaning, str(refusal))

    def _watchOutlines(self) -> None:
        """An outline that is edited, however the user got to the editor, becomes its scan's mask."""
        self.removeObservers(self._onOutlineEdited)
        self.removeObservers(self._onNodeJoined)
        for result in self._all:
            self.addObserver(result.anchor, result.anchor.ReferenceAddedEvent, self._onNodeJoined)
            for outline in filter(None, (result.node(f"{role}_outline") for role in ROLES)):
                self.addObserver(outline, slicer.vtkSegmentation.SourceRepresentationModified, self._onOutlineEdited)

    def _onNodeJoined(self, *_event: Any) -> None:
        self._watchOutlines()

    def _onOutlineEdited(self, outline: Any, _event: str) -> None:
        for result in self._all:
            for role in ROLES:
                if outline is result.node(f"{role}_outline") and self._settings[role] is result.node(role):
                    self._settings[f"{role}Mask"] = outline
