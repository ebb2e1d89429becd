"""The stand-ins are strict, and offer nothing that desktop Slicer lacks."""

import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import slicer
from PyQt5 import QtCore, QtWidgets

from SlicerHost import application, pythonqt, widgets
from SlicerHost.desktop import SUBMODULES
from SlicerHost.installers import Installers

PROJECT = Path(__file__).resolve().parents[2]
INDEX = PROJECT / "Testing/SlicerHost/slicer_api.txt"


class Index:
    """Names and signatures from Slicer's sources: classes with members by kind, and modules with functions."""

    def __init__(self, text):
        self.bases, self.lines = {}, defaultdict(list)
        for line in text.splitlines():
            if line.startswith(("class ", "module ")):
                _, owner, *bases = line.replace(":", " ").split()
                self.bases[owner] = bases
            elif line.startswith("  "):
                self.lines[owner].append(line.strip())

    def members(self, owner, kind):
        own = {name for line in self.lines[owner] if line.startswith(f"{kind}:") for name in line.split()[1:]}
        return own.union(*(self.members(base, kind) for base in self.bases.get(owner, ())))

    def parameters(self, module, function):
        (line,) = (line for line in self.lines[module] if line.startswith(f"{function}("))
        return re.findall(r"[(,] ?\**(\w+)", line)


@pytest.fixture(scope="module")
def index():
    return Index(INDEX.read_text(encoding="utf-8"))


def public(kind):
    return {name: member for name, member in vars(kind).items() if not name.startswith("_")}


@pytest.mark.parametrize(
    "misuse",
    [
        lambda qt: qt.QLabel().text(),
        lambda qt: qt.QLabel().noSuchMethod,
        lambda qt: qt.QLabel(text="keyword"),
        lambda qt: setattr(qt.QLabel(), "tag", 1),
        lambda qt: qt.QPushButton().connect("clicked(int)", print),
        lambda qt: qt.QtWidgets,
        lambda qt: slicer.qMRMLNodeComboBox().setNodeTypes([]),
        lambda qt: slicer.app.noSuchProperty,
        lambda qt: qt.QComboBox.NoSuchConstant,
        lambda qt: sys.modules["ctk"].ctkNoSuchWidget,
        lambda qt: sys.modules["ctk"].ctkCollapsibleButton().setCollapsed(True),
        lambda qt: sys.modules["ctk"].ctkPathLineEdit().connect("currentPathChanged(int)", print),
    ],
)
def test_what_would_break_in_slicer_raises(misuse):
    import qt

    with pytest.raises((AttributeError, TypeError)):
        misuse(qt)


def test_exceptions_in_qt_and_vtk_callbacks_are_noticed(escaped):
    button, node = QtWidgets.QPushButton(), slicer.vtkMRMLScalarVolumeNode()
    button.clicked.connect(lambda: 1 / 0)
    node.AddObserver("ModifiedEvent", lambda *_: {}["absent"])
    button.click()
    node.Modified()
    assert [type(error) for error in escaped] == [ZeroDivisionError, KeyError]
    escaped.clear()


def test_a_restart_forgets_what_an_opened_scene_did_to_the_views(desktop, tmp_path):
    desktop.openScene(Path(__file__).with_name("scene-format-1.mrb"), tmp_path)
    assert [view.node.GetLayoutLabel() for view in desktop.views] == ["", "", ""]
    desktop.restart()
    assert [view.node.GetLayoutLabel() for view in desktop.views] == ["R", "G", "Y"]


def test_slicers_and_ctks_classes_offer_only_real_members(index):
    kinds = [kind for name, kind in (public(application) | public(widgets)).items() if name.startswith(("q", "ctk"))]
    assert len(kinds) > 5
    inherited = {
        "applicationName",
        "connect",
        "exit",
    }  # from QObject and QCoreApplication, whose methods are not listed
    for kind in kinds:
        assert kind.__name__ in index.bases
        assert set(getattr(kind, "_signatures", ())) <= index.members(kind.__name__, "signals")
        for name, member in public(kind).items():
            if not isinstance(member, QtCore.pyqtSignal) and name not in ("paintEvent", "sizeHint"):  # Qt calls these
                listed = index.members(kind.__name__, "methods" if inspect.isfunction(member) else "properties")
                assert name in listed | inherited, f"{kind.__name__}.{name}"
    assert set(slicer.app._slots) <= index.members("qSlicerApplication", "signals")


def test_qt_widgets_have_the_properties_that_they_have_in_slicer(index):
    for name in pythonqt.WIDGETS:
        meta = getattr(QtWidgets, name).staticMetaObject
        while meta.className() not in index.bases:
            meta = meta.superClass()
        own = {meta.property(number).name() for number in range(meta.propertyOffset(), meta.propertyCount())}
        assert own <= index.members(meta.className(), "properties"), name


def test_python_stand_ins_take_only_real_parameters(index):
    modules = {f"slicer.{name}": members for name, members in SUBMODULES.items()}
    modules |= {name: public(module).values() for name, module in Installers({}, {}).modules.items()}
    for module, members in modules.items():
        for member in members:
            for function in filter(inspect.isfunction, [member, *vars(member).values()]):
                name = member.__name__ if function is member else f"{member.__name__}.{function.__name__}"
                assert set(inspect.signature(function).parameters) <= set(index.parameters(module, name)), name


def test_the_module_uses_only_utilities_that_desktop_slicer_has(index):
    source = "".join(path.read_text(encoding="utf-8") for path in (PROJECT / "CICTMRegistration").rglob("*.py"))
    used = set(re.findall(r"slicer\.util\.(\w+)", source))
    assert "launchConsoleProcess" in used
    assert used <= {line.partition("(")[0] for line in index.lines["slicer.util"]}
