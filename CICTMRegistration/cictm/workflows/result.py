"""The object that `cictm.register` and `cictm.load` return."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.grid import FIELD_MARGIN_MM, Grid
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.io import itk, result_folder
from cictm.io.image_writing import read_volume, write_nifti
from cictm.io.output_dir import as_json, stage
from cictm.io.paths import as_path
from cictm.qc import maps
from cictm.runtime import threads as thread_owner

_MOST_VOXELS_AT_ONCE = 120e6  # a field has one per mm³ of its scan, however coarse that is


class Outputs(Protocol):
    """Where a result's images and report come from."""

    def image(self, name: str) -> Volume:
        """One of `folder.images_of`, as its file holds it."""

    def voxels_to_make(self) -> int:
        """How many voxels the two displacement fields have, unless they are in memory already."""

    def report(self) -> dict[str, Any]:
        """The content of report.json."""

    def page(self, report: dict[str, Any]) -> str:
        """The content of report.html."""


class Registration:
    """Two transforms, and what follows from them, which is computed when first asked for.

    `outputs` is for CICTM's own use.
    """

    def __init__(
        self, transforms: TransformPair, outputs: Outputs, inputs: Sequence[Path] = (), threads: int | None = None
    ) -> None:
        self._transforms, self.outputs, self._inputs, self._threads = transforms, outputs, inputs, threads

    @property
    def forward(self) -> sitk.Transform:
        """Takes fixed points to moving points (LPS mm), so that `sitk.Resample(moving, fixed, forward)` is `warped`."""
        return self._itk_transforms[0]

    @property
    def inverse(self) -> sitk.Transform:
        """Takes points of the moving scan to the fixed scan."""
        return self._itk_transforms[1]

    @cached_property
    def _itk_transforms(self) -> list[sitk.Transform]:
        with thread_owner.limited_to(self._threads):
            return thread_owner.in_parallel(*(partial(itk.to_transform, each) for each in self._transforms))

    @cached_property
    def warped(self) -> sitk.Image:
        """The moving scan on the fixed grid, in its own intensities, as float32."""
        return self._itk_image("warped")

    @cached_property
    def log_jacobian(self) -> sitk.Image:
        """The residual's log volume ratio on the fixed grid, positive where the moving anatomy is larger.

        Add the report's `affine_log_volume` for the absolute ratio.
        """
        return self._itk_image("log_jacobian")

    @cached_property
    def displacement(self) -> sitk.Image:
        """The residual's length in mm, on the fixed grid."""
        return self._itk_image("displacement")

    @cached_property
    def fixed_mask(self) -> sitk.Image:
        """The region that was registered (1), on the fixed grid."""
        return self._itk_image("fixed_mask")

    @cached_property
    def moving_mask(self) -> sitk.Image:
        """The region that was registered (1), on the moving grid."""
        return self._itk_image("moving_mask")

    @cached_property
    def rigid(self) -> sitk.Image | None:
        """For one person's two scans in one contrast: the moving scan on the fixed grid, only moved and turned."""
        return self._itk_image("rigid") if "rigid" in result_folder.images_of(self.report) else None

    @cached_property
    def difference(self) -> sitk.Image | None:
        """For the same: `rigid` minus the fixed scan, in % of the brain's intensity range, and 0 outside the brain."""
        return self._itk_image("difference") if "difference" in result_folder.images_of(self.report) else None

    @cached_property
    def report(self) -> dict[str, Any]:
        """The verdict, its reasons, the quality figures and how the result was made, as in report.json."""
        with thread_owner.limited_to(self._threads):
            return self.outputs.report()

    def save(self, folder: str | os.PathLike[str], *, compress: bool = True) -> None:
        """Write the result's files, replacing an earlier result whole or not at all.

        Without `compress`, the images are `.nii` instead of `.nii.gz`.
        """
        with result_folder.destination(as_path(folder), self._inputs).replacing() as staging:
            self.stage(staging, ".nii.gz" if compress else ".nii")

    def stage(self, staging: Path, suffix: str = ".nii.gz") -> None:
        """Put the result's files into the writer's staging folder. For CICTM's own use."""
        images = result_folder.images_of(self.report)
        texts = {result_folder.REPORT: as_json(self.report)}
        with thread_owner.limited_to(self._threads):
            writes = [partial(self._write, name, staging / f"{name}{suffix}") for name in images]
            in_turn = self.outputs.voxels_to_make() > _MOST_VOXELS_AT_ONCE
            thread_owner.in_parallel(*writes, at_most=1 if in_turn else None)
            if result_folder.has_page(self.report):
                texts[result_folder.PAGE] = self.outputs.page(self.report)
        itk.write_affine(self._transforms.forward.affine, staging / result_folder.AFFINE)
        stage(staging, texts)

    def _write(self, name: str, path: Path) -> None:
        write_nifti(self.outputs.image(name), path, _pixel_type(name))

    def _itk_image(self, name: str) -> sitk.Image:
        with thread_owner.limited_to(self._threads):
            volume = self.outputs.image(name)
        return itk.to_image(volume.array.astype(_pixel_type(name), copy=False), volume.grid)


def _pixel_type(name: str) -> type:
    return np.uint8 if name.endswith("_mask") else np.float32


@dataclass(frozen=True)
class _Saved:
    """Read at once, since the folder may be written again later."""

    images: dict[str, Volume]
    content: dict[str, Any]
    html: str

    def image(self, name: str) -> Volume:
        return self.images[name]

    def voxels_to_make(self) -> int:
        return 0

    def report(self) -> dict[str, Any]:
        return self.content

    def page(self, report: dict[str, Any]) -> str:
        return self.html


def load(folder: str | os.PathLike[str]) -> Registration:
    """The result that `Registration.save` or `cictm register` wrote to a folder."""
    folder = as_path(folder)
    report = result_folder.readable_report(folder)
    result_folder.require_images(folder, report, result_folder.IMAGES)
    suffix = result_folder.suffix_in(folder)
    try:
        images = {name: read_volume(folder / f"{name}{suffix}") for name in result_folder.images_of(report)}
        affine = itk.read_affine(folder / result_folder.AFFINE)
        page = (folder / result_folder.PAGE).read_text(encoding="utf-8") if result_folder.has_page(report) else ""
    except (OSError, ValueError):
        raise InputError(f"The result in {str(folder)!r} has missing or damaged files.") from None
    transforms = TransformPair(
        Transform.from_displacement(affine, images["forward"]),
        Transform.from_displacement(np.linalg.inv(affine), images["inverse"]),
    )
    return Registration(transforms, _Saved(images, report, page))


def restore(transforms: TransformPair, images: dict[str, Volume], report: dict[str, Any], page: str) -> Registration:
    """A whole result again, from its transforms, its report and page, and all its images but fields and maps."""
    forward, fixed = transforms.forward, images["warped"].grid

    def saved_field(transform: Transform, scan: Grid) -> Volume:
        """On the lattice on which it was tested for folds, even if the scan's slices are now in another order."""
        lattice = transform.residual.grid if transform.residual.data.any() else scan.field_grid()
        return transform.displacement_on(lattice.covering(scan.corners, FIELD_MARGIN_MM))

    makers = {
        "forward": lambda: saved_field(forward, fixed),
        "inverse": lambda: saved_field(transforms.inverse, images["moving_mask"].grid),
        "log_jacobian": lambda: maps.log_jacobian(forward.residual.jacobians()).resample(fixed),
        "displacement": lambda: maps.lengths(forward.residual).resample(fixed),
    }
    return Registration(transforms, _Saved(images | {name: make() for name, make in makers.items()}, report, page))
