"""The object that `cictm.change` returns, and its folder on disk."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cictm.geometry.volume import Volume
from cictm.io import itk, output_dir
from cictm.io.atomic import REPORT
from cictm.io.image_writing import write_image
from cictm.io.paths import as_path
from cictm.io.result_folder import PAGE
from cictm.qc.schema import ChangeReport
from cictm.runtime import threads as thread_owner
from cictm.workflows.longitudinal import folder as change_folder
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.regions import HalfwayRegions


@dataclass(frozen=True, eq=False)
class Change:
    """One person's change in brain volume between two visits, as `cictm.change` measured it.

    `report` is the content of report.json. All images share one 1 mm grid in the halfway space (LPS mm).
    `halfway_pair` is for CICTM's own use.
    """

    report: ChangeReport
    halfway_pair: HalfwayPair = field(repr=False)
    _regions: HalfwayRegions = field(repr=False)
    _scans: Sequence[Volume] = field(repr=False)
    _inputs: Sequence[Path] = field(repr=False)

    @cached_property
    def log_jacobian(self) -> sitk.Image:
        """The map of ln(volume after / volume before), less any scanner drift. It is 0 outside the brain."""
        return self._itk_image("log_jacobian")

    @cached_property
    def before(self) -> sitk.Image:
        """The earlier scan in its own intensities: rigidly aligned and corrected for drift, but not deformed."""
        return self._itk_image("before_halfway")

    @cached_property
    def after(self) -> sitk.Image:
        """The later scan in its own intensities: rigidly aligned and corrected for drift, but not deformed."""
        return self._itk_image("after_halfway")

    @cached_property
    def tissue(self) -> sitk.Image:
        """The mask of the brain tissue whose change in volume was measured."""
        return self._itk_image("tissue")

    @cached_property
    def regions(self) -> sitk.Image:
        """The label map that holds the `label` of each of the report's `regions`."""
        return self._itk_image("regions")

    @property
    def to_before(self) -> sitk.Transform:
        """The affine from halfway points to the earlier scan, which resamples that scan to `before`."""
        return itk.to_affine(self.halfway_pair.affines.to_fixed)

    @property
    def to_after(self) -> sitk.Transform:
        """The affine from halfway points to the later scan, which resamples that scan to `after`."""
        return itk.to_affine(self.halfway_pair.affines.to_moving)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result's files, replacing an earlier result whole or not at all."""
        with change_folder.destination(as_path(folder), self._inputs).replacing() as staging:
            self.stage(staging)

    def stage(self, staging: Path) -> None:
        """Put the result's files into the writer's staging folder. For CICTM's own use."""
        from cictm.workflows.longitudinal import page  # its libraries need not be loaded until a page is drawn

        def write(name: str) -> None:
            path = staging / f"{name}.nii.gz"
            with path.open("wb") as file:
                write_image(self.voxels(name), self.halfway_pair.grid, file, path.name)

        texts = dict(zip(change_folder.TRANSFORMS, map(itk.affine_text, self.halfway_pair.affines), strict=True))
        texts[REPORT] = output_dir.as_json(self.report)
        with thread_owner.limited_to(self.report["settings"]["threads"]):
            thread_owner.in_parallel(*(partial(write, name) for name in change_folder.IMAGES))
            texts[PAGE] = page.render(self.report, self.halfway_pair, self._scans, self._regions.voxels)
        output_dir.stage(staging, texts)

    def voxels(self, name: str) -> np.ndarray:
        """The [z, y, x] voxels of one of `folder.IMAGES`, for CICTM's own use. After a `fail` the map is empty."""
        pair = self.halfway_pair
        before, after = self._scans
        return {
            "log_jacobian": lambda: pair.log_jacobian.array * (self.report["verdict"] != "fail"),
            "before_halfway": lambda: before.resample(pair.grid, pair.affines.to_fixed).array,
            "after_halfway": lambda: after.resample(pair.grid, pair.affines.to_moving).array,
            "tissue": lambda: pair.tissue.astype(np.uint8),
            "regions": lambda: self._regions.voxels * pair.shared,
        }[name]()

    def _itk_image(self, name: str) -> sitk.Image:
        with thread_owner.limited_to(self.report["settings"]["threads"]):
            return itk.to_image(self.voxels(name), self.halfway_pair.grid)
