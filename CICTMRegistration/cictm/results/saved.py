"""A result folder, read back."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from cictm.errors import InputError
from cictm.files import folder as result_folder
from cictm.files import itk
from cictm.files.paths import as_path
from cictm.files.writing import read_written
from cictm.geometry import Grid, Transform, TransformPair, Volume
from cictm.geometry.grid import FIELD_MARGIN_MM
from cictm.results import maps
from cictm.results.registration import Registration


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
        images = {name: read_written(folder / f"{name}{suffix}") for name in result_folder.images_of(report)}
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
        "log_jacobian": lambda: maps.log_jacobian(forward.residual.jacobians()).on(fixed),
        "displacement": lambda: maps.lengths(forward.residual).on(fixed),
    }
    return Registration(transforms, _Saved(images | {name: make() for name, make in makers.items()}, report, page))
