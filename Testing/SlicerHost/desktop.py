"""Puts the stand-ins in place around a real scene, and plays the user."""

import importlib
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import slicer
import vtk
from PyQt5 import QtCore, QtGui, QtTest, QtWidgets

from SlicerHost import application, pythonqt
from SlicerHost.data_module import SegmentRows
from SlicerHost.launcher import writeLauncher
from SlicerHost.screen import Screen
from SlicerHost.widgets import ctkCollapsibleButton, ctkPathLineEdit, qMRMLNodeComboBox

SUBMODULES = {
    "i18n": (application.tr, application.translate),
    "ScriptedLoadableModule": (
        application.ScriptedLoadableModule,
        application.ScriptedLoadableModuleWidget,
        application.ScriptedLoadableModuleTest,
    ),
}


def moduleOf(name, *members):
    module = ModuleType(name)
    vars(module).update({member.__name__: member for member in members})
    return module


class Desktop:
    """One per process. `questions` holds the text of each message box, which `agrees` answers.

    `folder` is what the user picks when asked for one, and `openedModule` the last module that they were taken to.
    """

    def __init__(self):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        self._qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self._qt.setFont(QtGui.QFont("DejaVu Sans", 9))
        self.questions, self.agrees, self.folder, self.openedModule, self.widgets = [], True, "", None, {}
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self._startLogics()
        self.scene.AddNode(slicer.vtkMRMLCrosshairNode())
        self.screen = Screen(self._logic)
        self.segmentRows = SegmentRows(self.scene)
        self._declarations = {}

        sys.modules["qt"] = pythonqt.qtModule()
        sys.modules["qt"].QFileDialog.getExistingDirectory = lambda _parent, _caption, /: str(self.folder)
        sys.modules["ctk"] = ModuleType("ctk")
        for kind in (ctkCollapsibleButton, ctkPathLineEdit):
            setattr(sys.modules["ctk"], kind.__name__, pythonqt.constructor(kind))
        for name, members in SUBMODULES.items():
            sys.modules[f"slicer.{name}"] = moduleOf(f"slicer.{name}", *members)
        slicer.app = application.qSlicerApplication(application.qSlicerLayoutManager(self.screen))
        slicer.qMRMLNodeComboBox = pythonqt.constructor(qMRMLNodeComboBox)
        slicer.util.messageBox = self._answer
        slicer.util.selectModule = self._selectModule
        slicer.util.getModuleWidget = self.widgets.__getitem__

    @property
    def views(self):
        """The slice views on screen."""
        return self.screen.views

    def _selectModule(self, module):
        """The Segment Editor makes its parameter node when it is first opened."""
        self.openedModule = module
        if module == "SegmentEditor" and not self.scene.GetSingletonNode(module, "vtkMRMLSegmentEditorNode"):
            editor = slicer.vtkMRMLSegmentEditorNode()
            editor.SetSingletonTag(module)
            self.scene.AddNode(editor)

    def _startLogics(self):
        self._logic = slicer.vtkSlicerApplicationLogic()
        self._logic.SetMRMLScene(self.scene)
        self._logic.SetSliceLogics(vtk.vtkCollection())
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, True)
        self.logics = {
            "Colors": slicer.vtkSlicerColorLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
            "Transforms": slicer.vtkSlicerTransformLogic(),
            "Markups": slicer.vtkSlicerMarkupsLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
            "Tables": slicer.vtkSlicerTablesLogic(),
            "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic(),
        }
        for name, logic in self.logics.items():
            logic.SetMRMLApplicationLogic(self._logic)
            self._logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)

    def _answer(self, text, parent=None, **kwargs):
        self.questions.append(text)
        return QtWidgets.QMessageBox.Ok if self.agrees else QtWidgets.QMessageBox.Cancel

    def closeScene(self):
        self.scene.Clear(False)

    def restart(self):
        """Leave no more than a new Slicer has: an empty scene in four views."""
        self.closeScene()
        self.screen.restart()

    def declare(self, source):
        """Load a module's file, once, as Slicer does while it starts. Gives the module's declaration."""
        name = source.__name__
        if name not in self._declarations:
            self._declarations[name] = application.qSlicerScriptedLoadableModule()
            getattr(source, name)(self._declarations[name])
            while waiting := slicer.app._slots["startupCompleted()"]:
                waiting.pop()()
        return self._declarations[name]

    def load(self, path):
        """Add a volume from a file and show it in every view, as Add Data does."""
        volume = self.logics["Volumes"].AddArchetypeVolume(str(path), path.name.partition(".")[0], 0)
        self._logic.GetSelectionNode().SetActiveVolumeID(volume.GetID())
        self._logic.PropagateVolumeSelection()
        return volume

    def reopenScene(self, folder):
        """Save the scene as a bundle in an empty folder, and load it into a new Slicer."""
        self._useCache(folder)
        assert self.scene.WriteToMRB(str(folder / "scene.mrb"))
        self.restart()
        self.openScene(folder / "scene.mrb", folder)

    def openScene(self, bundle, folder):
        self._useCache(folder)
        assert self.scene.ReadFromMRB(str(bundle))

    def _useCache(self, folder):
        cache, files = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(folder))
        files.SetCacheManager(cache)
        self.scene.SetDataIOManager(files)


