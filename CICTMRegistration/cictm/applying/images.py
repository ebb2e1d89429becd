"""Scans and label maps on the other scan's grid, and what the user should know about them."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch

from cictm.applying.way import Way, within
from cictm.errors import InputError
from cictm.geometry import Grid, Transform, Volume
from cictm.geometry.affines import affine, move
from cictm.labels import looks_like_labels

_VOXELS_PER_SLAB = 2**20
_SAMPLES = 20_000


def carry_image(layers: np.ndarray, grid: Grid, way: Way, labels: bool | None) -> tuple[np.ndarray, list[str]]:
    """[z, y, x, layer] voxels on `grid` (LPS mm, in the source scan's world) on the target grid, and notices.

    Labels keep their values and type; anything else has one layer, and is interpolated as float32. With `labels` None,
    the voxels decide. What lies beyond `grid` is 0.
    """
    notices = []
    if layers.dtype.kind == "f" and not (finite := np.isfinite(layers)).all():
        layers = np.where(finite, layers, 0)
        notices.append("Voxels that are NaN or infinite were taken as 0.")
    points = _marked_points(layers, grid)
    if len(points) and not within(way.source_grid, points).any():
        raise InputError(
            f"The input lies wholly outside the {way.source} scan. Does it belong to the {way.target} one?"
        )
    if _coincide(grid, way.target_grid) and not _coincide(grid, way.source_grid):
        notices.append(f"It has the grid of the {way.target} scan already. Did you mean the other direction?")
    has_patches = labels is not False and looks_like_labels(layers[..., 0])
    if labels or has_patches:
        carried = pull_nearest(layers, grid, way.pulling, way.target_grid)
        if not labels:
            notices.append("It looks like a label map, so its values were kept as they are, without blending.")
        if has_patches:
            notices += _lost_labels(layers, carried)
    else:
        carried = way.pulling.pull(Volume.from_array(layers[..., 0], grid), way.target_grid).array[..., None]
    return carried, [*notices, *_what_lies_outside(points, way)]


def pull_nearest(layers: np.ndarray, grid: Grid, pulling: Transform, target: Grid) -> np.ndarray:
    """[z, y, x, layer] on `target`: the voxel that holds each pulled point. No value passes through a float."""
    # Eight voxels, just beyond the corners of `grid`, that hold their own index: interpolating them gives any index.
    ends = np.array(list(product(*((-1, count) for count in grid.shape))), np.float32)
    lattice = Grid((2, 2, 2), grid.matrix @ affine(grid.size + 1, target=-1))
    ramps = Volume(torch.from_numpy(ends.T.reshape(3, 2, 2, 2).copy()), lattice)
    result = np.zeros((*target.shape, layers.shape[3]), layers.dtype)
    for span, slab in target.slabs(max(1, _VOXELS_PER_SLAB // target.size[:2].prod())):
        indices = np.floor(pulling.pull(ramps, slab, extend=True).data.numpy() + 0.5).astype(np.int32)
        inside = ((indices >= 0) & (indices < np.reshape(grid.shape, (3, 1, 1, 1)))).all(axis=0)
        result[span][inside] = layers[tuple(axis[inside] for axis in indices)]
    return result


def _marked_points(layers: np.ndarray, grid: Grid) -> np.ndarray:
    """[n, 3] in LPS mm: an even sample of the voxels that are not 0."""
    stride, seen, samples = 1 + np.count_nonzero(layers) // _SAMPLES, 0, []
    for z, plane in enumerate(layers):
        marked = np.flatnonzero(plane)
        y, x, _ = np.unravel_index(marked[-seen % stride :: stride], plane.shape)
        samples.append(np.column_stack([x, y, np.full_like(x, z)]))
        seen += len(marked)
    return move(grid.matrix, np.concatenate(samples))


def _coincide(first: Grid, second: Grid) -> bool:
    return first.shape == second.shape and np.allclose(first.corners, second.corners, rtol=0, atol=0.01)


def _what_lies_outside(points: np.ndarray, way: Way) -> Iterator[str]:
    if not len(points):
        yield "It is empty: every voxel is 0."
        return
    shares = {
        "lies outside the registered brain, where positions are only approximate": ~way.registered(points),
        f"falls beyond the {way.target} scan, and was cut off": ~within(way.target_grid, way.roughly_onwards(points)),
    }
    for words, where in shares.items():
        if where.any():
            share = f"{100 * where.mean():.0f} %" if where.mean() >= 0.01 else "Less than 1 %"
            yield f"{share} of it {words}."


def _lost_labels(before: np.ndarray, after: np.ndarray) -> Iterator[str]:
    given, kept = (
        {(layer, value) for layer in range(each.shape[3]) for value in _values(each[..., layer])}
        for each in (before, after)
    )
    if lost := sorted(value for _, value in given - kept):
        listed = ", ".join(f"{value:.20g}" for value in lost[:10]) + (" and more" if len(lost) > 10 else "")
        yield f"{len(lost)} of {len(given)} labels are missing ({listed}): too small for the new voxels, or cut off."


def _values(voxels: np.ndarray) -> set[float]:
    return {value for plane in voxels for value in np.unique(plane[plane != 0]).tolist()}
