"""An image at 1, 2, 4 and 8 mm, which knows where its scan was cut off."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume

SPACINGS_MM = (1, 2, 4, 8)
# Less tissue than this on a face of the grid is a tight crop or the brain stem, not a cut.
CUT_AREA_MM2 = 1500


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Images in [0, 1] in the scan's own world (LPS mm), by spacing in mm. Sample them with `extend=True`.

    Each has a rim of one voxel that tells what lies beyond: zero where the anatomy ends inside the
    scan, NaN where it is cut off. What is missing is then not matched as if it were black.
    """

    levels: dict[int, Volume]

    @staticmethod
    def of(image: Volume, tissue: np.ndarray, finest: int = 1) -> Pyramid:
        """From an image in [0, 1] and a boolean [z, y, x] array of where it shows tissue, from `finest` mm up."""
        face_areas = image.grid.voxel_volume / image.grid.spacing[::-1]
        cut_faces = [
            (axis, end)
            for axis in range(3)
            for end in (0, -1)
            if np.moveaxis(tissue, axis, 0)[end].sum() * face_areas[axis] > CUT_AREA_MM2
        ]
        levels = {}
        for spacing in SPACINGS_MM[SPACINGS_MM.index(finest) :]:
            image = image.coarsened(spacing)
            data = F.pad(image.data, [1] * 6)
            for axis, end in cut_faces:
                data.select(axis + 1, end).fill_(torch.nan)
            levels[spacing] = Volume(data, image.grid.window([-1] * 3, image.grid.size + 1))
        return Pyramid(levels)

    def without(self, gaps: Volume) -> Pyramid:
        """Missing wherever `gaps`, a 0-or-1 image in the same world, has darkened it."""
        levels = {}
        for spacing, image in self.levels.items():
            gaps = gaps.coarsened(spacing)
            levels[spacing] = Volume(
                image.data.masked_fill(gaps.resample(image.grid, extend=True).data > 0.02, torch.nan), image.grid
            )
        return Pyramid(levels)

    def as_blurred_as(self, other: Pyramid, to_here: np.ndarray) -> Pyramid:
        """Each level as the function of this name makes it."""
        return Pyramid({mm: as_blurred_as(image, other.levels[mm].grid, to_here) for mm, image in self.levels.items()})

    def to(self, device: torch.device) -> Pyramid:
        """The same images on a device."""
        if all(image.data.device == device for image in self.levels.values()):
            return self
        return Pyramid({spacing: image.to(device) for spacing, image in self.levels.items()})


def as_blurred_as(image: Volume, other: Grid, to_here: np.ndarray) -> Volume:
    """Blurred along each axis on which `other` is coarser. `to_here` (4×4, LPS mm) takes its world to the image's.

    Otherwise a difference in sharpness is taken for one in shape, and edges are squeezed to make up for it.
    """
    their_steps = image.grid.inverse[:3, :3] @ to_here[:3, :3] @ other.axis_vectors
    # A voxel's width and its trilinear interpolation blur with a variance of a quarter of a voxel squared.
    extra = np.square(their_steps).sum(axis=1) / 4 - 1 / 4
    sigmas = np.sqrt(np.where(extra > 0.1, extra, 0)) * image.grid.spacing
    return image.blurred(sigmas) if sigmas.any() else image
