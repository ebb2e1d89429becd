"""Reading a cohort's log-Jacobians, and smoothing them within the brain."""

from pathlib import Path

import numpy as np

from cictm.errors import InputError
from cictm.geometry.affines import affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io.nifti import read_volume
from cictm.preprocessing.scan import crop
from cictm.workflows.morphometry.selection import Registered

_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


class Smoother:
    """Masked Gaussian smoothing and subsampling of maps that are on the grid of a brain `mask`.

    `grid` has every n-th voxel, about `voxel_size` mm apart. `inside` (boolean, [z, y, x] on `grid`) marks the voxels
    that are tested. Lists of voxels are in its order.
    """

    def __init__(self, mask: Volume, fwhm: float, voxel_size: float) -> None:
        # A voxel to spare on each side, because the filter repeats the outer voxels.
        window, self._box = crop(mask.grid, mask.array > 0, margin_mm=mask.grid.spacing.min())
        self._mask = Volume.from_array(mask.array[self._box] > 0, window)
        self._sigma = fwhm / _FWHM_PER_SIGMA
        strides = np.maximum(np.round(voxel_size / mask.grid.spacing), 1).astype(int)
        self._sampled = tuple(slice(None, None, stride) for stride in strides[::-1])
        self.inside = self._mask.array[self._sampled] > 0
        self.grid = Grid(self.inside.shape, self._mask.grid.matrix @ affine(strides), mask.grid.codes)
        self._weight = self._blurred(self._mask.array)

    def __call__(self, voxels: np.ndarray) -> np.ndarray:
        """[voxel] from a [z, y, x] map: Gaussian means of the brain's voxels alone, so that its edge does not fade."""
        return np.asarray(self._blurred(voxels[self._box] * self._mask.array) / self._weight)

    def image(self, values: np.ndarray, outside: float = 0) -> Volume:
        """An image on `grid`, from a value for each tested voxel."""
        array = np.full(self.grid.shape, outside, np.float32)
        array[self.inside] = values
        return Volume.from_array(array, self.grid)

    def _blurred(self, voxels: np.ndarray) -> np.ndarray:
        return Volume.from_array(voxels, self._mask.grid).blurred(self._sigma).array[self._sampled][self.inside]


def read_map(scan: Registered, grid: Grid) -> np.ndarray:
    """[z, y, x]: a scan's log-Jacobian, which must be on the cohort's `grid`."""
    remedy = f"delete the folder {str(scan.map.parent)!r} and run cictm cohort again"
    found = read_file(scan.map, remedy)
    if found.grid.shape != grid.shape or not np.allclose(found.grid.matrix, grid.matrix, rtol=0, atol=1e-3):
        raise InputError(f"The log-Jacobian of {scan.entry.name!r} is not on the fixed image's grid; {remedy}.")
    return found.array


def read_file(path: Path, remedy: str) -> Volume:
    """An image that `cictm cohort` wrote."""
    try:
        volume = read_volume(path)
    except OSError as error:
        raise InputError(f"{str(path)!r} cannot be read: {error.strerror or 'it is damaged'}; {remedy}.") from None
    if not np.isfinite(volume.array.sum()):
        raise InputError(f"{str(path)!r} holds values that are not numbers; {remedy}.")
    return volume
