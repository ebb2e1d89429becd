"""The groupwise average of warped brains, with the shape update that makes it unbiased: the mean warp is undone."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from cictm.geometry.affines import affine, nearest_orthogonal
from cictm.geometry.grid import Grid
from cictm.geometry.transform import Transform
from cictm.geometry.volume import Volume
from cictm.preprocessing.scan import PreprocessedScan

_FIELD_MM = 2
_INVERSE_STEPS = 25
_TYPICAL = 70  # this percentile of each brain
_BRIGHTNESS = 100  # is scaled to this


class TemplateContribution(NamedTuple):
    """What one scan adds to a template, as arrays that are small enough to send.

    `image` (float16, NaN where the scan is missing) and `mask` (boolean) are [z, y, x] on the template's grid. `warp`
    is [3, z, y, x] every 2 mm on it: the displacement to the scan in LPS mm, without the head's rotation and shift.
    """

    image: np.ndarray
    mask: np.ndarray
    warp: np.ndarray

    @staticmethod
    def from_registration(
        brain: PreprocessedScan, forward: Transform, grid: Grid, centre: np.ndarray
    ) -> "TemplateContribution":
        """A `brain`'s contribution. `forward` takes the template's points to it; sizes are measured from `centre`."""
        image = brain.pyramid.levels[1]
        linear = forward.affine[:3, :3]
        gain = _BRIGHTNESS / np.percentile(image.array[image.array > 0][::7], _TYPICAL)
        non_rigid = Transform(affine(nearest_orthogonal(linear).T @ linear, centre, centre), forward.residual)
        return TemplateContribution(
            (forward.warp(image, grid, extend=True).data[0] * gain).half().numpy(),
            forward.warp(brain.mask, grid).array > 0.5,
            non_rigid.displacement_on(grid.with_spacing(_FIELD_MM)).data.numpy(),
        )


class Average:
    """Weighted sums of `TemplateContribution`s, in memory that does not depend on their number."""

    def __init__(self, grid: Grid) -> None:
        self.weight = 0.0
        self._grid = grid
        self._coarse = grid.with_spacing(_FIELD_MM)
        self._image, self._seen, self._inside = torch.zeros(3, *grid.shape, dtype=torch.float64)
        self._warp = np.zeros((3, *self._coarse.shape))

    def add(self, contribution: TemplateContribution, weight: float) -> None:
        """Add one scan. They may come in any order."""
        image = torch.tensor(contribution.image)
        seen = image.isfinite()
        self._image.add_(image.nan_to_num_(), alpha=weight)
        self._seen.add_(seen, alpha=weight)
        self._inside.add_(seen & torch.tensor(contribution.mask), alpha=weight)
        self._warp += weight * contribution.warp
        self.weight += weight

    def unbiased(self) -> tuple[Volume, float]:
        """The mean image, 0 outside most brains, with the mean warp undone; and that warp's RMS there, in mm."""
        warp = Volume(torch.from_numpy(self._warp / self.weight).float(), self._coarse)
        back = torch.zeros_like(warp.data)
        for _ in range(_INVERSE_STEPS):
            back = (back - warp.resample(self._coarse, field=back, extend=True).data) / 2
        back = Volume(back, self._coarse).resample(self._grid, extend=True).data
        seen = self._seen.clamp(min=1e-6)
        image, inside = (Volume((sums / seen).float()[None], self._grid) for sums in (self._image, self._inside))
        lengths = warp.data.square().sum(0).numpy()[inside.resample(self._coarse).array > 0.5]
        image, inside = (each.resample(self._grid, field=back) for each in (image, inside))
        return Volume(image.data * (inside.data >= 0.5), self._grid), float(np.sqrt(lengths.mean()))


def sharpness(image: Volume) -> float:
    """The mean length of the gradient, in % of the mean intensity per mm, within a brain that is 0 around."""
    inside = ndimage.binary_erosion(image.array > 0, iterations=3)
    slopes = np.gradient(image.array, *image.grid.spacing[::-1].astype(np.float32))
    return float(100 * np.sqrt(sum(slope[inside] ** 2 for slope in slopes)).mean() / image.array[inside].mean())
