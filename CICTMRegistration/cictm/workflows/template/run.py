"""`cictm.template`: an average brain that has the mean size and shape of a study's scans."""

import hashlib
import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import cictm
from cictm import resources
from cictm.errors import InputError
from cictm.geometry.grid import AVERAGE, Grid
from cictm.geometry.volume import Volume
from cictm.io import output_dir
from cictm.io.atomic import atomic_write, replacing
from cictm.io.image_writing import image_bytes, write_image
from cictm.io.nifti import read_volume
from cictm.io.paths import as_path
from cictm.io.scan_table.record import ScanRecord
from cictm.networks.weights import weights_for
from cictm.options import Device, Method, RegistrationOptions
from cictm.pipeline.driver import ScanSource
from cictm.qc.limits import BRAINLIKE
from cictm.reporting import html
from cictm.reporting.slices import Planes
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch import capacity
from cictm.workflows.batch.fingerprints import find_copies, fingerprint
from cictm.workflows.batch.provenance import Target, for_workers, read_target
from cictm.workflows.batch.scans import File, ScanList, folder_name, read_entry
from cictm.workflows.batch.tasks import TaskFailure
from cictm.workflows.batch.workers import Workers, worker_pool
from cictm.workflows.template.averaging import Average, TemplateContribution, sharpness

KIND = "template"
FORMAT = 1
IMAGE = "template.nii.gz"
MASK = "template_mask.nii.gz"
LINEAR = "affine_average.nii.gz"
PAGE = "template.html"
REPORT = "template.json"
MOST_ROUNDS = 20
_FILES = (IMAGE, MASK, LINEAR, PAGE, REPORT)
_WORK = ".cictm-rounds"  # keeps each round that has finished, so that a stopped run can go on
_ROUND = "template round"
_FEWEST_SCANS = 2


class Template(NamedTuple):
    """A study's template: the `image`'s file, to give as `fixed`, and the content of template.json."""

    image: Path
    report: dict[str, Any]


class TemplateInput(NamedTuple):
    """A scan that could be read, and its `fingerprint`."""

    entry: ScanRecord
    fingerprint: str


class RegisteredScan(NamedTuple):
    """One scan in one round: its contribution, its modality, and the reasons for its registration's verdict."""

    contribution: TemplateContribution
    modality: str
    reasons: list[str]


class Round(NamedTuple):
    """A finished round. `image` is the file of its average. `left_out` and `warnings` give reasons, by scan name."""

    image: Path
    metrics: dict[str, float]
    left_out: dict[str, str]
    warnings: dict[str, str]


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
    """Build an unbiased study template by groupwise registration, on the grid of MNI152 and turned as that is.

    It starts as the affine average. In each of the `rounds`, all scans are registered to it and averaged, and their
    mean warp is undone. The other arguments are those of `cohort`; `progress` counts the registrations of all rounds.
    A stopped run goes on from its last round.

    Raises:
        InputError: If the table, an option or the folder is refused, or too few scans are usable.
    """
    if not (isinstance(rounds, int) and 1 <= rounds <= MOST_ROUNDS):
        raise InputError(f"The number of rounds must be a whole number from 1 to {MOST_ROUNDS}, not {rounds!r}.")
    options = for_workers(RegistrationOptions(method, smoothness, weights, device, threads))
    folder = as_path(output).absolute()
    table = ScanList.read(scans, moving_mask, moving_exclude)
    trained = weights_for(options)
    first_rows: dict[str, ScanRecord] = {}
    entries = [entry for entry in table.entries if first_rows.setdefault(folder_name(entry), entry) is entry]
    _check_enough(len(entries), {})
    table.check_output(folder, (*_FILES, _WORK), (resources.TEMPLATE, options.weights))
    allocation = capacity.allocate_workers(len(entries), capacity.sample_grids(entries), threads, device, scheduler)
    if (folder / REPORT).exists():
        output_dir.read_document(folder / REPORT, KIND, FORMAT)
    with (
        output_dir.lock_output_dir(folder, _WORK if (folder / _WORK).exists() else REPORT, _FILES),
        thread_owner.limited_to(allocation.workers * allocation.threads),
    ):
        (folder / _WORK).mkdir(exist_ok=True)
        with worker_pool(scheduler, allocation) as workers:
            done, left_out = _iterate(options, entries, rounds, workers, folder / _WORK, progress or (lambda *_: None))
        names = [entry.name for entry in entries]
        report = {
            "kind": KIND,
            "format": FORMAT,
            "used": [name for name in names if name not in left_out],
            "left_out": {name: left_out[name] for name in names if name in left_out},
            "doubts": {name: done[-1].warnings[name] for name in names if name in done[-1].warnings},
            "rounds": [each.metrics for each in done],
            "settings": options.for_report(0) | {"threads": None},
            "weights_sha256": trained and trained.sha256,
            "version": cictm.__version__,
        }
        _write(folder, done[-1].image, done[0].image, report)
        shutil.rmtree(folder / _WORK)
    return Template(folder / IMAGE, report)


