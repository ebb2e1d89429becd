"""Torch forms of the primitives: the GPU path, the training losses, and the reference in tests.

`primitives` defines what they compute. Each takes the [z, y, x] shape of its result first, returns a
new tensor, and is differentiable unless it updates state.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.kernels.numba_jacobian import NEIGHBOURS, TETRAHEDRA
from cictm.kernels.numba_smoothing import MIRRORED

Shape = Sequence[int]

_VOXELS_PER_SLAB = 2**20  # the fold test holds about 60 numbers for each


def _times(matrix: np.ndarray, vectors: Sequence[Tensor] | Tensor) -> Tensor:
    """matrix·vector at each voxel. The matrix goes in as plain numbers, so nothing is copied to the device."""
    return torch.stack([a * vectors[0] + b * vectors[1] + c * vectors[2] for a, b, c in matrix[:3, :3].tolist()])


def _positions(shape: Shape, matrix: np.ndarray, device: torch.device) -> Tensor:
    z, y, x = (torch.arange(size, dtype=torch.float32, device=device) for size in shape)
    return torch.stack([a * x + b * y[:, None] + (c * z[:, None, None] + d) for a, b, c, d in matrix[:3].tolist()])


def _look_up(source: Tensor, positions: Tensor, extend: bool) -> Tensor:
    axes = list(zip(positions, source.shape[:0:-1], strict=True))
    grid = torch.stack([(2 * along + 1) / size - 1 for along, size in axes], dim=-1)
    values = F.grid_sample(source[None], grid[None], padding_mode="border", align_corners=False)[0]
    if extend:
        return values
    return values * torch.stack([(along >= -0.5) & (along < size - 0.5) for along, size in axes]).all(dim=0)


def sample(
    shape: Shape,
    source: Tensor,
    matrix: np.ndarray,
    field: Tensor,
    push: np.ndarray,
    extend: bool,
    spans: Tensor | None = None,
) -> Tensor:
    positions = _positions(shape, matrix, source.device)
    if len(field):
        if field.shape[1:] != tuple(shape):
            field = F.interpolate(field[None], tuple(shape), mode="trilinear")[0]
        positions = positions + _times(push, field)
    values = _look_up(source, positions, extend)
    if spans is None or not len(spans):
        return values
    along = torch.arange(shape[2], device=source.device) - spans[0, ..., None]
    return torch.where((along >= 0) & (along < spans[1, ..., None]), values, 0.0)


def invert_field(shape: Shape, field: Tensor, matrix: np.ndarray, push: float, gain: np.ndarray) -> Tensor:
    positions = _positions(shape, matrix, field.device)
    found = torch.zeros_like(positions)
    for _ in range(50):  # a fixed count never waits for the device; damping settles rotation and compression
        found = torch.lerp(found, _look_up(field, positions + push * found, extend=True), 0.8)
    return _times(gain, found)


def _corner_slopes(values: Tensor) -> list[Tensor]:
    """Derivatives along x, y and z at the corners where eight voxels meet."""
    slopes = [values] * 3
    for axis, dim in enumerate((-1, -2, -3)):
        count = values.shape[dim] - 1
        pairs = [(each.narrow(dim, 1, count), each.narrow(dim, 0, count)) for each in slopes]
        slopes = [high - low if along == axis else (high + low) / 2 for along, (high, low) in enumerate(pairs)]
    return slopes


def _less_rotation(matrices: Tensor) -> Tensor:
    return torch.lerp(matrices, matrices.transpose(0, 1), float(MIRRORED))


def elastic_force(_shape: Shape, field: Tensor, spacing: float, onset: float, slope: float, bulk: float) -> Tensor:
    strain = _less_rotation(torch.stack(_corner_slopes(field), dim=1) / spacing)
    gram = (strain[:, None] * strain).sum(dim=2)
    square = gram.square().sum(dim=(0, 1)).sqrt() + 1e-9
    stress = _less_rotation((gram[:, :, None] * strain).sum(dim=1))
    stress *= (slope * (square.sqrt() - onset)).clamp(0, 1) / square
    stress.diagonal().add_(bulk * strain.diagonal().sum(dim=-1, keepdim=True))
    along_x, along_y, along_z = (_corner_slopes(F.pad(stress[:, axis], [1] * 6))[axis] for axis in range(3))
    return spacing * (along_x + along_y + along_z)


def blur(shape: Shape, source: Tensor, *taps_xyz: np.ndarray) -> Tensor:
    for dim, size, taps in zip((3, 2, 1), reversed(shape), taps_xyz, strict=True):
        radius = len(taps) - 1
        first, last = source.narrow(dim, 0, 1), source.narrow(dim, size - 1, 1)
        padded = torch.cat([*[first] * radius, source, *[last] * radius], dim)
        source = source * float(taps[0])
        for k in range(1, radius + 1):
            both = padded.narrow(dim, radius - k, size) + padded.narrow(dim, radius + k, size)
            source = torch.add(source, both, alpha=float(taps[k]))
    return source


def cell_moments(_shape: Shape, a: Tensor, b: Tensor) -> Tensor:
    products = torch.cat([1 + 0 * (a + b), a, b, a * a, b * b, a * b])
    return F.avg_pool3d(torch.where((a + b).isnan(), 0.0, products), 2)


def lncc_terms(_shape: Shape, moments: Tensor, floor: float) -> Tensor:
    present = moments[0]
    mean_a, mean_b, square_a, square_b, product = moments[1:] / present.clamp(min=1e-6)
    variance_a, variance_b = square_a - mean_a**2 + floor, square_b - mean_b**2 + floor
    covariance = product - mean_a * mean_b
    correlation = covariance**2 / (variance_a * variance_b)
    k = 0.7 * covariance / (variance_a * variance_b * (1.2 - correlation))
    ka, kb = k * covariance / variance_a, k * covariance / variance_b
    return torch.stack([k, ka, kb, ka * mean_a - k * mean_b, kb * mean_b - k * mean_a, present * correlation])


def _shifted(values: Tensor, step: Sequence[int]) -> Tensor:
    """The neighbours, `step` = (x, y, z) away, of all voxels but the outermost."""
    for dim, offset in zip((3, 2, 1), step, strict=True):
        values = values.narrow(dim, 1 + offset, values.shape[dim] - 2)
    return values


def _slopes(values: Tensor) -> Tensor:
    """Central differences at all voxels but the outermost: [(x, y, z), channel, z, y, x]."""
    return torch.stack([_shifted(values, step) - _shifted(values, -step) for step in NEIGHBOURS[:3]]) / 2


def lncc_gradient(_shape: Shape, a: Tensor, b: Tensor, terms: Tensor) -> Tensor:
    k, ka, kb, oa, ob = F.interpolate(terms[None, :5], scale_factor=2)[0]
    by_a, by_b = _shifted(k * b - ka * a + oa, (0, 0, 0)), _shifted(k * a - kb * b + ob, (0, 0, 0))
    force = by_b * _slopes(b)[:, 0] - by_a * _slopes(a)[:, 0]
    return F.avg_pool3d(F.pad(torch.where(force.sum(dim=0).isnan(), 0.0, force), [1] * 6), 2)


def ssd_gradient(_shape: Shape, a: Tensor, b: Tensor) -> Tensor:
    return F.pad((_shifted(a - b, (0, 0, 0)) * _slopes(a + b)).nansum(dim=1), [1] * 6)


def adam_step(_shape: Shape, field: Tensor, force: Tensor, state: Tensor, constants: np.ndarray) -> Tensor:
    beta1, beta2, rate, unbias, epsilon = constants.tolist()
    state[:3].lerp_(force, 1 - beta1)
    state[3].lerp_(force.square().sum(dim=0), 1 - beta2)
    return field + rate * state[:3] / ((unbias * state[3]).sqrt() + epsilon)


def determinant(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The determinant of three columns, each a [3, z, y, x] tensor."""
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])


