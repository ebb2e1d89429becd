"""The rigid or affine fit of two brains to each other."""

from typing import NamedTuple

import numpy as np

from cictm.geometry import Frames, Grid
from cictm.geometry.affines import affine, log_volume, move, nearest_orthogonal
from cictm.linear.fit import fit_linear
from cictm.similarity import Pyramid

_CLEARLY_BETTER = 1.05


class Posed(NamedTuple):
    """A brain in its own world (LPS mm): its images, [n, 3] points throughout it, and a 4×4 from MNI152 to there."""

    pyramid: Pyramid
    points: np.ndarray
    pose: np.ndarray


def region_around(fixed: Posed, moving: Posed, frames: Frames) -> Grid:
    """An 8 mm halfway grid along the world's axes that holds both brains whole, with a margin."""
    sides = zip(frames, (fixed, moving), strict=True)
    points = np.concatenate([move(np.linalg.inv(frame), brain.points) for frame, brain in sides])
    return Grid.around(points, margin=4, spacing=8)


def fit_pair(fixed: Posed, moving: Posed, *, rigid: bool, initial: np.ndarray | None = None) -> Frames:
    """The frames that align two brains. Their halfway space is close to MNI152, unless the poses proved wrong.

    It starts from `initial` (4×4, fixed to moving points), or else from the poses, unless another start ends better.
    """
    preferred, *others = [
        fit_linear(
            fixed.pyramid, moving.pyramid, start, region_around(fixed, moving, start), [8, 4], rigid=rigid
        ).frames
        for start in _starts(fixed, moving, rigid, initial)
    ]

    def agreement(frames: Frames) -> float:
        """Summed, not averaged, so that regions of different sizes compare."""
        region = region_around(fixed, moving, frames)
        fit = fit_linear(fixed.pyramid, moving.pyramid, frames, region, [4], rigid=rigid, steps=1)
        return fit.score * np.prod(region.shape) * np.exp(sum(map(log_volume, frames)) / 2)

    best = max(others, key=agreement)
    if agreement(best) < _CLEARLY_BETTER * agreement(preferred):
        best = preferred
    return fit_linear(fixed.pyramid, moving.pyramid, best, region_around(fixed, moving, best), [2], rigid=rigid).frames


def fit_within(fixed: Posed, moving: Posed, frames: Frames) -> Frames:
    """The rigid frames of one person's two scans, from `frames` that are nearly right."""
    middle = move(np.linalg.inv(frames.to_fixed), fixed.points.mean(axis=0))
    start = Frames(*(rigid_at(frame, middle) for frame in frames))
    return fit_linear(fixed.pyramid, moving.pyramid, start, region_around(fixed, moving, start), [2], rigid=True).frames


def rigid_at(matrix: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The 4×4 rotation and shift that agrees with `matrix` at a point."""
    return affine(nearest_orthogonal(matrix[:3, :3]), point, move(matrix, point))


def _starts(fixed: Posed, moving: Posed, rigid: bool, initial: np.ndarray | None) -> list[Frames]:
    """The user's; both brains posed in MNI152; as the headers turn them, centre on centre; and as they place them."""
    centres = [brain.points.mean(axis=0) for brain in (fixed, moving)]
    poses = [fixed.pose, moving.pose]
    middle = np.mean([move(np.linalg.inv(pose), centre) for pose, centre in zip(poses, centres, strict=True)], axis=0)
    if rigid:
        poses = [rigid_at(pose, middle) for pose in poses]
    in_place = affine(1.0, middle, np.mean(centres, axis=0))
    starts = [Frames(*poses), Frames(*(affine(1.0, middle, centre) for centre in centres))]
    if initial is not None:
        if rigid:
            initial = rigid_at(initial, centres[0])
        # The larger brain is the more likely to be whole, and so to be posed well.
        to_fixed = poses[0] if len(fixed.points) >= len(moving.points) else np.linalg.inv(initial) @ poses[1]
        starts.insert(0, Frames(to_fixed, initial @ to_fixed))
    overlapping = np.linalg.norm(centres[0] - centres[1]) < 80
    return [*starts, Frames(in_place, in_place)] if overlapping else starts