def _iterate(
    options: RegistrationOptions,
    entries: list[ScanRecord],
    rounds: int,
    workers: Workers,
    work: Path,
    progress: CountCallback,
) -> tuple[list[Round], dict[str, str]]:
    """The affine round and the others, and why scans were left out. One that fails in a round stays out."""
    progress(0, (rounds + 1) * len(entries))
    members, left_out = _distinct_scans(entries, workers)
    done: list[Round] = []
    counted = 0

    def count(finished: int, in_this_round: int) -> None:
        progress(counted + finished, counted + (rounds + 1 - len(done)) * in_this_round)

    linear = replace(options, method="affine") if options.deformable else options
    while len(done) <= rounds:
        fixed = done[-1].image if done else resources.TEMPLATE
        target, scan = read_target(ScanSource(fixed, "fixed", None, None), options if done else linear)
        done.append(_run_round(target, scan.image.grid, members, workers, work, count))
        counted += len(members)
        left_out |= done[-1].left_out
        members = [member for member in members if member.entry.name not in left_out]
    return done, left_out


def _distinct_scans(entries: list[ScanRecord], workers: Workers) -> tuple[list[TemplateInput], dict[str, str]]:
    """The scans that can be read and are no copies; and by name, why each other one is left out."""
    found = dict(workers.each(lambda entry: fingerprint(read_entry(entry)), entries))
    digests = {index: each for index, each in found.items() if isinstance(each, str)}
    reasons = {index: each.reason for index, each in found.items() if isinstance(each, TaskFailure)}
    reasons |= find_copies((entry.name, digests.get(index)) for index, entry in enumerate(entries))
    members = [TemplateInput(entry, digests[index]) for index, entry in enumerate(entries) if index not in reasons]
    left_out = {entries[index].name: reasons[index] for index in sorted(reasons)}
    _check_enough(len(members), left_out)
    return members, left_out


def _register(target: Target, grid: Grid, work: Path, member: TemplateInput) -> RegisteredScan:
    """What a worker does for one scan in one round. Its brain mask is kept in `work`, since finding that is slow."""
    mask_file = work / f"{member.fingerprint}.nii.gz"
    moving = read_entry(member.entry)
    moving = (moving._replace(mask=read_volume(mask_file)) if mask_file.exists() else moving).with_preprocessing()
    brain = moving.preprocess()
    if brain.mask_source == "network":
        with atomic_write(mask_file) as file:
            write_image(brain.mask.array.astype(np.uint8), brain.mask.grid, file, mask_file.name)
    outputs = target.register(moving)
    report = outputs.report()
    if report["verdict"] == "fail" or report["moving"]["template_match"] < BRAINLIKE:
        raise InputError(" ".join(report["reasons"]))
    fixed_brain, compared = outputs.alignment.brains
    if compared.excluded:
        brain = replace(brain, pyramid=brain.unmasked.without(compared.excluded))
    centre = fixed_brain.points.mean(axis=0)
    contribution = TemplateContribution.from_registration(brain, outputs.transforms.forward, grid, centre)
    return RegisteredScan(contribution, brain.modality.kind, report["reasons"])


