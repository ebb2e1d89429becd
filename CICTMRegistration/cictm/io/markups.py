"""The points in 3D Slicer's markups files, and the same files with other positions."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from cictm.errors import InputError
from cictm.io.point_frames import MM_PER_UNIT, SIGNS, agreed_frame, in_name
from cictm.io.points import FARTHEST_MM, Points, as_cells, coordinate
from cictm.io.tables import read_text, table_text

_BENDABLE = ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve")
_FCSV_FRAMES = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
_VERSION = "Markups fiducial file version"
_SYSTEM = "CoordinateSystem"
_FCSV_KEYS = {key.lower(): key for key in (_VERSION, _SYSTEM, "columns")}  # Slicer knows only these spellings
_FCSV_SETTING = re.compile(rf"#\s*({'|'.join(_FCSV_KEYS)})\s*=\s*(.*)", re.IGNORECASE | re.ASCII)
_FCSV_STATUS, _FCSV_UNPLACED = 14, "0"


def read_json(path: Path, frame: str | None = None) -> Points:
    """From a .mrk.json, in which each markup has its own frame and unit: by default `frame` or else LPS, and mm."""
    text, subject = read_text(path, "markups file"), f"The markups file {str(path)!r}"
    placed: list[tuple[dict[str, Any], np.ndarray]] = []
    frames, total = set(), 0
    try:
        document = json.loads(text)
        for markup in document["markups"]:
            if frame:
                stated = markup.setdefault("coordinateSystem", frame)
                agreed_frame([in_name(stated, "its coordinateSystem")], frame, subject)
            words, to_lps = _frame_of(markup, subject)
            frames.add(words)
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


def read_fcsv(path: Path, frame: str | None = None) -> Points:
    """From a .fcsv, in mm. `frame`, LPS or RAS, is for one that does not say. Of its comments, the settings stay."""
    subject = f"The markups file {str(path)!r}"
    lines = read_text(path, "markups file").split("\n")
    matches = filter(None, (_FCSV_SETTING.match(line.strip()) for line in lines))
    settings = {_FCSV_KEYS[match[1].lower()]: match[2].strip(", ") for match in matches}
    if frame:
        settings.setdefault(_SYSTEM, frame)
    frame = _fcsv_frame(settings, frame, subject)
    if _SYSTEM in settings:
        settings[_SYSTEM] = settings[_SYSTEM].upper()
    rows = {}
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
        comments = [f"# {key} = {settings[key]}".replace('"', "") for key in _FCSV_KEYS.values() if key in settings]
        comment_rows = [comment.split(",") for comment in comments]
        return table_text([*comment_rows, *rows.values()], ",").replace("\r\n", "\n")

    return Points(points * SIGNS[frame], f"{frame} mm", len(rows) - len(placed), written)


def _fcsv_frame(settings: dict[str, str], chosen: str | None, subject: str) -> str:
    """LPS or RAS. Slicer takes a file without a version for Slicer 3's, which is RAS whatever it says."""
    if _SYSTEM not in settings:
        return "LPS" if _VERSION in settings else "RAS"
    stated = _FCSV_FRAMES.get(settings[_SYSTEM].upper())
    if stated is None:
        raise InputError(f"{subject} is in neither LPS nor RAS; save it again from 3D Slicer.")
    if stated == "LPS" and _VERSION not in settings and not chosen:
        raise InputError(
            f"{subject} says LPS, but 3D Slicer shows it as RAS, because it has no version line; "
            "give --frame lps, or load it in 3D Slicer and save it again."
        )
    return agreed_frame([in_name(stated, "its CoordinateSystem")], chosen, subject)


def _frame_of(markup: dict[str, Any], subject: str) -> tuple[str, np.ndarray]:
    """Words such as "RAS mm", and the three factors that take a position to LPS mm."""
    if markup["type"] not in _BENDABLE:
        raise InputError(f"{subject} holds a markup that cannot be bent; points, lines, angles and curves can.")
    frame, unit = markup.get("coordinateSystem", "LPS"), markup.get("coordinateUnits", "mm")
    unit = unit[0] if isinstance(unit, list) else unit  # a code, its scheme and its meaning
    if frame not in SIGNS or unit not in MM_PER_UNIT:
        raise InputError(f"{subject} must be in LPS or RAS, and in {', '.join(MM_PER_UNIT)}.")
    return f"{frame} {unit}", SIGNS[frame] * MM_PER_UNIT[unit]


def _is_placed(point: dict[str, Any]) -> bool:
    return point.get("positionStatus") != "undefined" and point.get("position", "") != ""


def _position(point: dict[str, Any]) -> np.ndarray:
    if [type(value) in (int, float) for value in point["position"]] != [True] * 3:
        raise ValueError
    return np.array(point["position"], float)
