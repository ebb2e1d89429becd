"""A node's space, as far as the scene and its file tell: which scan it lies on, and whether that is a template."""

from typing import Any

import numpy as np
import vtk

from cictm.geometry.grid import AVERAGE, MNI152, SCANNER, Grid, XformCodes
from cictm.resources import TEMPLATE
from CICTMRegistrationLib.Scene import Samples
from CICTMRegistrationLib.Scene.Images import footprint, hasFootprint, imageOf

_LIES_ON = "CICTM.liesOn"
_STUDY_TEMPLATE = "CICTM.StudyTemplate"


def mark(node: Any, scan: Any) -> None:
    """Record that CICTM has made a node in a scan's space."""
    node.SetNodeReferenceID(_LIES_ON, scan.GetID())


def madeFor(node: Any) -> Any:
    """The scan in whose space CICTM made this node, or the volume that it was drawn on; otherwise None."""
    source = _sourceOf(node)
    return node.GetNodeReference(_LIES_ON) or (source and source.GetNodeReference(_LIES_ON))


def liesOn(node: Any, scan: Any, other: Any) -> bool:
    """Whether a node belongs to `scan` and not to `other`, by where it came from or else by its grid."""
    source = _sourceOf(node)
    if source is other or source is scan:
        return source is scan
    if home := madeFor(node):
        return home is scan
    return source is not None and _sameGrid(source, scan) and not _sameGrid(source, other)


def isStudyTemplate(volume: Any) -> bool:
    """Whether a volume was loaded from a study template's file, or is a copy of one that was remembered."""
    if volume.GetAttribute(_STUDY_TEMPLATE):
        return True
    header = _niftiHeader(_fileOf(volume))
    return header is not None and header.GetIntentName() == AVERAGE


def rememberStudyTemplate(volume: Any) -> None:
    """Keep a study template's mark in its node, because a saved scene holds the voxels under a new header."""
    if isStudyTemplate(volume):
        volume.SetAttribute(_STUDY_TEMPLATE, "yes")


def xformCodes(volume: Any, inWorld: Grid) -> XformCodes:
    """The NIfTI codes of a volume's space, which Slicer does not keep: its file's, while it lies where that put it."""
    isMni152 = Samples.isTemplate(volume)
    header = _niftiHeader(str(TEMPLATE) if isMni152 else _fileOf(volume))
    if header is None or not header.GetSFormCode():
        return SCANNER
    sform = np.array([header.GetSRowX(), header.GetSRowY(), header.GetSRowZ(), (0, 0, 0, 1)])
    if not hasFootprint(inWorld, footprint(Grid(tuple(map(header.GetDim, (3, 2, 1))), sform))):
        return SCANNER
    return MNI152 if isMni152 else XformCodes(header.GetSFormCode(), header.GetQFormCode() or header.GetSFormCode())


def _fileOf(volume: Any) -> str | None:
    storage = volume.GetStorageNode()
    return storage.GetFullNameFromFileName() if storage and storage.GetFileName() else None


def _niftiHeader(path: str | None) -> Any:
    reader = vtk.vtkNIFTIImageReader()
    if path is None or not reader.CanReadFile(path):
        return None
    reader.SetFileName(path)
    reader.UpdateInformation()
    return reader.GetNIFTIHeader()


def _sourceOf(node: Any) -> Any:
    """A volume itself, or the one that a segmentation was drawn on."""
    if node.IsA("vtkMRMLSegmentationNode"):
        return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
    return node if node.IsA("vtkMRMLVolumeNode") else None


def _sameGrid(first: Any, second: Any) -> bool:
    if not (second and first.GetImageData() and second.GetImageData()):
        return False
    return hasFootprint(imageOf(first).grid, footprint(imageOf(second).grid))
