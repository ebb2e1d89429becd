"""The options of `cictm.morphometry`, checked before any work starts."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

from cictm.errors import InputError
from cictm.options import thread_count

FWHM_MM = 6.0
VOXEL_MM = 2.0
PERMUTATIONS = 5000
ALPHA = 0.05  # a voxel is significant if its FWE-corrected p is below this

Names = str | Iterable[str]


@dataclass(frozen=True)
class MorphometryOptions:
    """The model and the settings of a voxel-wise test, named as the keywords of `cictm.morphometry`."""

    effect: str
    covariates: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    site: bool = True
    absolute: bool = False
    fwhm: float = FWHM_MM
    voxel_size: float = VOXEL_MM
    permutations: int = PERMUTATIONS
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        for name, given, kind, low, high in (
            ("FWHM in mm", self.fwhm, Real, 0, 20),
            ("voxel size in mm", self.voxel_size, Real, 0.5, 10),
            ("number of permutations", self.permutations, Integral, 100, 100_000),
            ("seed", self.seed, Integral, 0, 2**32 - 1),
        ):
            if not (isinstance(given, kind) and low <= given <= high):
                integer = "a whole number " if kind is Integral else ""
                raise InputError(f"The {name} must be {integer}from {low} to {high}, not {given!r}.")
        thread_count(self.threads)
        if len(self.groups) not in (0, 2):
            raise InputError(f"The groups must be two, such as patient,control, not {','.join(self.groups)!r}.")
        if not self.effect and (self.covariates or self.groups):
            raise InputError("Covariates and groups need an effect; name the column to test in --effect.")


def listed(names: Names) -> tuple[str, ...]:
    """The names in a list, or in one text with commas."""
    parts = names.split(",") if isinstance(names, str) else map(str, names)
    return tuple(filter(None, map(str.strip, parts)))
