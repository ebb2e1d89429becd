"""The bundled scans as nodes."""

from pathlib import Path
from typing import Any

import slicer

from cictm import resources
from CICTMRegistrationLib.Scene.Images import addNode

_ATTRIBUTE = "CICTM.Demo"


def template() -> Any:
    """The MNI152 brain, which is added to the scene unless it is in it."""
    return _volume(resources.TEMPLATE, white=280)


def head() -> Any:
    """Colin27, an unstripped head, which is added to the scene unless it is in it."""
    return _volume(resources.DEMO_SCAN, white=145)


def isTemplate(volume: Any) -> bool:
    """Whether a volume is the MNI152 brain, or a copy of it."""
    return volume.GetAttribute(_ATTRIBUTE) == resources.TEMPLATE_NAME


def _volume(path: Path, white: float) -> Any:
    name = path.name.removesuffix(".nii.gz")
    for volume in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"):
        # A copy keeps the attribute, but not the name.
        if volume.GetAttribute(_ATTRIBUTE) == name == volume.GetName():
            return volume
    reader = slicer.vtkMRMLVolumeArchetypeStorageNode()  # never in the scene, so Save cannot overwrite the file
    reader.SetFileName(str(path))
    volume = addNode("vtkMRMLScalarVolumeNode", name)
    reader.ReadData(volume)
    volume.StorableModified()
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().AutoWindowLevelOff()
    volume.GetDisplayNode().SetWindowLevelMinMax(0, white)
    volume.SetAttribute(_ATTRIBUTE, name)
    return volume
