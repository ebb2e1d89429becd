"""Nodes that are drawn over a scan, with their colours and legends. Maps are NaN where they are to stay clear."""

import colorsys
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from cictm.reporting import colours
from CICTMRegistrationLib.Scene.Images import Image, addVolume
from CICTMRegistrationLib.Scene.Transforms import addTransform

_SCALES: dict[str, Sequence[colours.Colour]] = {
    "displacement": colours.DISPLACEMENT,
    "log-Jacobian": colours.LOG_JACOBIAN,
    "mismatch": colours.MISMATCH,
    "difference": colours.DIFFERENCE,
}
_HUGE = 1000  # beyond any map's values
_MISMATCH_PCT = (8, 20)  # two scans of one person stay below the first; unmatched ventricles reach the second


def brainRange(scan: Image, registered: Image) -> tuple[float, float]:
    """The dark and the bright intensity of a scan, where a map on the same grid is not NaN."""
    sparse = (slice(None, None, 3),) * 3
    values = scan.voxels[sparse][np.isfinite(registered.voxels[sparse])]
    values = values[np.isfinite(values)]
    dark, bright = map(float, np.percentile(values, (0.5, 95))) if values.size else (0.0, 0.0)
    return dark, bright if bright > dark else dark + 1


def addScan(name: str, image: Image, registered: Image, fixed: Image, fixedWindow: tuple[float, float] | None) -> Any:
    """A scan on the fixed grid. Its brain is drawn as bright as the fixed scan's, so that only shapes differ."""
    window = None
    if fixedWindow is not None:
        dark, bright = brainRange(image, registered)
        fixedDark, fixedBright = brainRange(fixed, registered)
        black, white = dark + (np.array(fixedWindow) - fixedDark) * (bright - dark) / (fixedBright - fixedDark)
        window = max(black, min(dark, 0)), white  # the 0 beyond the moving scan stays black
    return addVolume(image, name, window=window)


def addDisplacement(image: Image) -> Any:
    """The map of the displacement's length, from purple at 0 mm to yellow."""
    volume = _addMap(image, _("CICTM displacement"), "displacement", window=(0, _scaleEnd(image, step=1)))
    return _withLegend(volume, _("Displacement after\nthe affine (mm)"), "%5.2f")


def addLogJacobian(image: Image, affineLogVolume: float) -> Any:
    """The log-Jacobian map, symmetric about white, which is no change beyond the affine's."""
    end = _scaleEnd(image, step=0.1)
    title = _("Log-Jacobian\nRed: moving larger\nAbsolute: add {offset}").format(offset=f"{affineLogVolume:+.2f}")
    return _withLegend(_addMap(image, _("CICTM log-Jacobian"), "log-Jacobian", window=(-end, end)), title, "%+.2f")


def addMismatch(image: Image) -> Any:
    """The mismatch map, on one scale for all results, and clear where the scans agree."""
    volume = _addMap(image, _("CICTM mismatch"), "mismatch", window=_MISMATCH_PCT, clearBelow=min(_MISMATCH_PCT))
    return _withLegend(volume, _("Mismatch (% of\nthe intensity range)"), "%5.1f")


def addDifference(image: Image) -> Any:
    """The map of the intensity difference, symmetric about grey, which is no change."""
    end = colours.DIFFERENCE_END_PCT
    volume = _addMap(image, _("CICTM difference"), "difference", window=(-end, end))
    return _withLegend(volume, _("Difference (%)\nOrange: moving\nis brighter"), "%+5.0f")


def addChange(image: Image) -> Any:
    """The map of volume change in percent, on one scale for all results, symmetric about white."""
    end = colours.CHANGE_END_PCT
    volume = _addMap(image, _("CICTM change in volume (%)"), "log-Jacobian", window=(-end, end))
    return _withLegend(volume, _("Volume (%)\nBlue: has shrunk\nRed: has grown"), "%+5.0f")


def addRegions(image: Image, names: dict[int, str]) -> Any:
    """A label map whose labels, counted from 1, have these names."""
    hues = {name: colorsys.hsv_to_rgb(0.382 * label % 1, 0.7, 1) for label, name in names.items()}
    return _addLabels(image, _("CICTM regions (model-labelled)"), "CICTM region colours", hues)


