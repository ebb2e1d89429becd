"""The endless series of training pairs. Each is seeded by its index, so a resumed run sees the same ones."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines, halfway_to_displacement
from cictm.geometry.pyramid import Pyramid
from cictm.networks.config import Box
from cictm.networks.inference import network_grid, network_input
from cictm.registration.deformable import Level, optimise_field
from cictm_training.data import augmentation, cache
from cictm_training.training.config import Config

_TEACHER_LEVELS = (Level(4, 25, field_sigma=0.65), Level(2, 20, field_sigma=0.65), Level(1, 20, field_sigma=0.42))
_PREFETCHED = 3


@dataclass(frozen=True)
class TrainingPair:
    """Two brains in their own worlds (LPS mm), which `affines` place in MNI152 space. `seed` is for augmentation."""

    fixed: Pyramid
    moving: Pyramid
    affines: HalfwayAffines
    box: Box
    seed: int

    def to(self, device: torch.device) -> "TrainingPair":
        """This pair on a device."""
        return TrainingPair(self.fixed.to(device), self.moving.to(device), self.affines, self.box, self.seed)

    def images(self) -> tuple[Tensor, Tensor]:
        """The fixed and the moving image, [1, z, y, x] in [0, 1] on the network's grid."""
        return network_input(self.fixed, self.moving, self.affines, self.box)

    def teacher_fields(self, grid: Grid) -> Tensor:
        """The optimiser's fixed-to-moving and moving-to-fixed field on a halfway grid: [2, (x, y, z), z, y, x], mm."""
        region = network_grid(self.box).with_spacing(8)
        halfway = optimise_field(self.fixed, self.moving, self.affines, region, levels=_teacher_levels(self.box))
        return torch.stack([halfway_to_displacement(halfway, sign, np.eye(4), grid).data for sign in (1, -1)])

    def distillation_loss(self, fields: Tensor, moving: Tensor, fixed: Tensor) -> Tensor:
        """The mean distance in mm from `teacher_fields`, mostly inside the brain.

        `fields` are [2, (x, y, z), z, y, x], as `both_orders` gives them for the pair's two `images`.
        """
        spacing = self.box.spacing_mm
        shrink = fixed.shape[-1] // fields.shape[-1]
        targets = self.teacher_fields(network_grid(self.box).with_spacing(shrink * spacing))
        weight = 0.1 + (F.avg_pool3d(torch.cat([fixed, moving]), shrink) > 0.02)
        distance = ((spacing * fields - targets).square().sum(dim=1) + 0.01).sqrt()
        return (weight * distance).sum() / weight.sum()


class Pairs:
    """Training pairs by index: two different scans, or one and the template. Each is read when needed, and not kept."""

    def __init__(self, scans: Sequence[Path], template: Path, config: Config) -> None:
        self._scans = scans
        self._template = template
        self._config = config
        self._box = config.sizes

    def __getitem__(self, number: int) -> TrainingPair:
        random = np.random.default_rng([self._config.seed, number])
        chosen = random.choice(len(self._scans), min(len(self._scans), 2), replace=False)
        files = [self._scans[index] for index in chosen]
        if len(files) == 1 or random.random() < self._config.template_share:
            files = [self._template, files[0]]
        spacings = {self._box.spacing_mm, *(level.spacing for level in _teacher_levels(self._box))}
        fixed, moving = (cache.load_normalised(file, spacings) for file in files)
        affines = HalfwayAffines(fixed.mni_affine, moving.mni_affine)
        if self._config.augment:
            affines = augmentation.random_affine(affines, network_grid(self._box).centre, random)
        return TrainingPair(fixed.pyramid, moving.pyramid, affines, self._box, int(random.integers(2**31)))


@dataclass(frozen=True)
class PairLoader:
    """The `pairs` with these `numbers`, in order. Threads read the next few while one is trained on.

    torch's `DataLoader` would use processes. Those die of the SIGTERM that SLURM sends to a whole job, before the run
    has saved, and hand the pairs over in more shared memory than a container has.
    """

    pairs: Pairs
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[TrainingPair]:
        pool = ThreadPoolExecutor(_PREFETCHED, thread_name_prefix="cictm-pairs")
        ahead = deque[Future[TrainingPair]]()
        try:
            for number in self.numbers:
                ahead.append(pool.submit(self.pairs.__getitem__, number))
                if len(ahead) > _PREFETCHED:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _teacher_levels(box: Box) -> list[Level]:
    """The levels of the teacher's optimisation: none finer than the network sees."""
    return [level for level in _TEACHER_LEVELS if level.spacing >= min(box.spacing_mm, _TEACHER_LEVELS[0].spacing)]
