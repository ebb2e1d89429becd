"""The points in 3D Slicer's markups files, and the same files with other positions."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from cictm.errors import InputError
from cictm.files.points import FARTHEST_MM, SIGNS, Points, as_cells, coordinate
from cictm.files.tables import read_text

_BENDABLE = ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve")
_MM_PER_UNIT = {"mm": 1.0, "um": 0.001, "cm": 10.0, "m": 1000.0}
_FCSV_FRAMES = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
_FCSV_SETTING = re.compile(r"#\s*(Markups fiducial file version|CoordinateSystem|columns)\s*=\s*(.*)", re.IGNORECASE)
_FCSV_STATUS, _FCSV_UNPLACED = 14, "0"


def read_json(path: Path) -> Points:
    """From a .mrk.json, in which each markup has its own frame and unit. As in Slicer, the default is LPS mm."""
    text, subject = read_text(path, "markups file"), f"The markups file {str(path)!r}"
    placed: list[tuple[dict[str, Any], np.ndarray]] = []
    frames, total = set(), 0
    try:
        document = json.loads(text)
        for markup in document["markups"]:
            frame, to_lps = _frame_of(markup, subject)
            frames.add(frame)
            points = markup.get("controlPoints", [])
            placed += [(point, to_lps) for point in points if _is_placed(point)]
            total += len(points)
            for measurement in markup.get("measurements", []):  # lengths and angles change; Slicer measures again
                measurement.pop("value", None)
                measurement.pop("controlPointValues", None)
        lps = np.array([_position(point) * to_lps for point, to_lps in placed])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError, RecursionError):
        raise InputError(f"{subject} is damaged, cut short, or not markups from 3D Slicer.") from None
    if not placed:
        raise InputError(f"{subject} has no points.")
    if not (np.abs(lps) <= FARTHEST_MM).all():
        raise InputError(f"{subject} has a point at an impossible position.")

    def written(moved: np.ndarray) -> str:
        for (point, to_lps), position in zip(placed, moved, strict=True):
            point["position"] = (position / to_lps).round(7).tolist()
        return json.dumps(document, indent=4) + "\n"

    return Points(lps, " and ".join(sorted(frames)), total - len(placed), written)


def read_fcsv(path: Path) -> Points:
    """From a .fcsv, in mm. As in Slicer, it is LPS if it does not say. Of its comments, only the settings are kept."""
    lines, subject = read_text(path, "markups file").split("\n"), f"The markups file {str(path)!r}"
    settings = {match[1].lower(): match for line in lines if (match := _FCSV_SETTING.match(line.strip()))}
    stated = settings["coordinatesystem"][2].strip(", ").upper() if "coordinatesystem" in settings else "LPS"
    if stated not in _FCSV_FRAMES:
        raise InputError(f"{subject} is in neither LPS nor RAS; save it again from 3D Slicer.")
    frame, rows = _FCSV_FRAMES[stated], {}
    for number, line in enumerate(lines, 1):
        if line.strip(", \t") and not line.lstrip().startswith("#"):
            place = f"line {number} of {str(path)!r}"
            try:
                rows[place] = next(csv.reader([line], strict=True))
            except csv.Error:
                raise InputError(f"A quote is not closed in {place}.") from None
            if len(rows[place]) < 4:
                raise InputError(f"There is no point in {place}: a name and three coordinates are needed.")
    placed = {place: row for place, row in rows.items() if row[_FCSV_STATUS:][:1] != [_FCSV_UNPLACED]}
    if not placed:
        raise InputError(f"{subject} has no points.")
    points = np.array([[coordinate(cell, place) for cell in row[1:4]] for place, row in placed.items()])

    def written(moved: np.ndarray) -> str:
        for row, point in zip(placed.values(), moved * SIGNS[frame], strict=True):
            row[1:4] = as_cells(point)
        text = io.StringIO()
        text.writelines(f"{setting[0]}\n" for setting in settings.values())
        csv.writer(text, lineterminator="\n").writerows(rows.values())
        return text.getvalue()

    return Points(points * SIGNS[frame], f"{frame} mm", len(rows) - len(placed), written)


def _frame_of(markup: dict[str, Any], subject: str) -> tuple[str, np.ndarray]:
    """Words such as "RAS mm", and the three factors that take a position to LPS mm."""
    if markup["type"] not in _BENDABLE:
        raise InputError(f"{subject} holds a markup that cannot be bent; points, lines, angles and curves can.")
    frame, unit = markup.get("coordinateSystem", "LPS"), markup.get("coordinateUnits", "mm")
    unit = unit[0] if isinstance(unit, list) else unit  # a code, its scheme and its meaning
    if frame not in SIGNS or unit not in _MM_PER_UNIT:
        raise InputError(f"{subject} must be in LPS or RAS, and in {', '.join(_MM_PER_UNIT)}.")
    return f"{frame} {unit}", SIGNS[frame] * _MM_PER_UNIT[unit]


def _is_placed(point: dict[str, Any]) -> bool:
    return point.get("positionStatus") != "undefined" and point.get("position", "") != ""


def _position(point: dict[str, Any]) -> np.ndarray:
    if [type(value) in (int, float) for value in point["position"]] != [True] * 3:
        raise ValueError
    return np.array(point["position"], float)
