"""From a report's findings to its verdict, its reasons in their order, and their codes."""

import re
from pathlib import Path

import pytest

from cictm.qc import limits, verdict
from cictm.qc.schema import METRIC_NAMES, verdict_of
from cictm.workflows.longitudinal import verdict as change_verdict

SCAN = {
    "mask": "stripped",
    "brain_ml": 1400,
    "excluded_ml": 0,
    "template_match": 0.5,
    "stray_pct": 0,
    "looks_like": "t1",
    "anatomy_confidence": None,
    "sharpness": 0.5,
    "ventricles_ml": 20,
    "lesions": [],
    "mask_fit": None,
    "excluded_on_brain": None,
    "voxel_mm": [1, 1, 1],
}
QUALITY = {
    "folded_voxels": 0,
    "mask_overlap": 0.97,
    "correlation": 0.95,
    "coverage": 1,
    "largest_mismatch_ml": 0,
    "extreme_volume_pct": 1,
    "affine_scale_min": 0.95,
    "affine_scale_max": 1.05,
    "inverse_error_mm": 0.05,
    "inverse_error_p99_mm": 0.3,
    "repair_retries": 0,
    "drift_mm": 0.3,
    "ventricle_error": 0,
}
PAIR = {
    "pair": "people",
    "same_person": False,
    "seems_one_person": False,
    "mirrored": False,
    "too_large": False,
    "reshaped": True,
    "settings": {"method": "refined"},
}
EVERY_SYMPTOM = {"folded_voxels": 9, "mask_overlap": 0.2, "correlation": 0.1, "coverage": 0.3, "affine_scale_max": 9}


def changed(parts, changes):
    """Each change goes to the moving scan, the metrics or the pair, whichever has that key."""
    assert changes.keys() <= {key for part in parts for key in part}
    return [part | {key: value for key, value in changes.items() if key in part} for part in parts]


def judged(**changes):
    scan, quality, pair = changed((SCAN, QUALITY, PAIR), changes)
    return verdict_of(verdict.judge_registration(pair | {"fixed": SCAN, "moving": scan, "quality": quality}))


def test_a_brain_of_an_impossible_size_that_matches_the_other_is_blamed_for_its_voxels():
    assert judged(template_match=0.2, brain_ml=6900)["reason_codes"] == ["moving_brain_size"]


def test_a_contrast_that_the_template_does_not_match_is_a_brain_if_the_network_is_sure():
    assert judged(template_match=0.28, anatomy_confidence=0.8, looks_like="other")["verdict"] == "pass"


def test_a_sequence_that_the_template_does_not_match_is_a_brain_if_it_has_the_other_scans_gyri():
    one_person = {"pair": "sequences", "same_person": True, "seems_one_person": True}
    assert judged(template_match=0.1, looks_like="other", **one_person)["verdict"] == "pass"


def test_good_findings_pass():
    assert judged() == {"verdict": "pass", "reasons": [], "reason_codes": []}


