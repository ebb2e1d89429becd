"""Which volumes are a study's template. Its NIfTI header says so, but Slicer keeps none of that in the node."""

from typing import Any

import vtk

_INTENT_NAME = "CICTM average"  # as in cictm.io.nifti, which cannot be imported without torch
_ATTRIBUTE = "CICTM.StudyTemplate"


def isMarked(volume: Any) -> bool:
    """Whether a volume was loaded from a template's file, or is a copy of one that was `remember`ed."""
    if volume.GetAttribute(_ATTRIBUTE):
        return True
    storage = volume.GetStorageNode()
    if storage is None or not storage.GetFileName():
        return False
    path = storage.GetFullNameFromFileName()
    reader = vtk.vtkNIFTIImageReader()
    if not reader.CanReadFile(path):
        return False
    reader.SetFileName(path)
    reader.UpdateInformation()
    return reader.GetNIFTIHeader().GetIntentName() == _INTENT_NAME


def remember(volume: Any) -> None:
    """Keep a template's mark in its node, because a saved scene holds the voxels under a new header."""
    if isMarked(volume):
        volume.SetAttribute(_ATTRIBUTE, "yes")
