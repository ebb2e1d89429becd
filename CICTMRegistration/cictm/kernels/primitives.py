"""What each primitive computes, and the choice between its numba form and its torch form.

Arrays are contiguous float32 tensors indexed [channel, z, y, x]. Positions are voxel indices in the
order (x, y, z), and so are the channels of a vector. Nothing here knows about millimetres: callers
bring the matrices. Every primitive fills and returns `out`, so that loops allocate nothing; `out`
must not be one of the inputs. A *cell* is a block of 2×2×2 voxels. NaN marks missing anatomy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cictm.kernels import (
    numba_jacobian,
    numba_optimiser,
    numba_sampling,
    numba_similarity,
    numba_smoothing,
    torch_forms,
)
from cictm.runtime import threads


def uses_numba(tensor: Tensor) -> bool:
    """Whether work on this tensor takes the numba forms."""
    return tensor.is_cpu


def _run(numba_form: Callable[..., None], torch_form: Callable[..., Tensor], out: Tensor, *arguments: Any) -> Tensor:
    if not uses_numba(out):
        return out.copy_(torch_form(out.shape[1:], *arguments))
    threads.over_slabs(numba_form, out.shape[1], out.numpy(), *map(_for_numba, arguments))
    return out


def _for_numba(argument: Any) -> Any:
    """One type for each kind of argument, so that each kernel compiles once."""
    if isinstance(argument, Tensor):
        return argument.contiguous().numpy()
    if isinstance(argument, np.ndarray):
        return np.array(argument, np.float32, order="C")
    return argument if isinstance(argument, bool) else np.float32(argument)


def sample(
    out: Tensor,
    source: Tensor,
    matrix: np.ndarray,
    field: Tensor | None = None,
    push: np.ndarray | None = None,
    *,
    extend: bool = False,
    spans: Tensor | None = None,
) -> Tensor:
    """Trilinear sampling: out(p) = source(matrix·p + push·field(p)).

    `matrix` (4×4) takes an index of `out` to an index of `source`, and `push` (3×3) takes a vector of
    `field` to a step in `source`'s indices. `field` has one vector per voxel of `out`, or one per
    cell, which is then interpolated. As in ITK, the source ends half a voxel past its outer voxels
    and is zero beyond; with `extend` its outer voxels go on for ever. `spans` ([2, z, y]) limits the work in
    each row of `out` to a first x and a count; the rest is zero.
    """
    spans = source.new_empty((0, 0, 0)) if spans is None else spans
    field = source.new_empty((0, 0, 0, 0)) if field is None else field
    push = np.zeros((3, 3)) if push is None else push
    return _run(numba_sampling.sample, torch_forms.sample, out, source, matrix, field, push, extend, spans)


def invert_field(out: Tensor, field: Tensor, matrix: np.ndarray, push: float, gain: np.ndarray) -> Tensor:
    """Solve d = field(matrix·p + push·d) at each index p of `out`, and store gain·d (`gain` is 3×3).

    This inverts y ↦ y − push·field(y), where `push` turns the field's units into its voxels. `matrix` is as
    in `sample`, and the field's outer voxels go on for ever. The solution is unique below a strain of 1.
    The numba form finds it by Newton's method, and the torch form by damped fixed-point iteration.
    """
    return _run(numba_sampling.invert_field, torch_forms.invert_field, out, field, matrix, push, gain)


def elastic_force(out: Tensor, field: Tensor, spacing: float, onset: float, full: float, bulk: float) -> Tensor:
    """The way in which a field would relax if it were a material that stiffens under strain, in the field's units.

    `spacing` is the voxel size in those units. The derivative is taken at each corner where eight voxels meet, and
    30 % of its rotation is dropped. Its *strain* is then a close upper bound on its largest singular value. The stress
    acts along that steepest direction only: not at all up to a strain of `onset`, and from `full` on by the entire
    strain. `bulk` times the divergence is added as pressure. Adding a quarter of the result is a stable step.
    """
    slope = 1 / (full - onset)
    return _run(numba_smoothing.elastic_force, torch_forms.elastic_force, out, field, spacing, onset, slope, bulk)


def gaussian_taps(sigma: float) -> np.ndarray:
    """A normalised Gaussian filter with `sigma` in voxels, from its centre tap outwards.

    It is built from steps of diffusion, because a sampled Gaussian is too narrow below one voxel.
    """
    steps = math.ceil(2 * sigma**2)
    taps: np.ndarray = np.ones(1)
    for _ in range(steps):
        weight = sigma**2 / (2 * steps)
        taps = np.convolve(taps, [weight, 1 - 2 * weight, weight])
    taps = taps[steps:][taps[steps:] > 0.01 * taps[steps]]
    return taps / (2 * taps.sum() - taps[0])


def blur(out: Tensor, source: Tensor, taps: np.ndarray | Sequence[np.ndarray]) -> Tensor:
    """A symmetric separable filter that repeats the outer voxels.

    `taps` run from the centre outwards: one array for all axes, or one each for x, y and z.
    """
    along_xyz = [taps] * 3 if isinstance(taps, np.ndarray) else taps
    return _run(numba_smoothing.blur, torch_forms.blur, out, source, *along_xyz)


def cell_moments(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Each cell's means of 1, a, b, a², b² and ab (6 channels), with missing voxels counted as zero."""
    return _run(numba_similarity.cell_moments, torch_forms.cell_moments, out, a, b)


