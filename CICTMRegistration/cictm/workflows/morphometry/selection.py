"""Which scans of a cohort have a map that can be compared with the others', and which enter the model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cictm.errors import InputError
from cictm.io import result_folder
from cictm.io.scan_table.record import ScanRecord
from cictm.options import DEFORMABLE
from cictm.workflows.cohort.store import SUMMARY, Cohort, Member, MemberReport
from cictm.workflows.morphometry.design_matrix import DesignMatrix, build_design
from cictm.workflows.morphometry.options import MorphometryOptions

_MOST_UNLIKE = 0.2  # fraction of the scans; more are a second kind of scan, not strays
_EXCLUDE = f"write exclude in the column decision of {SUMMARY}"


class Registered(NamedTuple):
    """A scan with a usable result. `map` is the file of its log-Jacobian."""

    entry: ScanRecord
    map: Path
    report: MemberReport


class Sample(NamedTuple):
    """The scans of an analysis. Of a cohort's `members`, the `usable` ones have a comparable map.

    The `used` ones are the rows of the `design`, or without one all usable ones. `left_out` says by name why each other
    scan is not used.
    """

    members: list[Member]
    usable: list[Registered]
    used: list[Registered]
    left_out: dict[str, str]
    design: DesignMatrix | None


def select_sample(cohort: Cohort, options: MorphometryOptions) -> Sample:
    """Choose the scans, and build the design. It opens no map, so that a refusal comes at once."""
    if (method := cohort.made_with["method"]) not in DEFORMABLE:
        raise InputError(
            f"The cohort was registered with the method {method}, which measures no local volume; "
            "run cictm cohort again with --method refined."
        )
    members = list(_with_names_and_sizes(cohort.members))
    usable, left_out = _usable(members)
    if not options.effect:
        return Sample(members, usable, usable, left_out, None)
    design = build_design([scan.entry for scan in usable], options)
    used = [usable[index] for index in design.used]
    _refuse_edits(members, {"subject", "site", design.effect.name, *(column.name for column in design.covariates)})
    _refuse_repeats(used)
    return Sample(members, usable, used, left_out | design.left_out, design)


def _with_names_and_sizes(members: Sequence[Member]) -> Iterator[Member]:
    """The members, each under a name of its own, and with the summary's two measures of size as columns."""
    times = Counter[str]()
    for member in members:
        name = member.entry.name
        times[name] += 1
        if times[name] > 1:
            name += f" ({times[name]})"
        cells = dict(member.entry.cells)
        if member.report:
            cells["affine_log_volume"] = str(member.report["affine_log_volume"])
            cells["brain_ml"] = str(member.report["moving"]["brain_ml"])
        yield replace(member, entry=replace(member.entry, name=name, cells=cells))


def _usable(members: Sequence[Member]) -> tuple[list[Registered], dict[str, str]]:
    """The scans with a comparable map, in the table's order; and by name, why each other one is left out."""
    if outdated := [member for member in members if member.outdated and member.decision != "exclude"]:
        raise InputError(
            f"The results were made with mixed settings: {len(outdated)} of {len(members)}, such as that of "
            f"{outdated[0].entry.name!r}, differ in {' and '.join(outdated[0].outdated)}. "
            "Run cictm cohort again, and let it finish."
        )
    scans = []
    left_out = {}
    for member in members:
        if member.why_left_out or member.report is None:
            left_out[member.entry.name] = member.why_left_out
        elif member.report["same_person"]:
            left_out[member.entry.name] = "It shows the same person as the fixed image, so it was reshaped less."
        else:
            result_folder.require_images(member.folder, member.report, ["log_jacobian"])
            name = f"log_jacobian{result_folder.suffix_in(member.folder)}"
            scans.append(Registered(member.entry, member.folder / name, member.report))
    if not scans:
        name, reason = next(iter(left_out.items()))
        raise InputError(f"No scan of the cohort can be used. The first is {name!r}. {reason}")
    unlike = _unlike(scans)
    return [scan for scan in scans if scan.entry.name not in unlike], left_out | unlike


def _refuse_edits(members: Sequence[Member], columns: set[str]) -> None:
    """Refuse a correction to one of the `columns` in summary.csv, which would have no effect."""
    for member in members:
        if not member.why_left_out and (edited := sorted(columns.intersection(member.edited))):
            raise InputError(
                f"The {edited[0]} of {member.entry.name!r} was changed in {SUMMARY}, but your table of scans is what "
                "counts; make the same change there, or undo it."
            )


def _refuse_repeats(scans: Sequence[Registered]) -> None:
    """Refuse two scans of one person: the GLM takes its rows to be independent."""
    seen: dict[str, ScanRecord] = {}
    for entry, *_ in scans:
        if (first := seen.setdefault(entry.person, entry)) is not entry:
            raise InputError(
                f"The scans {first.name!r} and {entry.name!r} are of one subject, {entry.subject!r}, but the model "
                f"needs one scan a person; {_EXCLUDE} for all but one, or use cictm change to compare visits. "
                "If they are two people, give them different names in the column subject."
            )


def _unlike(scans: Sequence[Registered]) -> dict[str, str]:
    """Why, by name, to leave out scans that the pipeline treated unlike most: their maps differ for that reason."""
    treatments = {scan.entry.name: _treatment(scan.report) for scan in scans}
    ((usual, _),) = Counter(tuple(each.items()) for each in treatments.values()).most_common(1)
    unlike = {
        name: " and ".join(aspect for aspect, value in usual if own[aspect] != value)
        for name, own in treatments.items()
        if own != dict(usual)
    }
    if len(unlike) > max(1, _MOST_UNLIKE * len(scans)):
        name, differing = next(iter(unlike.items()))
        raise InputError(
            f"The results were made in mixed ways: {len(unlike)} of {len(scans)}, such as that of {name!r}, differ "
            f"from the rest in {differing}, as happens with scans of another contrast; {_EXCLUDE} for one kind."
        )
    return {
        name: f"Its registration differs from the others' in {differing}, so its map is not comparable."
        for name, differing in unlike.items()
    }


def _treatment(report: MemberReport) -> dict[str, object]:
    return {
        "the contrast found": (report["contrasts_differ"], report["moving"]["looks_like"] == "t1"),
        "the smoothness used": (report["reshaped"], report["smoothness_used"]),
        "the use of learned features": report["anatomy_sha256"],
    }
