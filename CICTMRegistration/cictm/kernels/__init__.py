"""The `primitives` that every optimiser is written over: numba on the CPU, torch anywhere else."""
