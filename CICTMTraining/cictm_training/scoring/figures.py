"""The paper's Figures 3 and 4: one case in three planes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cictm.geometry.volume import Volume
from cictm.networks.inference import Prediction
from cictm.qc.maps import lengths, log_jacobian
from cictm_training.scoring.cases import Case

_VIEW_NAMES = ("Axial, patient's right on the left", "Coronal, likewise", "Sagittal")


class _Column(NamedTuple):
    """One image of a figure: [z, y, x] `values` along the axes of MNI152 (LPS). A `legend` adds a colour bar."""

    title: str
    values: np.ndarray
    colours: str = "gray"
    limits: tuple[float, float] = (0, 1)
    legend: str = ""


def five_columns(case: Case, fields: Prediction) -> Figure:
    """Moving, fixed, warped, log-Jacobian and displacement, for fields in mm on the case's grid."""
    fixed, moving = (image.array for image in case.images)
    outside = np.where(case.fixed.mask.resample(case.grid, case.affines.to_fixed).array > 0.5, 0, np.nan)
    logs = log_jacobian(fields.forward.jacobians()).array + outside
    moves = lengths(fields.forward).array + outside
    return _drawn(
        [
            _Column("Moving, after the affine", moving),
            _Column("Fixed", fixed),
            _Column("Warped", case.warped(fields.forward).array),
            _Column("Log-Jacobian", logs, "RdBu_r", (-1, 1), "red: moving is larger; affine left out"),
            _Column("Displacement", moves, "viridis", (0, 10), "mm; affine left out"),
        ]
    )


def side_by_side(case: Case, warped: Mapping[str, Volume]) -> Figure:
    """The fixed image, and each method's warped image on the case's grid."""
    fixed, _ = case.images
    return _drawn([_Column("Fixed", fixed.array), *(_Column(name, warped[name].array) for name in warped)])


def _drawn(columns: Sequence[_Column]) -> Figure:
    figure = Figure((2.4 * len(columns) + 0.3, 8), layout="constrained")
    grid = figure.subplots(3, len(columns), squeeze=False)
    for column, panels in zip(columns, grid.T, strict=True):
        for axes, plane in zip(panels, _planes(column.values), strict=True):
            image = axes.imshow(plane, column.colours, vmin=column.limits[0], vmax=column.limits[1])
            axes.set(xticks=[], yticks=[], facecolor="black")
        panels[0].set_title(column.title)
        if column.legend:
            figure.colorbar(image, ax=panels[-1], location="bottom").set_label(column.legend, fontsize=8)
    for axes, name in zip(grid[:, 0], _VIEW_NAMES, strict=True):
        axes.set_ylabel(name)
    return figure


def _planes(values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The axial, coronal and sagittal slice through the lateral ventricles, as radiologists view them."""
    depth, height, width = values.shape
    return values[round(0.55 * depth)], values[::-1, height // 2], values[::-1, :, round(0.55 * width)]
