"""A change's figures as the page, the command and the panel show them. It loads no torch."""

from collections.abc import Mapping
from typing import Any

WHOLE_BRAIN = "Whole brain"
PART = " (part)"  # after the name of a region that borders on something cut off or excluded


def figures_of(report: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """The change and the rescan error, in percent, of the whole brain and of each region that has them."""
    whole = {"name": WHOLE_BRAIN, "change_pct": report["brain_volume_change_pct"], **report}
    measured = (each for each in (whole, *report["regions"]) if each["change_pct"] is not None)
    return {each["name"]: (each["change_pct"], each["rescan_error_pct"]) for each in measured}


def rows_of(report: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """The same in words."""
    return [(name, f"{change:+.2f} %", f"±{error:.2f} %") for name, (change, error) in figures_of(report).items()]
