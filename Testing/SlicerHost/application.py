"""The Python objects that only the desktop application has. Each class is named after the one it stands in for."""

import atexit
import os
import unittest
from dataclasses import dataclass, field

import slicer
from PyQt5 import QtCore

from SlicerHost.pythonqt import Strict


@dataclass(slots=True)
class qMRMLSliceWidget:
    _logic: object

    def sliceLogic(self):
        return self._logic


@dataclass(slots=True)
class qSlicerLayoutManager:
    _screen: object

    def mrmlSliceLogics(self):
        return self._screen.applicationLogic.GetSliceLogics()

    def layoutLogic(self):
        return self._screen.layoutLogic

    def viewport(self):
        return Strict(self._screen.viewport)

    def sliceWidget(self, name):
        return qMRMLSliceWidget(self._screen[name].logic)


@dataclass(slots=True)
class qSlicerExtensionsManagerModel:
    installedExtensions: list = field(default_factory=list)
    _downloadSucceeds: bool = True

    def isExtensionInstalled(self, name, /):
        return name in self.installedExtensions

    def installExtensionFromServer(self, name, restart, /):
        """It asks by itself, and answers True even if the download then fails."""
        assert not restart, "the user would lose unsaved work"
        if name in self.installedExtensions:
            return True
        if not slicer.util.confirmOkCancelDisplay(f"Install {name}?"):
            return False
        if self._downloadSucceeds:
            self.installedExtensions.append(name)
        return True


@dataclass(slots=True)
class qSlicerCommandOptions:
    runPythonAndExit: bool = False


@dataclass(slots=True)
class qSlicerApplication:
    _layoutManager: qSlicerLayoutManager
    temporaryPath: str = ""
    applicationName: str = "Slicer"
    majorVersion: int = 5
    minorVersion: int = 12
    _slots: dict = field(default_factory=lambda: {"startupCompleted()": []})
    _extensions: qSlicerExtensionsManagerModel = field(default_factory=qSlicerExtensionsManagerModel)

    def extensionsManagerModel(self):
        return self._extensions

    def layoutManager(self):
        return self._layoutManager

    def commandOptions(self):
        return qSlicerCommandOptions()

    def connect(self, signature, callback, /):
        self._slots[signature].append(callback)

    def processEvents(self):
        QtCore.QCoreApplication.processEvents()

    def exit(self, returnCode):
        """Slicer's ends the event loop with this status, once the script has returned."""
        atexit.register(os._exit, returnCode)

    def testingEnabled(self):
        return False


@dataclass(slots=True)
class qSlicerScriptedLoadableModule:
    title: str = ""
    categories: list = field(default_factory=list)
    dependencies: list = field(default_factory=list)
    contributors: list = field(default_factory=list)
    helpText: str = ""
    acknowledgementText: str = ""
    hidden: bool = False


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent=None):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """Slicer's adds its developer tools here, in developer mode only."""


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        QtCore.QCoreApplication.processEvents()


def tr(text):
    return text


def translate(context, text):
    return text
