"""The kinds of widget that the panel is made of. Each has an object name, by which scripts and tests find it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ctk
import qt
import slicer
from slicer.i18n import tr as _


class Choice(NamedTuple):
    """A widget that holds a value, the signals of a change, and how to get and set the value."""

    widget: Any
    signals: Sequence[str]
    read: Callable[[], Any]
    write: Callable[[Any], None]


def named(widget: Any, name: str, toolTip: str = "") -> Any:
    """Give a widget its name and tool tip, and give it back."""
    widget.objectName = name
    widget.toolTip = toolTip
    return widget


def label(name: str, text: str = "") -> Any:
    """A label that wraps, can be selected, and is plain text: Qt would otherwise read a node's name as HTML."""
    widget = named(qt.QLabel(), name)
    widget.textFormat = qt.Qt.PlainText
    widget.wordWrap = True
    widget.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    say(widget, text)
    return widget


def say(widget: Any, text: str) -> None:
    """Set a label's text. An empty label takes no room."""
    widget.text = text
    if widget.parentWidget() is not None or not text:  # showing a widget without a parent would open a window
        widget.visible = bool(text)


def button(name: str, text: str, toolTip: str, onClick: Callable[[], None]) -> Any:
    """A push button."""
    widget = named(qt.QPushButton(text), name, toolTip)
    widget.connect("clicked(bool)", lambda _checked: onClick())
    return widget


def table(name: str, toolTip: str, titles: Sequence[str], height: int) -> Any:
    """A table of text that cannot be edited, `height` pixels high."""
    widget = named(qt.QTableWidget(), name, toolTip)
    widget.columnCount = len(titles)
    widget.setHorizontalHeaderLabels(list(titles))
    widget.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
    widget.selectionBehavior = qt.QAbstractItemView.SelectRows
    widget.selectionMode = qt.QAbstractItemView.SingleSelection
    widget.horizontalHeader().stretchLastSection = True
    widget.verticalHeader().visible = False
    widget.verticalHeader().defaultSectionSize = 22
    widget.minimumHeight = widget.maximumHeight = height
    return widget


def fill(widget: Any, rows: Sequence[Sequence[str]]) -> None:
    """Set the rows of a `table`. Without any it takes no room."""
    widget.visible = bool(rows)
    widget.rowCount = len(rows)
    for index, cells in enumerate(rows):
        for column, text in enumerate(cells):
            widget.setItem(index, column, qt.QTableWidgetItem(text))
    widget.resizeColumnToContents(0)


def opacitySlider(name: str) -> Any:
    """A slider for the upper layer's opacity, from 0 to 100."""
    slider = named(qt.QSlider(qt.Qt.Horizontal), name, _("How strongly the upper layer is drawn."))
    slider.maximum = 100
    slider.value = 60
    return slider


def stack(*widgets: Any) -> Any:
    """Widgets one below the other, as one widget."""
    return _holding(qt.QVBoxLayout, widgets)


def row(*widgets: Any) -> Any:
    """Widgets side by side, as one widget."""
    return _holding(qt.QHBoxLayout, widgets)


def _holding(kindOfLayout: Any, widgets: Sequence[Any]) -> Any:
    holder = qt.QWidget()
    layout = kindOfLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def collapsed(name: str, title: str) -> tuple[Any, Any]:
    """A section that starts collapsed, and the form inside it."""
    section = named(ctk.ctkCollapsibleButton(), name)
    section.text = title
    section.collapsed = True
    return section, qt.QFormLayout(section)


def nodeChoice(name: str, toolTip: str, kinds: Sequence[str], subclasses: bool = False) -> Choice:
    """A choice among the scene's nodes. It starts empty, so that none is chosen by accident."""
    widget = named(slicer.qMRMLNodeComboBox(), name, toolTip)
    widget.nodeTypes = list(kinds)
    widget.showChildNodeTypes = subclasses
    widget.noneEnabled = True
    widget.addEnabled = False
    widget.removeEnabled = False
    widget.selectNodeUponCreation = False
    widget.setMRMLScene(slicer.mrmlScene)
    return Choice(widget, ["currentNodeChanged(vtkMRMLNode*)"], widget.currentNode, widget.setCurrentNode)


def menuChoice(name: str, toolTip: str, entries: dict[str, str]) -> Choice:
    """A choice among the keys of `entries`, which shows their values. An unknown key means the first."""
    keys = list(entries)
    widget = named(qt.QComboBox(), name, toolTip)
    widget.addItems(list(entries.values()))
    return Choice(
        widget,
        ["currentIndexChanged(int)"],
        lambda: keys[widget.currentIndex],
        lambda key: widget.setCurrentIndex(keys.index(key) if key in keys else 0),
    )


def pathChoice(name: str, toolTip: str) -> Choice:
    """A file's path, or any other text. It has no name filter, since CTK signals only text that its filter accepts."""
    widget = named(ctk.ctkPathLineEdit(), name, toolTip)
    widget.showHistoryButton = False
    # Only the second signal tells that the text was cleared.
    return propertyChoice(widget, "currentPath", "currentPathChanged(QString)", "validInputChanged(bool)")


def propertyChoice(widget: Any, name: str, *signals: str) -> Choice:
    """A widget whose value is its property `name`."""
    return Choice(widget, signals, lambda: getattr(widget, name), lambda value: setattr(widget, name, value))
