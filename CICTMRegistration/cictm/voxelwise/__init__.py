"""Tensor-based morphometry: statistics on the log-Jacobians of a cohort."""
