"""The kinds of widget that the panel is made of. Each has an object name, by which scripts and tests find it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ctk
import qt
import slicer


class Choice(NamedTuple):
    """A widget that holds a value, the signal of a change, and how to get and set the value."""

    widget: Any
    signal: str
    read: Callable[[], Any]
    write: Callable[[Any], None]


def named(widget: Any, name: str, toolTip: str = "") -> Any:
    """Give a widget its name and tool tip, and give it back."""
    widget.objectName = name
    widget.toolTip = toolTip
    return widget


def label(name: str, text: str = "") -> Any:
    """Wrapped, selectable and always plain text: Qt would otherwise read a node's name as HTML."""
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


def row(*widgets: Any) -> Any:
    """Widgets side by side, as one widget."""
    holder = qt.QWidget()
    layout = qt.QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def folded(name: str, title: str) -> tuple[Any, Any]:
    """A section that starts folded away, and the form inside it."""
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
    return Choice(widget, "currentNodeChanged(vtkMRMLNode*)", widget.currentNode, widget.setCurrentNode)


def menuChoice(name: str, toolTip: str, entries: dict[str, str]) -> Choice:
    """A choice among the keys of `entries`, which shows their values. An unknown key means the first."""
    widget, keys = named(qt.QComboBox(), name, toolTip), list(entries)
    widget.addItems(list(entries.values()))
    return Choice(
        widget,
        "currentIndexChanged(int)",
        lambda: keys[widget.currentIndex],
        lambda key: widget.setCurrentIndex(keys.index(key) if key in keys else 0),
    )


def propertyChoice(widget: Any, name: str, signal: str) -> Choice:
    """A widget whose value is its property `name`."""
    return Choice(widget, signal, lambda: getattr(widget, name), lambda value: setattr(widget, name, value))
