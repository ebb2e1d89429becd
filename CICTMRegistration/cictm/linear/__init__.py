"""Symmetric rigid and affine fits."""

from cictm.linear.fit import LinearFit, fit_linear
from cictm.linear.pair import Posed, fit_pair, fit_within, region_around, rigid_at

__all__ = ["LinearFit", "Posed", "fit_linear", "fit_pair", "fit_within", "region_around", "rigid_at"]
