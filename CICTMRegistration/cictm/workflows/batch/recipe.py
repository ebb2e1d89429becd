"""How every scan of a study is registered, and fingerprints that tell whether that, or a scan, has changed."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

import cictm
from cictm.errors import InputError, RunError
from cictm.io.scan_table.record import ScanRecord
from cictm.io.transforms import read_initial_transform
from cictm.networks.weights import bundled_anatomy
from cictm.options import RegistrationOptions
from cictm.preprocessing.scan import Scan
from cictm.runtime.stderr import suppress_stderr
from cictm.workflows.register import compute, weights_for
from cictm.workflows.registration_outputs import RegistrationOutputs


@dataclass(frozen=True)
class BatchRecipe:
    """The options of `cictm.register` that a study's scans share. Paths are absolute."""

    settings: RegistrationOptions
    weights: Path | None
    initial: Path | None
    fixed: Path
    fixed_mask: Path | None = None
    fixed_exclude: Path | None = None

    def read_fixed(self) -> Scan:
        """Preprocessed too."""
        with suppress_stderr():
            return Scan.read(self.fixed, "fixed", self.fixed_mask, self.fixed_exclude).with_preprocessing()

    def made_with(self, fixed: Scan) -> dict[str, Any]:
        """All that a result depends on, but for its own scan. The device and the threads change only the rounding."""
        settings, trained = self.settings, weights_for(self.settings, self.weights)
        return {
            "fixed": fingerprint(fixed),
            "method": settings.method,
            "smoothness": float(settings.smoothness),
            "weights": trained and trained.sha256,
            "anatomy": bundled_anatomy().sha256 if settings.uses_features else None,
            "initial": self.initial and read_initial_transform(self.initial).tolist(),
            "version": cictm.__version__,
        }

    def register(self, moving: Scan, made_with: dict[str, Any]) -> RegistrationOutputs:
        """On a worker, which prepares the fixed scan only the first time. `made_with` is what the caller found."""
        fixed = _prepared(self, json.dumps(made_with))
        return compute((lambda: fixed, lambda: moving), self.settings, self.weights, self.initial)


@lru_cache(maxsize=1)
def _prepared(recipe: BatchRecipe, made_with: str) -> Scan:
    try:
        fixed = recipe.read_fixed()
        found = recipe.made_with(fixed)
    except InputError as error:
        raise RunError(f"A worker does not see the same files as this machine. {error}") from None
    if differing := [name for name, value in json.loads(made_with).items() if found.get(name) != value]:
        raise RunError(f"A worker has not the same {' and '.join(differing)} as this run began with.")
    return fixed


def read_entry(entry: ScanRecord, role: str = "moving") -> Scan:
    """A study's scan, with its masks."""
    if entry.image is None:
        raise InputError("The row names no image.")
    with suppress_stderr():
        return Scan.read(entry.image, role, entry.mask, entry.exclude)


def fingerprint(scan: Scan) -> str:
    """Of all that was read of the image and its masks, whatever format they were in."""
    digest = hashlib.sha256(b"average" * scan.is_average)
    for volume in (scan.image, scan.mask, scan.exclude):
        if volume is not None:
            digest.update(np.array(volume.grid.shape).tobytes())
            digest.update((np.round(volume.grid.matrix, 6) + 0.0).tobytes())  # machines differ in the last bit
            digest.update(volume.array.data)
        digest.update(b"|")
    return digest.hexdigest()