def lncc_terms(out: Tensor, moments: Tensor, floor: float) -> Tensor:
    """From a window's `cell_moments`, its squared LNCC and the terms of a derivative.

    With c = cov² / ((var a + floor)(var b + floor)), the 6 channels are k, ka, kb, oa, ob and c times
    the fraction of the window that is present. The terms belong to −ln(1.2 − c), which lets windows that
    already match count for more. For one voxel of the window, its derivative by a is proportional
    to k·b − ka·a + oa, and by b to k·a − kb·b + ob.
    """
    return _run(numba_similarity.lncc_terms, torch_forms.lncc_terms, out, moments, floor)


def lncc_gradient(out: Tensor, a: Tensor, b: Tensor, terms: Tensor) -> Tensor:
    """Each cell's gain in squared LNCC, per voxel of sampling b further along x, y or z and a as much further back.

    `terms` holds the first five `lncc_terms`, averaged over the windows that contain the cell.
    The outermost voxels, and those next to missing ones, count as zero.
    """
    return _run(numba_similarity.lncc_gradient, torch_forms.lncc_gradient, out, a, b, terms)


def ssd_gradient(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Each voxel's fall in half the SSD, per voxel of sampling b further and a as much further back.

    The difference is summed over channels. The outermost voxels, and missing ones, get zero.
    """
    return _run(numba_similarity.ssd_gradient, torch_forms.ssd_gradient, out, a, b)


def add_to(total: Tensor, part: Tensor, scale: float = 1.0) -> Tensor:
    """total += scale·part, in place. After torch's own form, its threads would spin on the cores that kernels need."""
    if not uses_numba(total):
        return total.add_(part, alpha=scale)
    threads.over_slabs(numba_optimiser.add_to, total.shape[1], total.numpy(), _for_numba(part), _for_numba(scale))
    return total


def adam_step(
    out: Tensor, field: Tensor, force: Tensor, state: Tensor, step: int, rate: float, epsilon: float
) -> Tensor:
    """`field` after Adam's move along `force` at step number `step` (from 1), with one second moment per vector.

    `state` (4 channels, zero at first) holds the moments and is updated in place.
    """
    beta1, beta2 = 0.7, 0.95
    rate /= 1 - beta1**step
    unbias = 1 / (1 - beta2**step)
    constants = np.array([beta1, beta2, rate, unbias, epsilon])
    return _run(numba_optimiser.adam_step, torch_forms.adam_step, out, field, force, state, constants)


def jacobians(out: Tensor, field: Tensor, unit: np.ndarray) -> Tensor:
    """Volume ratios of the map p ↦ unit·p + field(p) relative to p ↦ unit·p, in 3 channels.

    The columns of `unit` (3×3) are the steps of one voxel along x, y and z, in the field's units.
    The channels are the central-difference determinant, the smallest ratio among the ten tetrahedra at the
    voxel (Liu et al. 2024; a fold is one that is not positive), and the folded volume in voxels.
    A tetrahedron with NaN or infinity at a corner is folded, with a ratio of −1. The outermost voxels get 1, 1 and 0.
    """
    return _run(numba_jacobian.jacobians, torch_forms.jacobians, out, field, unit, np.linalg.det(unit))


def first_moments(values: Tensor) -> np.ndarray:
    """For each channel, the sums of value·x, value·y, value·z and value over all voxels: a [channel, 4] array."""
    if uses_numba(values):
        return numba_optimiser.first_moments(values.numpy())
    profiles = [values.sum(others, dtype=torch.float64).cpu().numpy() for others in ((1, 2), (1, 3), (2, 3))]
    return np.column_stack([*(profile @ np.arange(profile.shape[1]) for profile in profiles), profiles[0].sum(1)])
