"""The name under which the tests of interrupted saving know `by_subfolder`."""

from collections.abc import Iterable
from importlib import import_module


def by_place(entries: Iterable) -> dict:
    """Each scan by its folder within a cohort's."""
    return import_module("cictm.workflows.cohort.store").by_subfolder(entries)
