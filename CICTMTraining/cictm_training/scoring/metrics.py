"""The eight metrics of the paper's Table 1, and label Dice. The paper defines only its mask Dice; the rest is inferred.

Images are [z, y, x] arrays in [0, 1] on one grid of cubic voxels, and every metric covers all of it.
"""

from collections.abc import Callable

import numpy as np
import torch

from cictm_training.losses import ssim_factors

SMALLEST_LABEL_MM3 = 100
_BINS = 32
_TISSUE = 0.1


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """Single-scale SSIM, with an 11-voxel Gaussian window, over the voxels whose window fits."""
    luminance, structure = ssim_factors(torch.from_numpy(a)[None], torch.from_numpy(b)[None])
    return (luminance * structure)[5:-5, 5:-5, 5:-5].mean().item()


def ncc(a: np.ndarray, b: np.ndarray) -> float:
    """The global normalised cross-correlation, which is Pearson's r."""
    return float(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def mutual_information(a: np.ndarray, b: np.ndarray) -> float:
    """Mutual information in nats, from a joint histogram of 32 × 32 equal bins."""
    rows, columns = (np.clip(image.ravel() * _BINS, 0, _BINS - 1).astype(int) for image in (a, b))
    joint = np.bincount(rows * _BINS + columns, minlength=_BINS**2).reshape(_BINS, _BINS) / a.size
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    seen = joint > 0
    return float(np.sum(joint[seen] * np.log(joint[seen] / independent[seen])))


def mse(a: np.ndarray, b: np.ndarray) -> float:
    """The mean squared difference."""
    return float(np.mean(np.square(a - b), dtype=float))


def mask_dice(a: np.ndarray, b: np.ndarray) -> float:
    """The Dice overlap of what is brighter than 0.1: of the brains' outlines, not of their anatomy."""
    a, b = a > _TISSUE, b > _TISSUE
    return float(2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b)))


def gradient_similarity(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's correlation of the lengths of the central-difference gradients."""
    return ncc(*(np.linalg.norm(np.gradient(image), axis=0) for image in (a, b)))


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "ssim": ssim,
    "ncc": ncc,
    "mi": mutual_information,
    "psnr": lambda a, b: float(-10 * np.log10(max(mse(a, b), 1e-10))),
    "mask_dice": mask_dice,
    "gradient_similarity": gradient_similarity,
    "mse": mse,
    "mae": lambda a, b: float(np.mean(np.abs(a - b), dtype=float)),
}


def label_dice(fixed: np.ndarray, warped: np.ndarray, labels: np.ndarray) -> float:
    """The mean Dice overlap of `labels` (sorted), for two integer arrays on one grid."""

    def sizes(values: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(labels, values[np.isin(values, labels)]), minlength=len(labels))

    return float(np.mean(2 * sizes(fixed[fixed == warped]) / (sizes(fixed) + sizes(warped))))
