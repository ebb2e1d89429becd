"""The multi-resolution pyramid of an image, at 1, 2, 4 and 8 mm, which knows where its field of view ends."""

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
    def from_image(image: Volume, tissue: np.ndarray, finest: int = 1) -> Pyramid:
        """The levels from `finest` mm up of an image in [0, 1]. `tissue` is boolean, [z, y, x] on its grid."""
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
            levels[spacing] = with_rim(image, 0)
            for axis, end in cut_faces:
                levels[spacing].data.select(axis + 1, end).fill_(torch.nan)
        return Pyramid(levels)

    def without(self, gaps: Volume) -> Pyramid:
        """Cost-function masking: a copy that is NaN wherever `gaps`, a 0-or-1 image in the same world, reaches."""
        levels = {}
        for spacing, image in self.levels.items():
            gaps = gaps.coarsened(spacing)
            missing = gaps.resample(image.grid, extend=True).data > 0.02
            levels[spacing] = Volume(image.data.masked_fill(missing, torch.nan), image.grid)
        return Pyramid(levels)

    def blurred_like(self, other: Pyramid, to_here: np.ndarray) -> Pyramid:
        """A copy in which no level is sharper than `other`'s, whose world `to_here` (4×4, LPS mm) takes to this one."""
        return Pyramid({mm: blurred_like(image, other.levels[mm].grid, to_here) for mm, image in self.levels.items()})

    def to(self, device: torch.device) -> Pyramid:
        """This pyramid on a device: itself, if it is there already."""
        if all(image.data.device == device for image in self.levels.values()):
            return self
        return Pyramid({spacing: image.to(device) for spacing, image in self.levels.items()})


def with_rim(image: Volume, value: float) -> Volume:
    """An image with one more voxel of this value on every side."""
    return Volume(F.pad(image.data, [1] * 6, value=value), image.grid.window([-1] * 3, image.grid.size + 1))


def blurred_like(image: Volume, other: Grid, to_here: np.ndarray) -> Volume:
    """An image, blurred along each axis on which `other` is coarser. `to_here` (4×4, LPS mm) takes that to its world.

    Otherwise a difference in sharpness is taken for one in shape, and edges are squeezed to make up for it.
    """
    their_steps = image.grid.inverse[:3, :3] @ to_here[:3, :3] @ other.axis_vectors
    # A voxel's width and its trilinear interpolation blur with a variance of a quarter of a voxel squared.
    extra = np.square(their_steps).sum(axis=1) / 4 - 1 / 4
    sigmas = np.sqrt(np.where(extra > 0.1, extra, 0)) * image.grid.spacing
    return image.blurred(sigmas) if sigmas.any() else image
