"""Putting a result to use: applying it to other nodes, and exporting it."""

from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from CICTMRegistrationLib.Scene import ApplyTransform, Views
from CICTMRegistrationLib.Tasks import UserError
from CICTMRegistrationLib.Widgets import Controls
from CICTMRegistrationLib.Widgets.ResultSections import RegistrationSection
from CICTMRegistrationLib.Widgets.Runner import Runner
from CICTMRegistrationLib.Widgets.Settings import Settings
from CICTMRegistrationLib.Work import Runs


class UseSection:
    """The section Carry across and export, shown with a registration."""

    def __init__(self, settings: Settings, runner: Runner, results: RegistrationSection) -> None:
        self._settings = settings
        self._runner = runner
        self._results = results
        self.widget, form = Controls.collapsed("use", _("Carry across and export"))
        about = _("A volume, segmentation or markup that lies on one of the two scans. It is copied, not changed.")
        form.addRow(_("Carry:"), settings.bind(Controls.nodeChoice("carried", about, ApplyTransform.KINDS)))
        toFixed, toMoving = (partial(self._apply, onto) for onto in ("fixed", "moving"))
        self._directions = Controls.row(
            Controls.button("toFixed", _("From moving to fixed"), _("For what lies on the moving scan."), toFixed),
            Controls.button("toMoving", _("From fixed to moving"), _("For what lies on the fixed scan."), toMoving),
        )
        about = _("Write the warped scan, both transforms, the maps and the report, as the command line does.")
        self._export = Controls.button("export", _("Export to a folder…"), about, self._onExport)
        self._notice = Controls.label("useNotice")
        for part in (self._directions, self._export, self._notice):
            form.addRow(part)
        self._about: Any = None

    def update(self) -> None:
        """Follow the result, the choice and the runner."""
        result = self._results.result
        self.widget.visible = result is not None and result.isRegistration
        self._export.enabled = not self._runner.busy
        self._directions.enabled = not self._runner.busy and self._settings["carried"] is not None
        if self._about is not (anchor := result and result.anchor):
            self._about = anchor
            Controls.say(self._notice, "")

    def _apply(self, onto: str) -> None:
        result = self._results.result
        assert result is not None

        def show(carried: ApplyTransform.TransformedCopy) -> None:
            copy = carried.node
            scan = result.node(onto)
            if copy.IsA("vtkMRMLLabelMapVolumeNode"):
                Views.showLayers(scan, label=copy)
            else:
                Views.showLayers(scan, copy if copy.IsA("vtkMRMLVolumeNode") else None)
            self._results.refresh()
            Controls.say(self._notice, " ".join([_("Made {name}.").format(name=copy.GetName()), *carried.notices]))

        steps = partial(ApplyTransform.applyTransform, result, self._settings["carried"], onto)
        self._runner.start(steps, show, self._notice, needsWorker=False)

    def _onExport(self) -> None:
        result = self._results.result
        chosen = qt.QFileDialog.getExistingDirectory(self.widget, _("Export the result into this folder"))
        if not chosen or result is None:
            return
        try:
            replaces = Runs.checkExport(result, Path(chosen))
        except UserError as error:
            Controls.say(self._notice, str(error))
            return
        if not replaces or slicer.util.confirmOkCancelDisplay(_("That folder holds an earlier result. Replace it?")):
            self._runner.start(
                partial(Runs.export, self._runner.worker, result, Path(chosen)),
                lambda folder: Controls.say(self._notice, _("Exported to {folder}.").format(folder=folder)),
                self._notice,
            )
