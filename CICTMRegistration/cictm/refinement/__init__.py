"""Optimising the halfway field on the pair at hand, and turning it into two fold-free transforms."""

from cictm.refinement.inversion import Solved, both_directions, residual_lattice
from cictm.refinement.optimiser import LEVELS, Level, refine

__all__ = ["LEVELS", "Level", "Solved", "both_directions", "refine", "residual_lattice"]
