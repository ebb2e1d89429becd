"""Each result's folder in the Data module. It is found through the result's anchor node."""

from typing import Any

import slicer


def start(title: str, anchor: Any, scans: list[Any]) -> None:
    """A new folder, under the study or else the patient of the first scan that has one."""
    hierarchy = _hierarchy()
    hierarchy.CreateItem(hierarchy.CreateFolderItem(_studyOf(scans), hierarchy.GenerateUniqueItemName(title)), anchor)


def join(anchor: Any, node: Any) -> None:
    """Put a node into it."""
    _hierarchy().CreateItem(_folderOf(anchor), node)


def titleOf(anchor: Any) -> str:
    """Its name."""
    return _hierarchy().GetItemName(_folderOf(anchor))


def _folderOf(anchor: Any) -> int:
    return _hierarchy().GetItemParent(_hierarchy().GetItemByDataNode(anchor))


def _studyOf(scans: list[Any]) -> int:
    hierarchy = _hierarchy()
    for item in filter(None, map(hierarchy.GetItemByDataNode, scans)):
        for level in ("Study", "Patient"):
            if ancestor := hierarchy.GetItemAncestorAtLevel(item, level):
                return ancestor
    return hierarchy.GetSceneItemID()


def _hierarchy() -> Any:
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
