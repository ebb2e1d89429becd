"""Reading a user's transform."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.files.paths import as_path, plainly_named
from cictm.geometry.affines import affine

TransformSource: TypeAlias = str | os.PathLike[str] | sitk.Transform


def from_file(path: Path) -> sitk.Transform:
    """Raises an OSError, a RuntimeError or a ValueError unless the file holds a whole transform."""
    _check_whole(path)
    with plainly_named(path) as name:
        return sitk.ReadTransform(name)


def read_start(source: TransformSource) -> np.ndarray:
    """The 4×4 matrix, in LPS mm, of a linear ITK transform or its file. It moves points as the transform does."""
    subject = "The starting transform"
    if not isinstance(source, sitk.Transform):
        subject, path = f"{subject} {str(source)!r}", as_path(source)
        try:
            if not path.is_file():
                raise FileNotFoundError
            source = from_file(path)
        except FileNotFoundError:
            raise InputError(f"{subject} does not exist.") from None
        except (OSError, RuntimeError, ValueError):
            raise InputError(
                f"{subject} cannot be read; a whole ITK .tfm, .txt, .mat or .h5 file is needed, "
                "with an end to its last line."
            ) from None
    if source.GetDimension() != 3 or not source.IsLinear():
        raise InputError(f"{subject} must be a rigid or affine transform in 3D.")
    origin, *ends = np.array([source.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
    linear = (ends - origin).T
    if not np.isfinite(linear).all() or np.linalg.det(linear) <= 0:
        raise InputError(f"{subject} mirrors or flattens the scan.")
    stretches = np.linalg.svd(linear, compute_uv=False)
    if stretches.max() > 2 or stretches.min() < 0.5:
        raise InputError(f"{subject} stretches or shrinks the scan by more than a factor of 2.")
    return affine(linear, target=origin)


def _check_whole(path: Path) -> None:
    """Raise a ValueError if a text or MATLAB transform ends early. HDF5 notices that by itself."""
    if path.suffix.lower() == ".mat":
        import scipy.io  # slow to import, and rarely needed

        try:
            arrays = scipy.io.loadmat(path)
        except Exception as error:  # SciPy raises many kinds for what is not a MATLAB file
            raise ValueError from error
        if "fixed" not in arrays:
            raise ValueError
    elif path.suffix.lower() in (".tfm", ".txt"):
        text = path.read_bytes()
        starts = (rb"Transform *: *(?! |Composite)", rb"Parameters *:", rb"FixedParameters *:")
        if len({len(re.findall(rb"(?m)^ *" + start, text)) for start in starts}) > 1 or not text.endswith(b"\n"):
            raise ValueError
