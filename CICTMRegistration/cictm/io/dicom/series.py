"""Finding the frames of one scan among whatever an export holds."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cictm.errors import InputError
from cictm.io.dicom import may_be, pixels
from cictm.io.dicom.headers import DamagedFileError, Frame, frames_in
from cictm.io.dicom.stack import arrange, is_mosaic, parallel
from cictm.io.lazy_image import LazyImage
from cictm.io.limits import FEWEST_SLICES

_MOST_LISTED = 40
_MOST_IN_A_LOCALISER = 30
_MODALITIES = ("MR", "CT", "PT")


def read(path: Path) -> LazyImage:
    """The one 3D series in a folder and below it, or the series that a file belongs to, in LPS mm."""
    frames = _only_series_in(path) if path.is_dir() else _series_of_file(path)
    return replace(pixels.decode(arrange(frames)), patient=frames[0].header.patient)


def _only_series_in(folder: Path) -> list[Frame]:
    """The frames of the only series, in a folder or below it, that could be the scan which the user means.

    A series counts even if it will be refused: passing over a broken T1 would register the FLAIR beside it.
    """
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    found = _series([frame for path in sorted(paths) if _is_dicom(path) for frame in frames_in(path)])
    if not found:
        os.scandir(folder).close()  # raises if the folder only looks empty, for want of permission
        raise InputError("is a folder with no DICOM images; give a DICOM folder, or one image file such as a .nii.gz")
    scans = [frames for frames in found if not _is_accessory(frames)]
    if len(scans) == 1 or len(found) == 1:
        return (scans or found)[0]
    if not scans:
        raise InputError(f"holds no 3D scan, only localisers, phase maps or single pictures: {_listing(found, folder)}")
    raise InputError(
        f"holds {len(scans)} DICOM series; to choose one, give the path of any of its files in place of the folder: "
        + _listing(scans, folder)
    )


def _series_of_file(path: Path) -> list[Frame]:
    """The frames of the series that a file belongs to, from the files beside it."""
    frames = frames_in(path)
    if not frames:
        raise InputError("is a DICOM file that holds no image; give the folder, or a file of the scan")
    given = frames[0]
    if given.header.stands_alone:
        return _magnitude_only(frames)
    for other in sorted(path.parent.iterdir()):
        try:
            if other.name != path.name and _is_dicom(other):
                frames += [frame for frame in frames_in(other) if frame.header.series == given.header.series]
        except DamagedFileError as error:
            if error.series in ("", given.header.series):
                raise
    found = _series(frames)
    return next((series for series in found if given in series), found[0])  # the given frame may be one of phase


def _is_dicom(path: Path) -> bool:
    return path.is_file() and may_be(path)


def _series(frames: list[Frame]) -> list[list[Frame]]:
    """The frames grouped by series, and within one by multi-frame file, echo and image type."""

    def identity(frame: Frame) -> Hashable:
        header = frame.header
        return header.series, header.number, header.stands_alone and header.path, "LOCALIZER" in frame.kind

    return [
        part
        for series in _grouped(_without_copies(frames), identity)
        for stack in _apart_from_reference(series)
        for part in _by_contrast(stack)
    ]


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _rounded_position(frame: Frame) -> Hashable:
    return None if frame.position is None else tuple(frame.position.round(2))


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """The frames without those of byte-identical files. A UID is not enough: anonymisers give one to many."""
    return [
        frame
        for first, *others in _grouped(
            frames, lambda frame: (frame.header.instance, frame.index, _rounded_position(frame))
        )
        for frame in (first, *others)
        if frame is first or not filecmp.cmp(first.header.path, frame.header.path, shallow=False)
    ]


def _apart_from_reference(frames: list[Frame]) -> list[list[Frame]]:
    """A series, apart from any one picture in another plane, which scanners add to show where its slices lie."""
    if len(frames) > FEWEST_SLICES and not frames[0].header.stands_alone:
        for usual in frames[:2]:
            odd = [frame for frame in frames if not parallel(frame, usual, tolerance=0.5)]
            if len(odd) == 1 and odd[0].axes is not None:
                return [[frame for frame in frames if frame is not odd[0]], odd]
    return [frames]


def _by_contrast(frames: list[Frame]) -> list[list[Frame]]:
    """The frames grouped by echo and image type, if positions repeat. Of a multi-frame file, only the magnitude."""
    if any(frame.index for frame in frames):
        return [_magnitude_only(frames)]
    repeated = len(_grouped(frames, _rounded_position)) < len(frames)
    return _grouped(frames, lambda frame: (frame.echo_ms, frame.kind, frame.component)) if repeated else [frames]


def _magnitude_only(frames: list[Frame]) -> list[Frame]:
    """The frames without the phase, real and imaginary frames that accompany a magnitude image."""
    return [frame for frame in frames if frame.component == "MAGNITUDE"] or frames


def _is_accessory(frames: list[Frame]) -> bool:
    """Whether a series is plainly no 3D scan: a localiser, a screenshot, a map of phase, a few pictures."""
    first = frames[0]
    if is_mosaic(first):
        return False
    if "LOCALIZER" in first.kind or first.header.dtype is None or len(frames) < FEWEST_SLICES:
        return True
    if all(frame.component == "PHASE" for frame in frames):
        return True
    if len(frames) > _MOST_IN_A_LOCALISER or any(frame.axes is None for frame in frames):
        return False
    return all(sum(parallel(one, other, tolerance=0.5) for other in frames) <= 0.7 * len(frames) for one in frames)


def _listing(found: list[list[Frame]], folder: Path) -> str:
    ordered = sorted(found, key=lambda frames: (frames[0].header.number or 0, frames[0].echo_ms or 0))
    more = [f"and {len(found) - _MOST_LISTED} more"] if len(found) > _MOST_LISTED else []
    return "; ".join([*(_described(frames, folder) for frames in ordered[:_MOST_LISTED]), *more])


def _described(frames: list[Frame], folder: Path) -> str:
    """A series' entry in a message, in numbers and CICTM's own words, with no text from its header."""
    first = frames[0]
    header = first.header
    plane = ""
    if first.axes is not None:
        plane = ("sagittal ", "coronal ", "axial ")[np.abs(np.cross(*first.axes)).argmax()]
    facts = [
        header.modality if header.modality in _MODALITIES else "",
        f"{len(frames)} {plane}{'images' if len(frames) > 1 else 'image'} of {header.shape[1]} x {header.shape[0]}",
        f"TE {first.echo_ms:g} ms" if first.echo_ms else "",
        "derived" if "DERIVED" in first.kind else "",
        "" if first.component == "MAGNITUDE" else first.component.lower(),
    ]
    name = "a series" if header.number is None or abs(header.number) > 99_999 else f"series {header.number}"
    folders = len({frame.header.path.parent for frame in frames})
    where = f"in {folders} folders, to be gathered into one first, with" if folders > 1 else "with"
    return f"{name} ({', '.join(filter(None, facts))}) {where} {str(header.path.relative_to(folder))!r}"
