"""Morphometry's two pictures: the effect, or the labels, over the fixed image in slices along the world's axes."""

import io
from collections.abc import Iterator
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from scipy import ndimage

from cictm.geometry.affines import RAS_TO_LPS, apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.reporting import colours
from cictm.reporting.slices import AXIAL, CORONAL, SAGITTAL
from cictm.workflows.morphometry.options import ALPHA
from cictm.workflows.morphometry.regions import Atlas
from cictm.workflows.morphometry.report import Maps

_PIXEL_MM = 0.5
_MARGIN_MM = 6
_LINE = 125  # characters
_NEIGHBOURS = ndimage.generate_binary_structure(2, 1)[None]  # within a layer; an even size would mark one side only
_VIEWS = (SAGITTAL, CORONAL, AXIAL)  # across x, y and z


def effect_png(maps: Maps, fixed: Volume, title: str, legend: str) -> bytes:
    """A PNG of the effect, coloured where it is significant after FWE correction. No text is taken for a formula."""
    sheet = _Sheet(fixed, maps.mask, title)
    found = Volume.from_array(maps.significant, maps.t.grid)
    peak = apply_affine(maps.t.grid.matrix, np.unravel_index(np.abs(maps.t.array).argmax(), maps.t.grid.shape)[::-1])
    sizes = np.abs(maps.effect.array)
    end = max(np.percentile(sizes[maps.mask.array > 0], 99.5), sizes[maps.significant].max(initial=0) / 2) or 1
    scale = ScalarMappable(Normalize(-end, end), LinearSegmentedColormap.from_list("", colours.LOG_JACOBIAN))
    for number, (panel, plane) in enumerate(sheet.slices(peak, sheet.bounds[:, 2])):
        effect, brain, significant = (image.resample(plane).array[0] for image in (maps.effect, maps.mask, found))
        pixels = scale.to_rgba(effect / np.maximum(brain, 0.5))
        pixels[..., 3] = significant > 0.5
        panel.imshow(pixels)
        if (significant > 0.5).any():
            panel.contour(significant, [0.5], colors="black", linewidths=0.7)
        if number < len(_VIEWS) and maps.significant.any():
            panel.plot(*apply_affine(plane.inverse, peak)[:2], "+", color="yellow", markersize=9)
    bar = sheet.figure.colorbar(
        scale, ax=sheet.panels, location="bottom", shrink=0.5, aspect=35, pad=0.01, extend="both"
    )
    key = f"No voxel has corrected p < {ALPHA}, so none is coloured."
    if maps.significant.any():
        key = f"Only voxels with corrected p < {ALPHA} are coloured. Cross: highest |t|."
    bar.set_label(f"{fill(legend, _LINE)}\n{key} Positions in RAS mm.", parse_math=False)
    return sheet.png()


def labels_png(regions: Atlas, fixed: Volume, mask: Volume) -> bytes:
    """A PNG of the labels' outlines. Nothing else reveals labels that were drawn on another, similar brain."""
    sheet = _Sheet(fixed, mask, "The labels on the fixed image. If they do not follow it, the volumes are wrong.")
    for panel, plane in sheet.slices(regions.sample[len(regions.sample) // 2], regions.sample[[0, -1], 2]):
        numbers = regions.numbers_at(plane.voxel_centres().reshape(-1, 3)).reshape(-1, *plane.shape[1:])
        edges = ndimage.morphological_gradient(numbers, footprint=_NEIGHBOURS).any(axis=0)
        panel.imshow(edges[..., None] * np.array([1, 0.4, 0, 0.8]))
    return sheet.png()


class _Sheet:
    """Twelve slices of the fixed image. `bounds` ([2, 3], LPS mm) are the corners of the box around the `mask`."""

    def __init__(self, fixed: Volume, mask: Volume, title: str) -> None:
        self.figure = Figure((12, 9.6), layout="constrained", facecolor="white")
        self.figure.suptitle(fill(title, _LINE), parse_math=False)
        self.panels = self.figure.subplots(nrows=3, ncols=4).ravel()
        points = mask.points()
        self.bounds = np.array([points.min(axis=0), points.max(axis=0)])
        self._fixed = fixed
        self._dark, self._bright = np.percentile(fixed.resample(mask.grid).array[mask.array > 0], (0.5, 99.5))

    def slices(self, point: np.ndarray, heights: np.ndarray) -> Iterator[tuple[Axes, Grid]]:
        """Draw three planes through a point (LPS mm), then axial ones between two heights, and yield each."""
        axial = np.linspace(heights[0], heights[1], len(self.panels) + 1)[2:-2].round()
        side = (np.ptp(self.bounds, axis=0).max() + 2 * _MARGIN_MM) / _PIXEL_MM
        for panel, (axis, position) in zip(self.panels, [*enumerate(point), *((2, z) for z in axial)], strict=True):
            centre = self.bounds.mean(axis=0)
            centre[axis] = position
            plane = _VIEWS[axis].grid(centre, side, side, _PIXEL_MM * np.eye(3))
            panel.imshow(self._fixed.resample(plane).array[0], "gray", vmin=min(self._dark, 0), vmax=1.1 * self._bright)
            left, right = _VIEWS[axis].sides
            where = f"{'xyz'[axis]} = {round(apply_affine(RAS_TO_LPS, centre)[axis])}"
            for x, y, text in ((0.01, 0.9, left), (0.94, 0.9, right), (0.01, 0.02, where)):
                panel.text(x, y, text, color="white", transform=panel.transAxes)
            panel.set_axis_off()
            yield panel, plane

    def png(self) -> bytes:
        """The content of the file."""
        content = io.BytesIO()
        self.figure.savefig(content, format="png", dpi=130)
        return content.getvalue()
