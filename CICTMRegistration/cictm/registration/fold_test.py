"""The test for folds, and their repair.

A field counts as diffeomorphic if it is a *digital diffeomorphism* (Liu et al. 2024): at every voxel, all ten
tetrahedra that it spans with its neighbours keep a positive volume. The central-difference Jacobian determinant alone
misses folds. `Volume.jacobians` computes both, in kernels/numba_jacobian.py.
"""

from itertools import product

import numpy as np
import torch

from cictm.geometry.volume import Volume
from cictm.kernels import primitives
from cictm.kernels.numba_jacobian import NEIGHBOURS

_SMALLEST = 1  # the channel of `Volume.jacobians` with the volume ratio of a voxel's smallest tetrahedron
_LEAST_RATIO = 0.02  # after a repair: leaves room for rounding, and for sampling on other grids
_MOST_ROUNDS = 50
_MOST_FOLDED = 0.001  # of the voxels: repairing more would spoil the inverse


def is_folded(jacobians: Volume) -> np.ndarray:
    """Boolean [z, y, x]: the voxels that fail the test, from a field's `Volume.jacobians` on the CPU."""
    return jacobians.data[_SMALLEST].numpy() <= 0


def repair_folds(field: Volume, jacobians: Volume) -> tuple[int, bool]:
    """Smooth a displacement field (LPS mm) in place around each voxel that folds or nearly does.

    Sampling leaves such folds in a one-to-one mapping, where it both shears and bends sharply. `jacobians` are the
    field's, and are kept up to date. The outermost voxels stay. Gives the number of rounds, and whether they sufficed.
    """
    _, ny, nx = field.grid.shape
    vectors = field.data.view(3, -1)
    ratios = jacobians.data.view(3, -1)
    steps = torch.tensor([0, *NEIGHBOURS @ [1, nx, nx * ny]], device=vectors.device)
    block = steps.new_tensor([(z * ny + y) * nx + x for z, y, x in product((-1, 0, 1), repeat=3)])
    inner = torch.zeros_like(field.data[0], dtype=torch.bool)
    inner[1:-1, 1:-1, 1:-1] = True

    def around(voxels: torch.Tensor) -> torch.Tensor:
        reached = (voxels[:, None] + steps).unique()
        return reached[inner.view(-1)[reached]]

    folded = (ratios[_SMALLEST] < _LEAST_RATIO).nonzero()[:, 0]
    rounds = 0
    while 0 < len(folded) < _MOST_FOLDED * inner.numel() and rounds < _MOST_ROUNDS:
        rounds += 1
        moved = around(folded)
        for _ in range(1 + rounds // 4):
            vectors[:, moved] = torch.lerp(vectors[:, moved], vectors[:, steps[1:7, None] + moved].mean(dim=1), 0.5)
        changed = around(moved)
        # Their neighbourhoods, side by side along x, make a small field for the same test.
        blocks = vectors[:, block.view(3, 3, 1, 3) + changed[:, None]].flatten(3)
        retested = primitives.jacobians(torch.empty_like(blocks), blocks, field.grid.axis_vectors)
        ratios[:, changed] = retested[:, 1, 1, 1::3]
        folded = changed[ratios[_SMALLEST, changed] < _LEAST_RATIO]
    return rounds, not len(folded)