REGISTRATION_RULES = [
    ({"folded_voxels": 3}, "fail", "folds"),
    ({"mask_overlap": 0.5}, "fail", "no_overlap"),
    ({"affine_scale_min": 0.7, "affine_scale_max": 1.42}, "fail", "extreme_stretch"),
    ({"too_large": True}, "fail", "too_large"),
    ({"mirrored": True}, "fail", "mirrored"),
    ({"mask_overlap": 0.85}, "check", "low_overlap"),
    ({"coverage": 0.8}, "check", "low_coverage"),
    ({"correlation": -0.6}, "check", "low_correlation"),
    ({"affine_scale_max": 1.4}, "check", "unusual_stretch"),
    ({"affine_scale_min": 0.5, "affine_scale_max": 0.5}, "check", "unusual_size"),
    ({"largest_mismatch_ml": 6}, "check", "mismatch"),
    ({"extreme_volume_pct": 8}, "check", "extreme_volume_change"),
    ({"inverse_error_mm": 0.6}, "check", "inverse_error"),
    ({"inverse_error_p99_mm": 1.4}, "check", "inverse_error"),
    ({"repair_retries": 2}, "check", "flattened"),
    ({"ventricles_ml": 90, "ventricle_error": -0.3}, "check", "unmatched_ventricles"),
    ({"pair": "visits", "same_person": True}, "check", "not_one_person"),
    ({"pair": "sequences", "same_person": True, "seems_one_person": True, "drift_mm": 2}, "check", "not_rigid"),
    ({"lesions": [{"ml": 40, "place": "left frontal lobe"}]}, "check", "moving_lesion"),
    ({"sharpness": 0.3}, "check", "moving_blurred"),
    ({"anatomy_confidence": 0.5}, "check", "moving_unfamiliar"),
    ({"template_match": 0.2}, "check", "moving_not_a_brain"),
    ({"looks_like": "labels"}, "check", "moving_is_labels"),
    ({"looks_like": "ct"}, "check", "moving_is_ct"),
    ({"looks_like": "other"}, "check", "moving_not_t1"),
    ({"mask_fit": 0.8}, "check", "moving_mask_misfit"),
    ({"excluded_on_brain": 0.0}, "check", "moving_exclusion_off_brain"),
    ({"excluded_ml": 400}, "check", "moving_much_excluded"),
    ({"mask": "template"}, "check", "moving_mask_estimated"),
    ({"stray_pct": 3}, "check", "moving_stray_tissue"),
    ({"brain_ml": 2500}, "check", "moving_brain_size"),
]


@pytest.mark.parametrize(("changes", "level", "code"), REGISTRATION_RULES)
def test_each_finding_gives_its_one_reason(changes, level, code):
    found = judged(**changes)
    assert found["verdict"] == level
    assert found["reason_codes"] == [code]


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        ({"template_match": 0.01, "brain_ml": 10}, "moving_not_a_brain"),
        ({"template_match": 0.01, "looks_like": "ct"}, "moving_is_ct"),
        ({"template_match": 0.2, "mask_fit": 0.1}, "moving_mask_misfit"),
    ],
)
def test_a_scan_that_is_no_brain_gets_that_reason_alone(cause, code):
    found = judged(**cause, **EVERY_SYMPTOM)
    assert found["verdict"] == "fail"
    assert found["reason_codes"] == [code]


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        ({"mask_fit": 0.4}, "moving_mask_misfit"),
        ({"brain_ml": 4000}, "moving_brain_size"),
        ({"mirrored": True}, "mirrored"),
    ],
)
def test_the_cause_leads_and_its_symptoms_follow(cause, code):
    found = judged(**cause, **EVERY_SYMPTOM)
    assert found["verdict"] == "fail"
    assert found["reason_codes"][0] == code
    assert "folds" in found["reason_codes"]


VISITS = PAIR | {
    "same_person": True,
    "comparable": True,
    "contrasts_differ": False,
    "skull_volume_change_pct": 0.1,
    "brain_volume_change_pct": -0.5,
}
VISITS_QUALITY = QUALITY | {
    "mask_agreement": 0.98,
    "pattern": 0.9,
    "contrast": 0,
    "tone": 0,
    "enhanced_ml": 0,
    "blur_mm": 0,
    "skull_match": 0.95,
    "drift_mm": 0.1,
}
CHANGE_RULES = [
    ({"template_match": 0.1, "comparable": False}, "fail", "after_not_a_brain"),
    ({"mirrored": True, "comparable": False}, "fail", "mirrored"),
    ({"comparable": False}, "fail", "two_people"),
    ({"mask_agreement": 0.2}, "fail", "no_overlap"),
    ({"folded_voxels": 1}, "fail", "folds"),
    ({"mask_fit": 0.8}, "check", "after_mask_misfit"),
    ({"contrasts_differ": True}, "check", "contrasts_differ"),
    ({"tone": 0.02}, "check", "contrasts_differ_somewhat"),
    ({"enhanced_ml": 2}, "check", "enhancement"),
    ({"looks_like": "other"}, "check", "not_t1"),
    ({"voxel_mm": [1, 1, 3]}, "check", "voxel_sizes_differ"),
    ({"blur_mm": 1}, "check", "sharpness_differs"),
    ({"settings": {"method": "affine"}}, "check", "affine_only"),
    ({"pattern": 0.4}, "check", "weak_pattern"),
    ({"correlation": 0.8}, "check", "low_correlation"),
    ({"correlation": 1}, "check", "copy"),
    ({"largest_mismatch_ml": 2}, "check", "mismatch"),
    ({"coverage": 0.9}, "check", "low_coverage"),
    ({"mask_agreement": 0.8}, "check", "low_overlap"),
    ({"skull_match": 0.5}, "check", "skull_mismatch"),
    ({"skull_volume_change_pct": 2}, "check", "skull_size"),
    ({"brain_volume_change_pct": -9}, "check", "unusual_size"),
]


