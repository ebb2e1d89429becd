"""Numba forms of `primitives.sample`, trilinear interpolation, and of `primitives.invert_field`."""

import numpy as np

from cictm.kernels.compiling import HALF, ONE, ZERO, Array, Vector, kernel

NEWTON_ROUNDS = 40
LAST_STEP = np.float32(0.03)  # in voxels; the error left after such a step is far smaller
NEAR, FAR = np.float32(0.75), np.float32(0.25)  # the weights of the two cells around a voxel


@kernel
def _corner(position: np.float32, size: int) -> tuple[np.int32, np.float32]:
    """The lower neighbour along an axis and the way to the upper one, clamped. NaN goes to voxel 0."""
    clamped = min(position if position > ZERO else ZERO, np.float32(size - 1))
    lower = min(np.int32(clamped), np.int32(max(size - 2, 0)))
    return np.int32(lower), clamped - np.float32(lower)


@kernel
def _strides(nz: int, ny: int, nx: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Flat steps to the upper neighbour along x, y and z: none along an axis of one voxel."""
    return np.uint64(nx > 1), np.uint64(nx * (ny > 1)), np.uint64(nx * ny * (nz > 1))


@kernel
def _trilinear(
    flat: Array, at: np.uint64, steps: tuple[np.uint64, ...], fx: np.float32, fy: np.float32, fz: np.float32
) -> tuple[np.float32, Vector]:
    """The value, and its slopes along x, y and z, which the compiler drops where they go unused."""
    sx, sy, sz = steps
    da, db = flat[at + sx] - flat[at], flat[at + sy + sx] - flat[at + sy]
    dc, dd = flat[at + sz + sx] - flat[at + sz], flat[at + sz + sy + sx] - flat[at + sz + sy]
    a, b, c, d = flat[at] + fx * da, flat[at + sy] + fx * db, flat[at + sz] + fx * dc, flat[at + sz + sy] + fx * dd
    low, high = a + fy * (b - a), c + fy * (d - c)
    dlow, dhigh = da + fy * (db - da), dc + fy * (dd - dc)
    return low + fz * (high - low), (dlow + fz * (dhigh - dlow), b - a + fz * (d - c - b + a), high - low)


@kernel
def _cell_row(row: Array, cells: Array, field: Array, axis: int, z: int, y: int) -> None:
    """Row (z, y) of one component of a field that is stored per cell; `cells` is scratch space."""
    _, nz, ny, nx = field.shape
    z0, y0 = z // 2, y // 2
    z1, y1 = min(max(z0 + 2 * (z % 2) - 1, 0), nz - 1), min(max(y0 + 2 * (y % 2) - 1, 0), ny - 1)
    for x in range(nx):
        near = NEAR * field[axis, z0, y0, x] + FAR * field[axis, z0, y1, x]
        far = NEAR * field[axis, z1, y0, x] + FAR * field[axis, z1, y1, x]
        cells[x + 1] = NEAR * near + FAR * far
    cells[0], cells[nx + 1] = cells[1], cells[nx]
    for x in range(nx):
        row[axis, 2 * x] = NEAR * cells[x + 1] + FAR * cells[x]
        row[axis, 2 * x + 1] = NEAR * cells[x + 1] + FAR * cells[x + 2]


@kernel
def sample(
    start: int,
    stop: int,
    out: Array,
    source: Array,
    matrix: Array,
    field: Array,
    push: Array,
    extend: bool,
    spans: Array,
) -> None:
    channels, nz, ny, nx = source.shape
    width = out.shape[3]
    flat, steps = source.ravel(), _strides(nz, ny, nx)
    vectors, where = np.zeros((3, width), np.float32), np.zeros((3, width), np.float32)
    cells, weights = np.zeros(width + 2, np.float32), np.zeros(width, np.float32)
    corners = np.zeros(width, np.uint32)
    for z in range(start, stop):
        for y in range(out.shape[2]):
            left, count = np.uint64(0), np.uint64(width)
            if len(spans):
                left, count = np.uint64(spans[0, z, y]), np.uint64(spans[1, z, y])
                for channel in range(channels):
                    for x in range(width):
                        out[channel, z, y, x] = ZERO
            if count == 0:
                continue
            for axis in range(field.shape[0]):
                if field.shape[3] == width:
                    for x in range(width):
                        vectors[axis, x] = field[axis, z, y, x]
                else:
                    _cell_row(vectors, cells, field, axis, z, y)
            # Everything but the look-ups runs in loops of its own, which vectorise.
            for i in range(count):
                corners[i], weights[i] = 0, ONE
            for axis, size, stride in ((0, nx, 1), (1, ny, nx), (2, nz, nx * ny)):
                origin = matrix[axis, 1] * np.float32(y) + matrix[axis, 2] * np.float32(z) + matrix[axis, 3]
                along, px, py, pz = matrix[axis, 0], push[axis, 0], push[axis, 1], push[axis, 2]
                end = np.float32(size) - HALF
                for i in range(count):
                    position = origin + along * np.float32(np.int32(left + i))
                    position += px * vectors[0, left + i] + py * vectors[1, left + i] + pz * vectors[2, left + i]
                    lower, where[axis, i] = _corner(position, size)
                    corners[i] += np.uint32(lower) * np.uint32(stride)
                    weights[i] = weights[i] if extend | ((position >= -HALF) & (position < end)) else ZERO
            for channel in range(channels):
                first = np.uint64(channel * nz * ny * nx)
                for i in range(count):
                    value, _ = _trilinear(flat, first + corners[i], steps, where[0, i], where[1, i], where[2, i])
                    out[channel, z, y, left + i] = weights[i] * value


@kernel
def _dot(a: Vector, b: Vector) -> np.float32:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _newton_step(miss: Vector, du: Vector, dv: Vector, dw: Vector, push: np.float32) -> Vector:
    """Solve (I − push·slopes)·step = miss, where du, dv and dw are the rows of the slopes."""
    a = ONE - push * du[0], -push * dv[0], -push * dw[0]
    b = -push * du[1], ONE - push * dv[1], -push * dw[1]
    c = -push * du[2], -push * dv[2], ONE - push * dw[2]
    bc = _cross(b, c)
    volume = _dot(a, bc)
    if volume < np.float32(0.02):  # the field folds here, so its slopes are no guide
        return miss
    return _dot(miss, bc) / volume, _dot(miss, _cross(c, a)) / volume, _dot(miss, _cross(a, b)) / volume


@kernel
def invert_field(start: int, stop: int, out: Array, field: Array, matrix: Array, push: np.float32, gain: Array) -> None:
    _, nz, ny, nx = field.shape
    width = out.shape[3]
    flat, steps, size = field.ravel(), _strides(nz, ny, nx), np.uint64(nz * ny * nx)
    found, before, origin = np.zeros((3, 3, width), np.float32)
    unsettled = np.zeros(width, np.uint64)
    for z in range(start, stop):
        for y in range(out.shape[2]):
            # A row starts from the two before it, extrapolated. Its voxels take each round together,
            # so that the processor can overlap their look-ups.
            for axis in range(3):
                first = matrix[axis, 1] * np.float32(y) + matrix[axis, 2] * np.float32(z) + matrix[axis, 3]
                for x in range(width):
                    origin[axis, x] = first + matrix[axis, 0] * np.float32(np.int32(x))
                    last = found[axis, x] if y > 0 else ZERO
                    found[axis, x] = last + (last - before[axis, x] if y > 1 else ZERO)
                    before[axis, x] = last
            for x in range(width):
                unsettled[x] = x
            left = width
            for attempt in range(NEWTON_ROUNDS):
                waiting, left = left, 0
                damping = ONE if attempt < 4 else HALF  # full steps can hop to and fro across a voxel's face
                for slot in range(waiting):
                    i = unsettled[slot]
                    x0, fx = _corner(origin[0, i] + push * found[0, i], nx)
                    y0, fy = _corner(origin[1, i] + push * found[1, i], ny)
                    z0, fz = _corner(origin[2, i] + push * found[2, i], nz)
                    at = np.uint64((z0 * ny + y0) * nx + x0)
                    u, du = _trilinear(flat, at, steps, fx, fy, fz)
                    v, dv = _trilinear(flat, at + size, steps, fx, fy, fz)
                    w, dw = _trilinear(flat, at + size + size, steps, fx, fy, fz)
                    step = _newton_step((u - found[0, i], v - found[1, i], w - found[2, i]), du, dv, dw, push)
                    voxels = abs(push) * (abs(step[0]) + abs(step[1]) + abs(step[2]))
                    fraction = damping / max(voxels, ONE)
                    found[0, i] += fraction * step[0]
                    found[1, i] += fraction * step[1]
                    found[2, i] += fraction * step[2]
                    unsettled[np.uint64(left)] = i
                    left += voxels > (LAST_STEP if attempt < 4 else LAST_STEP / 20)
                if left == 0:
                    break
            for axis in range(3):
                row = gain[axis, 0], gain[axis, 1], gain[axis, 2]
                for x in range(width):
                    out[axis, z, y, x] = _dot(row, (found[0, x], found[1, x], found[2, x]))
