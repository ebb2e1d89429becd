"""The changes in volume as the page, the command and the panel show them. It loads no torch."""

from collections.abc import Collection
from typing import NamedTuple

from cictm.qc.schema import VolumeChanges

WHOLE_BRAIN = "Whole brain"
PART = " (part)"  # after the name of a region that borders on something cut off or excluded
_GIVEN = " (given)"  # after the name of a user's region, if one of CICTM's has it too


class Region(NamedTuple):
    """What makes a region the same in two results. `is_given` says that it comes from the user's labels."""

    name: str
    is_given: bool


class MeasuredChange(NamedTuple):
    """A region's change in volume and its scan-rescan error, in percent. `is_part` marks a partial measurement."""

    change: float
    rescan_error: float
    is_part: bool = False


def volume_changes(report: VolumeChanges) -> dict[Region, MeasuredChange]:
    """The change in volume of the whole brain (PBVC), which comes first, and of each region that has one."""
    if report["brain_volume_change_pct"] is None:
        return {}
    changes = {
        Region(WHOLE_BRAIN, False): MeasuredChange(report["brain_volume_change_pct"], report["rescan_error_pct"])
    }
    is_given = report.get("regions_source") == "given"
    for each in report["regions"]:
        name = each["name"] if is_given else each["name"].removesuffix(PART)
        if each["change_pct"] is not None and each["rescan_error_pct"] is not None:
            changes[Region(name, is_given)] = MeasuredChange(
                each["change_pct"], each["rescan_error_pct"], name != each["name"]
            )
    return changes


def region_titles(regions: Collection[Region], parts: Collection[Region]) -> dict[Region, str]:
    """A title of its own for each of the `regions`. Those among the `parts` were measured only in part."""
    own = [region for region in regions if not region.is_given]
    titles = {region: region.name + PART if region in parts else region.name for region in own}
    taken = {*titles.values(), *(region.name for region in own)}
    for region in regions:
        if region.is_given:
            titles[region] = region.name
            while titles[region] in taken:
                titles[region] += _GIVEN
            taken.add(titles[region])
    return titles


def table_rows(report: VolumeChanges) -> list[tuple[str, str, str]]:
    """The rows of the table of changes: each region's title, change and rescan error, in words."""
    changes = volume_changes(report)
    titles = region_titles(changes, [region for region, change in changes.items() if change.is_part])
    return [
        (titles[region], f"{each.change:+.2f} %", f"±{each.rescan_error:.2f} %") for region, each in changes.items()
    ]
