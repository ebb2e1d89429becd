"""`cictm.change`: from two visits to their change, the stages in their order."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from cictm.errors import InputError
from cictm.io.images import Source, path_of
from cictm.io.transforms import TransformSource, read_initial_transform
from cictm.options import METHODS_OF_CHANGE, Device, Method, RegistrationOptions, kind_of_weights
from cictm.preprocessing.scan import PreprocessedScan, Scan
from cictm.runtime import threads as thread_owner
from cictm.runtime.devices import choose_device, on_device_or_cpu
from cictm.runtime.progress import StageCallback, Stages
from cictm.workflows.longitudinal import report as reporting
from cictm.workflows.longitudinal.halfway_space import HalfwayPair
from cictm.workflows.longitudinal.regions import read_labels
from cictm.workflows.longitudinal.result import Change
from cictm.workflows.longitudinal.visit import Visit
from cictm.workflows.longitudinal.visit_registration import match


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
    settings = checked(
        RegistrationOptions(method, smoothness, kind_of_weights(weights), device, threads, initial is not None)
    )
    readers = (
        partial(Scan.read, before, "before", fixed_mask, fixed_exclude),
        partial(Scan.read, after, "after", moving_mask, moving_exclude),
    )
    given = before, after, labels, fixed_mask, moving_mask, fixed_exclude, moving_exclude, initial
    inputs = [path.resolve() for path in map(path_of, given) if path]
    return compare(readers, settings, initial, labels, progress, inputs)


def checked(settings: RegistrationOptions) -> RegistrationOptions:
    """The same settings, if a change can be measured with them."""
    if settings.method not in METHODS_OF_CHANGE:
        raise InputError(f"The method {settings.method} cannot measure a change in volume; choose refined or affine.")
    return settings


def compare(
    readers: Sequence[Callable[[], Scan]],
    settings: RegistrationOptions,
    initial: TransformSource | None,
    labels: Source | None,
    progress: StageCallback | None = None,
    inputs: Sequence[Path] = (),
) -> Change:
    """Run the stages on what the two `readers` give: before and after. `save` will spare the `inputs`."""
    with thread_owner.limited_to(settings.threads):
        processor, why = choose_device(settings.device)
        stages = Stages(settings, progress, total=4 + (settings.method == "refined"))
        with stages("reading"):
            start = None if initial is None else read_initial_transform(initial)
            drawn = None if labels is None else read_labels(labels)
            scans = thread_owner.in_parallel(*readers)
        with stages("preprocessing"):
            brains, visits = zip(*thread_owner.in_parallel(*(partial(_prepared, scan) for scan in scans)), strict=True)
        on_device = partial(match, brains, visits, start, settings, stages)
        matched, processor, why = on_device_or_cpu(on_device, processor, why)
        record = {
            "settings": asdict(settings) | {"smoothness": float(settings.smoothness), "threads": thread_owner.count()},
            "device": processor.type,
            "device_note": why,
            "seconds": stages.seconds,
        }
        with stages("measuring"):
            images, halfway_pair = [scan.image for scan in scans], HalfwayPair.of(brains, matched)
            report, regions = reporting.measure(images, matched, halfway_pair, drawn, record)
    return Change(report, halfway_pair, regions, images, inputs)


def _prepared(scan: Scan) -> tuple[PreprocessedScan, Visit]:
    brain = scan.preprocess()
    return brain, Visit.of(scan.image, brain)
