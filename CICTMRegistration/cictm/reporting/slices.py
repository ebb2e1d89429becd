"""The report's pictures: each image in three planes through the fixed brain, turned upright."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cictm.geometry.affines import apply_affine, nearest_orthogonal
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.reporting.colours import Colour

_PIXEL_MM, _WIDTH = 0.8, 250
_THROUGH_MNI = (-10.0, 17.0, 12.0)  # LPS mm: each plane cuts the lateral ventricles
_MIDDLE_MNI = (0.0, 17.0, 5.0)
# Rightwards and downwards on the page, in LPS, as radiologists view them, and the height in pixels.
_PLANES = (((1, 0, 0), (0, 1, 0), 250), ((1, 0, 0), (0, 0, -1), 210), ((0, 1, 0), (0, 0, -1), 210))

Sampler = Callable[[Grid], Volume]


class Scale(NamedTuple):
    """Colours, evenly spaced from `low` to `high`, and what they mean."""

    colours: Sequence[Colour]
    low: float
    high: float
    meaning: str


class Column(NamedTuple):
    """`address` holds the picture itself."""

    title: str
    address: str
    scale: Scale | None


class Planes:
    """An axial, a coronal and a sagittal slice, given a pose (4×4, LPS mm) from MNI152 to the fixed world."""

    def __init__(self, mni_affine: np.ndarray, registered: Callable[[Grid], np.ndarray]) -> None:
        turn, self._grids = nearest_orthogonal(mni_affine[:3, :3]), []
        for right, down, height in _PLANES:
            across = np.cross(right, down)
            centre = apply_affine(mni_affine, np.where(across != 0, _THROUGH_MNI, _MIDDLE_MNI))
            steps = _PIXEL_MM * turn @ np.column_stack([right, down, across])
            self._grids.append(Grid.centred(centre, (_WIDTH, height, 1), steps))
        self._inside = np.vstack([registered(grid)[0] for grid in self._grids])

    def scan(self, title: str, sample: Sampler) -> Column:
        """In grey, windowed on the brain."""
        return Column(title, _address(self.grey(sample)), None)

    def map(self, title: str, sample: Sampler, scale: Scale) -> Column:
        """In colour, and black outside the registered region."""
        return Column(title, _address(self.coloured(sample, scale)), scale)

    def outlined(self, title: str, sample: Sampler, edges: Sampler) -> Column:
        """A scan, with yellow wherever `edges` is 1."""
        return Column(title, _address(self.marked(sample, self.values(edges) > 0.6)), None)

    def marked(self, sample: Sampler, marks: np.ndarray) -> np.ndarray:
        """[row, column, RGB] from 0 to 1: a scan, with yellow at the boolean [row, column] `marks`."""
        return np.where(marks[..., None], (1, 0.85, 0), self.grey(sample)[..., None])

    def grey(self, sample: Sampler) -> np.ndarray:
        """[row, column] from 0 to 1: the pixels of `scan`, with the planes one below the other."""
        values = self.values(sample)
        low, high = np.percentile(values[self._inside] if self._inside.any() else values, (0.5, 99))
        return np.asarray(np.clip((values - low) / (1.1 * (high - low) or 1), 0, 1))

    def coloured(self, sample: Sampler, scale: Scale) -> np.ndarray:
        """[row, column, RGB] from 0 to 1: the pixels of `map`."""
        values, stops = self.values(sample), np.linspace(scale.low, scale.high, len(scale.colours))
        colours = np.stack([np.interp(values, stops, channel) for channel in np.transpose(scale.colours)], axis=-1)
        return np.asarray(colours * self._inside[..., None])

    def in_a_row(self, pixels: np.ndarray) -> np.ndarray:
        """[row, column, RGB] pixels with the planes side by side instead."""
        planes = np.split(pixels, np.cumsum([height for *_, height in _PLANES[:-1]]))
        return np.hstack([np.pad(plane, [[(_WIDTH - len(plane)) // 2] * 2, (0, 0), (0, 0)]) for plane in planes])

    def values(self, sample: Sampler) -> np.ndarray:
        """[row, column]: what an image holds at the pixels."""
        return np.vstack([sample(grid).array[0] for grid in self._grids])


def jpeg(pixels: np.ndarray) -> bytes:
    """From rows of grey or RGB from 0 to 1."""
    content = io.BytesIO()
    Image.fromarray(np.uint8(255 * pixels)).save(content, "JPEG", quality=90, subsampling=0)
    return content.getvalue()


def _address(pixels: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg(pixels)).decode()}"
