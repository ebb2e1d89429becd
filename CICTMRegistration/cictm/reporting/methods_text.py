"""Paragraphs for an article's methods section: what ran, and how that differs from the paper."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

import cictm
from cictm import resources
from cictm.networks.config import NetworkConfig
from cictm.networks.weights import Weights, bundled_anatomy
from cictm.options import RegistrationOptions
from cictm.pipeline.stages import Alignment
from cictm.preprocessing.scan import PreprocessedScan

PAPER = "Cycle Inverse-Consistent TransMorph (arXiv 2603.21760)"
_MASKS = {
    "given": "supplied by the user",
    "stripped": "taken from the skull-stripped image",
    "network": "found by a U-Net",
    "deepbet": "found with deepbet",  # in a cohort that 0.4.0 or earlier prepared
    "template": "estimated from the template's outline",
    "foreground": "taken as the image's foreground",
}


def registration_paragraph(settings: RegistrationOptions, weights: Weights | None, alignment: Alignment) -> str:
    """The paragraph in a registration's report. `weights` are None unless the network ran."""
    rigid = settings.method == "rigid" or np.array_equal(alignment.affines.affine, np.asarray(alignment.rigid))
    sentences = [
        f"{_target_and_source(*alignment.brains)} with CICTM {cictm.__version__}.",
        preprocessing_sentence(brain.mask_source for brain in alignment.brains),
        f"The pair was aligned by a symmetric {'rigid' if rigid else 'affine'} fit that "
        "maximised squared local correlation.",
    ]
    if settings.initial is not None:
        sentences.append("A transform supplied by the user was among that fit's starting points.")
    if any(brain.excluded_ml and not brain.lesions for brain in alignment.brains):
        sentences.append("Regions marked by the user were left out of every comparison of the pair.")
    if any(brain.lesions for brain in alignment.brains):
        sentences.append("Lesions were segmented by a U-Net and left out of the cost function, keeping their volume.")
    if alignment.deformable and any(brain.is_synthetic for brain in alignment.brains):
        sentences.append("A scan of another contrast was then replaced by a T1 that a U-Net synthesised from it.")
    if weights:
        sentences.append(network_sentences(weights))
    if alignment.smoothness is not None:
        compared = {
            "by_brightness": alignment.policy.ssd_term,
            "used_anatomy_features": alignment.used_anatomy_features,
        }
        sentences.append(refinement_sentences(alignment.smoothness, after_network=bool(weights), **compared))
    if alignment.deformable and settings.method == "network":
        sentences.append(
            "Unlike in the paper, the two predicted fields were merged into one and smoothed wherever it folded, "
            "and both directions were solved from it numerically."
        )
    if not weights:
        sentences.append(f"The network of {PAPER} was not used.")
    return " ".join(sentences)


def _target_and_source(fixed: PreprocessedScan, moving: PreprocessedScan) -> str:
    """The start of a sentence on what was registered to what. It names no file."""

    def named(brain: PreprocessedScan, role: str) -> str:
        if brain.is_mni152:
            return f"the {resources.TEMPLATE_NAME} template"
        if brain.is_average:
            return "a study-specific template"
        return f"the {role} image supplied by the user"

    source = named(moving, "moving")
    return f"{source[0].upper()}{source[1:]} was registered to {named(fixed, 'fixed')}"


def preprocessing_sentence(mask_sources: Iterable[str]) -> str:
    """One sentence on what is done to each scan alone."""
    masks = " or ".join(_MASKS[source] for source in sorted(set(mask_sources)))
    return (
        f"Each scan was restricted to a brain mask ({masks}), bias-corrected with N4, scaled to [0, 1] with its "
        f"extreme intensities clipped, and, as a starting point only, aligned affinely to {resources.TEMPLATE_NAME}."
    )


def network_sentences(weights: Weights) -> str:
    """A few sentences on the Swin-UNet and its training."""
    papers = asdict(NetworkConfig())
    changed = [
        f"{name.replace('_mm', ' in mm').replace('_', ' ')} {_size(size)} instead of {_size(papers[name])}"
        for name, size in asdict(weights.network.config).items()
        if size != papers[name] and name not in ("mlp_ratio", "drop_path", "head_channels")  # the paper omits these
    ]
    comparison = f"differ from the paper ({'; '.join(changed)})" if changed else "are as in the paper"
    millions = sum(parameter.numel() for parameter in weights.network.parameters()) / 1e6
    return (
        f"A 3D Swin-UNet after {PAPER}, with {millions:.1f} million parameters, predicted a displacement field in each "
        f"direction. Its sizes {comparison}. "
        f"It was trained for {weights.step:,} steps {weights.training['summary']}. The paper's code, weights and loss "
        "formulas are not public, so this is an independent implementation with inferred formulas "
        f"(weights SHA-256 {weights.sha256[:12]})."
    )


def refinement_sentences(
    smoothness: float, *, after_network: bool, by_brightness: bool, used_anatomy_features: bool
) -> str:
    """A few sentences on the refinement, any learned features, and the inversion."""
    features = ""
    if used_anatomy_features:
        anatomy = bundled_anatomy()
        features = (
            f"It also matched features from a U-Net that was trained on automatic region labels of "
            f"{anatomy.training['scans']} IXI scans (weights SHA-256 {anatomy.sha256[:12]}). "
        )
    return (
        f"In a step that the paper does not have, the {'predicted' if after_network else 'affine'} alignment was then "
        "refined by symmetric deformable optimisation of squared local correlation at 4, 2 and 1 mm"
        f"{' and of squared differences at 1 mm' if by_brightness else ''}, "
        f"with an elastic penalty on strong strain (effective smoothness {smoothness:g}). "
        f"{features}Both directions were solved numerically, tested for folds with ten tetrahedra per voxel, and "
        "smoothed around any."
    )


def _size(size: int | tuple[int, ...]) -> str:
    return "/".join(map(str, size)) if isinstance(size, tuple) else str(size)
