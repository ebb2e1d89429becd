"""Numba forms of the `primitives` that smooth: `blur`, the separable filter, and `elastic_force`."""

import numpy as np

from cictm.kernels.compiling import ONE, ZERO, Array, Vector, kernel

QUARTER, TWO = np.float32(0.25), np.float32(2)
TINY = np.float32(1e-9)
OWN, MIRRORED = np.float32(0.85), np.float32(0.15)  # these leave 70 % of a derivative's rotation
RUN = 128  # corners at a time: at a constant distance, the compiler knows that the nine entries do not overlap
Matrix = tuple[Vector, Vector, Vector]


@kernel
def _begin(total: Array, centre: Array, weight: np.float32) -> None:
    for i in range(len(total)):
        total[i] = weight * centre[i]


@kernel
def _add(total: Array, before: Array, after: Array, weight: np.float32) -> None:
    for i in range(len(total)):
        total[i] += weight * (before[i] + after[i])


@kernel
def blur(start: int, stop: int, out: Array, source: Array, taps_x: Array, taps_y: Array, taps_z: Array) -> None:
    # Each pass runs over a whole flattened slice, which stays in the cache and vectorises well.
    channels, nz, ny, nx = source.shape
    rx, ry, area = len(taps_x) - 1, len(taps_y) - 1, ny * nx
    slices, results = source.reshape(channels, nz, area), out.reshape(channels, nz, area)
    tall, flat = np.zeros((ny + 2 * ry) * nx, np.float32), np.zeros(area + 2 * rx, np.float32)
    after_z, after_y = tall[ry * nx : ry * nx + area], flat[rx : rx + area]
    for channel in range(channels):
        for z in range(start, stop):
            _begin(after_z, slices[channel, z], taps_z[0])
            for k in range(1, len(taps_z)):
                _add(after_z, slices[channel, max(z - k, 0)], slices[channel, min(z + k, nz - 1)], taps_z[k])
            for k in range(ry):
                for x in range(nx):
                    tall[k * nx + x], tall[(ry + ny + k) * nx + x] = after_z[x], after_z[area - nx + x]
            _begin(after_y, after_z, taps_y[0])
            for k in range(1, ry + 1):
                _add(after_y, tall[(ry - k) * nx :], tall[(ry + k) * nx :], taps_y[k])
            result = results[channel, z]
            _begin(result, after_y, taps_x[0])
            for k in range(1, rx + 1):
                _add(result, flat[rx - k :], flat[rx + k :], taps_x[k])
            # The ends of each row have mixed with the neighbouring rows, and are done again.
            for edge in range(min(rx, nx)):
                for x in (edge, nx - 1 - edge):
                    for row in range(0, area, nx):
                        result[np.uint64(row + x)] = taps_x[0] * after_y[np.uint64(row + x)]
                    for k in range(1, rx + 1):
                        left, right = max(x - k, 0), min(x + k, nx - 1)
                        for row in range(0, area, nx):
                            both = after_y[np.uint64(row + left)] + after_y[np.uint64(row + right)]
                            result[np.uint64(row + x)] += taps_x[k] * both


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
    """Fill `run` with one component's derivatives along x, y and z, at `count` corners between two flat slices."""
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
    given, forces = field.reshape(3, nz, area), out.reshape(3, nz, area)
    run, stress = np.zeros(9 * RUN, np.float32), np.zeros((9, area + nx + 1), np.float32)
    for axis in range(3):
        forces[axis, start:stop].fill(ZERO)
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
                _spread(forces[axis, z], stress[3 * axis :], nx, ONE, QUARTER * spacing)
            if z + 1 < stop:
                _spread(forces[axis, z + 1], stress[3 * axis :], nx, -ONE, QUARTER * spacing)
