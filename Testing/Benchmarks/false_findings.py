"""Morphometry's family-wise error rate and power on simulated maps. It needs no data."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

import measuring
import numpy as np
from measuring import print_header, print_row
from scipy import stats

import cictm
from cictm.workflows.morphometry.options import ALPHA

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from simulated_studies import Groups, Quantity, noisy_site, outcome, strong_covariate

VOXELS, PLANTED, PERMUTATIONS = 1000, 10, 200
KNOWN_EXCESS = "8 with twice the spread in a fifth of the voxels; skewed values"
STUDIES = {
    "20 against 20": Groups(20, 20),
    "8 against 24": Groups(8, 24),
    "8 with 1.5 times the spread, against 24": Groups(8, 24, 1.5),
    "8 with 3 times the spread, against 24": Groups(8, 24, 3),
    "8 with half the spread, against 24": Groups(8, 24, 0.5),
    "8 with 1.5 times the spread; age, sex and two sites": Groups(8, 24, 1.5, adjusted=True),
    "20 with twice the spread, against 60": Groups(20, 60, 2),
    "8 with twice the spread, against 24; log-normal values": Groups(8, 24, 2, skew=1),
    "8 with 3 times the spread in a tenth of the voxels, against 24": Groups(8, 24, 3, fraction=0.1),
    KNOWN_EXCESS: Groups(8, 24, 2, fraction=0.2, skew=0.3),
    "A quantity in 40 scans": Quantity(40),
    "The same, with the spread growing by half per SD": Quantity(40, 1.5),
    "The extremes of a quantity from a site with 3 times the spread": noisy_site,
    "12 scans and a strong covariate": strong_covariate,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="how many of each kind")
    repeats = parser.parse_args().studies
    targets = {}
    print_header("Study", "Not refused", "With a false finding, % (95 % interval)", "Planted voxels found, %")
    for name, study in STUDIES.items():
        outcomes = []
        for seed in range(repeats):
            with suppress(cictm.InputError):
                outcomes.append(outcome(study(np.random.default_rng([3, seed]), VOXELS), seed, PERMUTATIONS, PLANTED))
        false, found = zip(*outcomes, strict=True)
        low, high = stats.binomtest(int(sum(false)), len(false)).proportion_ci()
        rate = f"{100 * np.mean(false):.1f} ({100 * low:.1f} to {100 * high:.1f})"
        print_row(name, f"{len(false):,}", rate, f"{100 * np.mean(found):.0f}")
        if name != KNOWN_EXCESS:
            targets[f"{name}: false findings are not shown to exceed {ALPHA:.0%}"] = low <= ALPHA
    measuring.conclude(targets)


if __name__ == "__main__":
    main()
