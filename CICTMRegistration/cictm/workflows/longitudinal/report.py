"""The report of a change: its figures, its verdict, and a paragraph for an article's methods section."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import cictm
from cictm.geometry.volume import Volume
from cictm.io.label_maps import LabelMap
from cictm.pipeline.pair_type import STIFFER_FOR_ONE_PERSON
from cictm.qc.schema import verdict_of
from cictm.qc.verdict import NOTICE
from cictm.workflows.longitudinal import rescan_error, verdict
from cictm.workflows.longitudinal.folder import FORMAT, KIND
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.regions import Regions, change_pct
from cictm.workflows.longitudinal.visit_registration import Matched
from cictm.workflows.registration_outputs import scan_report, versions


def measure(
    scans: Sequence[Volume],
    matched: Matched,
    halfway_pair: HalfwayPair,
    labels: LabelMap | None,
    record: dict[str, Any],
) -> tuple[dict[str, Any], Regions]:
    """The content of report.json, which ends in `record`, and the regions in it. After a `fail` it has no figures."""
    pair_type, harmonised = matched.pair_type, matched.harmonised
    fits = {"pattern": pair_type.pattern, "drift_mm": pair_type.drift_mm}
    fits |= {"blur_mm": harmonised.blur_mm, "contrast": harmonised.contrast, "tone": harmonised.tone}
    if matched.skull_match is not None:
        fits["skull_match"] = matched.skull_match
    findings = {
        "same_person": pair_type.same_person,
        "comparable": matched.comparable,
        "mirrored": pair_type.mirrored,
        "contrasts_differ": pair_type.contrasts_differ,
        "reshaped": matched.field is not None,
        "quality": halfway_pair.figures() | {name: round(value, 4) for name, value in fits.items()},
        **{
            role: scan_report(brain) | {"voxel_mm": scan.grid.spacing.round(3).tolist()}
            for role, brain, scan in zip(verdict.ROLES, halfway_pair.brains, scans, strict=True)
        },
        **record,
    }
    regions, source = Regions(np.zeros(halfway_pair.grid.shape, np.uint8), {}), None
    failures = verdict.failures(findings)
    if not failures and findings["reshaped"]:
        if labels is not None:
            regions, source = Regions.drawn(labels, halfway_pair), "given"
        elif halfway_pair.in_t1 and record["settings"]["weights"] != "none":
            regions, source = Regions.named(halfway_pair), "model-labelled"
    logs = halfway_pair.log_jacobian.array[halfway_pair.tissue]
    figures = {
        "brain_volume_change_pct": None if failures else round(change_pct(logs), 4),
        "rescan_error_pct": rescan_error.BRAIN_PCT,
        "rescan_basis": rescan_error.BASIS,
        "brain_ml": round(len(logs) * halfway_pair.grid.voxel_volume / 1000, 1),
        "skull_volume_change_pct": None
        if failures or halfway_pair.skulls is None
        else round(100 * halfway_pair.skulls, 4),
        "drift_pct": round(100 * halfway_pair.drift, 4),
        "regions_source": source,
        "regions": list(regions.changes(halfway_pair)),
    }
    findings = figures | findings
    return {
        "kind": KIND,
        "format": FORMAT,
        **verdict_of(failures or verdict.doubts(findings)),
        "notes": [] if failures else list(verdict.notes(findings)),
        "notice": NOTICE,
        **findings,
        "methods": "" if failures else _methods(findings, halfway_pair),
        "versions": versions(),
    }, regions


def _methods(findings: dict[str, Any], halfway_pair: HalfwayPair) -> str:
    settings, reshaped = findings["settings"], findings["reshaped"]
    measured = "brain tissue, thresholded in the mean of both visits" if halfway_pair.in_t1 else "both brain masks"
    sentences = {
        f"Change was measured with CICTM {cictm.__version__}, in a space halfway between the two visits.": True,
        "The visits were made alike in shading, tone and sharpness.": not findings["contrasts_differ"],
        "The brains were aligned by a symmetric affine fit that maximised squared local correlation.": True,
        "Symmetric deformable optimisation of the same measure followed, at 2 and 1 mm "
        f"(effective smoothness {settings['smoothness'] * STIFFER_FOR_ONE_PERSON:g}).": reshaped,
        "Scanner drift was estimated by an affine fit of skull and scalp, and subtracted.": halfway_pair.drift,
        f"Change is 100·ln(after/before) of the Jacobian's integral over {measured}.": True,
        "Regions were model-labelled in that mean, by a U-Net that was trained on automatic labels of IXI scans.": (
            findings["regions_source"] == "model-labelled"
        ),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)
