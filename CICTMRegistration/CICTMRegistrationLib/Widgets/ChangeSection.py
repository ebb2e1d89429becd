"""One patient's change in the panel: whether to trust it, its figures, and the ways of looking at it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from cictm.workflows.longitudinal.report_rows import rows_of
from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Figures, Folders, Views
from CICTMRegistrationLib.Scene.Change import Change, titles
from CICTMRegistrationLib.Scene.Inputs import ROLES
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.Settings import Settings


class ChangeSection(slicer.util.VTKObservationMixin):
    """Shown while two dates are chosen and the scene holds a change. `onViewsChanged` follows each view it shows."""

    def __init__(self, settings: Settings, onViewsChanged: Callable[[], None]) -> None:
        super().__init__()
        self.change: Change | None = None
        self._all: list[Change] = []
        self._settings, self._onViewsChanged, self._superseded = settings, onViewsChanged, False
        self._menu = Controls.resultMenu("changes", lambda index: self.present(self._all[index]))
        self._verdict = Controls.boldLabel("changeVerdict")
        self._reasons, self._pair, self._meaning, self._notes = map(
            Controls.label, ("changeReasons", "changePair", "changeMeaning", "changeNotes")
        )
        about = _("A change that is not well beyond the rescan error may be none.")
        self._figures = Controls.table("changeFigures", about, titles(), height=275)
        self._figures.setColumnWidth(1, 130)
        self._buttons = {
            view: Controls.button(f"change{view.title()}", title, meaning, partial(self._show, view))
            for view, (title, meaning) in _views().items()
        }
        self._slider = Controls.opacitySlider("changeOpacity")
        self._slider.connect("valueChanged(int)", lambda value: Views.setOpacity(value / 100))

        self.widget = Controls.named(qt.QGroupBox(), "change")
        column, views = (
            qt.QVBoxLayout(self.widget),
            (Controls.row(*self._buttons.values()), self._slider, self._meaning),
        )
        for part in (self._menu, self._verdict, self._reasons, self._pair, *views, self._figures, self._notes):
            column.addWidget(part)
        for event in (slicer.mrmlScene.NodeRemovedEvent, slicer.mrmlScene.EndBatchProcessEvent):
            self.addObserver(slicer.mrmlScene, event, self.refresh)

    def present(self, change: Change) -> None:
        """Describe a change, and show its map, or else the two visits."""
        self.change, self._superseded = change, False
        self.refresh()
        if views := list(filter(change.has, self._buttons)):
            self._show(views[0], fit=True)

    def supersede(self) -> None:
        """Another run has been started, so the figures on screen must not be taken for that one's."""
        self._superseded = True
        self.update()

    def update(self) -> None:
        """Follow the choices."""
        change = self.change
        self.widget.visible = change is not None and self._settings["twoDates"]
        if not self._settings["twoDates"]:  # the views may show a registration by the time that this is back
            Controls.say(self._meaning, "")
        current = change and not self._superseded and all(change.node(role) is self._settings[role] for role in ROLES)
        self.widget.title = _("Change") if current else _("Change, from a previous run")

    def refresh(self, *_event: Any) -> None:
        """Follow the scene, without changing what the slice views show."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self._all = Change.all()
        same = [each for each in self._all if self.change and each.anchor is self.change.anchor]
        self.change = change = next(iter([*same, *self._all[::-1]]), None)
        if not same:
            self._superseded = False
            Controls.say(self._meaning, "")
        if change is not None:
            Controls.offer(self._menu, [Folders.titleOf(each.anchor) for each in self._all], self._all.index(change))
            self._describe(change)
        self.update()

    def _describe(self, change: Change) -> None:
        report, rows = change.report, rows_of(change.report)
        Controls.say(self._verdict, Figures.signedVerdict(report))
        Controls.say(self._reasons, "\n".join(f"• {reason}" for reason in report["reasons"]))
        names = {role: node.GetName() if (node := change.node(role)) else _("a deleted node") for role in ROLES}
        Controls.say(self._pair, " ".join([_("From {fixed} to {moving}.").format(**names), *Figures.howMade(report)]))
        Controls.fill(self._figures, rows)
        Controls.say(self._notes, "\n".join([*report["notes"], report["rescan_basis"]] if rows else ()))
        for view, button in self._buttons.items():
            button.enabled = change.has(view)

    def _show(self, view: str, fit: bool = False) -> None:
        assert self.change is not None
        try:
            self.change.show(view, self._slider.value / 100, fit)
        except Refusal as refusal:
            Controls.say(self._meaning, str(refusal))
            return
        Controls.say(self._meaning, _views()[view][1])
        self._onViewsChanged()


def _views() -> dict[str, tuple[str, str]]:
    """For each view, its title and how to read it."""
    return {
        "map": (_("Change map"), _("Blue has shrunk and red has grown. Small specks are noise: look for patches.")),
        "visits": (_("Fade"), _("Move the slider from the earlier scan (left) to the later. Neither is reshaped.")),
        "regions": (_("Regions"), _("What the figures were measured in, as a network has labelled it.")),
    }
