"""A result folder, read back."""

import os
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel.filebasedimages import ImageFileError

from cictm.errors import InputError
from cictm.files import folder as result_folder
from cictm.files import itk
from cictm.files.paths import as_path
from cictm.files.writing import read_written
from cictm.geometry import Transform, TransformPair, Volume
from cictm.results import maps
from cictm.results.registration import Registration


@dataclass(frozen=True)
class _Saved:
    """Read at once, since the folder may be written again later."""

    images: dict[str, Volume]
    content: dict[str, Any]

    def image(self, name: str) -> Volume:
        return self.images[name]

    def report(self) -> dict[str, Any]:
        return self.content


def load(folder: str | os.PathLike[str]) -> Registration:
    """The result that `Registration.save` or `cictm register` wrote to a folder."""
    folder = as_path(folder)
    report = result_folder.read_report(folder)
    if report is None:
        raise InputError(f"The folder {str(folder)!r} holds no CICTM result.")
    if report["format"] != result_folder.FORMAT:
        raise InputError(f"The result in {str(folder)!r} has format {report['format']}, which needs a newer CICTM.")
    suffix = result_folder.suffix_in(folder)
    try:
        images = {name: read_written(folder / f"{name}{suffix}") for name in result_folder.IMAGES}
        affine = itk.read_affine(folder / result_folder.AFFINE)
    except (OSError, EOFError, ValueError, zlib.error, ImageFileError):
        raise InputError(f"The result in {str(folder)!r} has missing or damaged files.") from None
    return restore(images, affine, report)


def restore(images: dict[str, Volume], affine: np.ndarray, report: dict[str, Any]) -> Registration:
    """A result from `folder.IMAGES` and its affine (4×4, fixed to moving, LPS mm). The two maps may be left out."""
    forward = Transform.from_displacement(affine, images["forward"])
    inverse = Transform.from_displacement(np.linalg.inv(affine), images["inverse"])
    if "log_jacobian" not in images:
        grid = images["warped"].grid
        images = images | {
            "log_jacobian": maps.log_jacobian(forward.residual.jacobians()).on(grid),
            "displacement": maps.lengths(forward.residual.on(grid)),
        }
    return Registration(TransformPair(forward, inverse), _Saved(images, report))
