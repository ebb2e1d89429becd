"""Morphometry's model, from columns as people write them, and its p values."""

from contextlib import suppress
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from cictm import InputError
from cictm.workflows.morphometry.permutation_glm import draw_permutations
from simulated_studies import (
    Groups,
    Quantity,
    design_of,
    noisy_site,
    outcome,
    statistics_of,
    strong_covariate,
    t_by_the_book,
)

AGES = [23, 71, 35, 48, 62, 29, 55, 41, 67, 33, 58, 45]
HALVES = [0] * 6 + [1] * 6


@pytest.mark.parametrize(
    ("name", "asked", "cells", "expected"),
    [
        ("Score (points)", "score", ["1,5", "2.25", "−3", "1e1", "NA"], [1.5, 2.25, -3, 10]),
        ("dose", "DOSE", ["0,125", "1,250", "2,500"], [0.125, 1.25, 2.5]),
        ("age", "Age", ["63,5", "20-25", "045Y", ""], [63.5, 22.5, 45]),
        ("sex", "gender", ["F", "female", "m", "Male", "?"], ["F", "F", "M", "M"]),
        ("sex", "sex", ["1", "2", "2.0"], ["1", "2", "2"]),
        ("drug", "drug", ["None", "SSRI", "ssri.", "none", "unknown"], ["None", "SSRI", "SSRI", "None"]),
        ("decline", "decline", ["-9", "-6", "-1", "0", "3"], [-9, -6, -1, 0, 3]),
        ("weight", "weight", ["62", "77", "88", "99", "81"], [62, 77, 88, 99, 81]),
        ("trend", "trend", ["-1", "0", "1"], [-1, 0, 1]),
        ("amyloid", "amyloid", ["+", "-", ""], ["+", "-"]),
    ],
)
def test_a_column_is_read_as_it_was_meant(name, asked, cells, expected):
    design = design_of({name: cells * 4}, asked)
    assert design.effect.values == expected * 4
    assert len(design.left_out) == 4 * (len(cells) - len(expected))


def test_the_users_own_column_goes_before_the_summarys_of_that_name():
    assert design_of({"table brain_ml": AGES, "brain_ml": range(12)}, "brain_ml").effect.values == AGES


@pytest.mark.parametrize(
    ("column", "options", "freedom", "blocks"),
    [
        ("site", {}, 8, [4, 4, 4]),
        ("site", {"covariates": "Site"}, 8, [4, 4, 4]),
        ("site", {"site": False}, 10, [12]),
        ("scanner", {"covariates": "scanner"}, 9, [12]),
        ("scanner", {"covariates": "scanner", "categorical": "scanner"}, 8, [12]),
    ],
)
def test_numbered_sites_are_groups_and_other_numbers_only_if_named(column, options, freedom, blocks):
    design = design_of({"x": AGES, column: ["1", "2", "3", "01", "2", "3"] * 2}, **options)
    assert design.dof == freedom
    assert list(map(len, design.blocks)) == blocks


def test_two_of_three_groups_are_compared_without_the_third():
    design = design_of({"x": [1, 2, 3] * 5}, groups="1,3")
    assert list(np.sign(design.regressor)) == [1, -1] * 5
    assert list(design.left_out.values()) == ["Its x is 2, which is not compared."] * 5


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"y": AGES}, {}, "no column 'x'. It has y"),
        ({"x (a)": AGES, "x (b)": AGES}, {}, r"could be 'x \(a\)' or"),
        ({"x": [*AGES[:5], "4O", *AGES[6:]]}, {}, "mostly numbers, but has '4O' in line 7"),
        ({"x": AGES, "y": [*range(11), "1.2.3"]}, {"covariates": "y"}, "'1.2.3' in line 13"),
        ({"x": ["987", "1,234", "1,502"] * 4}, {}, "'1,234' in line 3 may have a thousands"),
        ({"x": [*AGES[:11], -999]}, {}, "-999 in line 13 looks like a code"),
        ({"x": AGES, "mmse": [*range(24, 31), 25, 26, 27, 28, -9]}, {"covariates": "mmse"}, "-9 in line 13 looks"),
        ({"x": [*range(8, 30, 2), "-9,0"]}, {}, "-9 in line 13 looks like a code"),
        ({"x": [*range(20, 30), -4, -1]}, {}, "-4 in line 12 looks like a code"),
        ({"x": [*range(20, 31), 888]}, {}, "888 in line 13 looks like a code"),
        ({"x": AGES, "sex": [1, 2, 1, 2, 2, -9] * 2}, {"covariates": "sex"}, "-9 in line 7 looks like a code"),
        ({"x": ["ill", "well"] * 5 + ["ill", "wel"]}, {}, "3 groups.*'wel' is in line 13"),
        ({"x": ["ill", "well"] * 6}, {"groups": "ill,sick"}, r"not two of those in 'x': 'ill' \(6\), 'well' \(6\)"),
        ({"x": AGES, "y": [f"{age} mg" for age in AGES]}, {"covariates": "y"}, "12 groups among 12 scans"),
        ({"x": [""] * 12}, {}, "empty"),
        ({"x": [5] * 12}, {}, "for every scan"),
        ({"x": ["ill"] * 12}, {}, "'ill' for every scan"),
        ({"x": AGES}, {"covariates": "X"}, "cannot be a covariate too"),
        ({"x": AGES[:6]}, {}, "too few scans: 6"),
        ({"x": AGES[:8], "site": [1, 2, 3, 4] * 2}, {}, "needs at least 10"),
        ({"x": [1] * 2 + [0] * 80}, {}, "too few scans that differ in 'x'"),
        ({"x": HALVES, "site": HALVES}, {}, "confounded with site"),
        ({"x": [0] * 39 + [1] * 41, "site": ["a"] * 40 + ["b"] * 40}, {}, "confounded with site"),
        ({"x": AGES, "born": [2020 - age for age in AGES]}, {"covariates": "born"}, "confounded with born"),
        ({"x": AGES, "site": HALVES, "tesla": [1.5] * 6 + [3] * 6}, {"covariates": "tesla"}, "'tesla' is collinear"),
        ({"x": AGES}, {"permutations": 10}, "from 100"),
        ({"x": AGES}, {"fwhm": float("nan")}, "FWHM"),
    ],
)
def test_what_cannot_be_modelled_is_refused(columns, options, words):
    with pytest.raises(InputError, match=words):
        draw_permutations(design_of(columns, **options), 1000, 0)


