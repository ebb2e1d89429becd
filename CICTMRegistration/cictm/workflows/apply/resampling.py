"""Scans and label maps on the other scan's grid, and what the user should know about them."""

from collections.abc import Iterator

import numpy as np

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io.fill_value import check_fill, default_fill
from cictm.io.input_space import MOST_OUTSIDE, Lattice, fits_target_better
from cictm.io.label_maps import resample_nearest
from cictm.io.labels import looks_like_labels, restore_labels
from cictm.workflows.apply import direction
from cictm.workflows.apply.directed_result import DirectedResult, within

_SAMPLES = 20_000


def resample_image(
    layers: np.ndarray, grid: Grid, way: DirectedResult, labels: bool | None, fill: float | None = None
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
    points = _sample_of(present & (layers != 0), grid)
    if len(points) and not within(way.source_grid, points).any():
        raise InputError(
            f"The input lies wholly outside the {way.source} scan. Does it belong to the {way.target} one?"
        )
    is_misdirected = fits_target_better(Lattice(grid.shape, grid.matrix), points, way.source_brain, way.target_brain)
    notices = [direction.doubt(way)] if is_misdirected else []
    if fill is None:
        is_integer = layers.dtype.kind != "f"
        fill = default_fill(layers[..., 0], is_label_map=as_labels and (has_patches or is_integer))
    check_fill(fill, layers.dtype if as_labels else np.dtype(np.float32))
    if as_labels:
        if not present.all():
            layers = np.where(present, layers, layers.dtype.type(fill))
        carried = resample_nearest(layers, grid, way.pulling, way.target_grid, fill)
        if labels is None:
            notices.append("It looks like a label map, so its values were kept as they are, without blending.")
        if has_patches:
            notices += _lost_labels(layers, carried, fill)
    else:
        carried = _pull_linear(layers[..., 0], present[..., 0], grid, way, fill)[..., None]
    if not present.all():
        shown = "NaN" if np.isnan(fill) else f"{fill:.10g}"
        notices.append(f"Voxels that are NaN, infinite or beyond the input are {shown}, and were not blended.")
    elif np.isnan(fill) and np.isnan(carried).any():
        notices.append("Voxels beyond the input are NaN; --fill sets another value.")
    elif fill == 0 and not has_patches:
        notices += _what_is_not_covered(grid, way)
    return carried, [*notices, *_what_lies_outside(points, way, as_labels or has_patches)]


pull_nearest = resample_nearest


def _pull_linear(voxels: np.ndarray, present: np.ndarray, grid: Grid, way: DirectedResult, fill: float) -> np.ndarray:
    """[z, y, x] float32 on the target grid, by normalised convolution: trilinear among the `present` voxels alone.

    A result is missing, and so `fill`, exactly where its nearest voxel is. Missing regions thus keep their size.
    """

    def pull(array: np.ndarray, *, extend: bool) -> np.ndarray:
        return way.pulling.warp(Volume.from_array(array, grid), way.target_grid, extend=extend).array

    if fill == 0 and present.all():
        return pull(voxels, extend=False)
    known = resample_nearest(present[..., None], grid, way.pulling, way.target_grid)[..., 0]
    carried = pull(np.where(present, voxels, 0), extend=True)
    if not present.all():
        np.divide(carried, pull(present, extend=True), out=carried, where=known)
    carried[~known] = fill
    return carried


def _sample_of(marked: np.ndarray, grid: Grid) -> np.ndarray:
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


def _what_is_not_covered(grid: Grid, way: DirectedResult) -> Iterator[str]:
    """The share of the target's brain in which a 0 is no measurement."""
    uncovered = ~within(grid, way.backwards(_sample_of(way.target_brain.voxels, way.target_grid)))
    if uncovered.sum() > MOST_OUTSIDE * len(uncovered):
        yield f"{_share(uncovered)} of the {way.target} brain lies beyond the input, and is 0; --fill nan marks that."


def _what_lies_outside(points: np.ndarray, way: DirectedResult, is_label_map: bool) -> Iterator[str]:
    """From a sample of its [n, 3] marked points. Of a scan only the brain counts, since every head has a neck."""
    if not len(points):
        yield "It is empty: every voxel is 0 or missing."
        return
    near = way.source_brain.is_near(points)
    if is_label_map or not near.any():
        if np.mean(~near) > MOST_OUTSIDE:
            yield f"{_share(~near)} of it lies outside the registered brain, where positions are only approximate."
        whole = "it"
    else:
        points = points[way.source_brain.holds(points)]
        whole = "the brain in it"
    cut_off = ~within(way.target_grid, way.roughly_onwards(points))
    if cut_off.any():
        yield f"{_share(cut_off)} of {whole} falls beyond the {way.target} scan, and was cut off."


def _share(where: np.ndarray) -> str:
    return f"{100 * where.mean():.0f} %" if where.mean() >= 0.01 else "Less than 1 %"


def _lost_labels(before: np.ndarray, after: np.ndarray, fill: float) -> Iterator[str]:
    given, kept = (
        {(layer, value) for layer in range(each.shape[3]) for value in _values(each[..., layer]) - {fill}}
        for each in (before, after)
    )
    if lost := sorted(value for _, value in given - kept):
        listed = ", ".join(f"{value:.20g}" for value in lost[:10]) + (" and more" if len(lost) > 10 else "")
        yield f"{len(lost)} of {len(given)} labels are missing ({listed}): too small for the new voxels, or cut off."


def _values(voxels: np.ndarray) -> set[float]:
    return {value for plane in voxels for value in np.unique(plane[(plane != 0) & np.isfinite(plane)]).tolist()}
