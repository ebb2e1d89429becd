"""CICTM: deformable registration of brain MRI.

    result = cictm.register("fixed.nii.gz", "moving.nii.gz")
    result.save("registration")
    cictm.apply(result, "labels.nii.gz", "labels_on_fixed.nii.gz", labels=True)

Importing this package is quick: torch and numba load when a name that needs them is first used.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cictm import extras
from cictm.errors import InputError

if TYPE_CHECKING:
    from cictm.applying import Applied, apply
    from cictm.diagnostics import doctor
    from cictm.inspecting import Inspected, inspect
    from cictm.longitudinal.pair import change
    from cictm.longitudinal.result import Change
    from cictm.longitudinal.study import change_per_year
    from cictm.pipeline import register
    from cictm.results import Registration, load
    from cictm.studies.cohort import cohort
    from cictm.studies.template import template
    from cictm.voxelwise.analysis import morphometry

# Large tensors in huge pages, as NumPy has them: their first use otherwise takes up to a fifth of the time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__version__ = "0.5.0"
__all__ = [
    "Applied",
    "Change",
    "InputError",
    "Inspected",
    "Registration",
    "apply",
    "change",
    "change_per_year",
    "cohort",
    "doctor",
    "inspect",
    "load",
    "morphometry",
    "register",
    "template",
]

_HOMES = {
    "register": "cictm.pipeline",
    "change": "cictm.longitudinal.pair",
    "Change": "cictm.longitudinal.result",
    "change_per_year": "cictm.longitudinal.study",
    **dict.fromkeys(("Registration", "load"), "cictm.results"),
    **dict.fromkeys(("Applied", "apply"), "cictm.applying"),
    **dict.fromkeys(("Inspected", "inspect"), "cictm.inspecting"),
    "doctor": "cictm.diagnostics",
    "cohort": "cictm.studies.cohort",
    "template": "cictm.studies.template",
    "morphometry": "cictm.voxelwise.analysis",
}
_EXTRAS = dict.fromkeys(("cohort", "template", "change_per_year"), extras.COHORT) | {"morphometry": extras.STATISTICS}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cictm' has no attribute {name!r}")
    if name in _EXTRAS:
        return extras.import_function(_HOMES[name], name, *_EXTRAS[name])
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
