"""The report of a change: its figures, its verdict, and a paragraph for an article's methods section."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import cictm
from cictm.geometry import Volume
from cictm.labelmaps import LabelMap
from cictm.longitudinal import rescan, verdict
from cictm.longitudinal.folder import FORMAT, KIND
from cictm.longitudinal.matching import Matched
from cictm.longitudinal.meeting import Meeting
from cictm.longitudinal.regions import Regions, change_pct
from cictm.relation import STIFFER_FOR_ONE_PERSON
from cictm.results.computed import described, versions
from cictm.results.reasons import verdict_of
from cictm.results.verdict import NOTICE


def measure(
    scans: Sequence[Volume], matched: Matched, meeting: Meeting, labels: LabelMap | None, record: dict[str, Any]
) -> tuple[dict[str, Any], Regions]:
    """The content of report.json, which ends in `record`, and the regions in it. After a `fail` it has no figures."""
    relation, evened = matched.relation, matched.evened
    fits = {"pattern": relation.pattern, "drift_mm": relation.drift_mm}
    fits |= {"blur_mm": evened.blur_mm, "contrast": evened.contrast, "tone": evened.tone}
    if matched.skull_match is not None:
        fits["skull_match"] = matched.skull_match
    findings = {
        "same_person": relation.same_person,
        "comparable": matched.comparable,
        "mirrored": relation.mirrored,
        "contrasts_differ": relation.contrasts_differ,
        "reshaped": matched.field is not None,
        "quality": meeting.figures() | {name: round(value, 4) for name, value in fits.items()},
        **{
            role: described(brain) | {"voxel_mm": scan.grid.spacing.round(3).tolist()}
            for role, brain, scan in zip(verdict.ROLES, meeting.brains, scans, strict=True)
        },
        **record,
    }
    regions, source = Regions(np.zeros(meeting.grid.shape, np.uint8), {}), None
    failures = verdict.failures(findings)
    if not failures and findings["reshaped"]:
        if labels is not None:
            regions, source = Regions.drawn(labels, meeting), "given"
        elif meeting.in_t1 and record["settings"]["weights"] != "none":
            regions, source = Regions.named(meeting), "model-labelled"
    logs = meeting.log_jacobian.array[meeting.tissue]
    figures = {
        "brain_volume_change_pct": None if failures else round(change_pct(logs), 4),
        "rescan_error_pct": rescan.BRAIN_PCT,
        "rescan_basis": rescan.BASIS,
        "brain_ml": round(len(logs) * meeting.grid.voxel_volume / 1000, 1),
        "skull_volume_change_pct": None if failures or meeting.skulls is None else round(100 * meeting.skulls, 4),
        "drift_pct": round(100 * meeting.drift, 4),
        "regions_source": source,
        "regions": list(regions.changes(meeting)),
    }
    findings = figures | findings
    return {
        "kind": KIND,
        "format": FORMAT,
        **verdict_of(failures or verdict.doubts(findings)),
        "notes": [] if failures else list(verdict.notes(findings)),
        "notice": NOTICE,
        **findings,
        "methods": "" if failures else _methods(findings, meeting),
        "versions": versions(),
    }, regions


def _methods(findings: dict[str, Any], meeting: Meeting) -> str:
    settings, reshaped = findings["settings"], findings["reshaped"]
    sentences = {
        f"Change was measured with CICTM {cictm.__version__}, in a space halfway between the two visits.": True,
        "The visits were made alike in shading, tone and sharpness.": not findings["contrasts_differ"],
        "The brains were aligned by a symmetric affine fit that maximised squared local correlation.": True,
        "Symmetric deformable optimisation of the same measure followed, at 2 and 1 mm "
        f"(effective smoothness {settings['smoothness'] * STIFFER_FOR_ONE_PERSON:g}).": reshaped,
        "Scanner drift was estimated by an affine fit of skull and scalp, and subtracted.": meeting.drift,
        "Change is 100·ln(after/before) of the Jacobian's integral over "
        f"{'brain tissue, thresholded in the mean of both visits' if meeting.in_t1 else 'both brain masks'}.": True,
        "Regions were model-labelled in that mean, by a U-Net that was trained on automatic labels of IXI scans.": (
            findings["regions_source"] == "model-labelled"
        ),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)
