"""Slices for pictures: the three radiological views, and an image in all three through the upright fixed brain."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from cictm.geometry.affines import apply_affine, nearest_orthogonal
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.reporting.colours import Colour

_PIXEL_MM = 0.8
_WIDTH = 250
_THROUGH_MNI = (-10.0, 17.0, 12.0)  # LPS mm: each plane cuts the lateral ventricles
_MIDDLE_MNI = (0.0, 17.0, 5.0)

Sampler = Callable[[Grid], Volume]


class View(NamedTuple):
    """A plane as radiologists view it: the page's directions in LPS, and the letters for its left and right side."""

    right: tuple[int, int, int]
    down: tuple[int, int, int]
    sides: tuple[str, str]

    @property
    def normal(self) -> np.ndarray:
        """The direction across the plane, in LPS."""
        return np.cross(self.right, self.down)

    def grid(self, centre: np.ndarray, width: float, height: float, pixel: np.ndarray) -> Grid:
        """One slice around a point (LPS mm). `pixel` is the size of a pixel in mm, times any 3×3 rotation."""
        return Grid.centred(centre, (width, height, 1), pixel @ np.column_stack([self.right, self.down, self.normal]))


AXIAL = View(right=(1, 0, 0), down=(0, 1, 0), sides=("R", "L"))
CORONAL = View(right=(1, 0, 0), down=(0, 0, -1), sides=("R", "L"))
SAGITTAL = View(right=(0, 1, 0), down=(0, 0, -1), sides=("A", "P"))
_HEIGHTS = {AXIAL: 250, CORONAL: 210, SAGITTAL: 210}  # in pixels


class Scale(NamedTuple):
    """A colour scale, evenly spaced from `low` to `high`, and what it means."""

    colours: Sequence[Colour]
    low: float
    high: float
    meaning: str


class Picture(NamedTuple):
    """One picture on a page. Its `address` is a data URL, which holds the JPEG itself."""

    title: str
    address: str
    scale: Scale | None


class Planes:
    """An axial, a coronal and a sagittal slice, given the affine (4×4, LPS mm) from MNI152 to a scan's world.

    They cut the lateral ventricles, or else a point of that world.
    """

    def __init__(
        self, mni_affine: np.ndarray, registered: Callable[[Grid], np.ndarray], through: np.ndarray | None = None
    ) -> None:
        through_mni = _THROUGH_MNI if through is None else apply_affine(np.linalg.inv(mni_affine), through)
        pixel = _PIXEL_MM * nearest_orthogonal(mni_affine[:3, :3])
        self._grids = []
        for view, height in _HEIGHTS.items():
            centre = apply_affine(mni_affine, np.where(view.normal != 0, through_mni, _MIDDLE_MNI))
            self._grids.append(view.grid(centre, _WIDTH, height, pixel))
        self._inside = np.vstack([registered(grid)[0] for grid in self._grids])

    def scan(self, title: str, sample: Sampler) -> Picture:
        """A scan in grey, windowed on the brain."""
        return Picture(title, _address(self._grey(sample)), None)

    def map(self, title: str, sample: Sampler, scale: Scale) -> Picture:
        """A map in colour, and black outside the registered region."""
        return Picture(title, _address(self.coloured(sample, scale)), scale)

    def outlined(self, title: str, sample: Sampler, edges: Sampler) -> Picture:
        """A scan, with yellow wherever `edges` is 1."""
        return Picture(title, _address(self.marked(sample, self.values(edges) > 0.6)), None)

    def with_outline_of(self, title: str, sample: Sampler, mask: Sampler) -> Picture:
        """A scan, with the outline of a 0-or-1 `mask` in yellow."""
        return Picture(title, _address(self.marked(sample, outline(self.values(mask) > 0.5))), None)

    def marked(self, sample: Sampler, marks: np.ndarray) -> np.ndarray:
        """The [row, column, RGB] pixels of a scan, from 0 to 1, with yellow at the boolean [row, column] `marks`."""
        return np.where(marks[..., None], (1, 0.85, 0), self._grey(sample)[..., None])

    def _grey(self, sample: Sampler) -> np.ndarray:
        values = self.values(sample)
        low, high = np.percentile(values[self._inside] if self._inside.any() else values, (0.5, 99))
        return np.asarray(np.clip((values - low) / (1.1 * (high - low) or 1), 0, 1))

    def coloured(self, sample: Sampler, scale: Scale) -> np.ndarray:
        """The [row, column, RGB] pixels of a map, from 0 to 1, and black outside the registered region."""
        values = self.values(sample)
        stops = np.linspace(scale.low, scale.high, len(scale.colours))
        colours = np.stack([np.interp(values, stops, channel) for channel in np.transpose(scale.colours)], axis=-1)
        return np.asarray(colours * self._inside[..., None])

    def in_a_row(self, pixels: np.ndarray) -> np.ndarray:
        """The [row, column, RGB] pixels of three slices, put side by side."""
        planes = np.split(pixels, np.cumsum(list(_HEIGHTS.values()))[:-1])
        return np.hstack([np.pad(plane, [[(_WIDTH - len(plane)) // 2] * 2, (0, 0), (0, 0)]) for plane in planes])

    def values(self, sample: Sampler) -> np.ndarray:
        """The [row, column] values of an image in the three slices, one below the other."""
        return np.vstack([sample(grid).array[0] for grid in self._grids])


def outline(region: np.ndarray) -> np.ndarray:
    """The outermost pixels of a boolean [row, column] region."""
    return region & ~ndimage.binary_erosion(region)


def jpeg(pixels: np.ndarray) -> bytes:
    """The content of a JPEG file, from rows of grey or RGB from 0 to 1."""
    content = io.BytesIO()
    Image.fromarray(np.uint8(255 * pixels)).save(content, "JPEG", quality=90, subsampling=0)
    return content.getvalue()


def _address(pixels: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg(pixels)).decode()}"
