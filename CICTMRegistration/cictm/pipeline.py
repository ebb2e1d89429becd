"""One registration, from two scans to a result: the stages in their order."""

import copy
import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from cictm import resources
from cictm import threads as thread_owner
from cictm.devices import choose_device, why_it_failed
from cictm.files.paths import as_path
from cictm.files.reading import Source, path_of
from cictm.files.transforms import TransformSource, read_start
from cictm.geometry import Frames, Grid, Transform, TransformPair
from cictm.geometry.halfway import from_both_directions
from cictm.linear import Posed, fit_pair, region_around
from cictm.network import FieldNetwork, Prediction, predict, shared_weights
from cictm.preprocessing import Brain, Scan
from cictm.progress import Progress, Stages
from cictm.refinement import Solved, both_directions, refine
from cictm.results import Registration, methods
from cictm.results.computed import Computed
from cictm.settings import Device, Method, Settings


def register(
    fixed: Source,
    moving: Source,
    method: Method = "refined",
    *,
    smoothness: float = 1.0,
    weights: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    threads: int | None = None,
    fixed_mask: Source | None = None,
    moving_mask: Source | None = None,
    fixed_exclude: Source | None = None,
    moving_exclude: Source | None = None,
    initial: TransformSource | None = None,
    progress: Progress | None = None,
    lazy: bool = False,
) -> Registration:
    """Align the `moving` brain scan to the `fixed` one.

    Args:
        fixed: A path, a SimpleITK image or "mni152", on any grid. Results are on this scan's grid.
        moving: The same for the scan that is warped.
        method: "refined" (network, then refinement), "network", "affine" or "rigid".
        smoothness: Of the refinement, from 0.25 to 10; larger is smoother.
        weights: A weights file; None for the bundled one; "none" to refine without the network.
        device: "auto" takes a CUDA GPU if one works, and otherwise the CPU.
        threads: CPU threads; by default as many as torch uses.
        fixed_mask: The brain (non-zero) in the fixed scan's world, on any grid, instead of finding it.
        moving_mask: The same for the moving scan.
        fixed_exclude: Regions (non-zero) of the fixed scan that are not matched, such as lesions, on any grid.
        moving_exclude: The same for the moving scan.
        initial: A rigid or affine start, or its file, that takes fixed points to moving points as `forward` does.
        progress: Called as each stage starts, with its description and the share of stages done.
        lazy: Copy the two transforms into SimpleITK only when they are first asked for. Saving does not need that.

    Raises:
        InputError: With one line that says which input or option is refused, and why.
    """
    kind = "bundled" if weights is None else "none" if str(weights).lower() == "none" else "file"
    settings = Settings(method, smoothness, kind, device, threads, initial is not None)
    stages = Stages(settings, progress)
    with thread_owner.limited_to(threads):
        with stages("reading"):
            processor, why = choose_device(device)
            trained = shared_weights(as_path(weights or resources.WEIGHTS)) if settings.uses_network else None
            start = None if initial is None else read_start(initial)
            scans = thread_owner.side_by_side(
                partial(Scan.read, fixed, "fixed", fixed_mask, fixed_exclude),
                partial(Scan.read, moving, "moving", moving_mask, moving_exclude),
            )
        with stages("preprocessing"):
            brains = thread_owner.side_by_side(*(scan.preprocessed for scan in scans))
        network = trained.network if trained else None
        align = partial(_align, brains, [scan.image.grid for scan in scans], start, network, settings, stages)
        try:
            solved, frames, prediction = align(processor)
        except RuntimeError as error:
            if processor.type == "cpu":
                raise
            processor, why = torch.device("cpu"), why_it_failed(error)
            solved, frames, prediction = align(processor)
        masks, excludes = [brain.mask_source for brain in brains], any(scan.exclude for scan in scans)
        record = {
            "settings": asdict(settings) | {"smoothness": float(smoothness), "threads": thread_owner.count()},
            "device": processor.type,
            "device_note": why,
            "weights_sha256": trained.sha256 if trained else None,
            "methods": methods.of_registration(settings, trained, masks, excludes),
            "seconds": stages.seconds,
        }
    outputs = Computed(solved, scans[0].image.grid, scans[1].image, (brains[0], brains[1]), frames, prediction, record)
    given = fixed, moving, fixed_mask, moving_mask, fixed_exclude, moving_exclude, initial
    inputs = [path.resolve() for path in map(path_of, given) if path]
    result = Registration(solved.transforms, outputs, inputs, threads)
    if not lazy:
        _ = result.forward
    return result


def _align(
    brains: Sequence[Brain],
    grids: Sequence[Grid],
    start: np.ndarray | None,
    network: FieldNetwork | None,
    settings: Settings,
    stages: Stages,
    device: torch.device,
) -> tuple[Solved, Frames, Prediction | None]:
    """The stages that run on `device`. `brains` and the scans' `grids` are the fixed and the moving one."""
    with stages("linear"):
        fixed, moving = (Posed(brain.pyramid.to(device), brain.points, brain.pose.matrix) for brain in brains)
        frames = fit_pair(fixed, moving, rigid=settings.method == "rigid", initial=start)
        region = region_around(fixed, moving, frames)
    field = prediction = None
    if network is not None:
        with stages("network"):
            network = network if device.type == "cpu" else copy.deepcopy(network).to(device)  # other runs share it
            prediction = predict(network, fixed.pyramid, moving.pyramid, frames)
            field = from_both_directions(*prediction)
    if settings.method == "refined":
        with stages("refinement"):
            field = refine(fixed.pyramid, moving.pyramid, frames, region, field, settings.smoothness)
    if field is None:
        return _linear_only(frames.affine), frames, None
    with stages("inverse"):
        field = field.on(region.with_spacing(2), extend=True)
        return both_directions(field, frames, grids[0].field_grid(), grids[1].field_grid()), frames, prediction


def _linear_only(affine: np.ndarray) -> Solved:
    """An affine from fixed to moving points (LPS mm) as a result with no residual."""
    transforms = TransformPair(Transform.linear(affine), Transform.linear(np.linalg.inv(affine)))
    return Solved(transforms, tuple(transform.residual.jacobians() for transform in transforms), repairs=0)
