"""Each scan alone: coarse pose, brain mask, N4, scaling to [0, 1] and the affine to MNI152."""

from cictm.preprocessing.brain import Brain, preprocess
from cictm.preprocessing.scan import Scan

__all__ = ["Brain", "Scan", "preprocess"]