@contextmanager
def inUse():
    """A desktop and the open module, with the real worker, for scripts that run outside pytest."""
    desktop = Desktop()
    with tempfile.TemporaryDirectory() as folder:
        slicer.app.temporaryPath = folder
        writeLauncher(Path(folder))
        os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]
        module = OpenModule(desktop)
        try:
            yield desktop, module
        finally:
            module.close()


def waitUntil(condition, seconds=30):
    """Keep the event loop running, as the desktop does."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        QtTest.QTest.qWait(10)


class OpenModule:
    """A scripted module's panel, on screen. `module["name"]` is the PyQt5 widget with that object name."""

    def __init__(self, desktop, name="CICTMRegistration"):
        self.source = source = importlib.import_module(name)
        self.declaration = desktop.declare(source)
        self.window = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self.window)
        self._widget = getattr(source, f"{name}Widget")(pythonqt.Strict(self.window))
        self._widget.setup()
        desktop.widgets[name] = self._widget
        self._frame = QtWidgets.QScrollArea()
        self._frame.setWidgetResizable(True)
        self._frame.setWidget(self.window)
        self._frame.resize(440, 900)
        self._frame.show()

    def __getitem__(self, name):
        found = self.window.findChild(QtWidgets.QWidget, name)
        if found is None:
            raise KeyError(name)
        return found

    def text(self, name):
        """What the user can read in a label."""
        return self[name].text() if self[name].isVisible() else ""

    def _reach(self, name):
        """Unfold the section that a control is in, as the user would have to."""
        for section in self.window.findChildren(ctkCollapsibleButton):
            if section.collapsed and section.isAncestorOf(self[name]):
                QtTest.QTest.mouseClick(section, QtCore.Qt.LeftButton)
        QtWidgets.QApplication.sendPostedEvents(None, QtCore.QEvent.LayoutRequest)
        assert self[name].isVisible(), f"{name} is hidden"
        assert self[name].isEnabled(), f"{name} is disabled"
        return self[name]

    def click(self, name):
        QtTest.QTest.mouseClick(self._reach(name), QtCore.Qt.LeftButton)

    def run(self, name, seconds=600):
        """Click, and wait for the work to end."""
        self.click(name)
        waitUntil(lambda: not self["cancel"].isVisible(), seconds)

    def rows(self, name):
        """The text of a table."""
        table = self[name]
        return [
            [table.item(row, column).text() for column in range(table.columnCount())] for row in range(table.rowCount())
        ]

    def clickRow(self, name, row):
        table = self._reach(name)
        table.scrollToItem(table.item(row, 0))
        middle = table.visualItemRect(table.item(row, 0)).center()
        QtTest.QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=middle)

    def pick(self, name, entry):
        """Open a menu and choose the entry whose text starts so."""
        menu = self._reach(name).findChild(QtWidgets.QComboBox) or self[name]
        index = menu.findText(entry) if menu.findText(entry) >= 0 else menu.findText(entry, QtCore.Qt.MatchStartsWith)
        assert index >= 0, f"{name} does not offer {entry}"
        menu.showPopup()
        menu.view().setCurrentIndex(menu.model().index(index, 0))
        QtTest.QTest.keyClick(menu.view(), QtCore.Qt.Key_Return)

    def type(self, name, text):
        """Replace a field's text at the keyboard."""
        line = self._reach(name).findChild(QtWidgets.QLineEdit)
        line.selectAll()
        QtTest.QTest.keyClick(line, QtCore.Qt.Key_Delete)
        QtTest.QTest.keyClicks(line, text)

    def leave(self):
        """What Slicer calls when the user goes to another module."""
        self._widget.exit()

    def cleanup(self):
        """What Slicer calls as it quits."""
        self._widget.cleanup()

    def close(self):
        self.cleanup()
        for selector in self.window.findChildren(qMRMLNodeComboBox):
            selector.currentNodeChanged.disconnect()
            selector.setMRMLScene(None)
        self._frame.close()
