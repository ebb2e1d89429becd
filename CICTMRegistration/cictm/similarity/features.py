"""The squared difference of two brains' learned features in the halfway space, as a force."""

from collections.abc import Sequence

from torch import Tensor

from cictm import kernels
from cictm.geometry import Frames, Grid, Volume

_BLUR = 0.37  # of a cell


class FeatureDifference:
    """Compares the fixed and the moving `features`, each in its own world (LPS mm), once per cell of a halfway grid."""

    def __init__(self, features: Sequence[Volume], cells: Grid) -> None:
        sigma = _BLUR * cells.spacing[0]
        self._features = [each.blurred(sigma) if sigma > 1 else each for each in features]
        self._cells, self._sampled = cells, [each.blank(grid=cells) for each in features]
        self._force = features[0].blank(3, cells)

    def force(self, frames: Frames, field: Tensor, spans: Tensor) -> Tensor:
        """[3, z, y, x]: the gain in agreement per cell added to each halfway vector (mm), within `spans`."""
        for features, frame, sign, out in zip(self._features, frames, (-1, 1), self._sampled, strict=True):
            features.on(self._cells, frame, field, scale=sign, extend=True, out=out, spans=spans)
        return kernels.difference_force(self._force, *self._sampled)
