"""`cictm.register`: one registration, from two scans to a result."""

import os
from typing import cast

from cictm.io.images import Source
from cictm.io.transforms import TransformSource
from cictm.networks.weights import bundled_anatomy
from cictm.options import Device, Lesions, Method, Pair, RegistrationOptions
from cictm.pipeline.driver import ScanSource, driving, input_files
from cictm.pipeline.stages import run_stages, stage_count
from cictm.preprocessing.scan import Scan
from cictm.qc.schema import RegistrationRecord
from cictm.reporting import methods_text
from cictm.runtime.progress import StageCallback
from cictm.workflows.registration_outputs import RegistrationOutputs
from cictm.workflows.result import Registration


def register(
    fixed: Source,
    moving: Source,
    method: Method = "refined",
    *,
    pair: Pair = "auto",
    lesions: Lesions = "auto",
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
        moving: The scan that is warped, in any of those forms.
        method: "refined" (network, then refinement), "network", "affine" or "rigid".
        pair: What the scans are, if that is not to be guessed: "people", or a person and a template; one patient's
            "sequences", which are aligned rigidly; or one patient's "visits", which get a stiff warp.
        lesions: Between people, "auto" finds tumours, cavities and large infarcts and leaves them out; "none" does not.
        smoothness: Of the refinement, from 0.25 to 10; larger is smoother.
        weights: A weights file; None for the bundled one; "none" to refine with nothing that was learned.
        device: "auto" takes a CUDA GPU if one works, and otherwise the CPU.
        threads: CPU threads; by default as many as torch uses.
        fixed_mask: The brain (non-zero) in the fixed scan's world, on any grid, instead of finding it.
        moving_mask: The brain in the moving scan's world.
        fixed_exclude: Regions (non-zero) of the fixed scan not to match, on any grid, in place of found lesions.
        moving_exclude: Regions of the moving scan that are not matched.
        initial: A rigid or affine start, or its file, that takes fixed points to moving points as `forward` does.
        progress: Called as each stage starts, with its description and the fraction of stages done.
        lazy: Copy the two transforms into SimpleITK only when they are first asked for. Saving does not need that.

    Raises:
        InputError: With one line that says which input or option is refused, and why.
    """
    options = RegistrationOptions(method, smoothness, weights, device, threads, initial, pair, lesions)
    fixed_source = ScanSource(fixed, "fixed", fixed_mask, fixed_exclude)
    moving_source = ScanSource(moving, "moving", moving_mask, moving_exclude)
    inputs = input_files(fixed_source, moving_source, initial)
    outputs = register_scans(fixed_source, moving_source, options, progress)
    result = Registration(outputs.alignment.solved.transforms, outputs, inputs, threads)
    if not lazy:
        _ = result.forward
    return result


def register_scans(
    fixed: ScanSource | Scan,
    moving: ScanSource | Scan,
    options: RegistrationOptions,
    progress: StageCallback | None = None,
) -> RegistrationOutputs:
    """Run the stages of `cictm.pipeline.stages` on two scans, which may have been read before, and record how."""
    with driving(options, stage_count(options), progress) as driver:
        alignment, images = run_stages(fixed, moving, driver)
        record = driver.record(
            weights_sha256=alignment.weights.sha256 if alignment.weights else None,
            anatomy_sha256=bundled_anatomy().sha256 if alignment.brains[0].anatomy else None,
            anatomy_features=alignment.used_anatomy_features,
            smoothness_used=alignment.smoothness,
            methods=methods_text.registration_paragraph(options, alignment.weights, alignment),
        )
    return RegistrationOutputs(alignment, images, cast(RegistrationRecord, record))