def jacobians(shape: Shape, field: Tensor, unit: np.ndarray, volume: float) -> Tensor:
    depth, height, width = shape
    result = field.new_ones(3, *shape)
    result[2] = 0
    slices = max(_VOXELS_PER_SLAB // (height * width), 1)
    for start in range(1, depth - 1, slices):
        stop = min(start + slices, depth - 1)
        result[:, start:stop, 1:-1, 1:-1] = _inner_jacobians(field[:, start - 1 : stop + 1], unit, volume)
    return result


def _inner_jacobians(field: Tensor, unit: np.ndarray, volume: float) -> Tensor:
    """The three channels of `jacobians` at all voxels but the outermost."""
    here = _shifted(field, (0, 0, 0))
    edges = [
        torch.stack(
            [change + rest for change, rest in zip(_shifted(field, step) - here, (unit @ step).tolist(), strict=True)]
        )
        for step in NEIGHBOURS
    ]
    ratios = torch.stack(
        [determinant(edges[i], edges[j], edges[k]) / float(volume * size) for i, j, k, size in TETRAHEDRA]
    )
    del edges
    ratios = torch.where(ratios.isfinite(), ratios, -1.0)
    folded = [F.relu(-ratio) * abs(size) / 12 for ratio, size in zip(ratios, TETRAHEDRA[:, 3].tolist(), strict=True)]
    return torch.stack([ratios[:8].mean(dim=0), ratios.amin(dim=0), torch.stack(folded).sum(dim=0)])
