"""What a cohort's label maps say about their regions: which mirror each other, their sizes, and which touch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cictm.networks.anatomy import GRID
from cictm_training.anatomy.subjects import Subject


@dataclass(frozen=True)
class Regions:
    """Each array has an entry per region; the first is the background. Counts are of 2 mm voxels, in a mean scan."""

    labels: np.ndarray
    mirrored: np.ndarray  # the number of the region on the other side, or its own
    sizes: np.ndarray
    contacts: np.ndarray  # [region, region]: pairs of voxels up to 6 mm apart along an axis

    @staticmethod
    def of(subjects: Sequence[Subject]) -> "Regions":
        """From labelled subjects, compared in MNI152 space."""
        places = GRID.voxel_centres().reshape(-1, 3)
        maps = np.stack([subject.labels_at(places).astype(np.int32) for subject in subjects])
        labels = np.flatnonzero(np.bincount(maps.ravel()))
        numbers = np.searchsorted(labels, maps).reshape(-1, *GRID.shape)
        count, own = len(labels), np.arange(len(labels))

        def meetings(others: np.ndarray) -> np.ndarray:
            return np.bincount((numbers * count + others).ravel(), minlength=count**2).reshape(count, -1) / len(maps)

        overlaps = meetings(numbers[..., ::-1])
        sizes = overlaps.sum(axis=1)
        best = (overlaps / (sizes[:, None] + sizes)).argmax(axis=1)
        contacts = sum(meetings(np.roll(numbers, step, axis)) for axis in (1, 2, 3) for step in (1, 2, 3))
        return Regions(labels, np.where(best[best] == own, best, own), sizes, contacts + np.transpose(contacts))

    def numbers_of(self, labels: np.ndarray) -> np.ndarray:
        """The number of the region that each label stands for. An unknown label is background."""
        numbers = np.searchsorted(self.labels, labels).clip(max=len(self.labels) - 1)
        return np.where(self.labels[numbers] == labels, numbers, 0)

    def codes(self, length: int) -> Tensor:
        """[region, length], with the background at zero. Regions that touch lie about 1 apart."""
        weights = torch.from_numpy(np.minimum(self.contacts, 300) ** 0.5).fill_diagonal_(0)
        codes = 0.3 * torch.randn(len(weights), length, generator=torch.Generator().manual_seed(0))
        optimiser = torch.optim.Adam([codes.requires_grad_()], lr=0.03)
        for _ in range(400):
            distances = (codes[:, None] - codes).square().sum(dim=-1)
            optimiser.zero_grad()
            ((weights * (distances - 1).square()).sum() / weights.sum()).backward()
            optimiser.step()
        return (codes - codes[0]).detach()