def addFolds(image: Image) -> Any:
    """The folded voxels as a red label map."""
    return _addLabels(image, _("CICTM folds"), "CICTM fold colour", {"Marked": (1.0, 0.0, 0.0)})


def addMask(image: Image, name: str) -> Any:
    """A brain mask as a green label map."""
    return _addLabels(image, name, "CICTM mask colour", {"Marked": (0.2, 0.8, 0.4)})


def addExcluded(image: Image, name: str) -> Any:
    """What was left out of the matching, as a yellow label map."""
    return _addLabels(image, name, "CICTM left-out colour", {"Left out": (1.0, 0.85, 0.0)})


def addGrid(residual: Image) -> Any:
    """A transform node, hidden at first, that draws the warp after the affine as a bent grid."""
    node = addTransform(None, residual, _("CICTM grid (for display only)"))
    node.CreateDefaultDisplayNodes()
    yellow = vtk.vtkColorTransferFunction()
    for millimetres in (0, 1):
        yellow.AddRGBPoint(millimetres, 1.0, 0.85, 0.0)
    display = node.GetDisplayNode()
    display.SetColorMap(yellow)
    display.SetVisualizationMode(display.VIS_MODE_GRID)
    display.SetGridSpacingMm(8)
    display.SetGridResolutionMm(2)
    display.SetVisibility(False)
    display.SetVisibility2D(True)
    display.SetVisibility3D(False)
    return node


def _scaleEnd(image: Image, step: float) -> float:
    """A round number that 99% of the magnitudes stay under, so that a few extremes do not wash out the rest."""
    values = image.voxels[::2, ::2, ::2]
    magnitudes = np.abs(values[np.isfinite(values)])
    return step * max(1, math.ceil(np.percentile(magnitudes, 99) / step)) if magnitudes.size else step


def _addMap(image: Image, name: str, scale: str, window: tuple[float, float], clearBelow: float = -_HUGE) -> Any:
    """A volume in one of the `_SCALES`. One colour node per scale serves all results."""
    volume = addVolume(image, name, window=window)
    node = slicer.mrmlScene.GetFirstNode(f"CICTM {scale} colours", "vtkMRMLProceduralColorNode")
    if node is None:
        ramp = vtk.vtkColorTransferFunction()
        for position, colour in zip(np.linspace(0, 255, len(_SCALES[scale])), _SCALES[scale], strict=True):
            ramp.AddRGBPoint(position, *colour)
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLProceduralColorNode", f"CICTM {scale} colours")
        node.SetAndObserveColorTransferFunction(ramp)
    display = volume.GetDisplayNode()
    display.SetAndObserveColorNodeID(node.GetID())
    display.SetThreshold(clearBelow, _HUGE)  # NaN passes no threshold, which leaves what was not registered clear
    display.ApplyThresholdOn()
    return volume


def _addLabels(image: Image, name: str, colourName: str, labels: dict[str, colours.Colour]) -> Any:
    table = slicer.mrmlScene.GetFirstNode(colourName, "vtkMRMLColorTableNode")
    if table is None:
        table = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLColorTableNode", colourName)
        table.SetTypeToUser()
        table.SetNumberOfColors(1 + len(labels))
        table.SetColor(0, "Background", 0, 0, 0, 0)
        for label, (title, colour) in enumerate(labels.items(), start=1):
            table.SetColor(label, title, *colour, 1)
    volume = addVolume(image, name, "vtkMRMLLabelMapVolumeNode")
    volume.GetDisplayNode().SetAndObserveColorNodeID(table.GetID())
    return volume


def _withLegend(volume: Any, title: str, labelFormat: str) -> Any:
    """Show a legend. Slicer scales its text to fill its width, so every `labelFormat` gives five characters."""
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(volume)
    legend.SetTitleText(title)
    legend.SetLabelFormat(labelFormat)
    legend.SetNumberOfLabels(5)
    # Nearly as tall as the view, so that the title lies above the brain instead of across it.
    legend.SetSize(0.1, 0.74)
    legend.SetPosition(0.98, 0.5)
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontSize(10)
    legend.GetTitleTextProperty().SetBackgroundOpacity(0.6)
    legend.SetVisibility(True)
    return volume
