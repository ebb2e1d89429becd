"""What needs the worker: registering, measuring a change, checking another transform, and exporting."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from cictm import InputError
from cictm.io import result_folder as resultFolder
from cictm.io.atomic import recovered
from CICTMRegistrationLib.Errors import Refusal
from CICTMRegistrationLib.Scene import Inputs, Results
from CICTMRegistrationLib.Scene.Change import Change
from CICTMRegistrationLib.Scene.Images import Image
from CICTMRegistrationLib.Scene.Inputs import Choices
from CICTMRegistrationLib.Scene.Result import Result
from CICTMRegistrationLib.Scene.Sampling import sampleTransform
from CICTMRegistrationLib.Steps import Progress, Steps
from CICTMRegistrationLib.Work.WorkerProcess import Worker


def register(worker: Worker, choices: Choices) -> Steps[Result]:
    """Register the chosen scans, and add the result to the scene."""
    made, answer, scans = yield from _onThePair("register", worker, choices)
    return Results.add(made, answer, choices, scans)


def change(worker: Worker, choices: Choices) -> Steps[Change]:
    """Measure the change from the fixed scan to the moving one, which is the later, and add it to the scene."""
    made, answer, _scans = yield from _onThePair("change", worker, choices)
    return Change.add(made, answer["report"], choices)


def _onThePair(
    kind: str, worker: Worker, choices: Choices
) -> Steps[tuple[dict[str, Image], dict[str, Any], dict[str, Image]]]:
    """The images that a job made, its answer, and the scans as the worker got them."""
    if reason := Inputs.obstacle(choices):
        raise Refusal(reason)
    options: dict[str, Any] = {"method": choices.method, "smoothness": choices.smoothness, "device": choices.device}
    options["weights"] = choices.weights.strip() or None
    if choices.initial is not None:
        options["initial"] = Inputs.startingMatrix(choices).tolist()
    with worker.folder() as folder:
        scans = Inputs.scansOf(choices)
        images = _write(scans, folder)
        images |= _write((yield from Inputs.masksOf(choices, scans)), folder)
        yield Progress(_("Starting"), 0.02)
        job = {"kind": kind, "images": images, "options": options, "averages": Inputs.studyTemplatesOf(choices)}
        answer = yield from worker.run(job)
        made = yield from _read(answer, folder)
    return made, answer, scans


def inspect(worker: Worker, choices: Choices) -> Steps[Result]:
    """Test the chosen transform for folds and volume change in the fixed scan, and add the maps to the scene."""
    if reason := Inputs.obstacleToChecking(choices):
        raise Refusal(reason)
    with worker.folder() as folder:
        scans = Inputs.scansOf(choices, below=choices.checked)
        images = _write(scans, folder)
        images |= _write((yield from Inputs.masksOf(choices, scans)), folder)
        images |= _write({"field": (yield from sampleTransform(choices.checked, scans["fixed"].grid))}, folder)
        answer = yield from worker.run({"kind": "inspect", "images": images, "options": {}})
        made = yield from _read(answer, folder)
    return Results.add(made, answer, choices, scans, checked=choices.checked)


def checkExport(result: Result, destination: Path) -> bool:
    """Whether an earlier result would be replaced. Raises `Refusal` if a loaded or foreign file would be."""
    result.essentials()
    storage = slicer.util.getNodesByClass("vtkMRMLStorageNode")
    loaded = [Path(node.GetFullNameFromFileName()) for node in storage if node.GetFileName()]
    try:
        resultFolder.check_destination(destination, loaded, report=result.report)
    except InputError as error:
        raise Refusal(str(error)) from None
    except OSError as error:
        raise Refusal(_("That folder cannot be written to: {reason}.").format(reason=error.strerror)) from None
    return resultFolder.read_report(destination) is not None


def export(worker: Worker, result: Result, destination: Path) -> Steps[Path]:
    """Write the folder that `cictm register` writes, whole or not at all."""
    images: dict[str, Any] = {}
    options = {"affine": result.affine.tolist(), "report": result.report, "destination": str(destination)}
    options["page"] = result.page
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
            raise Refusal(_("Slicer's temporary directory is full or cannot be written to.")) from error
    return {name: image.toRas.tolist() for name, image in images.items()}


def _read(answer: dict[str, Any], folder: Path) -> Steps[dict[str, Image]]:
    """Nothing is added to the scene until every file has been read."""
    images = {}
    for name, toRas in answer["images"].items():
        yield Progress(_("Loading the results"), 0.95)
        images[name] = Image(np.load(folder / f"{name}.npy"), np.array(toRas))
    return images
