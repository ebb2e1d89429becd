"""figure.png: the effect over the fixed image, in slices along the world's axes."""

import io
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from cictm import colours
from cictm.geometry import Grid, Volume
from cictm.geometry.affines import RAS_TO_LPS, move
from cictm.voxelwise.findings import Maps
from cictm.voxelwise.options import ALPHA

_PIXEL_MM, _MARGIN_MM = 0.5, 6
_ROWS, _COLUMNS = 3, 4
_LINE = 125  # characters
_FAINT = 0.45  # the most opacity of an effect that is not significant
# For each axis of the world, the plane across it: rightwards and downwards on the page in LPS, and the sides' names.
_PLANES = (((0, 1, 0), (0, 0, -1), "AP"), ((1, 0, 0), (0, 0, -1), "RL"), ((1, 0, 0), (0, 1, 0), "RL"))


def draw(maps: Maps, fixed: Volume, title: str, legend: str) -> bytes:
    """Three planes through the highest |t|, then axial slices from below upwards. No text is taken for a formula."""
    figure = Figure((12, 9.6), layout="constrained", facecolor="white")
    panels = figure.subplots(_ROWS, _COLUMNS).ravel()
    slices = _Slices(maps, fixed)
    top = np.unravel_index(np.abs(maps.t.array).argmax(), maps.t.grid.shape)
    peak = move(maps.t.grid.matrix, top[::-1])
    for axis, panel in enumerate(panels[:3]):
        slices.show(panel, axis, peak[axis], marked=peak)
    heights = np.linspace(slices.bounds[0, 2], slices.bounds[1, 2], len(panels[3:]) + 4)[2:-2]
    for height, panel in zip(heights.round(), panels[3:], strict=True):
        slices.show(panel, 2, height)
    bar = figure.colorbar(slices.scale, ax=panels, location="bottom", shrink=0.5, aspect=35, pad=0.01, extend="both")
    found = "Solid and outlined:" if maps.significant.any() else "No voxel has"
    key = f"{found} corrected p < {ALPHA}. Faint: not significant. Cross: highest |t|."
    bar.set_label(f"{fill(legend, _LINE)}\n{key} Positions in RAS mm.", parse_math=False)
    figure.suptitle(fill(title, _LINE), parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()


class _Slices:
    """`bounds` ([2, 3], LPS mm) are the brain's lowest and highest coordinates. `scale` colours the effect."""

    def __init__(self, maps: Maps, fixed: Volume) -> None:
        self._maps, self._fixed = maps, fixed
        self._significant = Volume.from_array(maps.significant, maps.t.grid)
        points = maps.mask.points()
        self.bounds = np.array([points.min(axis=0), points.max(axis=0)])
        self._greys = np.percentile(fixed.on(maps.mask.grid).array[maps.mask.array > 0], (0.5, 99.5))
        sizes = np.abs(maps.effect.array)
        end = max(np.percentile(sizes[maps.mask.array > 0], 99.5), sizes[maps.significant].max(initial=0) / 2) or 1
        self.scale = ScalarMappable(Normalize(-end, end), LinearSegmentedColormap.from_list("", colours.LOG_JACOBIAN))

    def show(self, panel: Axes, axis: int, position: float, marked: np.ndarray | None = None) -> None:
        """The plane at `position` (LPS mm) on an `axis` of the world, with a cross at the `marked` point."""
        right, down, sides = _PLANES[axis]
        centre, side = self.bounds.mean(axis=0), (np.ptp(self.bounds, axis=0).max() + 2 * _MARGIN_MM) / _PIXEL_MM
        centre[axis] = position
        plane = Grid.centred(centre, (side, side, 1), _PIXEL_MM * np.column_stack([right, down, np.eye(3)[axis]]))
        fixed, effect, brain, significant = (
            image.on(plane).array[0] for image in (self._fixed, self._maps.effect, self._maps.mask, self._significant)
        )
        effect = effect / np.maximum(brain, 0.5)
        pixels = self.scale.to_rgba(effect)
        faint = _FAINT * np.abs(2 * np.asarray(self.scale.norm(effect, clip=True)) - 1)
        pixels[..., 3] = np.where(significant >= 0.5, 1, faint * (brain > 0.5))
        panel.imshow(fixed, cmap="gray", vmin=min(self._greys[0], 0), vmax=1.1 * self._greys[1])
        panel.imshow(pixels)
        if (significant > 0.5).any():
            panel.contour(significant, [0.5], colors="black", linewidths=0.7)
        if marked is not None:
            panel.plot(*move(plane.inverse, marked)[:2], "+", color="yellow", markersize=9)
        where = f"{'xyz'[axis]} = {round(move(RAS_TO_LPS, centre)[axis])}"
        for x, y, text in ((0.01, 0.9, sides[0]), (0.94, 0.9, sides[1]), (0.01, 0.02, where)):
            panel.text(x, y, text, color="white", transform=panel.transAxes)
        panel.set_axis_off()
