"""Two arrangements of slice views. Slicer learns them at its start, because a saved scene holds only their numbers."""

from typing import Any
from xml.sax.saxutils import escape

import slicer
from slicer.i18n import tr as _

SIDE_BY_SIDE, TWO_SCANS = 24_731, 24_732
COLUMNS = ("moving", "fixed", "warped", "log_jacobian", "displacement")
PLANES = ("Axial", "Coronal", "Sagittal")
_BEFORE = "CICTM.LayoutBefore"


def register() -> None:
    """Tell the scene's layout node, unless it knows already or Slicer runs without a window."""
    if slicer.app.layoutManager() is None:
        return
    titles = (_("Moving"), _("Fixed"), _("Warped"), _("Log-Jacobian"), _("Displacement"))
    columns = [_view(column, title, "Axial", SIDE_BY_SIDE) for column, title in zip(COLUMNS, titles, strict=True)]
    rows = [
        _layout("horizontal", [_view(role + plane, title, plane, TWO_SCANS + row) for plane in PLANES])
        for row, (role, title) in enumerate(zip(COLUMNS[:2], titles, strict=False))
    ]
    node = _layoutNode()
    for number, description in ((SIDE_BY_SIDE, _layout("horizontal", columns)), (TWO_SCANS, _layout("vertical", rows))):
        if node.AddLayoutDescription(number, description) and node.GetViewArrangement() == number:
            node.SetViewArrangement(number)  # Slicer was closed in this layout, and has started with an empty one


def enter(layout: int) -> None:
    """Switch to one of the two."""
    register()
    node = _layoutNode()
    if node.GetViewArrangement() not in (SIDE_BY_SIDE, TWO_SCANS):
        node.SetAttribute(_BEFORE, str(node.GetViewArrangement()))
    if node.GetViewArrangement() != layout:
        node.SetViewArrangement(layout)


def leave() -> bool:
    """Go back to the user's own layout, or to four views if that has no slices. Tells whether anything changed."""
    node = _layoutNode()
    before = node.GetViewArrangement()
    if before in (SIDE_BY_SIDE, TWO_SCANS):
        node.SetViewArrangement(int(node.GetAttribute(_BEFORE) or node.SlicerLayoutFourUpView))
    if "vtkMRMLSliceNode" not in node.GetCurrentLayoutDescription():
        node.SetViewArrangement(node.SlicerLayoutFourUpView)
    return node.GetViewArrangement() != before


def view(name: str) -> Any:
    """The slice logic of a view in the layout just entered: one of `COLUMNS`, or a role and one of `PLANES`."""
    return slicer.app.layoutManager().sliceWidget(f"CICTM_{name}").sliceLogic()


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
