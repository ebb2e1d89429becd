"""Keeping excluded regions in shape. Nothing pulls inside them, but the tissue around would still squeeze them."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.volume import Volume


class StiffRegions:
    """The connected excluded regions, as cells of a halfway field.

    `excluded` holds a 0-or-1 image, or None, in the fixed and in the moving world (LPS mm).
    """

    def __init__(self, excluded: Sequence[Volume | None], affines: HalfwayAffines, field: Volume) -> None:
        marked, device = np.zeros(field.grid.shape, bool), field.data.device
        for image, frame, sign in zip(excluded, affines, (-1, 1), strict=True):
            if image is not None:
                marked |= image.to(device).resample(field.grid, frame, field.data, scale=sign).array > 0.5
        labels = ndimage.label(marked)[0][marked] - 1
        self._cells, self._regions = (
            torch.from_numpy(each).long().to(device) for each in (np.flatnonzero(marked), labels)
        )
        self._sizes = torch.from_numpy(np.bincount(labels)).float().to(device)

    def pull_together(self, field: Tensor) -> None:
        """In place in a [3, z, y, x] field, so that each region moves as one."""
        vectors = field.view(3, -1)
        inside = vectors[:, self._cells]
        means = inside.new_zeros(3, len(self._sizes)).index_add_(1, self._regions, inside) / self._sizes
        vectors[:, self._cells] = means[:, self._regions]
