"""The points in 3D Slicer's markups files, and the same files with other positions."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from cictm.errors import InputError
from cictm.io.limits import FARTHEST_MM
from cictm.io.point_frames import MM_PER_UNIT, SIGNS, agreed_frame, in_name
from cictm.io.points import Points, as_cells, coordinate
from cictm.io.tables import read_text, table_text

_DEFORMABLE = ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve")
_FCSV_FRAMES = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
_VERSION = "Markups fiducial file version"
_SYSTEM = "CoordinateSystem"
_FCSV_KEYS = {key.lower(): key for key in (_VERSION, _SYSTEM, "columns")}  # Slicer knows only these spellings
_FCSV_SETTING = re.compile(rf"#\s*({'|'.join(_FCSV_KEYS)})\s*=\s*(.*)", re.IGNORECASE | re.ASCII)
_FCSV_STATUS_COLUMN = 14
_FCSV_UNDEFINED = "0"


def read_json(path: Path, frame: str | None = None) -> Points:
    """The points in a .mrk.json. Each markup has its own frame and unit: by default `frame` or else LPS, and mm."""
    text = read_text(path, "markups file")
    subject = f"The markups file {str(path)!r}"
    positioned: list[tuple[dict[str, Any], np.ndarray]] = []
    frames = set()
    total = 0
    try:
        document = json.loads(text)
        for markup in document["markups"]:
            if frame:
                stated = markup.setdefault("coordinateSystem", frame)
                agreed_frame([in_name(stated, "its coordinateSystem")], frame, subject)
            words, to_lps = _frame_of(markup, subject)
            frames.add(words)
            points = markup.get("controlPoints", [])
            positioned += [(point, to_lps) for point in points if _has_position(point)]
            total += len(points)
            for measurement in markup.get("measurements", []):  # lengths and angles change; Slicer measures again
                measurement.pop("value", None)
                measurement.pop("controlPointValues", None)
        lps = np.array([_position(point) * to_lps for point, to_lps in positioned])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError, RecursionError):
        raise InputError(f"{subject} is damaged, cut short, or not markups from 3D Slicer.") from None
    if not positioned:
        raise InputError(f"{subject} has no points.")
    if not (np.abs(lps) <= FARTHEST_MM).all():
        raise InputError(f"{subject} has a point at an impossible position.")

    def written(moved: np.ndarray) -> str:
        for (point, to_lps), position in zip(positioned, moved, strict=True):
            point["position"] = (position / to_lps).round(7).tolist()
        return json.dumps(document, indent=4) + "\n"

    return Points(lps, " and ".join(sorted(frames)), total - len(positioned), written)


def read_fcsv(path: Path, frame: str | None = None) -> Points:
    """The points in a .fcsv. `frame`, LPS or RAS, is for one that does not say. Of its comments, the settings stay."""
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
            where = f"line {number} of {str(path)!r}"
            try:
                rows[where] = next(csv.reader([line], strict=True))
            except csv.Error:
                raise InputError(f"A quote is not closed in {where}.") from None
            if len(rows[where]) < 4:
                raise InputError(f"There is no point in {where}: a name and three coordinates are needed.")
    positioned = {where: row for where, row in rows.items() if row[_FCSV_STATUS_COLUMN:][:1] != [_FCSV_UNDEFINED]}
    if not positioned:
        raise InputError(f"{subject} has no points.")
    points = np.array([[coordinate(cell, where) for cell in row[1:4]] for where, row in positioned.items()])

    def written(moved: np.ndarray) -> str:
        for row, point in zip(positioned.values(), moved * SIGNS[frame], strict=True):
            row[1:4] = as_cells(point)
        comments = [f"# {key} = {settings[key]}".replace('"', "") for key in _FCSV_KEYS.values() if key in settings]
        comment_rows = [comment.split(",") for comment in comments]
        return table_text([*comment_rows, *rows.values()], ",").replace("\r\n", "\n")

    return Points(points * SIGNS[frame], f"{frame} mm", len(rows) - len(positioned), written)


def _fcsv_frame(settings: dict[str, str], chosen: str | None, subject: str) -> str:
    """A .fcsv's frame, LPS or RAS. Slicer takes one without a version for Slicer 3's, which is always RAS."""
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
    if markup["type"] not in _DEFORMABLE:
        raise InputError(f"{subject} holds a markup that cannot be bent; points, lines, angles and curves can.")
    frame = markup.get("coordinateSystem", "LPS")
    unit = markup.get("coordinateUnits", "mm")
    unit = unit[0] if isinstance(unit, list) else unit  # a code, its scheme and its meaning
    if frame not in SIGNS or unit not in MM_PER_UNIT:
        raise InputError(f"{subject} must be in LPS or RAS, and in {', '.join(MM_PER_UNIT)}.")
    return f"{frame} {unit}", SIGNS[frame] * MM_PER_UNIT[unit]


def _has_position(point: dict[str, Any]) -> bool:
    return point.get("positionStatus") != "undefined" and point.get("position", "") != ""


def _position(point: dict[str, Any]) -> np.ndarray:
    if len(point["position"]) != 3 or any(type(value) not in (int, float) for value in point["position"]):
        raise ValueError
    return np.array(point["position"], float)
