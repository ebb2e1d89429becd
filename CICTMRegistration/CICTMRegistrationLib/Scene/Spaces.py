"""Which scan a node lies on, as far as the scene tells. What is taken for the other scan's lands in the wrong place."""

from typing import Any

import numpy as np

from CICTMRegistrationLib.Scene.Images import imageOf

_LIES_ON = "CICTM.liesOn"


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


def _sourceOf(node: Any) -> Any:
    """A volume itself, or the one that a segmentation was drawn on."""
    if node.IsA("vtkMRMLSegmentationNode"):
        return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
    return node if node.IsA("vtkMRMLVolumeNode") else None


def _sameGrid(first: Any, second: Any) -> bool:
    if not (second and first.GetImageData() and second.GetImageData()):
        return False
    ours, theirs = (imageOf(volume).grid.footprint() for volume in (first, second))
    return np.allclose(ours, theirs, rtol=0, atol=0.01)
