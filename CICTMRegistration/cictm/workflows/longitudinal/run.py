"""`cictm.change`: one person's percentage brain volume change (PBVC) between two visits, stage by stage."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.geometry.halfway import HalfwayAffines
from cictm.geometry.pyramid import Pyramid
from cictm.io.images import Source
from cictm.io.transforms import TransformSource
from cictm.options import METHODS_OF_CHANGE, Device, Method, RegistrationOptions
from cictm.pipeline.driver import Driver, ScanSource, driving, input_files
from cictm.pipeline.pair_type import classify_pair
from cictm.pipeline.policy import choose_policy
from cictm.pipeline.stages import normalised_image
from cictm.preprocessing.scan import PreprocessedScan, Scan
from cictm.qc.maps import correlation
from cictm.qc.schema import RunRecord
from cictm.registration.deformable import Level, optimise_field
from cictm.registration.linear import fit_linear, fit_pair, halfway_bounding_grid
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import StageCallback
from cictm.workflows.longitudinal import report as reporting
from cictm.workflows.longitudinal.halfway_space import HalfwayPair, RegisteredVisits
from cictm.workflows.longitudinal.harmonisation import Harmonised, Visit, harmonise_visits, prepare_visit, within_both
from cictm.workflows.longitudinal.regions import read_labels
from cictm.workflows.longitudinal.result import Change

# Shorter steps than between two people: circling around a goal that is a tenth of a voxel away would bias it.
_LEVELS = (
    Level(2, 12, field_sigma=0.5, update_sigma=1, step_size=0.2),
    Level(1, 20, field_sigma=0.4, update_sigma=1, step_size=0.15),
)
_SETTLED = 0.001  # of a voxel
_SKULL_MARGIN_CELLS = 2  # of 8 mm


def change(
    before: Source,
    after: Source,
    method: Method = "refined",
    *,
    labels: Source | None = None,
    smoothness: float = 1.0,
    weights: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    threads: int | None = None,
    fixed_mask: Source | None = None,
    moving_mask: Source | None = None,
    fixed_exclude: Source | None = None,
    moving_exclude: Source | None = None,
    initial: TransformSource | None = None,
    progress: StageCallback | None = None,
) -> Change:
    """Measure how one person's brain has changed in volume between two scans, which are treated alike.

    Args:
        before: The earlier scan, as a path or a SimpleITK, nibabel or ANTs image, on any grid.
        after: The later one.
        method: "refined"; or "affine" for the overall size alone, which gets `check`.
        labels: Regions to measure instead of the named ones: whole numbers in the before scan's world, on any grid.
        weights: "none" uses nothing that was learned, and so names no regions. A file has no effect.

    The other options are those of `register`, with before as the fixed scan and after as the moving one.

    Raises:
        InputError: With one line that says what is refused, and why. A verdict of `fail` raises nothing.
    """
    options = RegistrationOptions(method, smoothness, weights, device, threads, initial, pair="visits", lesions="none")
    check_change_options(options)
    before_source = ScanSource(before, "before", fixed_mask, fixed_exclude)
    after_source = ScanSource(after, "after", moving_mask, moving_exclude)
    inputs = input_files(before_source, after_source, labels, initial)
    return measure_change(before_source, after_source, options, labels, progress, inputs)


def check_change_options(options: RegistrationOptions) -> None:
    """Refuse options with which no change can be measured."""
    if options.method not in METHODS_OF_CHANGE:
        raise InputError(f"The method {options.method} cannot measure a change in volume; choose refined or affine.")


def measure_change(
    before: ScanSource | Scan,
    after: ScanSource | Scan,
    options: RegistrationOptions,
    labels: Source | None,
    progress: StageCallback | None = None,
    inputs: Sequence[Path] = (),
) -> Change:
    """Run the stages of a change on two scans, which may have been read before. `save` will spare the `inputs`."""
    with driving(options, 5 if options.deformable else 4, progress) as driver:
        with driver.stage("reading"):
            label_map = None if labels is None else read_labels(labels)
            scans, initial = driver.read(before, after)
        with driver.stage("preprocessing"):
            prepared = thread_owner.in_parallel(*(partial(prepare_visit, scan) for scan in scans))
            brains, visits = zip(*prepared, strict=True)
        registered = driver.on_device(partial(_register_visits, brains, visits, initial, driver))
        with driver.stage("measuring"):
            images = [scan.image for scan in scans]
            halfway_pair = HalfwayPair.from_registration(brains, registered)
            report, regions = reporting.measure(
                images, registered, halfway_pair, label_map, cast(RunRecord, driver.record())
            )
    return Change(report, halfway_pair, regions, images, inputs)


def _register_visits(
    brains: Sequence[PreprocessedScan],
    visits: Sequence[Visit],
    initial: np.ndarray | None,
    driver: Driver,
    device: torch.device,
) -> RegisteredVisits:
    """The stages that can run on a GPU, in which both visits move. `initial` (4×4, LPS mm) takes before to after."""
    before_brain, after_brain = brains
    with driver.stage("linear"):
        before, after = (normalised_image(brain, device) for brain in brains)
        affines = fit_pair(before, after, rigid=False, initial=initial)
        region = halfway_bounding_grid(before, after, affines)
        pair_type = classify_pair(before_brain, after_brain, affines.affine)
        harmonised = Harmonised(visits)
        if not (rough := RegisteredVisits(pair_type, affines, harmonised)).comparable:
            return rough
        pyramids = within_both([visit.brain for visit in visits], affines, device)
        affines = _fit_closely(pyramids, affines, region, [2])
        if not pair_type.contrasts_differ:
            harmonised = harmonise_visits(visits, affines, region)
        pyramids = within_both([visit.brain for visit in harmonised.visits], affines, device)
        affines = _fit_closely(pyramids, affines, region, [1])
        registered = RegisteredVisits(pair_type, affines, harmonised)
        if len(skulls := [visit.skull for visit in harmonised.visits if visit.skull]) == 2:
            skull, skull_match = _fit_skulls(within_both(skulls, affines, device), affines, region)
            registered = registered._replace(skull=skull, skull_match=skull_match)
    one_person = pair_type._replace(kind="sequences" if pair_type.contrasts_differ else "visits")
    smoothness = choose_policy(one_person, driver.options).smoothness
    if smoothness is None:
        return registered
    with driver.stage("refinement"):
        excluded = before.excluded, after.excluded
        field = optimise_field(*pyramids, affines, region, smoothness=smoothness, levels=_LEVELS, excluded=excluded)
        return registered._replace(field=field.to("cpu"))


def _fit_closely(
    pyramids: tuple[Pyramid, Pyramid], affines: HalfwayAffines, region: Grid, spacings: Sequence[int]
) -> HalfwayAffines:
    return fit_linear(*pyramids, affines, region, spacings, rigid=False, steps=20, settled=_SETTLED).affines


def _fit_skulls(
    pyramids: tuple[Pyramid, Pyramid], affines: HalfwayAffines, brains: Grid
) -> tuple[HalfwayAffines, float]:
    """The skulls' affines and their correlation, from the brains' `affines` and a halfway grid around the `brains`."""
    region = brains.window([-_SKULL_MARGIN_CELLS] * 3, brains.size + _SKULL_MARGIN_CELLS)
    affines = _fit_closely(pyramids, affines, region, [2, 1])
    before, after = (
        pyramid.levels[2].resample(region.with_spacing(4), to_scan, extend=True).array.ravel()
        for pyramid, to_scan in zip(pyramids, affines, strict=True)
    )
    return affines, correlation(before, after)
