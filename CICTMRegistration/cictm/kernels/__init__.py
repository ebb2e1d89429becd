"""The primitives that every fit is written over: numba on the CPU, torch anywhere else."""

from cictm.kernels.primitives import (
    adam_step,
    add_to,
    blur,
    cell_force,
    cell_moments,
    correlation_terms,
    difference_force,
    elastic_force,
    first_moments,
    gaussian_taps,
    invert_fixed_point,
    jacobians,
    sample,
)

__all__ = [
    "adam_step",
    "add_to",
    "blur",
    "cell_force",
    "cell_moments",
    "correlation_terms",
    "difference_force",
    "elastic_force",
    "first_moments",
    "gaussian_taps",
    "invert_fixed_point",
    "jacobians",
    "sample",
]
