"""A registration's result: the object that `cictm.register` returns, saving it, and reading it again."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol, cast, get_args

import numpy as np
import SimpleITK as sitk

from cictm.errors import InputError
from cictm.geometry.grid import FIELD_MARGIN_MM, Grid
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.io import itk, nifti, result_folder
from cictm.io.image_writing import write_nifti
from cictm.io.output_dir import as_json, stage
from cictm.io.paths import as_path
from cictm.qc import maps
from cictm.qc.schema import RegistrationReport, Verdict
from cictm.runtime import threads as thread_owner


class Outputs(Protocol):
    """Where a result's images and report come from."""

    def image(self, name: str) -> Volume:
        """One of `result_folder.images_of`, as its file holds it."""

    def report(self) -> RegistrationReport:
        """The content of report.json."""

    def page(self, report: RegistrationReport) -> str:
        """The content of report.html."""


class Registration:
    """The result of a registration: a forward and an inverse transform, and the images and report that follow.

    Each is computed when it is first asked for. `transforms`, `outputs` and `inputs`, the files that saving must not
    overwrite, are for CICTM's own use.
    """

    def __init__(
        self,
        transforms: "TransformPair | SavedResult",
        outputs: Outputs,
        inputs: Sequence[Path] = (),
        threads: int | None = None,
    ) -> None:
        self.transforms = transforms
        self.outputs = outputs
        self.inputs = inputs
        self._threads = threads

    @property
    def forward(self) -> sitk.Transform:
        """The transform of fixed points to moving points (LPS mm). `sitk.Resample` makes `warped` with it."""
        return self._itk_transforms["forward"]

    @property
    def inverse(self) -> sitk.Transform:
        """The transform of moving points to fixed points (LPS mm)."""
        return self._itk_transforms["inverse"]

    @cached_property
    def _itk_transforms(self) -> dict[str, sitk.Transform]:
        copies = [partial(itk.to_transform, getattr(self.transforms, name)) for name in result_folder.FIELDS]
        with thread_owner.limited_to(self._threads):
            return dict(zip(result_folder.FIELDS, thread_owner.in_parallel(*copies), strict=True))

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
    def fixed_excluded(self) -> sitk.Image | None:
        """What was left out of the fixed scan (1), whether found or given, on its grid; None if nothing was."""
        return self._extra_image("fixed_excluded")

    @cached_property
    def moving_excluded(self) -> sitk.Image | None:
        """What was left out of the moving scan (1), whether found or given, on its grid; None if nothing was."""
        return self._extra_image("moving_excluded")

    @cached_property
    def rigid(self) -> sitk.Image | None:
        """The moving scan, rigidly aligned on the fixed grid. Only one person's two scans in one contrast have it."""
        return self._extra_image("rigid")

    @cached_property
    def difference(self) -> sitk.Image | None:
        """The image `rigid` minus the fixed scan, in % of the brain's intensity range, and 0 outside the brain."""
        return self._extra_image("difference")

    @cached_property
    def report(self) -> RegistrationReport:
        """The verdict, its reasons, the QC metrics and how the result was made, as in report.json."""
        with thread_owner.limited_to(self._threads):
            return self.outputs.report()

    def save(self, folder: str | os.PathLike[str], *, compress: bool = True) -> None:
        """Write the result's files, replacing an earlier result whole or not at all.

        Without `compress`, the images are `.nii` instead of `.nii.gz`.
        """
        with result_folder.destination(as_path(folder), self.inputs).replacing() as staging:
            self.stage(staging, ".nii.gz" if compress else ".nii")

    def stage(self, staging: Path, suffix: str = ".nii.gz") -> None:
        """Put the result's files into the writer's staging folder. For CICTM's own use."""
        images = result_folder.images_of(self.report)
        affine = itk.affine_text(self.transforms.forward.affine)
        texts = {result_folder.REPORT: as_json(self.report), result_folder.AFFINE: affine}
        with thread_owner.limited_to(self._threads):
            writes = [partial(self._write, name, staging / f"{name}{suffix}") for name in images]
            thread_owner.in_parallel(*writes)
            if result_folder.has_page(self.report):
                texts[result_folder.PAGE] = self.outputs.page(self.report)
        stage(staging, texts)

    def _write(self, name: str, path: Path) -> None:
        write_nifti(self.outputs.image(name), path, _pixel_type(name))

    def _extra_image(self, name: str) -> sitk.Image | None:
        return self._itk_image(name) if name in result_folder.images_of(self.report) else None

    def _itk_image(self, name: str) -> sitk.Image:
        with thread_owner.limited_to(self._threads):
            volume = self.outputs.image(name)
        return itk.to_image(volume.array.astype(_pixel_type(name), copy=False), volume.grid)


