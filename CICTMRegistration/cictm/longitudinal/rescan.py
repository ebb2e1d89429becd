"""The change that is found where there is none. Testing/Benchmarks/change.py measures these figures."""

import numpy as np

BASIS = (
    "The rescan error is what this method finds between two scans of one healthy young adult (OASIS; T1, 1 mm, "
    "stripped). That is a single pair, not a confidence limit: other scanners, whole heads and movement can give more."
)
BRAIN_PCT = 0.2
BY_VOLUME_ML = {0.064: 2.0, 0.512: 2.0, 4.096: 1.0, 32.768: 0.5, 262.144: 0.3}  # root mean square over cubes
BY_NAME: dict[str, float] = {}  # the named regions in which that pair shows more than their size accounts for


def regional_error_pct(name: str, volume_ml: float) -> float:
    """For a region of this size, unless more was measured in the one of this name."""
    by_size = np.interp(np.log(volume_ml), np.log(list(BY_VOLUME_ML)), list(BY_VOLUME_ML.values()))
    return round(max(float(by_size), BY_NAME.get(name, 0.0)), 2)
