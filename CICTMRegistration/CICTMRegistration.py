"""The CICTM Registration module. Slicer loads this file at every start, so it only declares and delegates."""

from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)


class CICTMRegistration(ScriptedLoadableModule):
    """The entry in Slicer's list of modules."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("CICTM Registration")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        parent.dependencies = []
        parent.contributors = ["The CICTM developers"]
        parent.helpText = _(
            "Reshapes one brain MRI scan (moving) to match another (fixed), and shows how far each part moved and "
            "where the moving brain is larger or smaller. Choose two 3D T1-weighted scans, with or without the "
            "skull, and click Register. For research use, not for diagnosis. Tested on adult brain MRI."
        )
        parent.acknowledgementText = _(
            "The demo scans are the MNI152NLin2009aSym template and Colin27. The file NOTICE gives their credits."
        )
        slicer.app.connect("startupCompleted()", _startLayouts)


def _startLayouts() -> None:
    from CICTMRegistrationLib.Scene import Layouts

    Layouts.start()


class CICTMRegistrationWidget(ScriptedLoadableModuleWidget):
    """Holds the panel, which Slicer asks for when the user first opens the module."""

    def setup(self) -> None:
        from CICTMRegistrationLib.Widgets.Panel import Panel

        super().setup()
        self.panel = Panel()
        self.layout.addWidget(self.panel.widget)
        self.layout.addStretch(1)

    def exit(self) -> None:
        self.panel.results.views.stopFlicker()

    def cleanup(self) -> None:
        self.panel.cleanup()


class CICTMRegistrationTest(ScriptedLoadableModuleTest):
    """Run by Reload and Test, in developer mode."""

    def runTest(self) -> None:
        from CICTMRegistrationLib import SelfTest

        SelfTest.run(slicer.util.getModuleWidget("CICTMRegistration").panel, self.delayDisplay)
