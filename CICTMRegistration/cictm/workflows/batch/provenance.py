"""What a study's results depend on, which says when they must be made again; and registering to its fixed scan."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from cictm.errors import InputError, RunError
from cictm.io.transforms import read_initial_transform
from cictm.networks.weights import bundled_anatomy, weights_for
from cictm.options import RegistrationOptions
from cictm.pipeline.driver import ScanSource
from cictm.preprocessing.scan import Scan
from cictm.runtime.log import suppress_stderr
from cictm.workflows.batch.fingerprints import fingerprint
from cictm.workflows.batch.scans import absolute_path
from cictm.workflows.register import register_scans
from cictm.workflows.registration_outputs import RegistrationOutputs

# Raise this whenever the same scans, options and weights would give other transforms, maps, metrics or verdicts than
# before, beyond rounding. Every cohort, unfinished template and table of visits is then redone when it is next run.
ALGORITHM_VERSION = 1

Provenance = dict[str, Any]  # stored as `made_with`


def for_workers(options: RegistrationOptions) -> RegistrationOptions:
    """The options as workers need them: with absolute paths, and leaving the threads to each."""
    weights = absolute_path(options.weights) if options.weights_kind == "file" else options.weights
    return replace(options, weights=weights, initial=absolute_path(options.initial), threads=None)


def provenance_of(options: RegistrationOptions) -> Provenance:
    """What both a registration and a change depend on. The device and the threads change only the rounding."""
    return {
        "method": options.method,
        "smoothness": float(options.smoothness),
        "weights": options.weights_kind,
        "pair": options.pair,
        "lesions": options.lesions,
        "anatomy": bundled_anatomy().sha256,
        "algorithm": ALGORITHM_VERSION,
    }


def check_worker(found: Provenance, expected: Provenance) -> None:
    """End the run if the provenance that a worker has `found` is not that of the process that started it."""
    if differing := [name for name, value in expected.items() if found.get(name) != value]:
        raise RunError(f"A worker has not the same {' and '.join(differing)} as this run began with.")


class Target(NamedTuple):
    """The fixed scan to which all scans of a study are registered, the options, and the provenance of the results."""

    fixed: ScanSource
    options: RegistrationOptions
    made_with: Provenance

    def register(self, moving: Scan) -> RegistrationOutputs:
        """Register a scan on a worker, which preprocesses the fixed scan only the first time."""
        fixed = _fixed_scan(self.fixed, self.options, json.dumps(self.made_with))  # type: ignore[arg-type]  # paths
        return register_scans(fixed, moving, self.options)


def read_target(fixed: ScanSource, options: RegistrationOptions) -> tuple[Target, Scan]:
    """A target to send to workers, and its fixed scan, preprocessed."""
    with suppress_stderr():
        scan = Scan.read(*fixed).with_preprocessing()
    trained = weights_for(options)
    made_with = {"fixed": fingerprint(scan), **provenance_of(options), "weights": trained and trained.sha256}
    made_with["initial"] = None if options.initial is None else read_initial_transform(options.initial).tolist()
    return Target(fixed, options, made_with), scan


@lru_cache(maxsize=1)
def _fixed_scan(fixed: ScanSource, options: RegistrationOptions, made_with: str) -> Scan:
    try:
        target, scan = read_target(fixed, options)
    except InputError as error:
        raise RunError(f"A worker does not see the same files as this machine. {error}") from None
    check_worker(target.made_with, json.loads(made_with))
    return scan
