"""What the linear fit and the refinement both optimise, and the images that they compare."""

from cictm.similarity.agreement import Agreement, agreement, interior
from cictm.similarity.correlation import LocalCorrelation
from cictm.similarity.features import FeatureDifference
from cictm.similarity.pyramid import Pyramid

__all__ = ["Agreement", "FeatureDifference", "LocalCorrelation", "Pyramid", "agreement", "interior"]
