"""`cictm.register`: one registration, from two scans to a result."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

from cictm import resources
from cictm.io.images import Source, path_of
from cictm.io.paths import as_path
from cictm.io.transforms import TransformSource, read_initial_transform
from cictm.networks.weights import Weights, bundled_anatomy, shared_weights
from cictm.options import Device, Method, RegistrationOptions, kind_of_weights
from cictm.pipeline.stages import align
from cictm.preprocessing.scan import Scan
from cictm.reporting import methods_text
from cictm.runtime import threads as thread_owner
from cictm.runtime.devices import choose_device, on_device_or_cpu
from cictm.runtime.progress import StageCallback, Stages
from cictm.workflows.registration_outputs import RegistrationOutputs
from cictm.workflows.result import Registration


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
    progress: StageCallback | None = None,
    lazy: bool = False,
) -> Registration:
    """Align the `moving` brain scan to the `fixed` one.

    Args:
        fixed: A path, a SimpleITK, nibabel or ANTs image, or "mni152". Results are on this scan's grid.
        moving: The same for the scan that is warped.
        method: "refined" (network, then refinement), "network", "affine" or "rigid".
        smoothness: Of the refinement, from 0.25 to 10; larger is smoother.
        weights: A weights file; None for the bundled one; "none" to refine with nothing that was learned.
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
    settings = RegistrationOptions(method, smoothness, kind_of_weights(weights), device, threads, initial is not None)
    readers = (
        partial(Scan.read, fixed, "fixed", fixed_mask, fixed_exclude),
        partial(Scan.read, moving, "moving", moving_mask, moving_exclude),
    )
    given = fixed, moving, fixed_mask, moving_mask, fixed_exclude, moving_exclude, initial
    inputs = [path.resolve() for path in map(path_of, given) if path]
    computed = compute(readers, settings, weights, initial, progress)
    result = Registration(computed.alignment.solved.transforms, computed, inputs, threads)
    if not lazy:
        _ = result.forward
    return result


def weights_for(settings: RegistrationOptions, weights: str | os.PathLike[str] | None) -> Weights | None:
    """The network that these options of `register` ask for, if any."""
    return shared_weights(as_path(weights or resources.WEIGHTS)) if settings.uses_network else None


def compute(
    readers: Sequence[Callable[[], Scan]],
    settings: RegistrationOptions,
    weights: str | os.PathLike[str] | None = None,
    initial: TransformSource | None = None,
    progress: StageCallback | None = None,
) -> RegistrationOutputs:
    """Run the stages on what the two `readers` give: the fixed and the moving scan. The rest is as in `register`."""
    stages = Stages(settings, progress)
    with thread_owner.limited_to(settings.threads):
        with stages("reading"):
            processor, why = choose_device(settings.device)
            trained = weights_for(settings, weights)
            start = None if initial is None else read_initial_transform(initial)
            scans = thread_owner.in_parallel(*readers)
        with stages("preprocessing"):
            brains = thread_owner.in_parallel(*(scan.preprocess for scan in scans))
        network = trained.network if trained else None
        on_device = partial(align, brains, [scan.image.grid for scan in scans], start, network, settings, stages)
        alignment, processor, why = on_device_or_cpu(on_device, processor, why)
        trained = trained if alignment.prediction else None
        record = {
            "settings": asdict(settings) | {"smoothness": float(settings.smoothness), "threads": thread_owner.count()},
            "device": processor.type,
            "device_note": why,
            "weights_sha256": trained.sha256 if trained else None,
            "anatomy_sha256": bundled_anatomy().sha256 if alignment.used_anatomy_features else None,
            "smoothness_used": alignment.smoothness,
            "methods": methods_text.registration_paragraph(settings, trained, alignment),
            "seconds": stages.seconds,
        }
    return RegistrationOutputs(alignment, [scan.image for scan in scans], record)
