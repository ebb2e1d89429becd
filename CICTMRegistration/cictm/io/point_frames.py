"""The coordinate frame and the unit of a table of points, from whatever the table and its BIDS sidecar say of them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cictm.errors import InputError
from cictm.geometry.affines import RAS_TO_LPS
from cictm.io import tables

SIGNS = {"LPS": np.ones(3), "RAS": np.diag(RAS_TO_LPS)[:3]}  # to LPS, and back
MM_PER_UNIT = {"mm": 1.0, "um": 0.001, "cm": 10.0, "m": 1000.0}

# Each meaning with its spellings, in lower case and with a space for any punctuation. Earlier ones are matched first.
_SPELLINGS = {
    # Not the world of a scan's header: FreeSurfer's surfaces, the heads of EEG and MEG, and other orders of axes.
    "foreign": r"(tk|tkr|tkreg|tkregister|surf|surface|freesurfer) ?ras|ras (surface|freesurfer)|tkr|tkreg|tkregister"
    r"|captrak|ctf|eeglab|(elekta ?)?neuromag|4dbti|kityokogawa|chietiitab|leksell|als|(?!ras|lps)[lr][ap][si]"
    r"|(?!right anterior superior|left posterior superior)(left|right) (anterior|posterior) (superior|inferior)",
    "voxels": r"vox|voxels?|ijk|crs|index|indices|pixels?|px",
    "RAS": r"(scan|scanner|world)?ras(mm)?|right anterior superior|nifti",
    "LPS": r"(scan|scanner|world)?lps(mm)?|left posterior superior|dicom|itk|ants",
    # RAS, but often not the world of the scan that was registered.
    "doubtful": r"tal|talairach|tlrc|ac ?pc|mni ?305|fsaverage\w*",
    "MNI": r"(mni|icbm) ?152\w*|mni(colin27)?|ixi549space",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "um": r"[uμ]m|microns?|micromet(er|re)s?",
    "m": r"m|met(er|re)s?",
}
_FILLERS = re.compile(r"\b(coords?|coordinates?|pos|position|world|scanner|native|space|in(?= \S))\b")

# What a title or a footnote says without speaking of its coordinates.
_COORDINATES = r"[ _-]*(?:coord|ind(?:ex|ices)|space|convention)"
_EVERYDAY_WORDS = r"m|um|index|dicom|itk|nifti|tal|als|ac.?pc|(?-i:CM|[LlRr](?!as|ps)[ap][si])"
_EVERYDAY = re.compile(
    rf"(?P<meant>(?:\b(?:in|units?|space|frame|system|ras|lps)\W+|[(\[])(?:{_EVERYDAY_WORDS}) *(?:$|[^\w -]))"
    rf"|\b(?:{_EVERYDAY_WORDS})\b(?!{_COORDINATES})",
    re.IGNORECASE | re.MULTILINE,
)
_ASIDES = re.compile(
    rf"(?P<meant>\b(?:mni|icbm)\W?\d+|\bunit ?= ?1 ?\w+)"
    rf"|\b\d+(?:[.,]\d+)? ?(?:[cm]m(?: voxels?)?|voxels)\b(?!{_COORDINATES})"
    r"|\bvoxel[ _-]?(?:sizes?|wise|level)\b[^\n;]*?(?:[cm]m\b|$|(?=[,;]))"
    r"|\b(?:ras|lps)[ _-]?\d+\b(?! ?[cm]m)|\bpeak voxels?\b"
    r"|\b(?:to|into|onto|for) (?:the )?(?:mni|icbm)\w*"
    r"|\b(?:from|non|not|not in)[ -](?:the )?(?:mni|icbm|ras|lps|tal|voxel)\w*",
    re.IGNORECASE | re.MULTILINE,
)
# Prose that names a standard space beside one of these may mean that the points are not in it.
_NOT_IN_A_STANDARD_SPACE = re.compile(
    r"\b(native|(patient|subject|individual|scanner)('s)? (space|coord\w*)|original|before|prior|without|un\w+ed)\b",
    re.IGNORECASE,
)

_BIDS_SENSORS = {"electrodes": ("iEEG", "EEG"), "optodes": ("NIRS",)}


class Statement(NamedTuple):
    """What a table says of its coordinates: keys of `_SPELLINGS` with the words found, and `where` it says so."""

    where: str
    meanings: dict[str, str]

    @property
    def names_a_space(self) -> bool:
        """Whether it names a standard space, and not only axes."""
        return bool(self.meanings.keys() & {"MNI", "doubtful"})

    @property
    def axes(self) -> set[str]:
        """Which of LPS and RAS it names outright."""
        return self.meanings.keys() & SIGNS.keys()

    @property
    def units(self) -> set[str]:
        """Which keys of `MM_PER_UNIT` it names."""
        return self.meanings.keys() & MM_PER_UNIT.keys()


def in_name(text: str, where: str) -> Statement:
    """What a cell, a column's name or a keyword says."""
    return Statement(where, _parse(text)[0])


def in_prose(text: str, where: str) -> Statement:
    """What a title or a footnote says, in which "2 mm voxels", "for MNI" or "ITK-SNAP" is beside the point."""
    for pattern in (_ASIDES, _EVERYDAY):
        text = pattern.sub(lambda match: match["meant"] or " ", text)
    meanings = in_name(text, where).meanings
    if _NOT_IN_A_STANDARD_SPACE.search(text):
        meanings = {meaning: word for meaning, word in meanings.items() if meaning != "MNI"}
    return Statement(where, meanings)


