"""Numba forms of the primitives on vector fields; `primitives` defines them."""

import numpy as np

from cictm.kernels.compiling import Array, kernel

ZERO, ONE, EIGHT, TWELVE = np.float32(0), np.float32(1), np.float32(8), np.float32(12)
INFINITY = np.float32(np.inf)
Vector = tuple[np.float32, np.float32, np.float32]

# Steps (x, y, z) from a voxel to the twelve neighbours that its tetrahedra reach.
NEIGHBOURS = np.array(
    [
        *[(1, 0, 0), (0, 1, 0), (0, 0, 1), (-1, 0, 0), (0, -1, 0), (0, 0, -1)],
        *[(-1, -1, 0), (-1, 0, -1), (0, -1, -1), (1, 1, 0), (0, 1, 1), (1, 0, 1)],
    ]
)
# Each tetrahedron: its three neighbours, and their determinant under the identity.
TETRAHEDRA = np.array(
    [
        *[(i, j, k, (-1) ** (i // 3 + j // 3 + k // 3)) for i in (0, 3) for j in (1, 4) for k in (2, 5)],
        *[(6, 7, 8, 2), (9, 10, 11, 2)],
    ]
)


@kernel
def _determinant(a: Vector, b: Vector, c: Vector) -> np.float32:
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])


@kernel
def _vector(edges: Array, edge: int, x: int) -> Vector:
    return edges[edge, 0, x], edges[edge, 1, x], edges[edge, 2, x]


@kernel
def add_to(start: int, stop: int, total: Array, part: Array, scale: np.float32) -> None:
    for channel in range(len(total)):
        sums, parts = total[channel, start:stop].ravel(), part[channel, start:stop].ravel()
        for i in range(len(sums)):
            sums[i] += scale * parts[i]


@kernel
def adam_step(
    start: int,
    stop: int,
    out: Array,
    field: Array,
    force: Array,
    state: Array,
    beta1: np.float32,
    beta2: np.float32,
    rate: np.float32,
    unbias: np.float32,
    epsilon: np.float32,
) -> None:
    _, nz, ny, nx = out.shape
    after, before = out.reshape(3, nz, ny * nx), field.reshape(3, nz, ny * nx)
    forces, moments = force.reshape(3, nz, ny * nx), state.reshape(4, nz, ny * nx)
    scales = np.zeros(ny * nx, np.float32)
    for z in range(start, stop):
        for i in range(ny * nx):
            square = (
                forces[0, z, i] * forces[0, z, i]
                + forces[1, z, i] * forces[1, z, i]
                + forces[2, z, i] * forces[2, z, i]
            )
            moments[3, z, i] = beta2 * moments[3, z, i] + (ONE - beta2) * square
            scales[i] = rate / (np.sqrt(unbias * moments[3, z, i]) + epsilon)
        for axis in range(3):
            for i in range(ny * nx):
                moments[axis, z, i] = beta1 * moments[axis, z, i] + (ONE - beta1) * forces[axis, z, i]
                after[axis, z, i] = before[axis, z, i] + scales[i] * moments[axis, z, i]


@kernel
def first_moments(values: Array) -> Array:
    channels, nz, ny, nx = values.shape
    sums = np.zeros((channels, 4), np.float64)
    for channel in range(channels):
        for z in range(nz):
            for y in range(ny):
                total = weighted = 0.0
                for x in range(nx):
                    total += values[channel, z, y, x]
                    weighted += x * values[channel, z, y, x]
                for column, amount in enumerate((weighted, y * total, z * total, total)):
                    sums[channel, column] += amount
    return sums


@kernel
def jacobians(start: int, stop: int, out: Array, field: Array, unit: Array, volume: np.float32) -> None:
    _, nz, ny, nx = field.shape
    inner = max(nx - 2, 0)
    edges, ratios = np.zeros((len(NEIGHBOURS), 3, inner), np.float32), np.zeros((3, inner), np.float32)
    for z in range(start, stop):
        for y in range(ny):
            for x in range(nx):
                out[0, z, y, x], out[1, z, y, x], out[2, z, y, x] = ONE, ONE, ZERO
            if not (0 < z < nz - 1 and 0 < y < ny - 1):
                continue
            for edge in range(len(NEIGHBOURS)):
                dx, dy, dz = NEIGHBOURS[edge, 0], NEIGHBOURS[edge, 1], NEIGHBOURS[edge, 2]
                for axis in range(3):
                    rest = np.float32(unit[axis, 0] * dx + unit[axis, 1] * dy + unit[axis, 2] * dz)
                    here, there = field[axis, z, y, 1:], field[axis, z + dz, y + dy, 1 + dx :]
                    for x in range(inner):
                        edges[edge, axis, x] = there[x] - here[x] + rest
            for x in range(inner):
                ratios[0, x], ratios[1, x], ratios[2, x] = ZERO, np.inf, ZERO
            for number in range(len(TETRAHEDRA)):
                i, j, k, size = (
                    TETRAHEDRA[number, 0],
                    TETRAHEDRA[number, 1],
                    TETRAHEDRA[number, 2],
                    TETRAHEDRA[number, 3],
                )
                normalise, weight = np.float32(1 / (volume * size)), np.float32(abs(size)) / TWELVE
                central = ONE / EIGHT if number < 8 else ZERO  # the mean of the corner determinants is the central one
                for x in range(inner):
                    ratio = normalise * _determinant(_vector(edges, i, x), _vector(edges, j, x), _vector(edges, k, x))
                    ratio = ratio if abs(ratio) < INFINITY else -ONE  # false for NaN too
                    ratios[0, x] += central * ratio
                    ratios[1, x] = min(ratios[1, x], ratio)
                    ratios[2, x] += weight * max(-ratio, ZERO)
            for channel in range(3):
                for x in range(inner):
                    out[channel, z, y, x + 1] = ratios[channel, x]
