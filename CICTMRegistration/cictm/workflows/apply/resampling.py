"""Resampling a scan or a label map onto the target scan's grid, and the notices that the user gets about it."""

from collections.abc import Iterator

import numpy as np

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io.fill_value import check_fill, default_fill
from cictm.io.input_space import MOST_OUTSIDE, fits_target_better
from cictm.io.label_maps import resample_nearest
from cictm.io.labels import looks_like_labels, restore_labels
from cictm.workflows.apply.directed_result import DirectedResult

_SAMPLES = 20_000


def resample_image(
    layers: np.ndarray, grid: Grid, result: DirectedResult, labels: bool | None, fill: float | None = None
) -> tuple[np.ndarray, list[str]]:
    """[z, y, x, layer] voxels on `grid` (LPS mm, in the source scan's world) on the target grid, and notices.

    Labels keep their values and type; anything else has one layer, and is interpolated as float32. With `labels` None,
    the voxels decide. Voxels that are not finite, and what lies beyond `grid`, are missing: they become `fill`, which
    by default is `default_fill`.
    """
    has_patches = looks_like_labels(layers[..., 0])
    as_labels = has_patches if labels is None else labels
    if as_labels or has_patches:
        layers = restore_labels(layers)
    present = np.isfinite(layers)
    points = _sample_points(present & (layers != 0), grid)
    if len(points) and not result.source_grid.contains(points).any():
        raise InputError(
            f"The input lies wholly outside the {result.source} scan. Does it belong to the {result.target} one?"
        )
    is_misdirected = fits_target_better(grid, points, result.source_brain, result.target_brain)
    notices = [result.wrong_direction_notice] if is_misdirected else []
    if fill is None:
        is_integer = layers.dtype.kind != "f"
        fill = default_fill(layers[..., 0], is_label_map=as_labels and (has_patches or is_integer))
    check_fill(fill, layers.dtype if as_labels else np.dtype(np.float32))
    if as_labels:
        if not present.all():
            layers = np.where(present, layers, layers.dtype.type(fill))
        resampled = resample_nearest(layers, grid, result.resampling_transform, result.target_grid, fill)
        if labels is None:
            notices.append("It looks like a label map, so its values were kept as they are, without blending.")
        if has_patches:
            notices += _lost_label_notices(layers, resampled, fill)
    else:
        resampled = _resample_linear(layers[..., 0], present[..., 0], grid, result, fill)[..., None]
    if not present.all():
        shown = "NaN" if np.isnan(fill) else f"{fill:.10g}"
        notices.append(f"Voxels that are NaN, infinite or beyond the input are {shown}, and were not blended.")
    elif np.isnan(fill) and np.isnan(resampled).any():
        notices.append("Voxels beyond the input are NaN; --fill sets another value.")
    elif fill == 0 and not has_patches:
        notices += _coverage_notices(grid, result)
    return resampled, [*notices, *_position_notices(points, result, as_labels or has_patches)]


def _resample_linear(
    voxels: np.ndarray, present: np.ndarray, grid: Grid, result: DirectedResult, fill: float
) -> np.ndarray:
    """[z, y, x] float32 on the target grid, by normalised convolution: trilinear among the `present` voxels alone.

    A result is missing, and so `fill`, exactly where its nearest voxel is. Missing regions thus keep their size.
    """

    def warp(array: np.ndarray, *, extend: bool) -> np.ndarray:
        return result.resampling_transform.warp(Volume.from_array(array, grid), result.target_grid, extend=extend).array

    if fill == 0 and present.all():
        return warp(voxels, extend=False)
    known = resample_nearest(present[..., None], grid, result.resampling_transform, result.target_grid)[..., 0]
    resampled = warp(np.where(present, voxels, 0), extend=True)
    if not present.all():
        np.divide(resampled, warp(present, extend=True), out=resampled, where=known)
    resampled[~known] = fill
    return resampled


def _sample_points(marked: np.ndarray, grid: Grid) -> np.ndarray:
    """[n, 3] in LPS mm: an even sample of the voxels of a [z, y, x] or [z, y, x, layer] array that are not 0."""
    stride = 1 + np.count_nonzero(marked) // _SAMPLES
    seen = 0
    samples = []
    for z, plane in enumerate(marked):
        indices = np.flatnonzero(plane)
        y, x, *_ = np.unravel_index(indices[-seen % stride :: stride], plane.shape)
        samples.append(np.column_stack([x, y, np.full_like(x, z)]))
        seen += len(indices)
    return apply_affine(grid.matrix, np.concatenate(samples))


def _coverage_notices(grid: Grid, result: DirectedResult) -> Iterator[str]:
    """A notice on the part of the target's brain that the input does not cover, where a 0 is no measurement."""
    brain = _sample_points(result.target_brain.voxels, result.target_grid)
    uncovered = ~grid.contains(result.resampling_transform.transform_points(brain))
    if uncovered.sum() > MOST_OUTSIDE * len(uncovered):
        part = f"{_percentage(uncovered)} of the {result.target} brain"
        yield f"{part} lies beyond the input, and is 0; --fill nan marks that."


def _position_notices(points: np.ndarray, result: DirectedResult, is_label_map: bool) -> Iterator[str]:
    """Notices from [n, 3] sampled points of the input. Of a scan only the brain counts: every head has a neck."""
    if not len(points):
        yield "It is empty: every voxel is 0 or missing."
        return
    near = result.source_brain.is_near(points)
    if is_label_map or not near.any():
        if np.mean(~near) > MOST_OUTSIDE:
            yield f"{_percentage(~near)} of it lies outside the registered brain, where positions are only approximate."
        counted = "it"
    else:
        points = points[result.source_brain.holds(points)]
        counted = "the brain in it"
    cut_off = ~result.target_grid.contains(result.approximate_inverse(points))
    if cut_off.any():
        yield f"{_percentage(cut_off)} of {counted} falls beyond the {result.target} scan, and was cut off."


def _percentage(where: np.ndarray) -> str:
    return f"{100 * where.mean():.0f} %" if where.mean() >= 0.01 else "Less than 1 %"


def _lost_label_notices(before: np.ndarray, after: np.ndarray, fill: float) -> Iterator[str]:
    given = _labels_in(before, fill)
    if lost := sorted(value for _, value in given - _labels_in(after, fill)):
        listed = ", ".join(f"{value:.20g}" for value in lost[:10]) + (" and more" if len(lost) > 10 else "")
        yield f"{len(lost)} of {len(given)} labels are missing ({listed}): too small for the new voxels, or cut off."


def _labels_in(layers: np.ndarray, fill: float) -> set[tuple[int, float]]:
    """Each layer's number with each of its labels, from [z, y, x, layer] voxels."""
    return {
        (number, value)
        for number, layer in enumerate(np.moveaxis(layers, -1, 0))
        for plane in layer
        for value in np.unique(plane[(plane != 0) & np.isfinite(plane)]).tolist()
        if value != fill
    }