def test_t_is_the_smaller_of_students_and_welchs_where_no_group_is_noisier_throughout():
    ill = np.arange(12) < 4
    noise = np.random.default_rng(2).normal(size=(12, 3)) * np.where(ill[:, None], [0.3, 1, 3], 1)
    values = noise + np.outer(ill, [2, -2, 4])
    found = statistics_of(values, design_of({"x": ill}))
    both = [stats.ttest_ind(values[ill], values[~ill], equal_var=equal).statistic for equal in (True, False)]
    assert found.variances == pytest.approx(1)
    assert np.abs(found.t) == pytest.approx(np.abs(both).min(axis=0))
    assert set(np.abs(both).argmin(axis=0)) == {0, 1}


def test_scans_are_weighted_by_the_variance_that_goes_with_their_columns():
    random = np.random.default_rng(0)
    sites = np.arange(25) % 2 + 2 * (np.arange(25) == 24)  # the third has one scan
    x = random.normal(size=25)
    variances = np.exp(0.6 * x) * np.where(sites == 1, 4, 1)
    values = random.normal(size=(25, 3000)) * np.sqrt(variances)[:, None] * random.uniform(1, 5, 3000) + x[:, None]
    found = statistics_of(values, design_of({"x": x, "site": sites}), count=100)
    ratios = (found.variances / variances)[:-1]
    assert ratios.max() / ratios.min() < 1.15
    scales = found.variances[:-1, None] ** -0.5
    design = scales * np.column_stack([x, sites == 0, sites == 1])[:-1]
    assert found.slope == pytest.approx(np.linalg.lstsq(design, scales * values[:-1], rcond=None)[0][0])
    assert found.t == pytest.approx(t_by_the_book(design, scales * values[:-1]))


def test_p_is_the_larger_of_the_exact_ones_from_all_permutations_and_all_sign_flips():
    ill = np.arange(10) < 4
    values = np.random.default_rng(2).normal(size=(10, 4)) + np.outer(ill, [0, 1, 2, -4])
    found = statistics_of(np.column_stack([values, np.ones(10)]), design_of({"x": ill}), count=20_000)
    permuted = [np.isin(range(10), chosen) for chosen in combinations(range(10), 4)]
    flipped = np.array(list(product((1, -1), repeat=10))) * (ill - ill.mean())

    def t_of(x):
        return t_by_the_book(np.column_stack([x, np.ones(10)]), values)

    largest = [np.array([np.abs(t_of(x)).max() for x in kind]) for kind in (permuted, flipped)]
    exact = [(each[:, None] > np.abs(t_of(ill)) - 1e-9).mean(axis=0) for each in largest]
    assert found.variances == pytest.approx(1)
    assert found.t == pytest.approx([*t_of(ill), 0])
    assert found.p == pytest.approx([*np.max(exact, axis=0), 1], rel=0.1, abs=0.002)


def test_permutations_stay_within_each_site():
    orders = draw_permutations(design_of({"x": AGES, "site": ["a", "b"] * 6}), 200, 0).orders
    assert len(np.unique(orders, axis=1).T) > 190
    assert (range(0, 12, 2) == np.sort(orders[::2], axis=0).T).all()


def test_a_perfect_fit_is_significant_and_has_its_sign():
    slopes = np.linspace(-1, 1, 20)
    found = statistics_of(np.outer(HALVES, slopes), design_of({"x": HALVES}))
    assert found.slope == pytest.approx(slopes)
    assert (found.t * np.sign(slopes) > 100).all()
    assert (found.p < 0.05).all()
    assert np.isfinite([*found.t, *found.null.flat]).all()


@pytest.mark.parametrize(
    "study",
    [
        Groups(8, 24, spread=3),
        Groups(8, 24, spread=2, adjusted=True),
        Groups(8, 24, spread=3, fraction=0.3),
        Groups(8, 24, spread=2, skew=1),
        Groups(8, 24, spread=2, common=1),
        Quantity(30, growth=2),
        noisy_site,
        strong_covariate,
    ],
)
def test_a_study_without_an_effect_seldom_finds_one(study):
    findings = []
    for seed in range(100):
        with suppress(InputError):  # by chance, a covariate may confound the effect
            findings.append(outcome(study(np.random.default_rng([1, seed]), 300), seed, 100)[0])
    assert len(findings) > 95
    assert sum(findings) <= stats.binom.isf(0.005, len(findings), 0.05)


@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_an_effect_is_found_whichever_group_varies_more(spread):
    studies = (Groups(8, 24, spread)(np.random.default_rng([1, seed]), 500) for seed in range(10))
    assert np.mean([outcome(study, 0, 200, planted=20)[1] for study in studies]) > 0.6
