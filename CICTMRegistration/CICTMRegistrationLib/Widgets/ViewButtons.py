"""The ways of looking at a result, one click each, with a sentence on how to read the one that is shown."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
from slicer.i18n import tr as _

from CICTMRegistrationLib.Scene import Views
from CICTMRegistrationLib.Scene.RegistrationResult import RegistrationResult
from CICTMRegistrationLib.Tasks import UserError
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.Settings import Settings

_PER_ROW = 3
_FLICKER_MS = 600  # slow enough to be safe for people who are sensitive to flashing
_FADING = ("fade", "side_by_side", *Views.MAPS, *Views.INTRA_SUBJECT)
_NEEDS = {"fade": "warped", "flicker": "warped", "checkerboard": "warped", "side_by_side": "warped"}
_NEEDS |= {"outlines": "moving_mask"} | {view: view for view in (*Views.MAPS, *Views.INTRA_SUBJECT, "grid")}


class ViewButtons:
    """A button for each view of a registration. `onCorrect` gets the role of a scan whose outline is to be edited."""

    def __init__(self, settings: Settings, onCorrect: Callable[[str], None]) -> None:
        self._result: RegistrationResult | None = None
        self._views = _views()
        self.names = [view for view in self._views if view not in Views.INTRA_SUBJECT]
        self._buttons: dict[str, Any] = {}
        buttons = qt.QWidget()
        grid = qt.QGridLayout(buttons)
        grid.setContentsMargins(0, 0, 0, 0)
        for view, (title, _meaning) in self._views.items():
            self._buttons[view] = Controls.button(view, title, "", partial(self._onClick, view))
            self._buttons[view].checkable = True
        for index, view in enumerate(self.names):
            grid.addWidget(self._buttons[view], index // _PER_ROW, index % _PER_ROW)
        self._intraSubject = Controls.row(*(self._buttons[view] for view in Views.INTRA_SUBJECT))

        slider = Controls.opacitySlider("opacity")
        self._slider = settings.bind(Controls.propertyChoice(slider, "value", "valueChanged(int)"))
        slider.connect("valueChanged(int)", lambda _value: self._onSlide())
        self._below = Controls.label("below")
        self._above = Controls.label("above")
        self._fading = Controls.row(self._below, slider, self._above)
        about = _("Opens the Segment Editor. Come back and click Register to use your outline.")
        self._correcting = Controls.row(
            Controls.button("correctMoving", _("Correct moving outline"), about, lambda: onCorrect("moving")),
            Controls.button("correctFixed", _("Correct fixed outline"), about, lambda: onCorrect("fixed")),
        )
        self.meaning = Controls.label("meaning")
        self._warpedOnTop = True
        self._flicker = qt.QTimer()
        self._flicker.connect("timeout()", self._onFlicker)
        self.widget = Controls.stack(self._intraSubject, buttons, self._fading, self.meaning, self._correcting)

    def follow(self, result: RegistrationResult | None) -> None:
        """Mark the view that a result is shown in, without changing the slice views."""
        self._result = result
        shown = result and Views.chosen(result)
        if shown != "flicker":
            self._flicker.stop()
        elif not self._flicker.active:
            shown = "fade"
        if result is None:
            return
        offset = f"{result.report['affine_log_volume']:+.2f}"
        meanings = {view: meaning.format(offset=offset) for view, (_title, meaning) in self._views.items()}
        for view, button in self._buttons.items():
            button.enabled = view not in _NEEDS or result.node(_NEEDS[view]) is not None
            button.toolTip = meanings[view] if button.enabled else _("This result has nothing to show here.")
            button.checked = view == shown
        self._fading.visible = shown in _FADING
        self._correcting.visible = shown == "outlines"
        self._intraSubject.visible = "difference" in result.report.get("extra_images", ())
        Controls.say(self._below, _("Fixed") if shown in ("fade", "rigid") else _("Scan"))
        Controls.say(self._above, {"fade": _("Warped"), "rigid": _("Moving")}.get(shown or "", _("Map")))
        Controls.say(self.meaning, meanings.get(shown or "", ""))

    def show(self, view: str, fit: bool = False) -> None:
        """Put the result in the slice views."""
        assert self._result is not None
        try:
            Views.show(self._result, view, 1 if view == "flicker" else self._slider.value / 100, fit)
        except UserError as error:
            self.follow(self._result)
            Controls.say(self.meaning, str(error))
            return
        if view == "flicker":
            self._warpedOnTop = True
            self._flicker.start(_FLICKER_MS)
        self.follow(self._result)

    def stopFlicker(self) -> None:
        """End the flicker, which would go on in other modules with no button to end it."""
        if self._flicker.active:
            self._flicker.stop()
            self.follow(self._result)
            self._onSlide()

    def _onClick(self, view: str) -> None:
        self.show("fade" if view == "flicker" and self._flicker.active else view)

    def _onSlide(self) -> None:
        if self._result is not None and Views.chosen(self._result) in (*_FADING, "flicker"):
            Views.setOpacity(self._slider.value / 100)

    def _onFlicker(self) -> None:
        self._warpedOnTop = not self._warpedOnTop
        Views.setOpacity(float(self._warpedOnTop))


def _views() -> dict[str, tuple[str, str]]:
    """For each view, its title and how to read it."""
    return {
        "difference": (
            _("Difference"),
            _("What changed, with neither scan reshaped. Orange: brighter in the moving scan. Blue: darker in it."),
        ),
        "rigid": (_("Fade without reshaping"), _("The moving scan, only moved and turned. Measure on this one.")),
        "fade": (_("Fade"), _("Move the slider to and fro. Where the scans are aligned, edges stay in place.")),
        "flicker": (_("Flicker"), _("The fixed and the warped scan take turns. Whatever jumps is not aligned.")),
        "checkerboard": (
            _("Checkerboard"),
            _("Squares of the fixed and the warped scan. Edges in the brain should run on from one to the next."),
        ),
        "displacement": (
            _("Displacement"),
            _("How far each part moved, in mm, after the scans were lined up as a whole (the affine). Yellow is most."),
        ),
        "log_jacobian": (
            _("Volume change"),
            _(
                "Red: the moving anatomy is larger than the fixed. Blue: it is smaller. Values are logarithms of the "
                "volume ratio (log-Jacobian) after the affine; add {offset} for the absolute ratio."
            ),
        ),
        "grid": (
            _("Grid"),
            _("A square grid, bent as the moving scan was after the affine. Squeezed squares were larger in it."),
        ),
        "mismatch": (
            _("Mismatch"),
            _("Coloured where the anatomy still differs, and yellow where most. Do not rely on the maps there."),
        ),
        "folds": (_("Folds"), _("Red marks where the warp folds over itself, if it does anywhere.")),
        "outlines": (
            _("Brain outlines"),
            _(
                "Only what lies inside the green outlines was matched. They should hold the whole brain, and no skull. "
                "Anything outlined in yellow was left out."
            ),
        ),
        "side_by_side": (
            _("Side by side"),
            _("Moving (after the affine), fixed, warped, volume change and displacement. The views move together."),
        ),
    }
