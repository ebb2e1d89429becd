"""Numba form of `primitives.jacobians`: the Jacobian determinant, and the ten tetrahedra of the fold test."""

import numpy as np

from cictm.kernels.compiling import ONE, ZERO, Array, Vector, kernel

EIGHT, TWELVE = np.float32(8), np.float32(12)
INFINITY = np.float32(np.inf)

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
                i, j, k = TETRAHEDRA[number, 0], TETRAHEDRA[number, 1], TETRAHEDRA[number, 2]
                size = TETRAHEDRA[number, 3]
                normalise = np.float32(1 / (volume * size))
                weight = np.float32(abs(size)) / TWELVE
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
