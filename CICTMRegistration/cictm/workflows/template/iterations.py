"""The rounds of a template. Each that has ended is kept in a work folder, so that a stopped run can go on."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.geometry.volume import Volume
from cictm.io import output_dir
from cictm.io.atomic import atomic_write
from cictm.io.image_writing import read_volume, write_image
from cictm.io.nifti import AVERAGE
from cictm.io.scan_table.record import ScanRecord
from cictm.qc.verdict import BRAINLIKE
from cictm.workflows.batch.recipe import BatchRecipe, read_entry
from cictm.workflows.batch.workers import TaskFailure, Workers
from cictm.workflows.template.averaging import Average, TemplateContribution, sharpness

FEWEST_SCANS = 2
_KIND, _FORMAT = "template round", 1


class TemplateInput(NamedTuple):
    """A scan that could be read, and its `fingerprint`."""

    entry: ScanRecord
    fingerprint: str


class Outcome(NamedTuple):
    """The reasons are the registration's doubts; `looks_like` is as in its report."""

    share: TemplateContribution
    looks_like: str
    reasons: list[str]


class Round(NamedTuple):
    """`image` is the file of its average. `left_out` and `doubts` give reasons, by the scans' names."""

    image: Path
    figures: dict[str, float]
    left_out: dict[str, str]
    doubts: dict[str, str]


@dataclass(frozen=True)
class _Task:
    recipe: BatchRecipe
    made_with: dict[str, Any]
    grid: Grid
    work: Path

    def __call__(self, member: TemplateInput) -> Outcome:
        outline = self.work / f"{member.fingerprint}.nii.gz"  # finding a brain takes as long as registering it
        moving = read_entry(member.entry)
        moving = (moving._replace(mask=read_volume(outline)) if outline.exists() else moving).with_preprocessing()
        brain = moving.preprocess()
        if brain.mask_source == "deepbet":
            with atomic_write(outline) as file:
                write_image(brain.mask.array.astype(np.uint8), brain.mask.grid, file, outline.name)
        computed = self.recipe.register(moving, self.made_with)
        report = computed.report()
        if report["verdict"] == "fail" or report["moving"]["template_match"] < BRAINLIKE:
            raise InputError(" ".join(report["reasons"]))
        centre = computed.alignment.brains[0].points.mean(axis=0)
        share = TemplateContribution.of(brain, computed.alignment.solved.transforms.forward, self.grid, centre)
        return Outcome(share, brain.modality.kind, report["reasons"])


def run_round(
    recipe: BatchRecipe, members: list[TemplateInput], workers: Workers, work: Path, count: Callable[[int], None]
) -> Round:
    """Register all `members` to the recipe's fixed image, and average them on its grid. `count` is told of each."""
    fixed = recipe.read_fixed()
    task = _Task(recipe, recipe.made_with(fixed), fixed.image.grid, work)
    given = [task.made_with, [(each.entry.name, each.entry.person, each.fingerprint) for each in members]]
    key = hashlib.sha256(json.dumps(given).encode()).hexdigest()
    image, record = work / f"round-{key}.nii.gz", work / f"round-{key}.json"
    if record.exists() and image.exists():  # a kill while the work folder was being removed can leave either
        count(len(members))
    else:
        average, content = _averaged(task, members, workers, count)
        with atomic_write(image) as file:
            write_image(average.array, average.grid, file, image.name, intent=AVERAGE)
        output_dir.write_document(record, _KIND, _FORMAT, content)
    content = output_dir.read_document(record, _KIND, _FORMAT)
    return Round(image, content["figures"], content["left_out"], content["doubts"])


def linear_only(recipe: BatchRecipe) -> BatchRecipe:
    """The same without any warp."""
    settings = recipe.settings
    return replace(recipe, settings=replace(settings, method="affine" if settings.deformable else settings.method))


def _averaged(
    task: _Task, members: list[TemplateInput], workers: Workers, count: Callable[[int], None]
) -> tuple[Volume, dict[str, Any]]:
    """Each person counts once. Of scans in several contrasts, only those in the commonest are taken."""
    averages: dict[str, Average] = defaultdict(lambda: Average(task.grid))
    scans_of, kinds, left_out, doubts = Counter(each.entry.person for each in members), {}, {}, {}
    for index, outcome in workers.each(task, members):
        entry = members[index].entry
        if isinstance(outcome, TaskFailure):
            left_out[entry.name] = outcome.reason
        else:
            averages[outcome.looks_like].add(outcome.share, 1 / scans_of[entry.person])
            kinds[entry.name], doubts[entry.name] = outcome.looks_like, " ".join(outcome.reasons)
        count(1)
    common = max(averages, key=lambda kind: (averages[kind].weight, kind), default="")
    left_out |= {name: "Its contrast is not that of most scans." for name, kind in kinds.items() if kind != common}
    check_enough(len(members) - len(left_out), left_out)
    image, warp_mm = averages[common].unbiased()
    figures = {"scans": len(members) - len(left_out), "mean_warp_mm": warp_mm, "sharpness": sharpness(image)}
    return image, {
        "figures": {name: round(value, 3) for name, value in figures.items()},
        "left_out": left_out,
        "doubts": {name: words for name, words in doubts.items() if words and name not in left_out},
    }


def check_enough(usable: int, left_out: dict[str, str]) -> None:
    """Refuse to go on with too few scans."""
    if usable < FEWEST_SCANS:
        first = "".join(f" Left out first was {name!r}: {reason}" for name, reason in list(left_out.items())[:1])
        raise InputError(f"A template needs at least {FEWEST_SCANS} usable scans, not {usable}.{first}")