@pytest.mark.parametrize(("changes", "level", "code"), CHANGE_RULES)
def test_each_finding_of_a_change_gives_its_one_reason(changes, level, code):
    scan, quality, pair = changed((SCAN, VISITS_QUALITY, VISITS), changes)
    findings = pair | {"before": SCAN, "after": scan, "quality": quality}
    found = verdict_of(change_verdict.failures(findings) or change_verdict.warnings(findings, findings))
    assert found["verdict"] == level
    assert found["reason_codes"] == [code]


def test_thick_slices_in_both_visits_are_named():
    thick = SCAN | {"voxel_mm": [0.5, 3, 0.5]}
    findings = VISITS | {"before": thick, "after": thick, "quality": VISITS_QUALITY}
    assert [reason.code for reason in change_verdict.warnings(findings, findings)] == ["thick_slices"]


@pytest.mark.parametrize(
    ("changes", "level", "codes"),
    [
        ({}, "check", ["alignment_not_judged"]),
        ({"mirrors": True}, "fail", ["mirrored", "alignment_not_judged"]),
        ({"folded_voxels": 2, "folded_voxels_in_brain": 2}, "fail", ["folds", "alignment_not_judged"]),
        ({"folded_voxels": 2}, "check", ["folds_outside_brain", "alignment_not_judged"]),
        ({"correlation": 0.3, "coverage": 0.95}, "check", ["low_correlation", "partly_tested"]),
    ],
)
def test_each_finding_of_an_inspection_gives_its_reason(changes, level, codes):
    parts = QUALITY | {"folded_voxels_in_brain": 0}, {"mirrors": False, "coverage": 1}
    quality, options = changed(parts, changes)
    found = verdict_of(verdict.judge_inspection(quality, **options))
    assert found["verdict"] == level
    assert found["reason_codes"] == codes


MANUAL = (Path(__file__).parents[3] / "docs/report.md").read_text(encoding="utf-8")


def test_the_manual_lists_every_code_and_every_named_metric():
    codes = {re.sub("^(moving|after)_", "ROLE_", code) for *_, code in REGISTRATION_RULES + CHANGE_RULES}
    assert (codes | METRIC_NAMES.keys()) - set(re.findall(r"`(\w+)`", MANUAL)) == set()


@pytest.mark.parametrize(
    ("heading", "table"),
    [
        ("Of each scan", limits.ScanLimits),
        ("Of a registration", limits.RegistrationLimits),
        ("Of an inspection", limits.InspectionLimits),
        ("Of a change", limits.ChangeLimits),
    ],
)
def test_the_manual_gives_exactly_the_limits_of_the_table(heading, table):
    section = MANUAL.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `(?:ROLE_)?(\w+)` \| `(\w+)` \| (.*) \|$", section, re.MULTILINE)
    stated = {
        (code, level, side, number)
        for code, level, words in rows
        for side, number in re.findall(r"(below|above) (\d+(?:\.\d+)?)", words)
    }
    in_table = [each for each in vars(table).values() if isinstance(each, limits.Limit)]
    assert stated == {(each.code, each.level, each.side, f"{each.value:.4g}") for each in in_table}
    words_by_code = {code: words for code, _, words in rows}
    for limit in in_table:
        for metric in re.findall(r"\w+", limit.metric):
            assert f"`{metric}`" in words_by_code[limit.code]