def _pixel_type(name: str) -> type:
    return np.uint8 if name.endswith(("_mask", "_excluded")) else np.float32


@dataclass
class SavedResult:
    """The `Outputs` and the two transforms of a saved result. What is not in memory is read from `folder` on demand."""

    content: RegistrationReport
    folder: Path | None = None
    images: dict[str, Volume] = field(default_factory=dict)
    html: str | None = None

    @cached_property
    def forward(self) -> Transform:
        """The transform of fixed points to moving points (LPS mm)."""
        with self._reading() as folder:
            return Transform.from_displacement(itk.read_affine(folder / result_folder.AFFINE), self.image("forward"))

    @cached_property
    def inverse(self) -> Transform:
        """The transform of moving points to fixed points (LPS mm)."""
        with self._reading() as folder:
            affine = np.linalg.inv(itk.read_affine(folder / result_folder.AFFINE))
            return Transform.from_displacement(affine, self.image("inverse"))

    def image(self, name: str) -> Volume:
        """One of `result_folder.images_of`, as its file holds it."""
        if name in self.images:
            return self.images[name]
        with self._reading() as folder:
            result_folder.require_images(folder, self.content, [name])
            volume = nifti.read_volume(folder / f"{name}{result_folder.suffix_in(folder)}")
            channels = 3 if name in result_folder.FIELDS else 1
            if len(volume.data) != channels or not np.isfinite(volume.grid.inverse).all():
                raise ValueError
            return volume

    def report(self) -> RegistrationReport:
        """The content of report.json."""
        return self.content

    def page(self, report: RegistrationReport) -> str:
        """The content of report.html."""
        if self.html is not None:
            return self.html
        with self._reading() as folder:
            return (folder / result_folder.PAGE).read_text(encoding="utf-8")

    @contextmanager
    def _reading(self) -> Iterator[Path]:
        assert self.folder
        try:
            yield self.folder
        except InputError:
            raise
        except (OSError, ValueError):
            raise _damaged(self.folder) from None


def _damaged(folder: Path) -> InputError:
    return InputError(f"The result in {str(folder)!r} has missing or damaged files.")


def _read_report(folder: Path) -> RegistrationReport:
    report = result_folder.readable_report(folder)
    if report["verdict"] not in get_args(Verdict) or not isinstance(report.get("reasons"), list):
        raise _damaged(folder)
    return cast(RegistrationReport, report)


def load_lazily(folder: Path) -> Registration:
    """The result in a folder, of which each file is read only when it is needed. The folder must not change."""
    saved = SavedResult(_read_report(folder), folder)
    names = result_folder.file_names(saved.content, result_folder.suffix_in(folder))
    return Registration(saved, saved, inputs=[folder / name for name in names])


def load(folder: str | os.PathLike[str]) -> Registration:
    """The result that `Registration.save` or `cictm register` wrote to a folder.

    All of it is read at once, so the folder may be written again afterwards.
    """
    folder = as_path(folder)
    report = _read_report(folder)
    result_folder.require_images(folder, report, result_folder.IMAGES)
    saved = SavedResult(report, folder)
    saved.images = {name: saved.image(name) for name in result_folder.images_of(report)}
    saved.html = saved.page(report) if result_folder.has_page(report) else ""
    return Registration(TransformPair(saved.forward, saved.inverse), saved)


def restore(
    transforms: TransformPair, images: dict[str, Volume], report: RegistrationReport, page: str
) -> Registration:
    """A complete result, rebuilt from its transforms, its report and page, and all its images but fields and maps."""
    fixed = images["warped"].grid

    def saved_field(transform: Transform, scan: Grid) -> Volume:
        """The displacements on the lattice that was tested for folds, even if the scan's slices were reordered."""
        lattice = transform.residual.grid if transform.residual.data.any() else scan.field_grid()
        return transform.displacement_on(lattice.covering(scan.corners, FIELD_MARGIN_MM))

    derived = {
        "forward": saved_field(transforms.forward, fixed),
        "inverse": saved_field(transforms.inverse, images["moving_mask"].grid),
        "log_jacobian": maps.log_jacobian(transforms.forward.residual.jacobians()).resample(fixed),
        "displacement": maps.lengths(transforms.forward.residual).resample(fixed),
    }
    return Registration(transforms, SavedResult(report, images=images | derived, html=page))
