"""What a registration and a change have in common in the scene: a report, nodes by role, and a folder."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import slicer
from slicer.i18n import tr as _

from cictm.qc.schema import ChangeReport, RegistrationReport
from CICTMRegistrationLib.Scene.Images import addNode
from CICTMRegistrationLib.Tasks import UserError

Report = TypeVar("Report", RegistrationReport, ChangeReport)
AnyResult = TypeVar("AnyResult", bound="Result")


class Result(Generic[Report]):
    """One run's result. Its `anchor`, a table, holds the report and refers to the other nodes, so a scene saves all."""

    REPORT_ATTRIBUTE: ClassVar[str]  # of the anchor: the library's report, as JSON
    _anchorRole = "table"

    def __init__(self, anchor: Any) -> None:
        self.anchor = anchor
        self.report: Report = json.loads(anchor.GetAttribute(self.REPORT_ATTRIBUTE))

    @classmethod
    def all(cls: type[AnyResult]) -> list[AnyResult]:
        """The scene's results of this kind, oldest first."""
        nodes = slicer.util.getNodesByClass("vtkMRMLStorableNode")
        found = [cls(node) for node in nodes if node.GetAttribute(cls.REPORT_ATTRIBUTE)]
        return [result for result in found if result._isUsable()]

    @property
    def title(self) -> str:
        """The name of its folder in the Data module."""
        return _hierarchy().GetItemName(self._folder())

    def node(self, role: str) -> Any:
        """The node in a role, such as fixed, warped or log_jacobian; None if it was deleted or never made."""
        return self.anchor if role == self._anchorRole else self.anchor.GetNodeReference(_referenceRole(role))

    def _isUsable(self) -> bool:
        """False for a clone of an anchor, which has its attributes but refers to nothing."""
        raise NotImplementedError

    def _startFolder(self, title: str, inputs: dict[str, Any]) -> None:
        """Refer to the `inputs`, by role, that are still in the scene. File the anchor under the first one's study."""
        present = {role: node for role, node in inputs.items() if node and slicer.mrmlScene.IsNodePresent(node)}
        for role, node in present.items():
            self.anchor.SetNodeReferenceID(_referenceRole(role), node.GetID())
        hierarchy = _hierarchy()
        study = _studyOf([node for node in present.values() if node.IsA("vtkMRMLVolumeNode")])
        hierarchy.CreateItem(hierarchy.CreateFolderItem(study, hierarchy.GenerateUniqueItemName(title)), self.anchor)

    def _adopt(self, node: Any, role: str | None) -> None:
        _hierarchy().CreateItem(self._folder(), node)
        if role is not None:
            self.anchor.SetNodeReferenceID(_referenceRole(role), node.GetID())

    def _folder(self) -> int:
        return _hierarchy().GetItemParent(_hierarchy().GetItemByDataNode(self.anchor))


def addTable(name: str, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Any:
    """A locked table node of text."""
    table = addNode("vtkMRMLTableNode", name)
    for title, cells in zip(titles, zip(*rows, strict=True), strict=True):
        column = table.AddColumn()
        column.SetName(title)
        column.SetNumberOfValues(len(cells))
        for row, cell in enumerate(cells):
            column.SetValue(row, cell)
    table.SetUseColumnTitleAsColumnHeader(True)
    table.SetLocked(True)
    return table


def underTransformError() -> UserError:
    """The error for a view whose volumes would not be drawn where they were made."""
    return UserError(_("A volume of this view has been put under a transform. Take it out in the Data module."))


def _referenceRole(role: str) -> str:
    """The stored name under which an anchor refers to a node: `log_jacobian` is CICTM.logJacobian."""
    first, *others = role.split("_")
    return f"CICTM.{first}{''.join(map(str.title, others))}"


def _studyOf(scans: list[Any]) -> int:
    """The item of the study, or else the patient, of the first scan that has one."""
    hierarchy = _hierarchy()
    for item in filter(None, map(hierarchy.GetItemByDataNode, scans)):
        for level in ("Study", "Patient"):
            if ancestor := hierarchy.GetItemAncestorAtLevel(item, level):
                return ancestor
    return hierarchy.GetSceneItemID()


def _hierarchy() -> Any:
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
