"""Morphometry's model, from columns as people write them, and its p values."""

from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cictm import InputError
from cictm.listing import Entry
from cictm.voxelwise import inference
from cictm.voxelwise.model import build
from cictm.voxelwise.options import Options, listed

AGES = [23, 71, 35, 48, 62, 29, 55, 41, 67, 33, 58, 45]
HALVES = [0] * 6 + [1] * 6


def model_of(columns, effect="x", **options):
    rows = (dict(zip(columns, map(str, cells), strict=True)) for cells in zip(*columns.values(), strict=True))
    entries = [Entry.of(row, Path(), f"line {line}") for line, row in enumerate(rows, start=2)]
    lists = {name: listed(value) for name, value in options.items() if isinstance(value, str)}
    return build(entries, Options(effect, **options | lists))


def statistics_of(values, model, count=200, seed=0):
    return inference.infer(values, model, inference.rearranged(model, count, seed), lambda done, total: None)


@pytest.mark.parametrize(
    ("name", "asked", "cells", "expected"),
    [
        ("Score (points)", "score", ["1,5", "2.25", "−3", "1e1", "NA"], [1.5, 2.25, -3, 10]),
        ("dose", "DOSE", ["0,125", "1,250", "2,500"], [0.125, 1.25, 2.5]),
        ("age", "Age", ["63,5", "20-25", "045Y", ""], [63.5, 22.5, 45]),
        ("sex", "gender", ["F", "female", "m", "Male", "?"], ["F", "F", "M", "M"]),
        ("sex", "sex", ["1", "2", "2.0"], ["1", "2", "2"]),
        ("drug", "drug", ["None", "SSRI", "ssri.", "none", "unknown"], ["None", "SSRI", "SSRI", "None"]),
        ("amyloid", "amyloid", ["+", "-", ""], ["+", "-"]),
    ],
)
def test_a_column_is_read_as_it_was_meant(name, asked, cells, expected):
    model = model_of({name: cells * 4}, asked)
    assert model.effect.values == expected * 4
    assert len(model.left_out) == 4 * (len(cells) - len(expected))


def test_the_users_own_column_goes_before_the_summarys_of_that_name():
    assert model_of({"table brain_ml": AGES, "brain_ml": range(12)}, "brain_ml").effect.values == AGES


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
    model = model_of({"x": AGES, column: ["1", "2", "3", "01", "2", "3"] * 2}, **options)
    assert (model.freedom, list(map(len, model.blocks))) == (freedom, blocks)


def test_two_of_three_groups_are_compared_without_the_third():
    model = model_of({"x": [1, 2, 3] * 5}, groups="1,3")
    assert list(np.sign(model.tested)) == [1, -1] * 5
    assert list(model.left_out.values()) == ["Its x is 2, which is not compared."] * 5


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"y": AGES}, {}, "no column 'x'. It has y"),
        ({"x (a)": AGES, "x (b)": AGES}, {}, r"could be 'x \(a\)' or"),
        ({"x": [*AGES[:5], "4O", *AGES[6:]]}, {}, "mostly numbers, but has '4O' in line 7"),
        ({"x": AGES, "y": [*range(11), "1.2.3"]}, {"covariates": "y"}, "'1.2.3' in line 13"),
        ({"x": ["987", "1,234", "1,502"] * 4}, {}, "'1,234' in line 3 may have a thousands"),
        ({"x": [*AGES[:11], -999]}, {}, "-999 in line 13 looks like a code"),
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
        inference.rearranged(model_of(columns, **options), 1000, 0)


def test_p_is_the_larger_of_the_exact_ones_from_all_permutations_and_all_sign_flips():
    ill = np.arange(10) < 4
    values = np.random.default_rng(0).normal(size=(10, 4)) + np.outer(ill, [0, 1, 2, -4])
    found = statistics_of(np.column_stack([values, np.ones(10)]), model_of({"x": ill}), count=20_000)
    t = stats.ttest_ind(values[ill], values[~ill]).statistic
    permuted = [np.isin(range(10), chosen) for chosen in combinations(range(10), 4)]
    flipped = np.array(list(product((1, -1), repeat=10))) * (ill - ill.mean())
    r = np.corrcoef(ill, values.T)[0, 1:]
    exact = [
        (np.abs(np.corrcoef(each, values.T)[:-4, -4:]).max(axis=1)[:, None] > np.abs(r) - 1e-9).mean(axis=0)
        for each in (permuted, flipped)
    ]
    assert found.t == pytest.approx([*t, 0])
    assert found.p == pytest.approx([*np.max(exact, axis=0), 1], rel=0.1, abs=0.002)


def test_permutations_stay_within_each_site():
    model = model_of({"x": AGES, "site": ["a", "b"] * 6})
    permuted = inference.rearranged(model, 200, 0)[:, 0] * np.linalg.norm(model.tested)
    assert len(np.unique(permuted, axis=1).T) > 190
    assert np.allclose(np.sort(permuted[::2], axis=0).T, np.sort(model.tested[::2]))


def test_a_perfect_fit_is_significant_and_has_its_sign():
    slopes = np.linspace(-1, 1, 20)
    found = statistics_of(np.outer(HALVES, slopes), model_of({"x": HALVES}))
    assert found.slope == pytest.approx(slopes)
    assert (found.t * np.sign(slopes) > 100).all()
    assert (found.p < 0.05).all()
    assert np.isfinite([*found.t, *found.null.flat]).all()


def noisy_site(random):
    small = np.arange(40) < 10
    columns = {"x": random.normal(0, 1 + 3 * small), "site": small}
    return random.normal(size=(40, 100)) * (1 + 2 * small[:, None]) + 5 * small[:, None], columns, {}


def strong_covariate(random):
    ages = random.normal(size=12)
    columns = {"x": ages + random.normal(size=12), "y": ages}
    return random.normal(size=(12, 100)) + 10 * ages[:, None], columns, {"covariates": "y"}


def varied_patients(random):
    ill = np.arange(60) < 15
    return random.normal(size=(60, 100)) * (1 + ill[:, None]), {"x": ill}, {}


def skewed_values(random):
    return random.lognormal(size=(40, 100)), {"x": np.arange(40) < 10}, {}


@pytest.mark.parametrize("study", [noisy_site, strong_covariate, varied_patients, skewed_values])
def test_a_study_without_an_effect_seldom_finds_one(study):
    findings = 0
    for seed in range(100):
        values, columns, options = study(np.random.default_rng([1, seed]))
        findings += statistics_of(values, model_of(columns, **options), 100, seed).p.min() < 0.05
    assert findings <= stats.binom.isf(0.005, 100, 0.05)
