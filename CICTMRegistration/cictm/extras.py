"""Saying which optional packages a command lacks."""

from collections.abc import Sequence
from importlib.util import find_spec

from cictm.errors import InputError

COHORT = ("cohort", "cryptography", "distributed")  # the arguments of `require`
STATISTICS = ("statistics", "matplotlib", "nilearn", "threadpoolctl")


def require(extra: str, *modules: str) -> None:
    """Refuse to go on without the `modules`, which come with the `extra` of that name."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise lacking(extra, missing)


def lacking(extra: str, missing: Sequence[str]) -> InputError:
    """The refusal."""
    return InputError(f'This needs {", ".join(missing)}. In CICTM\'s source folder, run: pip install ".[{extra}]"')
