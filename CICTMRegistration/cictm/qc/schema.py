"""The reasons for a verdict, and the part of a report that they make."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


class Reason(NamedTuple):
    """One objection to a result. Programs may rely on its `code`; its `text` is for people, and may be reworded."""

    code: str
    text: str
    level: Literal["check", "fail"] = "check"


def verdict_of(reasons: Sequence[Reason]) -> dict[str, Any]:
    """The keys `verdict`, `reasons` and `reason_codes` of a report, with the reasons in the order given."""
    levels = {reason.level for reason in reasons}
    return {
        "verdict": "fail" if "fail" in levels else "check" if levels else "pass",
        "reasons": [reason.text for reason in reasons],
        "reason_codes": [reason.code for reason in reasons],
    }


HEADLINES = {
    "pass": "Alignment checks passed",
    "check": "Look at this result carefully before you use it",
    "fail": "Do not use this result",
}
