"""Numba forms of the `primitives` for the LNCC and the SSD of two images."""

import numpy as np

from cictm.kernels.compiling import HALF, ONE, ZERO, Array, kernel

EIGHTH, SIXTEENTH = np.float32(1 / 8), np.float32(1 / 16)
TINY = np.float32(1e-6)


@kernel
def _pool_row(out: Array, z: int, y: int, sums: Array, scale: np.float32) -> None:
    """Add up neighbours along x into row (z, y) of `out`, and clear `sums`."""
    for channel in range(out.shape[0]):
        for x in range(out.shape[3]):
            out[channel, z, y, x] = scale * (sums[channel, 2 * x] + sums[channel, 2 * x + 1])
        for x in range(sums.shape[1]):
            sums[channel, x] = ZERO


@kernel
def cell_moments(start: int, stop: int, out: Array, a: Array, b: Array) -> None:
    width = a.shape[3]
    sums = np.zeros((6, width), np.float32)
    for cell_z in range(start, stop):
        for cell_y in range(out.shape[2]):
            for row in range(4):
                z, y = 2 * cell_z + row // 2, 2 * cell_y + row % 2
                for x in range(width):
                    p, q = a[0, z, y, x], b[0, z, y, x]
                    missing = np.isnan(p + q)
                    p, q = ZERO if missing else p, ZERO if missing else q
                    sums[0, x] += ZERO if missing else ONE
                    sums[1, x] += p
                    sums[2, x] += q
                    sums[3, x] += p * p
                    sums[4, x] += q * q
                    sums[5, x] += p * q
            _pool_row(out, cell_z, cell_y, sums, EIGHTH)


@kernel
def lncc_terms(start: int, stop: int, out: Array, moments: Array, floor: np.float32) -> None:
    _, nz, ny, nx = out.shape
    given, terms = moments.reshape(6, nz, ny * nx), out.reshape(6, nz, ny * nx)
    for z in range(start, stop):
        for i in range(ny * nx):
            present = given[0, z, i]
            per_voxel = ONE / max(present, TINY)
            mean_a, mean_b = given[1, z, i] * per_voxel, given[2, z, i] * per_voxel
            over_a = ONE / (given[3, z, i] * per_voxel - mean_a * mean_a + floor)
            over_b = ONE / (given[4, z, i] * per_voxel - mean_b * mean_b + floor)
            covariance = given[5, z, i] * per_voxel - mean_a * mean_b
            correlation = covariance * covariance * over_a * over_b
            k = np.float32(0.7) * covariance * over_a * over_b / (np.float32(1.2) - correlation)
            ka, kb = k * covariance * over_a, k * covariance * over_b
            terms[0, z, i], terms[1, z, i], terms[2, z, i] = k, ka, kb
            terms[3, z, i], terms[4, z, i] = ka * mean_a - k * mean_b, kb * mean_b - k * mean_a
            terms[5, z, i] = present * correlation


@kernel
def lncc_gradient(start: int, stop: int, out: Array, a: Array, b: Array, terms: Array) -> None:
    _, nz, ny, nx = a.shape
    sums, local = np.zeros((3, nx), np.float32), np.zeros((5, nx), np.float32)
    for cell_z in range(start, stop):
        for cell_y in range(out.shape[2]):
            for term in range(5):
                for x in range(nx // 2):
                    local[term, 2 * x] = local[term, 2 * x + 1] = terms[term, cell_z, cell_y, x]
            for z in range(max(2 * cell_z, 1), min(2 * cell_z + 2, nz - 1)):
                for y in range(max(2 * cell_y, 1), min(2 * cell_y + 2, ny - 1)):
                    for left in range(nx - 2):
                        x = left + 1
                        p, q = a[0, z, y, x], b[0, z, y, x]
                        by_a = local[0, x] * q - local[1, x] * p + local[3, x]
                        by_b = local[0, x] * p - local[2, x] * q + local[4, x]
                        b_x, a_x = b[0, z, y, x + 1] - b[0, z, y, left], a[0, z, y, x + 1] - a[0, z, y, left]
                        b_y, a_y = b[0, z, y + 1, x] - b[0, z, y - 1, x], a[0, z, y + 1, x] - a[0, z, y - 1, x]
                        b_z, a_z = b[0, z + 1, y, x] - b[0, z - 1, y, x], a[0, z + 1, y, x] - a[0, z - 1, y, x]
                        fx, fy, fz = by_b * b_x - by_a * a_x, by_b * b_y - by_a * a_y, by_b * b_z - by_a * a_z
                        missing = np.isnan(fx + fy + fz)
                        sums[0, x] += ZERO if missing else fx
                        sums[1, x] += ZERO if missing else fy
                        sums[2, x] += ZERO if missing else fz
            _pool_row(out, cell_z, cell_y, sums, SIXTEENTH)


@kernel
def ssd_gradient(start: int, stop: int, out: Array, a: Array, b: Array) -> None:
    channels, nz, ny, nx = a.shape
    area, inner = ny * nx, (ny - 2) * nx
    first, second, forces = a.reshape(channels, nz, area), b.reshape(channels, nz, area), out.reshape(3, nz, area)
    for z in range(start, stop):
        for axis in range(3):
            forces[axis, z].fill(ZERO)
        for channel in range(channels if 0 < z < nz - 1 else 0):
            p, q = first[channel, z, nx:], second[channel, z, nx:]
            for axis, dz, jump in ((0, 0, 1), (1, 0, nx), (2, 1, 0)):
                p0, p1 = first[channel, z - dz, nx - jump :], first[channel, z + dz, nx + jump :]
                q0, q1 = second[channel, z - dz, nx - jump :], second[channel, z + dz, nx + jump :]
                total = forces[axis, z, nx:]
                for i in range(inner):
                    part = HALF * (p[i] - q[i]) * (p1[i] - p0[i] + q1[i] - q0[i])
                    total[i] += ZERO if np.isnan(part) else part
        for axis in range(3):
            for y in range(ny):
                out[axis, z, y, 0] = out[axis, z, y, nx - 1] = ZERO
