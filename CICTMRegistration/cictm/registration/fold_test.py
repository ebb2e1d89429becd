"""Removing the folds that sampling leaves in a one-to-one mapping, where it both shears and bends sharply."""

from itertools import product

import torch

from cictm import kernels
from cictm.geometry.volume import Volume
from cictm.kernels.numba_fields import NEIGHBOURS

_SMALLEST_RATIO = 0.02  # of a tetrahedron's volume: leaves room for rounding, and for sampling on other grids
_ROUNDS = 50
_MOST_FOLDED = 0.001  # of the voxels: repairing more would spoil the inverse


def repair_folds(field: Volume, jacobians: Volume) -> tuple[int, bool]:
    """Smooth a displacement field (LPS mm) in place around each voxel that folds or nearly does.

    `jacobians` are the field's, and are kept up to date. Only the voxels around folds are visited, and never the
    outermost. The result is the number of rounds, and whether they sufficed.
    """
    vectors, ratios, (_, ny, nx) = field.data.view(3, -1), jacobians.data.view(3, -1), field.grid.shape
    steps = torch.tensor([0, *NEIGHBOURS @ [1, nx, nx * ny]], device=vectors.device)
    block = steps.new_tensor([(z * ny + y) * nx + x for z, y, x in product((-1, 0, 1), repeat=3)])
    inner = torch.zeros_like(field.data[0], dtype=torch.bool)
    inner[1:-1, 1:-1, 1:-1] = True

    def around(voxels: torch.Tensor) -> torch.Tensor:
        reached = (voxels[:, None] + steps).unique()
        return reached[inner.view(-1)[reached]]

    folded, rounds = (ratios[1] < _SMALLEST_RATIO).nonzero()[:, 0], 0
    while 0 < len(folded) < _MOST_FOLDED * inner.numel() and rounds < _ROUNDS:
        rounds += 1
        moved = around(folded)
        for _ in range(1 + rounds // 4):
            vectors[:, moved] = torch.lerp(vectors[:, moved], vectors[:, steps[1:7, None] + moved].mean(dim=1), 0.5)
        changed = around(moved)
        # Their neighbourhoods, side by side along x, make a small field for the same test.
        blocks = vectors[:, block.view(3, 3, 1, 3) + changed[:, None]].flatten(3)
        ratios[:, changed] = kernels.jacobians(torch.empty_like(blocks), blocks, field.grid.axis_vectors)[:, 1, 1, 1::3]
        folded = changed[ratios[1, changed] < _SMALLEST_RATIO]
    return rounds, not len(folded)
