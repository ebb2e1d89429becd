"""The report of a change: the brain's and the regions' change in volume, the verdict, and a methods paragraph."""

from collections.abc import Iterator, Sequence

import numpy as np

import cictm
from cictm.geometry.volume import Volume
from cictm.io.label_maps import LabelMap
from cictm.pipeline.pair_type import STIFFER_FOR_ONE_PERSON
from cictm.qc import schema
from cictm.workflows.longitudinal import rescan_error, verdict
from cictm.workflows.longitudinal.folder import FORMAT, KIND
from cictm.workflows.longitudinal.halfway_space import HalfwayPair, RegisteredVisits
from cictm.workflows.longitudinal.regions import HalfwayRegions, change_pct
from cictm.workflows.registration_outputs import scan_report, versions


def measure(
    scans: Sequence[Volume],
    visits: RegisteredVisits,
    pair: HalfwayPair,
    labels: LabelMap | None,
    record: schema.RunRecord,
) -> tuple[schema.ChangeReport, HalfwayRegions]:
    """The content of report.json, and the regions in it. After a `fail` it gives no change in volume."""
    findings = _findings(scans, visits, pair, record)
    failures = verdict.failures(findings)
    regions = HalfwayRegions(np.zeros(pair.grid.shape, np.uint8), names={}, source=None)
    if not failures and findings["reshaped"]:
        if labels is not None:
            regions = HalfwayRegions.from_labels(labels, pair)
        elif pair.in_t1 and record["settings"]["weights"] != "none":
            regions = HalfwayRegions.from_anatomy_network(pair)
    logs = pair.log_jacobian.array[pair.tissue]
    skull = pair.skull_log_volume
    changes: schema.VolumeChanges = {
        "brain_volume_change_pct": None if failures else round(change_pct(logs), 4),
        "rescan_error_pct": rescan_error.BRAIN_PCT,
        "rescan_basis": rescan_error.BASIS,
        "brain_ml": round(len(logs) * pair.grid.voxel_volume / 1000, 1),
        "skull_volume_change_pct": None if failures or skull is None else round(100 * skull, 4),
        "drift_pct": round(100 * pair.scanner_drift, 4),
        "regions_source": regions.source,
        "regions": list(regions.changes(pair)),
    }
    report: schema.ChangeReport = {
        "kind": KIND,
        "format": FORMAT,
        **schema.verdict_of(failures or verdict.warnings(findings, changes)),
        "notes": [] if failures else list(verdict.notes(findings, changes)),
        "notice": schema.NOTICE,
        **changes,
        **findings,
        "methods": "" if failures else " ".join(_methods_sentences(findings, pair, regions)),
        "versions": versions(),
    }
    return report, regions


def _findings(
    scans: Sequence[Volume], visits: RegisteredVisits, pair: HalfwayPair, record: schema.RunRecord
) -> schema.ChangeFindings:
    quality: schema.ChangeMetrics = {
        **pair.quality_metrics(),
        "pattern": round(visits.pair_type.pattern, 4),
        "drift_mm": round(visits.pair_type.drift_mm, 4),
        "blur_mm": round(visits.harmonised.blur_mm, 4),
        "contrast": round(visits.harmonised.contrast, 4),
        "tone": round(visits.harmonised.tone, 4),
    }
    if visits.skull_match is not None:
        quality["skull_match"] = round(visits.skull_match, 4)
    before, after = (
        schema.VisitReport(**scan_report(brain), voxel_mm=scan.grid.spacing.round(3).tolist())
        for brain, scan in zip(pair.brains, scans, strict=True)
    )
    return {
        "same_person": visits.pair_type.same_person,
        "comparable": visits.comparable,
        "mirrored": visits.pair_type.mirrored,
        "contrasts_differ": visits.pair_type.contrasts_differ,
        "reshaped": visits.field is not None,
        "quality": quality,
        "before": before,
        "after": after,
        **record,
    }


def _methods_sentences(findings: schema.ChangeFindings, pair: HalfwayPair, regions: HalfwayRegions) -> Iterator[str]:
    yield f"Change was measured with CICTM {cictm.__version__}, in a space halfway between the two visits."
    if not findings["contrasts_differ"]:
        yield "The visits were made alike in shading, tone and sharpness."
    yield "The brains were aligned by a symmetric affine fit that maximised squared local correlation."
    if findings["reshaped"]:
        yield "Symmetric deformable optimisation of the same measure followed, at 2 and 1 mm"
        yield f"(effective smoothness {findings['settings']['smoothness'] * STIFFER_FOR_ONE_PERSON:g})."
    if pair.scanner_drift:
        yield "Scanner drift was estimated by an affine fit of skull and scalp, and subtracted."
    measured = "brain tissue, thresholded in the mean of both visits" if pair.in_t1 else "both brain masks"
    yield f"Change is 100·ln(after/before) of the Jacobian's integral over {measured}."
    if regions.source == "model-labelled":
        yield "Regions were model-labelled in that mean, by a U-Net that was trained on automatic labels of IXI scans."
