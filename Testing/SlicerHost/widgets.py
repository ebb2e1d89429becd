"""The widgets of Slicer and CTK that the panel uses, made of real Qt widgets."""

from fnmatch import fnmatchcase

import slicer
from PyQt5 import QtCore, QtWidgets


def _setting(kind, name):
    return QtCore.pyqtProperty(
        kind, lambda self: self._settings[name], lambda self, value: self._settings.update({name: value})
    )


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """Empty until it is given a scene. Without `noneEnabled` it picks a node by itself, as Slicer's does.

    When its node is deleted it moves on to a neighbour, as any Qt combo box does.
    """

    currentNodeChanged = QtCore.pyqtSignal(object)
    _signatures = ("currentNodeChanged(vtkMRMLNode*)",)

    nodeTypes = _setting("QStringList", "nodeTypes")
    showChildNodeTypes = _setting(bool, "showChildNodeTypes")
    noneEnabled = _setting(bool, "noneEnabled")
    addEnabled = _setting(bool, "addEnabled")
    removeEnabled = _setting(bool, "removeEnabled")
    selectNodeUponCreation = _setting(bool, "selectNodeUponCreation")

    def __init__(self):
        super().__init__()
        switches = ("showChildNodeTypes", "addEnabled", "removeEnabled", "selectNodeUponCreation")
        self._settings = dict.fromkeys(switches, True) | {"nodeTypes": [], "noneEnabled": False}
        self._scene, self._observers, self._nodes, self._current = None, [], [], None
        self._menu = QtWidgets.QComboBox()
        self._menu.activated.connect(lambda index: self.setCurrentNode(self._nodes[index]))
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._menu)

    def setMRMLScene(self, scene):
        for observer in self._observers:
            self._scene.RemoveObserver(observer)
        events = (slicer.vtkMRMLScene.NodeAddedEvent, slicer.vtkMRMLScene.NodeRemovedEvent) if scene else ()
        self._scene, self._observers = scene, [scene.AddObserver(event, self._refill) for event in events]
        self._refill()

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        node = node if node in self._nodes else next(iter(self._nodes), None)
        self._menu.setCurrentIndex(self._nodes.index(node) if self._nodes else -1)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)

    def _refill(self, *_event):
        row = self._menu.currentIndex()
        self._nodes = [None] * self.noneEnabled + [
            node
            for kind in (self.nodeTypes if self._scene else ())
            for node in slicer.util.getNodesByClass(kind, self._scene)
            if (self.showChildNodeTypes or node.GetClassName() == kind) and not node.GetHideFromEditors()
        ]
        self._menu.clear()
        self._menu.addItems([node.GetName() if node else "None" for node in self._nodes])
        gone = self._current not in self._nodes and self._nodes
        self.setCurrentNode(self._nodes[min(row, len(self._nodes) - 1)] if gone else self._current)


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    """A title, and below it the widgets of its layout unless it is collapsed. A click on the title folds it."""

    _signatures = ()
    _TITLE = 24

    def __init__(self):
        super().__init__()
        self._collapsed = False
        self.setSizePolicy(QtWidgets.QSizePolicy.Preferred, QtWidgets.QSizePolicy.Preferred)
        self.setContentsMargins(0, self._TITLE, 0, 0)
        self.clicked.connect(lambda: self._collapse(not self._collapsed))

    def _collapse(self, collapsed):
        self._collapsed = collapsed
        self.setMinimumHeight(self._TITLE if collapsed else 0)
        self.setMaximumHeight(self._TITLE if collapsed else QtWidgets.QWIDGETSIZE_MAX)

    collapsed = QtCore.pyqtProperty(bool, lambda self: self._collapsed, _collapse)

    def sizeHint(self):
        return self.layout().totalSizeHint()

    def paintEvent(self, _event):
        option, painter = QtWidgets.QStyleOptionButton(), QtWidgets.QStylePainter(self)
        option.initFrom(self)
        option.rect.setHeight(self._TITLE)
        painter.drawControl(QtWidgets.QStyle.CE_PushButton, option)
        painter.drawText(option.rect, QtCore.Qt.AlignVCenter, f"  {'▸' if self._collapsed else '▾'}  {self.text()}")


class ctkPathLineEdit(QtWidgets.QWidget):
    """It signals a path only if that is not empty and passes the name filters, and signals when that stops being so."""

    currentPathChanged = QtCore.pyqtSignal(str)
    validInputChanged = QtCore.pyqtSignal(bool)
    _signatures = ("currentPathChanged(QString)", "validInputChanged(bool)")

    currentPath = QtCore.pyqtProperty(str, lambda self: self._line.text(), lambda self, path: self._line.setText(path))
    nameFilters = _setting("QStringList", "nameFilters")
    showHistoryButton = _setting(bool, "showHistoryButton")

    def __init__(self):
        super().__init__()
        self._settings, self._line = {"nameFilters": [], "showHistoryButton": True}, QtWidgets.QLineEdit()
        self._valid = False
        self._line.textChanged.connect(self._onText)
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._line)

    def _onText(self, text):
        wasValid = self._valid
        self._valid = any(fnmatchcase(text, pattern) for pattern in self.nameFilters or ["?*"])
        if self._valid:
            self.currentPathChanged.emit(text)
        if self._valid != wasValid:
            self.validInputChanged.emit(self._valid)
