"""Morphometry studies with independent voxels and a known effect, for rates of false findings and for power."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cictm.io.scan_table.record import ScanRecord
from cictm.workflows.morphometry.design_matrix import build_design
from cictm.workflows.morphometry.options import ALPHA, MorphometryOptions, listed
from cictm.workflows.morphometry.permutation_glm import draw_permutations, permutation_test


class Study(NamedTuple):
    """`noise` is [scan, voxel], with each scan's usual standard deviation in `spreads`. The column x is the effect."""

    noise: np.ndarray
    spreads: np.ndarray
    columns: dict


def design_of(columns, effect="x", **options):
    rows = (dict(zip(columns, map(str, cells), strict=True)) for cells in zip(*columns.values(), strict=True))
    entries = [ScanRecord.from_row(row, Path(), f"line {line}") for line, row in enumerate(rows, start=2)]
    lists = {name: listed(value) for name, value in options.items() if isinstance(value, str)}
    return build_design(entries, MorphometryOptions(effect, **options | lists))


def statistics_of(values, design, count=200, seed=0):
    return permutation_test(values, design, draw_permutations(design, count, seed), lambda done, total: None)


def t_by_the_book(design, values):
    """Of the first column, with the larger of the ordinary and the HC2 standard error."""
    solver = np.linalg.pinv(design)
    errors = values - design @ solver @ values
    ordinary = solver[0] @ solver[0] * np.square(errors).sum(axis=0) / (len(design) - design.shape[1])
    robust = np.square(solver[0]) / (1 - np.diag(design @ solver)) @ np.square(errors)
    return solver[0] @ values / np.sqrt(np.maximum(ordinary, robust))


def outcome(study, seed, permutations, planted=0):
    """Whether anything is found where there is no effect, and which of the first `planted` voxels are found.

    Those get an effect of 5.5 standard errors of ordinary least squares.
    """
    design = design_of(study.columns, covariates=",".join(sorted(study.columns.keys() & {"age", "sex"})))
    slope = 5.5 * np.linalg.norm(design.regressor * study.spreads) / (design.regressor @ design.regressor)
    values = study.noise.copy()
    values[:, :planted] += slope * design.regressor[:, None]
    found = statistics_of(values, design, permutations, seed).p < ALPHA
    return found[planted:].any(), found[:planted]


@dataclass(frozen=True)
class Groups:
    """A `few` scans against `many`. The few have `spread` times the SD, in a `fraction` of the voxels.

    With `skew`, the values are log-normal with that sigma. With `adjusted` there are two sites, age and sex, the few
    are older, and scans also differ in spread at random. `common` is the part of the variance that all voxels share.
    """

    few: int
    many: int
    spread: float = 1
    fraction: float = 1
    skew: float = 0
    adjusted: bool = False
    common: float = 0

    def __call__(self, random, voxels):
        scans = self.few + self.many
        is_few = np.arange(scans) < self.few
        noise = np.sqrt(1 - self.common) * random.normal(size=(scans, voxels))
        noise += np.sqrt(self.common) * random.normal(size=(scans, 1))
        if self.skew:
            noise = (np.exp(self.skew * noise - self.skew**2 / 2) - 1) / np.sqrt(np.expm1(self.skew**2))
        noise[is_few, -round(self.fraction * voxels) :] *= self.spread
        columns = {"x": is_few}
        if self.adjusted:
            noise *= random.lognormal(0, 0.2, (scans, 1))
            columns["age"] = random.uniform(30, 70, scans).round(4) + 8 * is_few
            columns["sex"] = random.permutation(scans) % 2
            columns["site"] = np.arange(scans) % 2
        return Study(noise, np.where(is_few & (self.fraction == 1), self.spread, 1), columns)


@dataclass(frozen=True)
class Quantity:
    """A continuous effect, adjusted for sex. The spread grows by the factor `growth` per standard deviation of it."""

    scans: int
    growth: float = 1
    common: float = 0

    def __call__(self, random, voxels):
        x = random.normal(size=self.scans)
        spreads = self.growth**x
        noise = np.sqrt(1 - self.common) * random.normal(size=(self.scans, voxels))
        noise += np.sqrt(self.common) * random.normal(size=(self.scans, 1))
        return Study(noise * spreads[:, None], spreads, {"x": x, "sex": np.arange(self.scans) % 2})


def noisy_site(random, voxels):
    """Ten of 40 scans come from a site with an offset, three times the spread, and the most extreme x."""
    small = np.arange(40) < 10
    spreads = np.where(small, 3, 1)
    noise = random.normal(size=(40, voxels)) * spreads[:, None] + 5 * small[:, None]
    return Study(noise, spreads, {"x": random.normal(0, 1 + 3 * small), "site": small})


def strong_covariate(random, voxels):
    """Twelve scans with a large effect of age, which correlates with x by about 0.7."""
    ages = random.uniform(20, 80, 12).round(4)
    noise = random.normal(size=(12, voxels)) + ages[:, None]
    return Study(noise, np.ones(12), {"x": ages + random.normal(0, ages.std(), 12), "age": ages})
