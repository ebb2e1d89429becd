"""Numba forms of the `primitives` with which the optimisers step."""

import numpy as np

from cictm.kernels.compiling import ONE, Array, kernel


@kernel
def add_to(start: int, stop: int, total: Array, part: Array, scale: np.float32) -> None:
    for channel in range(len(total)):
        sums, parts = total[channel, start:stop].ravel(), part[channel, start:stop].ravel()
        for i in range(len(sums)):
            sums[i] += scale * parts[i]


@kernel
def adam_step(start: int, stop: int, out: Array, field: Array, force: Array, state: Array, constants: Array) -> None:
    beta1, beta2, rate, unbias, epsilon = constants
    _, nz, ny, nx = out.shape
    after, before = out.reshape(3, nz, ny * nx), field.reshape(3, nz, ny * nx)
    forces, moments = force.reshape(3, nz, ny * nx), state.reshape(4, nz, ny * nx)
    scales = np.zeros(ny * nx, np.float32)
    for z in range(start, stop):
        for i in range(ny * nx):
            fx, fy, fz = forces[0, z, i], forces[1, z, i], forces[2, z, i]
            square = fx * fx + fy * fy + fz * fz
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
