"""What the worker can do. It is given voxels and matrices, never a scan's name or header.

A job has a `kind`, `options`, and `images`: for each name, the matrix from (i, j, k) to RAS mm of `<name>.npy`,
which is indexed [k, j, i], with a last axis of RAS mm in a field. An answer names its images in the same way.
An `affine` or `initial` is a 4×4 matrix from fixed to moving points, in RAS mm. The images forward and inverse are
the residuals, which come before the affine or its inverse; a linear result has none. A job's `averages`, if it
has any, name the scans that are a study's template. An export's `xform_codes` name the scans' spaces, by role.
`one_patient` says that the scene files both scans under one patient.
"""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import SimpleITK as sitk
import torch

import cictm
from cictm.errors import RunError, is_out_of_memory
from cictm.geometry.affines import RAS_TO_LPS, apply_affine
from cictm.geometry.grid import AVERAGE, SCANNER, Grid, XformCodes
from cictm.geometry.transform import Transform, TransformPair
from cictm.geometry.volume import Volume
from cictm.io import itk
from cictm.io.in_memory import PATIENT_ID
from cictm.qc.deformation import DeformationQC
from cictm.runtime import devices, threads
from cictm.workflows.inspect import inspect_field
from cictm.workflows.registration_outputs import RegistrationOutputs
from cictm.workflows.result import restore

Job = dict[str, Any]
Send = Callable[..., None]
Makers = dict[str, Callable[[], Volume]]

_FLIP = (-1, -1, 1)  # between LPS and RAS
_WHY_UNUSED = {
    devices.NO_CUDA_BUILD: "build",
    devices.NO_GPU: "driver",
    devices.OLD_DRIVER: "driver",
    devices.OUT_OF_MEMORY: "memory",
}
_has_card = cache(devices.has_nvidia_card)


class _WithNotice(logging.Handler):
    """Sends a job's messages. The library's latest notice, such as that it is compiling, prefixes each stage."""

    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send
        self._notice = ""
        self._stage: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._notice = f"{record.getMessage()} "
        if self._stage:
            self(**self._stage)

    def __call__(self, **message: Any) -> None:
        if "stage" in message:
            self._stage = message
            message = message | {"stage": self._notice + message["stage"]}
        self._send(**message)


def run(job: Job, folder: Path, send: Send) -> None:
    """Do one job, and give back its memory afterwards."""
    send = handler = _WithNotice(send)
    logging.getLogger("cictm").addHandler(handler)
    try:
        kinds = {"register": _register, "change": _change, "inspect": _inspect, "export": _export}
        send(answer=kinds[job["kind"]](job, folder, send))
    except (cictm.InputError, RunError) as error:
        send(problem=str(error))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        send(problem="There is not enough memory for these scans. Close other programs and try again.")
    except OSError as error:
        send(problem=f"A file could not be read or written: {error.strerror or 'the disk may be full'}.")
    logging.getLogger("cictm").removeHandler(handler)
    gc.collect()
    torch.cuda.empty_cache()


def _arguments(job: Job, folder: Path, send: Send) -> dict[str, Any]:
    """The arguments of `cictm.register` or `cictm.change`, with the progress going to Slicer."""
    options = job["options"] | {name: _read_scan(job, folder, name) for name in job["images"]}
    processor, note = devices.choose_device(options["device"])
    device = _device(processor.type, note)
    if "initial" in options:
        options["initial"] = itk.to_affine(_flipped(options["initial"]))
    return options | {"progress": lambda stage, done: send(stage=stage, done=0.05 + 0.8 * done, device=device)}


def _register(job: Job, folder: Path, send: Send) -> dict[str, Any]:
    result = cictm.register(**_arguments(job, folder, send), lazy=True)
    report = result.report
    outputs = cast(RegistrationOutputs, result.outputs)
    send(stage="Making the maps", done=0.85, device=_device(report["device"], report["device_note"]))
    names = ("warped", "fixed_mask", "moving_mask", *report["extra_images"])
    makers: Makers = {name: partial(outputs.image, name) for name in names}
    if "difference" in makers:
        makers["difference"] = partial(_difference, outputs)
    if report["reshaped"]:
        forward, inverse = outputs.transforms
        makers |= {"forward": lambda: forward.residual, "inverse": lambda: inverse.residual}
    return _answer(folder, outputs.deformation_qc, makers, report) | {"page": outputs.page(report)}


def _difference(outputs: RegistrationOutputs) -> Volume:
    """The difference image with NaN outside the brain, where its file holds 0."""
    image = outputs.image("difference")
    return Volume(image.data.masked_fill(image.data == 0, torch.nan), image.grid)


def _change(job: Job, folder: Path, send: Send) -> dict[str, Any]:
    """Measure the change from the fixed scan to the moving one. The map is in percent, and NaN outside the brain."""
    arguments = _arguments(job, folder, send)
    result = cictm.change(arguments.pop("fixed"), arguments.pop("moving"), **arguments)
    report = result.report
    send(stage="Making the maps", done=0.85, device=_device(report["device"], report["device_note"]))
    images = {role: result.voxels(f"{role}_halfway") for role in ("before", "after")}
    if report["verdict"] != "fail":
        images["change"] = np.where(result.halfway_pair.shared, 100 * result.voxels("log_jacobian"), np.nan)
    if report["regions"]:
        images["regions"] = result.voxels("regions")
    for name, voxels in images.items():
        np.save(folder / f"{name}.npy", voxels)
    return {"images": dict.fromkeys(images, (RAS_TO_LPS @ result.halfway_pair.grid.matrix).tolist()), "report": report}


