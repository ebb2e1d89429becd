"""The scan-rescan (test-retest) error: change found where there is none. Testing/Benchmarks/change.py measures it."""

import numpy as np

BASIS = (
    "The rescan error is what this method finds between two scans of one healthy young adult (OASIS; T1, 1 mm, "
    "stripped). That is a single pair, not a confidence limit: other scanners, whole heads and movement can give more."
)
BRAIN_PCT = 0.26
BY_VOLUME_ML = {0.064: 2.17, 0.512: 1.58, 4.096: 0.82, 32.768: 0.39, 262.144: 0.23}  # root mean square over cubes
BY_NAME = {
    "Ventricles": 2.61,
    "Left hippocampus": 0.71,
    "Right hippocampus": 1.5,
    "Deep grey matter": 0.76,
    "Frontal lobes": 0.41,
    "Parietal lobes": 0.16,
    "Temporal lobes": 0.47,
    "Occipital lobes": 0.09,
    "Cerebellum": 0.22,
    "Brain stem": 0.1,
}


def regional_error_pct(name: str, volume_ml: float) -> float:
    """A region's rescan error: the largest of that in cubes of its size, in the whole brain, and under its name.

    In one pair a region may come out right by chance, so each side of the brain also counts for the other.
    """
    by_size = np.interp(np.log(volume_ml), np.log(list(BY_VOLUME_ML)), list(BY_VOLUME_ML.values()))
    named = (error for other, error in BY_NAME.items() if _without_side(other) == _without_side(name))
    return round(max(float(by_size), BRAIN_PCT, *named), 2)


def _without_side(name: str) -> str:
    return name.removeprefix("Left ").removeprefix("Right ")
