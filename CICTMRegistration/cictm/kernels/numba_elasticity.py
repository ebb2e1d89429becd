"""Numba form of `elastic_force`; `primitives` defines it."""

import numpy as np

from cictm.kernels.compiling import Array, kernel

ZERO, QUARTER, ONE, TWO = np.float32(0), np.float32(0.25), np.float32(1), np.float32(2)
TINY = np.float32(1e-9)
OWN, MIRRORED = np.float32(0.85), np.float32(0.15)  # these leave 70 % of a derivative's rotation
RUN = 128  # corners at a time: at a constant distance, the compiler knows that the nine entries do not overlap
Vector = tuple[np.float32, np.float32, np.float32]
Matrix = tuple[Vector, Vector, Vector]


@kernel
def _dot(a: Vector, b: Vector) -> np.float32:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _times(rows: Matrix, vector: Vector) -> Vector:
    return _dot(rows[0], vector), _dot(rows[1], vector), _dot(rows[2], vector)


@kernel
def _less_rotation(a: Vector, b: Vector, c: Vector) -> Matrix:
    return (
        (a[0], OWN * a[1] + MIRRORED * b[0], OWN * a[2] + MIRRORED * c[0]),
        (OWN * b[0] + MIRRORED * a[1], b[1], OWN * b[2] + MIRRORED * c[1]),
        (OWN * c[0] + MIRRORED * a[2], OWN * c[1] + MIRRORED * b[2], c[2]),
    )


@kernel
def _row(run: Array, i: int) -> Vector:
    return run[i], run[i + RUN], run[i + 2 * RUN]


@kernel
def _store(run: Array, i: int, row: Vector, scale: np.float32) -> None:
    run[i], run[i + RUN], run[i + 2 * RUN] = scale * row[0], scale * row[1], scale * row[2]


@kernel
def _to_stress(run: Array, onset: np.float32, slope: np.float32, bulk: np.float32) -> None:
    """In place: the nine entries of RUN derivatives become those of their stresses."""
    for i in range(RUN):
        strain = _less_rotation(_row(run, i), _row(run, i + 3 * RUN), _row(run, i + 6 * RUN))
        a, b, c = strain
        gram = _times(strain, a), _times(strain, b), _times(strain, c)
        square = np.sqrt(_dot(gram[0], gram[0]) + _dot(gram[1], gram[1]) + _dot(gram[2], gram[2])) + TINY
        scale = min(max(slope * (np.sqrt(square) - onset), ZERO), ONE) / square
        columns = (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])
        stress = _less_rotation(_times(columns, gram[0]), _times(columns, gram[1]), _times(columns, gram[2]))
        _store(run, i, stress[0], scale)
        _store(run, i + 3 * RUN, stress[1], scale)
        _store(run, i + 6 * RUN, stress[2], scale)
        pressure = bulk * (a[0] + b[1] + c[2])
        run[i] += pressure
        run[i + 4 * RUN] += pressure
        run[i + 8 * RUN] += pressure


@kernel
def _derivatives(run: Array, low: Array, high: Array, nx: int, count: int, scale: np.float32) -> None:
    """Of one component along x, y and z, at `count` corners between two flat slices."""
    low_next, high_next = low[nx:], high[nx:]
    for i in range(count):
        a, b, c, d = low[i] + high[i], low[i + 1] + high[i + 1], low_next[i], low_next[i + 1]
        c, d = c + high_next[i], d + high_next[i + 1]
        run[i], run[i + RUN] = scale * (b - a + d - c), scale * (c - a + d - b)
        run[i + 2 * RUN] = scale * (TWO * (high[i] + high[i + 1] + high_next[i] + high_next[i + 1]) - a - b - c - d)


@kernel
def _spread(out: Array, stress: Array, nx: int, sign: np.float32, scale: np.float32) -> None:
    """Add to a flat slice what three rows of `stress` at its corners, on one side along z, do to one component."""
    px, py, pz = stress[0], stress[1], stress[2]
    qx, qy, qz = px[nx:], py[nx:], pz[nx:]
    for i in range(len(out)):
        along_x, along_y = px[i + 1] - px[i] + qx[i + 1] - qx[i], qy[i] + qy[i + 1] - py[i] - py[i + 1]
        out[i] += scale * (along_x + along_y + sign * (pz[i] + pz[i + 1] + qz[i] + qz[i + 1]))


@kernel
def elastic_force(
    start: int,
    stop: int,
    out: Array,
    field: Array,
    spacing: np.float32,
    onset: np.float32,
    slope: np.float32,
    bulk: np.float32,
) -> None:
    _, nz, ny, nx = field.shape
    area, corners = ny * nx, (ny - 1) * nx - 1
    given, pulls = field.reshape(3, nz, area), out.reshape(3, nz, area)
    run, stress = np.zeros(9 * RUN, np.float32), np.zeros((9, area + nx + 1), np.float32)
    for axis in range(3):
        pulls[axis, start:stop].fill(ZERO)
    for z in range(max(start - 1, 0), min(stop, nz - 1)):
        for first in range(0, corners, RUN):
            count = min(RUN, corners - first)
            for axis in range(3):
                low, high = given[axis, z, first:], given[axis, z + 1, first:]
                _derivatives(run[3 * axis * RUN :], low, high, nx, count, QUARTER / spacing)
            _to_stress(run, onset, slope, bulk)
            for entry in range(9):
                source, target = run[entry * RUN :], stress[entry, first + nx + 1 :]
                for i in range(count):
                    target[i] = source[i]
        for entry in range(9):
            for i in range(0, area, nx):  # no corner lies between the end of a row and the start of the next
                stress[entry, i] = ZERO
        for axis in range(3):
            if z >= start:
                _spread(pulls[axis, z], stress[3 * axis :], nx, ONE, QUARTER * spacing)
            if z + 1 < stop:
                _spread(pulls[axis, z + 1], stress[3 * axis :], nx, -ONE, QUARTER * spacing)
