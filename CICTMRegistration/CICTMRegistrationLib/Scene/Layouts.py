"""Two arrangements of slice views. Slicer learns them at its start, because a saved scene holds only their numbers."""

from typing import Any
from xml.sax.saxutils import escape

import slicer
from slicer.i18n import tr as _

SIDE_BY_SIDE = 24_731
TWO_SCANS = 24_732
COLUMNS = ("moving", "fixed", "warped", "log_jacobian", "displacement")
PLANES = ("Axial", "Coronal", "Sagittal")
_BEFORE = "CICTM.LayoutBefore"
_ACTIVE = "CICTM.ActiveVolume"  # the ID of the volume that Slicer had last put in every view
_AFTER_THE_VIEWS = -100.0  # a priority among the scene's observers


def start() -> None:
    """Register both layouts as Slicer starts, and leave them whenever their titles would name the wrong scans.

    Slicer itself keeps a layout when it is quit, when the scene is closed, and when it puts a new volume in every view.
    """
    if slicer.app.layoutManager() is None:
        return
    _register()
    _giveBack()
    scene = slicer.mrmlScene
    _selectionNode().AddObserver("ModifiedEvent", _onSelection)
    scene.AddObserver(scene.StartCloseEvent, _giveBack)
    scene.AddObserver(scene.EndBatchProcessEvent, _onSceneLoaded, _AFTER_THE_VIEWS)


def enter(layout: int) -> None:
    """Switch to `SIDE_BY_SIDE` or `TWO_SCANS`, and remember the user's own layout."""
    _register()
    node = _layoutNode()
    if not _isEntered():
        node.SetAttribute(_BEFORE, str(node.GetViewArrangement()))
    node.SetAttribute(_ACTIVE, _selectionNode().GetActiveVolumeID())
    _arrange(layout)


def leave() -> bool:
    """Go back to the user's own layout, and make sure that it shows slices. Tells whether anything changed."""
    node = _layoutNode()
    before = node.GetViewArrangement(), _maximised()
    _giveBack()
    if "vtkMRMLSliceNode" not in node.GetCurrentLayoutDescription():
        _arrange(node.SlicerLayoutFourUpView)
    elif not all(each.IsA("vtkMRMLSliceNode") for each in _maximised()):
        _arrange(node.GetViewArrangement())
    return (node.GetViewArrangement(), _maximised()) != before


def view(name: str) -> Any:
    """The slice logic of a view in the layout just entered: one of `COLUMNS`, or a role and one of `PLANES`."""
    return slicer.app.layoutManager().sliceWidget(f"CICTM_{name}").sliceLogic()


def refreshLegends() -> None:
    """Make each view draw the legends of its layers, even those that are older than the view.

    Slicer does so only for a change of layer in a view's own menus, which it knows by the flag. Starting a real
    interaction would also copy the layer to all linked views.
    """
    for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        flags = layers.GetInteractionFlags()
        layers.SetInteractionFlags(layers.ForegroundVolumeFlag)
        layers.Modified()
        layers.SetInteractionFlags(flags)


def _register() -> None:
    """Describe both layouts to the scene's layout node, unless it knows them already."""
    titles = (_("Moving"), _("Fixed"), _("Warped"), _("Log-Jacobian"), _("Displacement"))
    columns = [_view(column, title, "Axial", SIDE_BY_SIDE) for column, title in zip(COLUMNS, titles, strict=True)]
    rows = [
        _layout("horizontal", [_view(role + plane, title, plane, TWO_SCANS + row) for plane in PLANES])
        for row, (role, title) in enumerate(zip(COLUMNS[:2], titles, strict=False))
    ]
    _layoutNode().AddLayoutDescription(SIDE_BY_SIDE, _layout("horizontal", columns))
    _layoutNode().AddLayoutDescription(TWO_SCANS, _layout("vertical", rows))


def _isEntered() -> bool:
    """Whether one of the two is on screen. There is no window while Slicer quits."""
    return slicer.app.layoutManager() is not None and _layoutNode().GetViewArrangement() in (SIDE_BY_SIDE, TWO_SCANS)


def _giveBack(*_event: Any) -> None:
    if _isEntered():
        node = _layoutNode()
        _arrange(int(node.GetAttribute(_BEFORE) or node.SlicerLayoutFourUpView))


def _onSceneLoaded(*_event: Any) -> None:
    if _isEntered():
        _layoutNode().SetAttribute(_ACTIVE, _selectionNode().GetActiveVolumeID())
        refreshLegends()


def _onSelection(selection: Any, _event: str) -> None:
    if slicer.mrmlScene.IsBatchProcessing() or not _isEntered():
        return
    if selection.GetActiveVolumeID() not in (None, _layoutNode().GetAttribute(_ACTIVE)):
        _giveBack()


def _arrange(layout: int) -> None:
    """Show a whole layout, with its views sized at once. Left to Qt, that comes later and crops what was fitted."""
    node = _layoutNode()
    node.RemoveAllMaximizedViewNodes()
    if node.GetViewArrangement() != layout:
        node.SetViewArrangement(layout)
    if (qtLayout := slicer.app.layoutManager().viewport().layout()) is not None:  # it has none while a scene closes
        qtLayout.activate()


def _maximised() -> list[Any]:
    node = _layoutNode()
    return [node.GetMaximizedViewNode(index) for index in range(node.GetNumberOfMaximizedViewNodes())]


def _selectionNode() -> Any:
    return slicer.mrmlScene.GetSingletonNode("Singleton", "vtkMRMLSelectionNode")


def _layoutNode() -> Any:
    return slicer.app.layoutManager().layoutLogic().GetLayoutNode()


def _layout(direction: str, items: list[str]) -> str:
    return f'<layout type="{direction}">{"".join(f"<item>{item}</item>" for item in items)}</layout>'


def _view(name: str, title: str, plane: str, group: int) -> str:
    settings = {"orientation": plane, "viewlabel": escape(title), "viewcolor": "#C8C8C8", "viewgroup": group}
    properties = "".join(
        f'<property name="{key}" action="default">{value}</property>' for key, value in settings.items()
    )
    return f'<view class="vtkMRMLSliceNode" singletontag="CICTM_{name}">{properties}</view>'