def bare_name(text: str) -> str:
    """What is left of a column's name without a frame and a unit: "x" for "X (RAS, mm)"."""
    rest = _parse(_FILLERS.sub(" ", _normalised(text)))[1]
    return " ".join(rest.split())


def in_file_name(path: Path) -> Statement:
    """What the BIDS entity `space` says, as in sub-01_space-ScanRAS_electrodes.tsv."""
    return in_name(_entities(path).get("space", ""), "the file's name")


def in_sidecars(path: Path) -> Iterator[Statement]:
    """What the coordsystem.json of a BIDS table of electrodes or optodes says."""
    sensors = _BIDS_SENSORS.get(path.stem.rpartition("_")[2].lower(), ())
    for sidecar in _sidecars(path) if sensors else ():
        try:
            fields = dict(json.loads(tables.read_text(sidecar, "sidecar")))
        except InputError:
            raise
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"The sidecar {str(sidecar)!r} is damaged or cut short.") from None
        for sensor in sensors:
            yield in_name(str(fields.get(f"{sensor}CoordinateSystem", "")), repr(sidecar.name))
            yield in_unit_field(str(fields.get(f"{sensor}CoordinateUnits", "")), repr(sidecar.name))


def in_unit_field(text: str, where: str) -> Statement:
    """What a field says that is meant to hold the unit, and so must be blank or understood."""
    statement = in_name(text, where)
    if not statement.meanings and not tables.is_blank(text):
        return Statement(where, {"unknown unit": text[:40]})
    return statement


def agreed_frame(statements: Sequence[Statement], chosen: str | None, subject: str, *, like_ants: bool = False) -> str:
    """LPS or RAS, on which all statements and the user's `chosen` frame agree. `subject` names the file in errors.

    If none names the axes, a standard space means RAS, but not in a table `like_ants`, which has LPS in any space.
    """
    sources = {chosen: "the option --frame"} if chosen else {}
    for statement in statements:
        if word := statement.meanings.get("foreign"):
            raise InputError(
                f"{subject} names {word!r} in {statement.where}, which is not the LPS or RAS of a scan's header; "
                "convert the points to the scan's own coordinates, and name those."
            )
        if (word := statement.meanings.get("doubtful")) and not chosen:
            raise InputError(
                f"{subject} names {word!r} in {statement.where}; if the scan's header has that very space, "
                "give --frame ras, and otherwise convert the points to the scan's own coordinates."
            )
        for frame in statement.axes:
            sources.setdefault(frame, statement.where)
    if len(sources) > 1:
        raise InputError(
            f"{subject} is said to be both RAS, by {sources['RAS']}, and LPS, by {sources['LPS']}; correct one of them."
        )
    if not sources and not like_ants and any(statement.names_a_space for statement in statements):
        return "RAS"
    if not sources:
        raise InputError(
            f"{subject} does not say which way its axes point; give --frame ras (NIfTI, MNI, FSL, SPM, nibabel) "
            "or --frame lps (DICOM, ITK, ANTs)."
        )
    return next(iter(sources))


def agreed_unit(statements: Iterable[Statement], subject: str) -> str | None:
    """The key of `MM_PER_UNIT` on which all statements agree, or None if they name none."""
    sources: dict[str, str] = {}
    for statement in statements:
        if word := statement.meanings.get("voxels") or statement.meanings.get("unknown unit"):
            raise InputError(
                f"{subject} gives its coordinates as {word!r} in {statement.where}; positions in mm are needed."
            )
        for unit in sorted(statement.units):
            sources.setdefault(unit, statement.where)
    if len(sources) > 1:
        first, second, *_ = (f"in {unit}, by {where}" for unit, where in sources.items())
        raise InputError(f"{subject} is said to be both {first}, and {second}; correct one of them.")
    return next(iter(sources), None)


def _normalised(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


@lru_cache(maxsize=256)  # a column repeats its cells
def _parse(text: str) -> tuple[dict[str, str], str]:
    """The meanings in a text, each with its word, and the rest of the text."""
    rest = _normalised(text)
    meanings = {}
    for meaning, spellings in _SPELLINGS.items():
        pattern = rf"\b(?:{spellings})\b"
        if match := re.search(pattern, rest):
            meanings[meaning] = match[0][:40]
            rest = re.sub(pattern, " ", rest)
    return meanings, rest


def _entities(path: Path) -> dict[str, str]:
    """The keys and labels in a BIDS file name."""
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_]+)", path.stem))


def _sidecars(path: Path) -> list[Path]:
    """A table's sidecars by BIDS's inheritance: in the nearest folder that has any, those nearest to its name."""
    entities = _entities(path)
    folders = list(path.absolute().parents)
    subject_level = next((n for n, folder in enumerate(folders) if folder.name == f"sub-{entities.get('sub')}"), -1)
    for folder in folders[: subject_level + 2]:
        candidates = sorted(folder.glob("[!.]*_coordsystem.json")) + sorted(folder.glob("coordsystem.json"))
        if fitting := [each for each in candidates if _entities(each).items() <= entities.items()]:
            most = max(len(_entities(each)) for each in fitting)
            return [each for each in fitting if len(_entities(each)) == most]
    return []
