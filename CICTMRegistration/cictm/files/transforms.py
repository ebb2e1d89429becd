"""Reading a user's starting transform."""

import os
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.files.paths import as_path
from cictm.geometry.affines import affine

TransformSource: TypeAlias = str | os.PathLike[str] | sitk.Transform


def read_start(source: TransformSource) -> np.ndarray:
    """The 4×4 matrix, in LPS mm, of a linear ITK transform or its file. It moves points as the transform does."""
    subject = "The starting transform"
    if not isinstance(source, sitk.Transform):
        subject, path = f"{subject} {str(source)!r}", as_path(source)
        if not path.is_file():
            raise InputError(f"{subject} does not exist.")
        try:
            source = sitk.ReadTransform(str(path).encode().decode())  # see `reading._from_file`
        except (RuntimeError, ValueError):
            raise InputError(f"{subject} cannot be read; an ITK .tfm, .txt, .mat or .h5 file is needed.") from None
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
