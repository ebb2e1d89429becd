"""CICTM: deformable registration of brain MRI.

    result = cictm.register("fixed.nii.gz", "moving.nii.gz")
    result.save("registration")
    cictm.apply(result, "labels.nii.gz", "labels_on_fixed.nii.gz", labels=True)

Importing this package is quick: torch and numba load when a name that needs them is first used.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cictm.errors import InputError
from cictm.runtime import extras

if TYPE_CHECKING:
    from cictm.workflows.apply.run import Applied, apply
    from cictm.workflows.cohort.run import cohort
    from cictm.workflows.doctor import doctor
    from cictm.workflows.inspect import Inspected, inspect
    from cictm.workflows.longitudinal.result import Change
    from cictm.workflows.longitudinal.run import change
    from cictm.workflows.longitudinal.table import change_per_year
    from cictm.workflows.morphometry.run import morphometry
    from cictm.workflows.register import register
    from cictm.workflows.result import Registration, load
    from cictm.workflows.template.run import template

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
    "register": "register",
    "load": "result",
    "Registration": "result",
    "apply": "apply.run",
    "Applied": "apply.run",
    "inspect": "inspect",
    "Inspected": "inspect",
    "doctor": "doctor",
    "change": "longitudinal.run",
    "Change": "longitudinal.result",
    "change_per_year": "longitudinal.table",
    "cohort": "cohort.run",
    "template": "template.run",
    "morphometry": "morphometry.run",
}
_EXTRAS = dict.fromkeys(("cohort", "template", "change_per_year"), extras.COHORT) | {"morphometry": extras.STATISTICS}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cictm' has no attribute {name!r}")
    module = f"cictm.workflows.{_HOMES[name]}"
    if name in _EXTRAS:
        return extras.import_function(module, name, *_EXTRAS[name])
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
