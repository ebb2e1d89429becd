"""Where a transform that has no voxels of its own is tested for folds. NumPy only, so Slicer's window can use it."""

import numpy as np

_COARSEST_MM = 1.3
_MOST_POINTS = 2**25


def fold_test_lattice(shape: tuple[int, ...], matrix: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """From a scan's [z, y, x] shape and its 4×4 matrix from index (x, y, z) to mm, LPS or RAS: the same for the test.

    The points are the scan's voxels, where another program's field has its own vectors. Thick voxels are divided,
    and if there are very many, the thinnest are thinned out.
    """
    spacing, size = np.linalg.norm(matrix[:3, :3], axis=0), np.array(shape[::-1])
    stride = 1 / np.ceil(spacing / _COARSEST_MM)
    while (counts := ((size - 1) / stride + 1e-6).astype(int) + 1).prod() > _MOST_POINTS:
        stride[np.argmin(spacing * stride)] *= 2
    return tuple(counts[::-1].tolist()), matrix @ np.diag([*stride, 1])
