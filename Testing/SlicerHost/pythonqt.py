"""The `qt` module: PyQt5 objects seen through PythonQt's rules."""

from types import ModuleType, SimpleNamespace

from PyQt5 import QtCore, QtGui, QtWidgets

WIDGETS = (
    "QCheckBox",
    "QComboBox",
    "QDoubleSpinBox",
    "QFormLayout",
    "QGridLayout",
    "QGroupBox",
    "QHBoxLayout",
    "QLabel",
    "QProgressBar",
    "QPushButton",
    "QSlider",
    "QTableWidget",
    "QVBoxLayout",
    "QWidget",
)


class Strict:
    """Properties hide getters, arguments are positional, attributes cannot be added, and signals go by signature."""

    def __init__(self, target):
        object.__setattr__(self, "_target", target)

    def _property(self, name):
        if not isinstance(self._target, QtCore.QObject):
            return None
        meta = self._target.metaObject()
        index = meta.indexOfProperty(name)
        return meta.property(index) if index >= 0 else None

    def __getattr__(self, name):
        if found := self._property(name):
            return found.read(self._target)
        member = getattr(self._target, name)
        if name.startswith("_") or isinstance(member, QtCore.pyqtBoundSignal):
            raise AttributeError(name)
        return lambda *arguments: wrap(member(*map(unwrap, arguments)))

    def __setattr__(self, name, value):
        found = self._property(name)
        if found is None or not found.write(self._target, unwrap(value)):
            raise AttributeError(f"{name} cannot be set to {value!r}")

    def connect(self, signature, callback, /):
        """PythonQt only prints a message for an unknown signature. Here it raises."""
        signal = getattr(self._target, signature.partition("(")[0])
        declared = getattr(self._target, "_signatures", ())
        if signature not in declared and signal.signal[1:] != signature:
            raise AttributeError(f"no signal {signature}")
        signal.connect(callback)


def wrap(value):
    return Strict(value) if isinstance(value, QtCore.QObject) else value


def unwrap(value):
    return value._target if isinstance(value, Strict) else value


def constructor(kind, *members):
    """A class as PythonQt offers it, with only these constants and static functions."""

    def construct(*arguments):
        return Strict(kind(*map(unwrap, arguments)))

    vars(construct).update(vars(_constants(kind, *members)))
    return construct


def _constants(owner, *names):
    return SimpleNamespace(**{name: getattr(owner, name) for name in names})


def qtModule():
    qt = ModuleType("qt")
    vars(qt).update({name: constructor(getattr(QtWidgets, name)) for name in WIDGETS})
    qt.QFont = constructor(QtGui.QFont)
    qt.QTableWidgetItem = constructor(QtWidgets.QTableWidgetItem)
    qt.QTimer = constructor(QtCore.QTimer, "singleShot")
    qt.QComboBox = constructor(QtWidgets.QComboBox, "AdjustToMinimumContentsLengthWithIcon")
    qt.QAbstractItemView = _constants(QtWidgets.QAbstractItemView, "NoEditTriggers", "SelectRows", "SingleSelection")
    qt.QFileDialog = _constants(QtWidgets.QFileDialog, "getExistingDirectory")
    qt.QMessageBox = _constants(QtWidgets.QMessageBox, "Question", "Ok", "Cancel")
    qt.Qt = _constants(QtCore.Qt, "Horizontal", "PlainText", "TextSelectableByMouse")
    return qt
