"""The options of a registration, checked before any work starts."""

import os
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, get_args

from cictm.errors import InputError

if TYPE_CHECKING:
    from cictm.io.transforms import TransformSource

Method = Literal["refined", "network", "affine", "rigid"]
Pair = Literal["auto", "people", "sequences", "visits"]
Lesions = Literal["auto", "none"]
Device = Literal["auto", "cpu", "cuda"]
DEFORMABLE = ("refined", "network")  # the methods
SMOOTHNESS_RANGE = (0.25, 10.0)
ALL_CORES = -1  # as a number of threads, like `n_jobs` in scikit-learn
MOST_THREADS = 1024
METHODS_OF_CHANGE = ("refined", "affine")  # the network has learned how people differ, and finds change in a copy
KEEPABLE = ("forward", "inverse", "warped", "log_jacobian", "displacement", "page")  # what a cohort can do without


def shard_rows(shard: str | None) -> slice:
    """The rows of a table that a shard, such as "3/10", stands for."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "1/1" if shard is None else str(shard).replace(" ", ""))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"The shard must be I/N with I from 1 to N, such as 3/10, not {shard!r}.")
    return slice(int(match[1]) - 1, None, int(match[2]))


def thread_count(threads: int | None) -> int | None:
    """How many threads that option asks for: -1 is every core that this process may use. None leaves it open."""
    if threads is None:
        return None
    is_integer = isinstance(threads, Integral) and not isinstance(threads, bool)
    if not is_integer or not (threads == ALL_CORES or 1 <= threads <= MOST_THREADS):
        raise InputError(
            f"The number of threads must be a whole number from 1 to {MOST_THREADS}, "
            f"or {ALL_CORES} for all cores, not {threads!r}."
        )
    if threads != ALL_CORES:
        return int(threads)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


@dataclass(frozen=True)
class RegistrationOptions:
    """How to register: the keywords of `cictm.register` as they were given, which are checked on creation."""

    method: Method = "refined"
    smoothness: float = 1.0
    weights: str | os.PathLike[str] | None = None
    device: Device = "auto"
    threads: int | None = None
    initial: "TransformSource | None" = None
    pair: Pair = "auto"
    lesions: Lesions = "auto"

    def __post_init__(self) -> None:
        for name, allowed in {"method": Method, "device": Device, "pair": Pair, "lesions": Lesions}.items():
            if (given := getattr(self, name)) not in get_args(allowed):
                raise InputError(f"The {name} must be one of {', '.join(get_args(allowed))}, not {given!r}.")
        low, high = SMOOTHNESS_RANGE
        if not (isinstance(self.smoothness, Real) and low <= self.smoothness <= high):
            raise InputError(f"The smoothness must be between {low:g} and {high:g}, not {self.smoothness!r}.")
        thread_count(self.threads)
        if self.method == "network" and self.weights_kind == "none":
            raise InputError("The method network needs weights; without them, choose refined, affine or rigid.")

    @property
    def weights_kind(self) -> str:
        """Which weights are asked for: "bundled", "file" or "none"."""
        return "bundled" if self.weights is None else "none" if str(self.weights).lower() == "none" else "file"

    @property
    def deformable(self) -> bool:
        """Whether the result has a residual field."""
        return self.method in DEFORMABLE

    @property
    def uses_network(self) -> bool:
        """Whether the network runs."""
        return self.deformable and self.weights_kind != "none"

    @property
    def uses_features(self) -> bool:
        """Whether learned features guide the deformable optimisation, where they suit the scans."""
        return self.method == "refined" and self.weights_kind != "none"

    def for_report(self, threads: int) -> dict[str, Any]:
        """The report's "settings", which name no file. `threads` is how many were used."""
        given = {"weights": self.weights_kind, "initial": self.initial is not None}
        return vars(self) | given | {"smoothness": float(self.smoothness), "threads": threads}