def _run_round(
    target: Target, grid: Grid, members: list[TemplateInput], workers: Workers, work: Path, progress: CountCallback
) -> Round:
    """Register all `members` to the target, and average them on its `grid`. A round that has finished is only read."""
    given = [target.made_with, [(each.entry.name, each.entry.person, each.fingerprint) for each in members]]
    key = hashlib.sha256(json.dumps(given).encode()).hexdigest()
    image = work / f"round-{key}.nii.gz"
    record = work / f"round-{key}.json"
    if record.exists() and image.exists():  # a kill while the work folder was being removed can leave either
        progress(len(members), len(members))
    else:
        outcomes = workers.each(partial(_register, target, grid, work), members, progress)
        average, content = average_scans(members, outcomes, grid)
        with atomic_write(image) as file:
            write_image(average.array, average.grid, file, image.name, intent=AVERAGE)
        output_dir.write_text(record, output_dir.as_document(_ROUND, FORMAT, content))
    content = output_dir.read_document(record, _ROUND, FORMAT)
    return Round(image, content["metrics"], content["left_out"], content["warnings"])


def average_scans(
    members: list[TemplateInput], outcomes: Iterable[tuple[int, RegisteredScan | TaskFailure]], grid: Grid
) -> tuple[Volume, dict[str, Any]]:
    """The unbiased average on `grid` of the members' `outcomes`, which come by index, and the round's record.

    Each person counts once. Of scans in several modalities, only those in the commonest are taken.
    """
    averages: dict[str, Average] = defaultdict(lambda: Average(grid))
    scans_of = Counter(each.entry.person for each in members)
    modalities = {}
    left_out = {}
    warnings = {}
    for index, outcome in outcomes:
        entry = members[index].entry
        if isinstance(outcome, TaskFailure):
            left_out[entry.name] = outcome.reason
        else:
            averages[outcome.modality].add(outcome.contribution, 1 / scans_of[entry.person])
            modalities[entry.name] = outcome.modality
            warnings[entry.name] = " ".join(outcome.reasons)
    common = max(averages, key=lambda kind: (averages[kind].weight, kind), default="")
    left_out |= {name: "Its contrast is not that of most scans." for name, kind in modalities.items() if kind != common}
    _check_enough(len(members) - len(left_out), left_out)
    image, warp_mm = averages[common].unbiased()
    metrics = {"scans": len(members) - len(left_out), "mean_warp_mm": warp_mm, "sharpness": sharpness(image)}
    return image, {
        "metrics": {name: round(value, 3) for name, value in metrics.items()},
        "left_out": left_out,
        "warnings": {name: words for name, words in warnings.items() if words and name not in left_out},
    }


def _check_enough(usable: int, left_out: dict[str, str]) -> None:
    """Refuse to go on with too few scans."""
    if usable < _FEWEST_SCANS:
        first = "".join(f" Left out first was {name!r}: {reason}" for name, reason in list(left_out.items())[:1])
        raise InputError(f"A template needs at least {_FEWEST_SCANS} usable scans, not {usable}.{first}")


def _write(folder: Path, last: Path, first: Path, report: dict[str, Any]) -> None:
    """Write the template's files, from the averages of the `last` and the `first` round."""
    final = read_volume(last)
    linear = read_volume(first)
    planes = Planes(np.eye(4), lambda grid: final.resample(grid).array > 0)
    columns = [planes.scan("Affine average", linear.resample), planes.scan("Template", final.resample)]
    page = html.render("template.html", headline="Template", report=report, columns=columns)
    mask = image_bytes((final.array > 0).astype(np.uint8), final.grid, MASK)
    with replacing(folder, REPORT) as staging:
        output_dir.stage(staging, {IMAGE: last.read_bytes(), MASK: mask, LINEAR: first.read_bytes()})
        output_dir.stage(staging, {PAGE: page, REPORT: output_dir.as_json(report)})
