"""The report's pictures: each image in three planes through the fixed brain, turned upright."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cictm.colours import Colour
from cictm.geometry import Grid, Volume
from cictm.geometry.affines import move, nearest_orthogonal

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

    def __init__(self, pose: np.ndarray, registered: Callable[[Grid], np.ndarray]) -> None:
        turn, self._grids = nearest_orthogonal(pose[:3, :3]), []
        for right, down, height in _PLANES:
            across = np.cross(right, down)
            centre = move(pose, np.where(across != 0, _THROUGH_MNI, _MIDDLE_MNI))
            steps = _PIXEL_MM * turn @ np.column_stack([right, down, across])
            self._grids.append(Grid.centred(centre, (_WIDTH, height, 1), steps))
        self._inside = np.vstack([registered(grid)[0] for grid in self._grids])

    def scan(self, title: str, sample: Sampler) -> Column:
        """In grey, windowed on the brain."""
        values = self._values(sample)
        low, high = np.percentile(values[self._inside] if self._inside.any() else values, (0.5, 99))
        return Column(title, _address(np.clip((values - low) / (1.1 * (high - low) or 1), 0, 1)), None)

    def map(self, title: str, sample: Sampler, scale: Scale) -> Column:
        """In colour, and black outside the registered region."""
        values, stops = self._values(sample), np.linspace(scale.low, scale.high, len(scale.colours))
        colours = np.stack([np.interp(values, stops, channel) for channel in np.transpose(scale.colours)], axis=-1)
        return Column(title, _address(colours * self._inside[..., None]), scale)

    def _values(self, sample: Sampler) -> np.ndarray:
        return np.vstack([sample(grid).array[0] for grid in self._grids])


def _address(pixels: np.ndarray) -> str:
    """Rows of grey or RGB from 0 to 1, as a data URL."""
    content = io.BytesIO()
    Image.fromarray(np.uint8(255 * pixels)).save(content, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
