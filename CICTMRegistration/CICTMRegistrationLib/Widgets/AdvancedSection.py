"""The options that most users never need."""

from collections.abc import Callable
from functools import partial

import qt
from slicer.i18n import tr as _

from cictm.options import SMOOTHNESS_RANGE
from CICTMRegistrationLib.Scene import Views
from CICTMRegistrationLib.Scene.Inputs import ROLES, Choices
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.Settings import Settings

_MASKS = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode", "vtkMRMLScalarVolumeNode")


class AdvancedSection:
    """The section Advanced. Its title counts the changed options, since they act while it is collapsed."""

    def __init__(self, settings: Settings, onViewsChanged: Callable[[], None]) -> None:
        self._settings = settings
        self._onViewsChanged = onViewsChanged
        self.widget, form = Controls.collapsed("advanced", _("Advanced"))
        controls = _controls()
        self._names = [control.widget.objectName for control in controls.values()]
        about = _("Opens a new segmentation over this scan. Paint the region, come back, and click Register.")
        self._draw = {
            role: Controls.button(f"{role}Draw", _("Draw…"), about, partial(self._onDraw, role)) for role in ROLES
        }
        for title, control in controls.items():
            widget = settings.bind(control)
            if (role := widget.objectName.removesuffix("Exclude")) in self._draw:
                widget = Controls.row(widget, self._draw[role])
                self._draw[role].maximumWidth = self._draw[role].sizeHint.width()
            form.addRow(title, widget)
        self._smoothness = controls[_("Smoothness:")].widget
        self._reset = Controls.button("reset", _("Restore defaults"), _("Undo every change here."), self._restore)
        form.addRow("", self._reset)

    def update(self) -> None:
        """Follow the settings."""
        changed = sum(not self._settings.isDefault(name) for name in self._names)
        self.widget.text = _("Advanced ({count} changed)").format(count=changed) if changed else _("Advanced")
        self._reset.enabled = changed > 0
        self._smoothness.enabled = self._settings["method"] == "refined"
        for role, button in self._draw.items():
            button.enabled = self._settings[role] is not None

    def _onDraw(self, role: str) -> None:
        scan = self._settings[role]
        self._settings[f"{role}Exclude"] = Views.drawOn(scan, _("Left out of {scan}").format(scan=scan.GetName()))
        self._onViewsChanged()

    def _restore(self) -> None:
        for name in self._names:
            self._settings.reset(name)


def _controls() -> dict[str, Controls.Choice]:
    methods = {
        "refined": _("Reshape (most accurate)"),
        "network": _("Reshape roughly (network only)"),
        "affine": _("Move, turn and stretch (affine)"),
        "rigid": _("Move and turn (rigid)"),
    }
    aboutMethod = _("For two scans of one person choose rigid: reshaping can hide the change that you are looking for.")
    pairs = {
        "auto": _("Tell from the anatomy"),
        "people": _("People: two, or one and a template"),
        "sequences": _("Sequences of one patient (rigid)"),
        "visits": _("Visits of one patient (stiff warp)"),
    }
    lesions = {"auto": _("Find them, and leave them out"), "none": _("None: match everything")}
    aboutLesions = _(
        "Tumours, cavities and large infarcts, between people. Your own region to leave out replaces them."
    )
    devices = {"auto": _("Automatic"), "cpu": _("CPU"), "cuda": _("NVIDIA GPU")}
    smoothness = Controls.named(qt.QDoubleSpinBox(), "smoothness", _("Larger values reshape more gently."))
    smoothness.minimum, smoothness.maximum = SMOOTHNESS_RANGE
    smoothness.singleStep = 0.25
    smoothness.value = Choices().smoothness
    aboutWeights = _("A trained network (.safetensors). Empty: the bundled one. The word none: use no network.")
    marks = " " + _("All that is not zero counts, or every segment that is not switched off.")
    aboutMask = _("Your own outline of the brain. None: it is found for you.") + marks
    aboutExclusion = _("A lesion, tumour or artefact that is not to be matched.") + marks
    aboutStart = _("A rigid or affine transform that would put the moving scan roughly on the fixed one.")
    return {
        _("Method:"): Controls.menuChoice("method", aboutMethod, methods),
        _("Pair:"): Controls.menuChoice("pairType", _("What the two scans are to each other."), pairs),
        _("Lesions:"): Controls.menuChoice("lesions", aboutLesions, lesions),
        _("Smoothness:"): Controls.propertyChoice(smoothness, "value", "valueChanged(double)"),
        _("Device:"): Controls.menuChoice("device", _("Automatic takes an NVIDIA GPU if one works."), devices),
        _("Moving brain mask:"): Controls.nodeChoice("movingMask", aboutMask, _MASKS),
        _("Fixed brain mask:"): Controls.nodeChoice("fixedMask", aboutMask, _MASKS),
        _("Leave out of moving:"): Controls.nodeChoice("movingExclude", aboutExclusion, _MASKS),
        _("Leave out of fixed:"): Controls.nodeChoice("fixedExclude", aboutExclusion, _MASKS),
        _("Starting transform:"): Controls.nodeChoice("initial", aboutStart, ["vtkMRMLTransformNode"], subclasses=True),
        _("Weights:"): Controls.pathChoice("weights", aboutWeights),
    }
