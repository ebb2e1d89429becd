"""One direction through a result, which reads from its folder only what is asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.io import itk, result_folder
from cictm.io.image_writing import read_volume, written_grid
from cictm.io.images import read_voxels
from cictm.io.input_space import ScanMask
from cictm.io.paths import as_path
from cictm.workflows.result import Registration

_LANDING_ROUNDS = 12


class _Result(Protocol):
    """A `role` is fixed or moving. Everything is in LPS mm."""

    report: dict[str, Any]
    files: list[Path]

    def transform_from(self, role: str) -> Transform:
        """Takes points of that scan to the other."""

    def grid(self, role: str) -> Grid:
        """That scan's grid, without shear."""

    def mask(self, role: str) -> np.ndarray:
        """[z, y, x] on that grid: non-zero where the scan was registered."""


class _InMemory:
    def __init__(self, registration: Registration) -> None:
        self._registration, self.report, self.files = registration, registration.report, list(registration._inputs)
        self._masks = {role: registration.outputs.image(f"{role}_mask") for role in ("fixed", "moving")}

    def transform_from(self, role: str) -> Transform:
        forward, inverse = self._registration._transforms
        return forward if role == "fixed" else inverse

    def grid(self, role: str) -> Grid:
        return self._masks[role].grid

    def mask(self, role: str) -> np.ndarray:
        return self._masks[role].array


class _OnDisk:
    def __init__(self, folder: Path) -> None:
        report = result_folder.readable_report(folder)
        self._folder, self._suffix, self.report = folder, result_folder.suffix_in(folder), report
        self.files = [*map(self._path, result_folder.images_of(report)), folder / result_folder.REPORT]
        with self._reading():
            reasons = report.get("reasons")
            if report["verdict"] not in ("pass", "check", "fail") or not isinstance(reasons, list):
                raise ValueError

    def transform_from(self, role: str) -> Transform:
        name = "forward" if role == "fixed" else "inverse"
        result_folder.require_images(self._folder, self.report, [name])
        with self._reading():
            affine = itk.read_affine(self._folder / result_folder.AFFINE)
            affine = affine if role == "fixed" else np.linalg.inv(affine)
            field = read_volume(self._path(name))
            if len(field.data) != 3 or not np.isfinite(affine).all():
                raise ValueError
            return Transform.from_displacement(affine, field)

    def grid(self, role: str) -> Grid:
        with self._reading():
            return written_grid(self._path(f"{role}_mask"))

    def mask(self, role: str) -> np.ndarray:
        with self._reading():
            return read_voxels(self._path(f"{role}_mask"), "mask")[0]

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}{self._suffix}"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            raise InputError(f"The result in {str(self._folder)!r} has missing or damaged files.") from None


class DirectedResult:
    """From the `source` scan (moving, or with `inverse` fixed) to the `target` scan. Points are [n, 3] in LPS mm."""

    def __init__(self, registration: Registration | str | os.PathLike[str], *, inverse: bool) -> None:
        self.result: _Result = (
            _InMemory(registration) if isinstance(registration, Registration) else _OnDisk(as_path(registration))
        )
        self.source, self.target = ("fixed", "moving") if inverse else ("moving", "fixed")
        self.source_grid, self.target_grid = self.result.grid(self.source), self.result.grid(self.target)

    @cached_property
    def pulling(self) -> Transform:
        """Takes target points to source points, which is the transform that resamples an image."""
        return self.result.transform_from(self.target)

    def onwards(self, points: np.ndarray) -> np.ndarray:
        """Where source points lie in the target scan. This needs the other field."""
        return _through(self.result.transform_from(self.source), points)

    def roughly_onwards(self, points: np.ndarray) -> np.ndarray:
        """The same from `pulling` alone, closely enough to tell what is cut off from an image."""
        undo = np.linalg.inv(self.pulling.affine)
        found = apply_affine(undo, points)
        for _ in range(_LANDING_ROUNDS):  # half steps also settle where the warp stretches threefold
            found += 0.5 * (points - self.backwards(found)) @ undo[:3, :3].T
        return found

    def backwards(self, points: np.ndarray) -> np.ndarray:
        """Where target points lie in the source scan."""
        return _through(self.pulling, points)

    @cached_property
    def source_brain(self) -> ScanMask:
        """What was registered of the source scan."""
        return ScanMask(self.result.mask(self.source), self.source_grid.matrix)

    @cached_property
    def target_brain(self) -> ScanMask:
        """What was registered of the target scan."""
        return ScanMask(self.result.mask(self.target), self.target_grid.matrix)


def within(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Which of [n, 3] points in LPS mm lie in a voxel of a grid."""
    indices = np.floor(apply_affine(grid.inverse, points) + 0.5)
    return np.asarray(((indices >= 0) & (indices < grid.size)).all(axis=1))


def _through(transform: Transform, points: np.ndarray) -> np.ndarray:
    """Where a transform takes [n, 3] points, in LPS mm."""
    field = transform.residual
    indices = apply_affine(field.grid.inverse, points).T[::-1]
    steps = [ndimage.map_coordinates(part, indices, order=1, mode="nearest") for part in field.data.numpy()]
    return apply_affine(transform.affine, points + np.column_stack(steps) * within(field.grid, points)[:, None])
