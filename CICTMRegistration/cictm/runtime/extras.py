"""Saying which optional packages a function lacks, and how to get them."""

import re
from collections.abc import Callable
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any, NoReturn

from cictm.errors import InputError

# An extra of pyproject.toml and the modules that it brings: the arguments of `require`.
COHORT = ("cohort", "cryptography", "distributed")
STATISTICS = ("statistics", "matplotlib", "threadpoolctl")
TRAIN = ("train", "lightning", "matplotlib", "pydantic", "tensorboard", "torch", "yaml")
# pip enforces an extra's bounds only if it is asked for. These are often there already, and too old to work.
OLDEST = {"distributed": "2025.4", "torch": "2.9"}


def require(extra: str, *modules: str) -> None:
    """Refuse to go on without the `modules`, which come with the `extra` of that name."""
    missing = []
    for name in modules:
        if find_spec(name) is None:
            missing.append(name)
        elif name in OLDEST and _release(metadata.version(name)) < _release(OLDEST[name]):
            missing.append(f"{name} {OLDEST[name]} or later")
    if missing:
        needed = ", ".join(missing)
        raise InputError(f'This needs {needed}. In CICTM\'s source folder, run: pip install ".[{extra}]"')


def import_function(module: str, name: str, extra: str, *modules: str) -> Callable[..., Any]:
    """A function that needs an extra. Without that, one that refuses when called, so `help` and `hasattr` work."""
    try:
        require(extra, *modules)
    except InputError as refusal:
        message = str(refusal)
    else:
        return getattr(import_module(module), name)

    def refuse(*_arguments: Any, **_options: Any) -> NoReturn:
        raise InputError(message)

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = message
    return refuse


def _release(version: str) -> list[int]:
    """[2, 9] for 2.9.1+cpu."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
