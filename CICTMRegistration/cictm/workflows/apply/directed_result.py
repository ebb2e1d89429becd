"""A registration's result as a mapping from a source scan to a target scan, in either direction."""

import numpy as np

from cictm import resources
from cictm.geometry.affines import apply_affine
from cictm.geometry.transform import Transform
from cictm.io.images import read_grid
from cictm.io.input_space import SAME, ScanMask, grid_relation
from cictm.workflows.result import Registration

_INVERSION_ITERATIONS = 12


class DirectedResult:
    """A result that maps its `source` scan (moving, or with `inverse` fixed) to its `target` scan.

    `source_brain` and `target_brain` are the regions that were registered. Points are [n, 3] in LPS mm.
    """

    def __init__(self, registration: Registration, *, inverse: bool) -> None:
        self._transforms = registration.transforms
        self._is_inverse = inverse
        self.source = "fixed" if inverse else "moving"
        self.target = "moving" if inverse else "fixed"
        source_mask = registration.outputs.image(f"{self.source}_mask")
        target_mask = registration.outputs.image(f"{self.target}_mask")
        self.source_grid = source_mask.grid
        self.target_grid = target_mask.grid
        self.source_brain = ScanMask(source_mask.array > 0, self.source_grid.matrix)
        self.target_brain = ScanMask(target_mask.array > 0, self.target_grid.matrix)

    @property
    def resampling_transform(self) -> Transform:
        """The transform of target points to source points, which resamples a source image onto the target grid."""
        return self._transforms.inverse if self._is_inverse else self._transforms.forward

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Where source points lie in the target scan. This needs the field that resampling does not."""
        transform = self._transforms.forward if self._is_inverse else self._transforms.inverse
        return transform.transform_points(points)

    def approximate_inverse(self, points: np.ndarray) -> np.ndarray:
        """Roughly where source points lie in the target scan, by fixed-point inversion of `resampling_transform`."""
        undo = np.linalg.inv(self.resampling_transform.affine)
        found = apply_affine(undo, points)
        for _ in range(_INVERSION_ITERATIONS):  # half steps also settle where the warp stretches threefold
            found += 0.5 * (points - self.resampling_transform.transform_points(found)) @ undo[:3, :3].T
        return found

    @property
    def leads_into_mni(self) -> bool:
        """Whether the target scan has the grid of the bundled template, and the source scan does not."""
        template = read_grid(resources.TEMPLATE, "template")
        return grid_relation(self.target_grid, template) == SAME and grid_relation(self.source_grid, template) != SAME

    @property
    def wrong_direction_notice(self) -> str:
        """The notice for an input that lies on the target scan already, such as an MNI atlas sent into MNI space."""
        remedy = "leave out --inverse" if self._is_inverse else "add --inverse"
        return (
            f"This is probably the wrong direction: the input seems to lie on the {self.target} scan already. "
            f"To carry it in the other direction, {remedy}."
        )
