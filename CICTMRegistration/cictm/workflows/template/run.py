"""`cictm.template`: an average brain that has the mean size and shape of a study's scans."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import cictm
from cictm import resources
from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.atomic import replacing
from cictm.io.image_writing import read_volume, write_image
from cictm.io.paths import as_path
from cictm.io.scan_table.record import ScanRecord
from cictm.options import Device, Method
from cictm.reporting import html
from cictm.reporting.slices import Planes
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch import capacity
from cictm.workflows.batch.layout import place_of
from cictm.workflows.batch.plan import File, Plan
from cictm.workflows.batch.recipe import fingerprint, read_entry
from cictm.workflows.batch.workers import TaskFailure, Workers, worker_pool
from cictm.workflows.register import weights_for
from cictm.workflows.template.iterations import Round, TemplateInput, check_enough, linear_only, run_round

KIND, FORMAT = "template", 1
IMAGE, MASK, LINEAR = "template.nii.gz", "template_mask.nii.gz", "affine_average.nii.gz"
PAGE, REPORT = "template.html", "template.json"
MOST_ROUNDS = 20
_FILES = (IMAGE, MASK, LINEAR, PAGE, REPORT)
_WORK = ".cictm-rounds"


class Template(NamedTuple):
    """`image` is the template's file, to give as `fixed`. `report` is the content of template.json."""

    image: Path
    report: dict[str, Any]


def template(
    scans: File,
    output: File,
    method: Method = "refined",
    *,
    rounds: int = 4,
    scheduler: str | None = None,
    smoothness: float = 1.0,
    weights: File | None = None,
    device: Device = "auto",
    threads: int | None = None,
    moving_mask: File | None = None,
    moving_exclude: File | None = None,
    progress: CountCallback | None = None,
) -> Template:
    """Build a study's template, on the grid of MNI152 and turned as that is. A stopped run goes on from its last round.

    It starts as the affine average. In each of the `rounds`, all scans are registered to it and averaged, and their
    mean warp is undone. The other arguments are those of `cohort`; `progress` counts the registrations of all rounds.

    Raises:
        InputError: If the table, an option or the folder is refused, or too few scans are usable.
    """
    if not (isinstance(rounds, int) and 1 <= rounds <= MOST_ROUNDS):
        raise InputError(f"The number of rounds must be a whole number from 1 to {MOST_ROUNDS}, not {rounds!r}.")
    plan = Plan.of(scans, method, smoothness, weights, device, threads, None, moving_mask, moving_exclude)
    folder, trained = as_path(output).absolute(), weights_for(plan.settings, plan.weights)
    entries = [entry for place, entry in plan.entries.items() if place == place_of(entry)]  # each name once
    check_enough(len(entries), {})
    plan.check_apart([folder / name for name in (*_FILES, _WORK)], resources.TEMPLATE)
    grids = capacity.sample_grids([entry.image for entry in entries])
    crew = capacity.allocate_workers(len(entries), grids, threads, "cpu" if scheduler else device)
    if (folder / REPORT).exists():
        output_dir.read_document(folder / REPORT, KIND, FORMAT)
    with (
        output_dir.lock_output_dir(folder, _WORK if (folder / _WORK).exists() else REPORT, _FILES),
        thread_owner.limited_to(crew.workers * crew.threads),
    ):
        (folder / _WORK).mkdir(exist_ok=True)
        with worker_pool(scheduler, crew) as workers:
            done, left_out = _iterated(plan, entries, rounds, workers, folder / _WORK, progress or (lambda *_: None))
        names = [entry.name for entry in entries]
        report = {
            "kind": KIND,
            "format": FORMAT,
            "used": [name for name in names if name not in left_out],
            "left_out": {name: left_out[name] for name in names if name in left_out},
            "doubts": {name: done[-1].doubts[name] for name in names if name in done[-1].doubts},
            "rounds": [each.figures for each in done],
            "settings": asdict(plan.settings),
            "weights_sha256": trained and trained.sha256,
            "version": cictm.__version__,
        }
        _write(folder, done[-1].image, done[0].image, report)
        shutil.rmtree(folder / _WORK)
    return Template(folder / IMAGE, report)


def _iterated(
    plan: Plan, entries: list[ScanRecord], rounds: int, workers: Workers, work: Path, progress: CountCallback
) -> tuple[list[Round], dict[str, str]]:
    """The affine round and the others, and why scans were left out. One that fails in a round stays out."""
    progress(0, (rounds + 1) * len(entries))
    found = dict(workers.each(_fingerprint_of, entries))
    members, left_out, counted, first = [], {}, 0, dict[str, str]()
    for index, entry in enumerate(entries):
        if isinstance(outcome := found[index], TaskFailure):
            left_out[entry.name] = outcome.reason
        elif first.setdefault(outcome, entry.name) != entry.name:
            left_out[entry.name] = f"The scan is a copy of {first[outcome]!r}."
        else:
            members.append(TemplateInput(entry, outcome))
    check_enough(len(members), left_out)

    def count(more: int) -> None:
        nonlocal counted
        counted += more
        progress(counted, total)

    done: list[Round] = []
    for remaining in range(rounds + 1, 0, -1):
        total = counted + remaining * len(members)
        count(0)
        recipe = plan.recipe(done[-1].image) if done else linear_only(plan.recipe(resources.TEMPLATE))
        done.append(run_round(recipe, members, workers, work, count))
        left_out |= done[-1].left_out
        members = [member for member in members if member.entry.name not in left_out]
    return done, left_out


def _fingerprint_of(entry: ScanRecord) -> str:
    return fingerprint(read_entry(entry))


def _write(folder: Path, last: Path, first: Path, report: dict[str, Any]) -> None:
    """From the averages of the `last` and the `first` round."""
    final, linear = read_volume(last), read_volume(first)
    planes = Planes(np.eye(4), lambda grid: final.resample(grid).array > 0)
    columns = [planes.scan("Affine average", linear.resample), planes.scan("Template", final.resample)]
    page = html.render("template.html", headline="Template", report=report, columns=columns)
    with replacing(folder, REPORT) as staging:
        with (staging / MASK).open("wb") as file:
            write_image((final.array > 0).astype(np.uint8), final.grid, file, MASK)
        output_dir.stage(staging, {IMAGE: last.read_bytes(), LINEAR: first.read_bytes()})
        output_dir.stage(staging, {PAGE: page, REPORT: output_dir.as_json(report)})
