"""What needs the worker: registering, measuring a change, inspecting another transform, and exporting."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from cictm import InputError
from cictm.io import result_folder as resultFolder
from cictm.io.atomic import recovered
from CICTMRegistrationLib.Scene import Inputs
from CICTMRegistrationLib.Scene.ChangeResult import ChangeResult
from CICTMRegistrationLib.Scene.Images import Image
from CICTMRegistrationLib.Scene.Inputs import Choices
from CICTMRegistrationLib.Scene.RegistrationResult import RegistrationResult
from CICTMRegistrationLib.Scene.Transforms import sampleTransform
from CICTMRegistrationLib.Tasks import Progress, Steps, UserError
from CICTMRegistrationLib.Work.WorkerProcess import Worker


def register(worker: Worker, choices: Choices) -> Steps[RegistrationResult]:
    """Register the chosen scans, and add the result to the scene."""
    job = _pairJob("register", choices)
    scans = Inputs.scansOf(choices)
    made, answer = yield from _run(worker, job, choices, scans)
    return RegistrationResult.create(made, answer, choices, scans)


def change(worker: Worker, choices: Choices) -> Steps[ChangeResult]:
    """Measure the change from the fixed scan to the moving one, which is the later, and add it to the scene."""
    made, answer = yield from _run(worker, _pairJob("change", choices), choices, Inputs.scansOf(choices))
    return ChangeResult.create(made, answer["report"], choices)


def inspect(worker: Worker, choices: Choices) -> Steps[RegistrationResult]:
    """Test the chosen transform for folds and volume change in the fixed scan, and add the maps to the scene."""
    if reason := Inputs.inspectionValidationError(choices):
        raise UserError(reason)
    scans = Inputs.scansOf(choices, below=choices.checked)
    made, answer = yield from _run(worker, {"kind": "inspect", "options": {}}, choices, scans)
    return RegistrationResult.create(made, answer, choices, scans, checked=choices.checked)


def _pairJob(kind: str, choices: Choices) -> dict[str, Any]:
    if reason := (Inputs.changeValidationError if kind == "change" else Inputs.validationError)(choices):
        raise UserError(reason)
    options: dict[str, Any] = {"method": choices.method, "smoothness": choices.smoothness, "device": choices.device}
    options["weights"] = choices.weights.strip() or None
    if choices.initial is not None:
        options["initial"] = Inputs.startingMatrix(choices).tolist()
    if kind == "register":
        options |= {"pair": choices.pairType, "lesions": choices.lesions}
    evidence = {"averages": Inputs.studyTemplatesOf(choices), "one_patient": Inputs.areOfOnePatient(choices)}
    return {"kind": kind, "options": options, **evidence}


def _run(worker: Worker, job: dict[str, Any], choices: Choices, scans: dict[str, Image]) -> Steps[tuple[dict, dict]]:
    """Do a job on scans and their masks. Gives the images that it made, all read, and its answer."""
    with worker.folder() as folder:
        images = _write(scans, folder)
        images |= _write((yield from Inputs.masksOf(choices, scans)), folder)
        if job["kind"] == "inspect":
            images |= _write({"field": (yield from sampleTransform(choices.checked, scans["fixed"].grid))}, folder)
        else:
            yield Progress(_("Starting"), 0.02)
        answer = yield from worker.run(job | {"images": images})
        made = {}
        for name, toRas in answer["images"].items():
            yield Progress(_("Loading the results"), 0.95)
            made[name] = Image(np.load(folder / f"{name}.npy"), np.array(toRas))
    return made, answer


def checkExport(result: RegistrationResult, destination: Path) -> bool:
    """Whether an earlier result would be replaced. Raises `UserError` if a loaded or foreign file would be."""
    result.essentials()
    storage = slicer.util.getNodesByClass("vtkMRMLStorageNode")
    loaded = [Path(node.GetFullNameFromFileName()) for node in storage if node.GetFileName()]
    try:
        resultFolder.check_destination(destination, loaded, report=dict(result.report))
    except InputError as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(_("That folder cannot be written to: {reason}.").format(reason=error.strerror)) from None
    return resultFolder.read_report(destination) is not None


def export(worker: Worker, result: RegistrationResult, destination: Path) -> Steps[Path]:
    """Write the folder that `cictm register` writes, atomically."""
    images: dict[str, Any] = {}
    options = result.exportOptions() | {"destination": str(destination)}
    with worker.folder() as folder:
        for name, image in result.essentials().items():
            images |= _write({name: image}, folder)
            yield Progress(_("Writing the results"), 0.08 * len(images))
        try:
            yield from worker.run({"kind": "export", "images": images, "options": options})
        finally:
            with suppress(InputError, OSError), recovered(destination, resultFolder.REPORT):
                pass  # cancelling kills the worker, which may be in the middle of writing
    return destination


def _write(images: dict[str, Image], folder: Path) -> dict[str, Any]:
    """Write the voxels, and nothing else. Gives a job's `images`."""
    for name, image in images.items():
        try:
            np.save(folder / f"{name}.npy", image.voxels)
        except OSError as error:
            raise UserError(_("Slicer's temporary directory is full or cannot be written to.")) from error
    return {name: image.toRas.tolist() for name, image in images.items()}
