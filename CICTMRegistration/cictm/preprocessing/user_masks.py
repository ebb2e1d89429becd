"""The user's masks: what their values mean, and whether they fit the scan that they were given for."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cictm.errors import InputError
from cictm.geometry.affines import apply_affine
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.preprocessing.mni_template import mni_template

_LAYERS_MM = 9  # on each side of an outline: cortex, fluid, skull and some scalp
_MOST_OVERSHOOT = 1.5  # of a probability, after summing or spline interpolation
_TOUCHED = 0.02  # the least share of a voxel that an exclusion mask must cover


@dataclass(frozen=True)
class MaskFindings:
    """What was noticed about the user's masks. A metric is None if there was no such mask, or nothing to judge it by.

    `outline_fit` is that of the brain mask. `excluded_on_brain` is the fraction of the exclusion mask that lies on the
    brain. `thresholded` names the masks that held probabilities, and `empty` those that held nothing.
    """

    outline_fit: float | None
    excluded_on_brain: float | None
    thresholded: tuple[str, ...]
    empty: tuple[str, ...]


@dataclass(frozen=True)
class UserMasks:
    """The user's brain mask and exclusion mask (cost-function masking), each 0 or 1 on its own grid (LPS mm)."""

    brain: Volume | None
    exclusion: Volume | None
    thresholded: tuple[str, ...]

    @staticmethod
    def binarised(brain: Volume | None, exclusion: Volume | None) -> "UserMasks":
        """Take each mask where it is not zero, or above half of its highest value if it holds probabilities."""
        binary = {}
        thresholded = []
        for name, mask in (("mask", brain), ("exclusion mask", exclusion)):
            if mask and (level := _half_level(mask, may_be_a_scan=name == "mask")):
                binary[name] = Volume.from_array(mask.array > level, mask.grid)
                thresholded.append(name)
            elif mask:
                binary[name] = Volume.from_array(mask.array != 0, mask.grid)
        return UserMasks(binary.get("mask"), binary.get("exclusion mask"), tuple(thresholded))

    def excluded_voxels(self, grid: Grid, role: str) -> np.ndarray | None:
        """Boolean [z, y, x]: the voxels of the scan's `grid` that the exclusion mask touches, if there is one."""
        if self.exclusion is None:
            return None
        excluded = self.exclusion.coarsened(1).resample(grid).array > _TOUCHED
        if self.exclusion.array.any() and not excluded.any():
            raise InputError(f"The exclusion mask lies outside the {role}; was it drawn on another scan?")
        return excluded

    def findings(
        self, head: Volume, head_affine: np.ndarray | None, envelope: Volume, brain_affine: np.ndarray
    ) -> MaskFindings:
        """Compare the masks with the unmasked `head`, whose background is zero, and with its brain's `envelope`.

        Both affines (4×4) take MNI152 to their world (LPS mm). The head's was found without the mask, if at all.
        """
        fit = None if self.brain is None or head_affine is None else _outline_fit(head, envelope, head_affine)
        on_brain = None if self.exclusion is None else _fraction_on_brain(self.exclusion, envelope, brain_affine)
        empty = ("exclusion mask",) if self.exclusion and on_brain is None else ()
        return MaskFindings(fit, on_brain, self.thresholded, empty)


def _half_level(mask: Volume, *, may_be_a_scan: bool) -> float | None:
    """Half of the top of a mask's scale, if its values grade from 0 to 1, 100 or 255, and otherwise None.

    A stripped scan may serve as a mask and have such a range too, but its core does not lie at the top.
    """
    values = mask.array[mask.array > 0]
    top = float(values.max(initial=0))
    values = values[:: 1 + len(values) // 200_000]
    if top <= _MOST_OVERSHOOT:
        graded = len(np.unique(values)) > 2
        top = min(top, 1)
    else:
        graded = round(top) in (100, 255) and len(np.unique(values.round())) > 0.8 * top
    if graded and (not may_be_a_scan or np.median(values[values > top / 2]) > 0.9 * top):
        return top / 2
    return None


def _fraction_on_brain(exclusion: Volume, envelope: Volume, mni_affine: np.ndarray) -> float | None:
    """How much of a 0-or-1 mask lies in a brain's `envelope` or, as a cavity may, where the template has brain."""
    points = exclusion.coarsened(1).points(above=_TOUCHED)
    if not len(points):
        return None
    in_envelope = envelope.nearest_values(points) > 0
    in_template = mni_template().distance.nearest_values(apply_affine(np.linalg.inv(mni_affine), points)) < 2
    return float(np.mean(in_envelope | in_template))


def _outline_fit(scan: Volume, envelope: Volume, mni_affine: np.ndarray) -> float:
    """How well a mask's `envelope` follows the layers of the head, as a multiple of how well the template's does.

    The affinely registered template's outline is about 2 mm off, so a mask that was made on this scan does better, in
    any contrast. To be fair to tight and loose masks, that outline is first moved until it holds the same volume.
    """
    grid = envelope.grid.window([-5] * 3, envelope.grid.size + 5)
    in_view = Volume.coverage(scan.grid).resample(grid).array > 0
    image = scan.coarsened(2).resample(grid).array[in_view]
    ranks = np.searchsorted(np.percentile(image[::7], np.arange(1, 100)), image)
    own = _signed_depth(envelope.resample(grid, extend=True))[in_view]
    expected = _signed_depth(mni_template().envelope.resample(grid, np.linalg.inv(mni_affine)))[in_view]
    expected -= np.quantile(expected, np.mean(own < 0))
    return _explained_by_depth(ranks, own) / max(_explained_by_depth(ranks, expected), 1e-3)


def _signed_depth(mask: Volume) -> np.ndarray:
    """[z, y, x]: the distance in mm from the outline of a 0-or-1 image, positive inside it."""
    inside = mask.array > 0.5
    spacing = mask.grid.spacing[::-1]
    depth = ndimage.distance_transform_edt(inside, spacing) - ndimage.distance_transform_edt(~inside, spacing)
    return Volume.from_array(depth - np.sign(depth) * spacing.min() / 2, mask.grid).blurred(1).array


def _explained_by_depth(values: np.ndarray, depths: np.ndarray) -> float:
    """The correlation ratio η² of voxels' values with their depths in mm under an outline, near that outline."""
    near = np.abs(depths) <= _LAYERS_MM
    values = values[near].astype(float)
    if not len(values) or not values.var():
        return 0.0
    layers = np.rint(depths[near] + _LAYERS_MM).astype(int)
    means = np.bincount(layers, values) / np.maximum(np.bincount(layers), 1)
    return float(means[layers].var() / values.var())