def _inspect(job: Job, folder: Path, send: Send) -> dict[str, Any]:
    send(stage="Testing for folds", done=0.7)
    scans: dict[str, Any] = {name: _read_scan(job, folder, name) for name in job["images"] if name != "field"}
    inspection = inspect_field(_read_volume(job, folder, "field"), **scans)
    warped = inspection.warped
    return _answer(folder, inspection.deformation_qc, {"warped": lambda: warped} if warped else {}, inspection.report)


def _export(job: Job, folder: Path, send: Send) -> dict[str, Any]:
    send(stage="Writing the results", done=0.5)
    options = job["options"]
    images = {}
    for name in job["images"]:
        codes = options["xform_codes"].get("moving" if name.startswith(("inverse", "moving_")) else "fixed", SCANNER)
        volume = _read_volume(job, folder, name)
        images[name] = Volume(volume.data, replace(volume.grid, codes=XformCodes(*codes)))
    affine = _flipped(options["affine"])
    forward, inverse = (
        Transform(matrix, images.pop(name)) if name in images else Transform.linear(matrix)
        for name, matrix in (("forward", affine), ("inverse", np.linalg.inv(affine)))
    )
    if "difference" in images:
        images["difference"].data.nan_to_num_()
    restore(TransformPair(forward, inverse), images, options["report"], options["page"]).save(options["destination"])
    return {}


def _device(kind: str, note: str) -> dict[str, Any]:
    """A message's `device`. Its `unused` says why an NVIDIA card does not do the work, unless that was chosen."""
    unused = kind == "cpu" and note != devices.ASKED_FOR and _has_card()
    return {"kind": kind, "note": note, "unused": _WHY_UNUSED.get(note, "failure") if unused else None}


def _answer(folder: Path, qc: DeformationQC, makers: Makers, report: object) -> dict[str, Any]:
    """Write `makers`' images and the QC maps, which are NaN outside the registered region."""
    fixed = qc.fixed_grid.without_shear()
    around_brain = qc.fixed.mask.grid.without_shear()

    def blanked(image: Callable[[Grid], Volume], grid: Grid) -> Volume:
        """A map, computed only in the box around the brain: most of a head's field of view lies outside that."""
        corners = apply_affine(grid.inverse, around_brain.corners)
        start, stop = (np.clip(end, 0, grid.size).astype(int) for end in (corners.min(axis=0), corners.max(axis=0) + 2))
        box = grid.window(start, stop)
        values = np.full(grid.shape, np.nan, np.float32)
        np.copyto(values[tuple(map(slice, start[::-1], stop[::-1]))], image(box).array, where=qc.registered(box))
        return Volume.from_array(values, grid)

    def write(name: str) -> list[list[float]]:
        volume = makers[name]()
        np.save(folder / f"{name}.npy", _for_the_scene(volume, is_label=name.endswith(("mask", "excluded", "folds"))))
        return (RAS_TO_LPS @ volume.grid.matrix).tolist()

    residual = qc.forward.residual
    makers = makers | {
        "log_jacobian": partial(blanked, qc.log_jacobian, fixed),
        "displacement": partial(blanked, qc.displacement, fixed),
        "grid": lambda: residual.resample(residual.grid.with_spacing(2)),
    }
    if qc.moving is not None:
        makers["mismatch"] = partial(blanked, qc.mismatch, around_brain)
    if folds := qc.folds:
        makers["folds"] = lambda: folds
    matrices = threads.in_parallel(*(partial(write, name) for name in makers))
    affine = _flipped(qc.forward.affine).tolist()
    return {"images": dict(zip(makers, matrices, strict=True)), "report": report, "affine": affine}


def _for_the_scene(volume: Volume, *, is_label: bool) -> np.ndarray:
    if len(volume.data) == 1:
        return volume.array.astype(np.uint8) if is_label else volume.array
    vectors = np.empty((*volume.grid.shape, 3), np.float32)
    for target, plane in zip(vectors, volume.data.numpy().swapaxes(0, 1), strict=True):
        np.stack([-plane[0], -plane[1], plane[2]], axis=-1, out=target)
    return vectors


def _flipped(matrix: Any) -> np.ndarray:
    """A 4×4 between two RAS worlds as one between their LPS worlds, or back."""
    return RAS_TO_LPS @ np.asarray(matrix) @ RAS_TO_LPS


def _read(job: Job, folder: Path, name: str) -> tuple[np.ndarray, Grid]:
    voxels = np.load(folder / f"{name}.npy")
    return voxels, Grid(voxels.shape[:3], RAS_TO_LPS @ np.array(job["images"][name]))


def _read_scan(job: Job, folder: Path, name: str) -> sitk.Image:
    """A scan as an image in memory, so that the library names no file when it refuses it."""
    image = itk.to_image(*_read(job, folder, name))
    if name in job.get("averages", ()):
        image.SetMetaData("intent_name", AVERAGE)
    if job.get("one_patient"):
        image.SetMetaData(PATIENT_ID, "the same")
    return image


def _read_volume(job: Job, folder: Path, name: str) -> Volume:
    voxels, grid = _read(job, folder, name)
    if voxels.ndim == 3:
        return Volume.from_array(voxels, grid)
    vectors = np.stack([sign * voxels[..., axis] for axis, sign in enumerate(_FLIP)], dtype=np.float32)
    return Volume(torch.from_numpy(vectors), grid)
