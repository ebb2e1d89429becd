"""The worker's jobs, called directly: what they say about the GPU, and their options."""

import json
import logging
import subprocess

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
import synthetic
from cictm.errors import RunError
from cictm.geometry.grid import AVERAGE
from cictm.io.images import read_scan
from cictm.pipeline import stages as pipeline
from cictm.runtime import devices
from CICTMRegistrationLib.Work import jobs
from SlicerHost import scans

BRAIN = synthetic.moved(sitk.Transform(), synthetic.oblique_grid((3.0, 3.2, 3.4), (5, 0, 10)))


@pytest.fixture
def run(tmp_path):
    """Call it to register BRAIN to itself rigidly. It returns the messages."""

    def job(averages=(), **options):
        for role in ("fixed", "moving"):
            np.save(tmp_path / f"{role}.npy", sitk.GetArrayFromImage(BRAIN))
        images, messages = dict.fromkeys(("fixed", "moving"), scans.toRas(BRAIN).tolist()), []
        options = {"method": "rigid", "device": "auto"} | options
        given = {"kind": "register", "images": images, "options": options, "averages": averages}
        jobs.run(given, tmp_path, lambda **m: messages.append(m))
        return messages

    return job


@pytest.mark.parametrize(
    ("listing", "found"), [(b"GPU 0: NVIDIA RTX (UUID: x)\n", True), (b"No devices found.\n", False)]
)
def test_a_card_is_what_nvidias_own_tool_lists(monkeypatch, listing, found):
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, listing))
    assert devices.has_nvidia_card() == found


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU may well work")
@pytest.mark.parametrize(
    ("card", "build", "listed", "asked", "unused"),
    [
        (True, None, False, "auto", "build"),
        (True, "12.8", False, "auto", "driver"),
        (True, "12.8", True, "auto", "failure"),
        (True, None, False, "cpu", None),
        (False, None, False, "auto", None),
    ],
)
def test_why_a_card_is_unused(run, monkeypatch, card, build, listed, asked, unused):
    monkeypatch.setattr(jobs, "_has_card", lambda: card)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: listed)
    *stages, last = run(device=asked)
    assert {stage["device"]["unused"] for stage in stages} == {unused}
    assert last["answer"]["report"]["device"] == "cpu"


def test_a_gpu_that_runs_out_of_memory_ends_in_a_cpu_run_and_says_so(run, monkeypatch):
    def fit_pair(fixed, *others, real=pipeline.fit_pair, **options):
        if not fixed.pyramid.levels[2].data.is_cpu:
            raise RuntimeError("CUDA error: out of memory\nCompile with more options")
        return real(fixed, *others, **options)

    monkeypatch.setattr(jobs, "_has_card", lambda: True)
    monkeypatch.setattr(devices, "choose_device", lambda _wanted: (torch.device("meta"), "a stand-in"))
    monkeypatch.setattr(pipeline, "fit_pair", fit_pair)
    *_, stage, last = run()
    assert stage["device"] == {"kind": "cpu", "note": "the GPU ran out of memory", "unused": "memory"}
    assert last["answer"]["report"]["verdict"] == "pass"


def test_the_start_is_turned_from_ras_to_lps_and_a_lack_of_memory_is_a_message(run, monkeypatch):
    given = {}

    def register(**options):
        given.update(options)
        raise MemoryError

    monkeypatch.setattr(cictm, "register", register, raising=False)
    (message,) = run(initial=[[1, 0, 0.1, 5], [0, 1, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]])
    assert "not enough memory" in message["problem"]
    assert given["initial"].TransformPoint((0, 0, 10)) == (-6, -6, 17)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (RunError("It cannot go on."), "It cannot go on."),
        (RuntimeError("DefaultCPUAllocator: no"), "not enough memory"),
        (PermissionError(13, "Permission denied"), "A file could not be read or written: Permission denied."),
    ],
)
def test_a_foreseen_failure_is_a_message_and_does_not_end_the_worker(run, monkeypatch, error, words):
    def register(**_options):
        raise error

    monkeypatch.setattr(cictm, "register", register, raising=False)
    (message,) = run()
    assert words in message["problem"]


def test_the_stages_of_the_job_that_compiles_say_so_and_later_ones_do_not(run, monkeypatch):
    fit_pair = pipeline.fit_pair

    def compiles(*arguments, **options):
        logging.getLogger("cictm.kernels.compiling").warning("Compiling.")
        return fit_pair(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "fit_pair", compiles)
        stages = [message.get("stage", "") for message in run()]
    assert {"Compiling. Lining up the brains", "Compiling. Making the maps"} <= set(stages)
    assert "Making the maps" in [message.get("stage") for message in run()]


def test_a_study_template_is_known_by_its_file_and_in_a_saved_scene(
    desktop, module, script, register, given, reopen, tmp_path
):
    script()
    for role, intent in (("fixed", AVERAGE), ("moving", "another intent")):
        path = tmp_path / f"{role} é.nii.gz"
        image = nibabel.Nifti1Image(
            sitk.GetArrayFromImage(scans.blob(scans.FIXED_GRID)).T, scans.toRas(scans.FIXED_GRID)
        )
        image.header.set_intent("none", name=intent)
        nibabel.save(image, path)
        module.pick(role, desktop.load(path).GetName())
        path.unlink()
    register()
    assert given()["averages"] == ["fixed"]
    reopen()
    register()
    assert given()["averages"] == ["fixed"]


def test_a_study_template_reaches_the_library_with_its_mark(run, monkeypatch):
    marks = {}

    def register(**options):
        marks.update({role: read_scan(options[role], role)[1] for role in ("fixed", "moving")})
        raise cictm.InputError("Enough.")

    monkeypatch.setattr(cictm, "register", register, raising=False)
    run(averages=["fixed"])
    assert marks == {"fixed": True, "moving": False}


def test_an_export_states_each_scans_space(desktop, module, script, register, given, stage, tmp_path):
    image = nibabel.Nifti1Image(sitk.GetArrayFromImage(scans.blob(scans.FIXED_GRID)).T, scans.toRas(scans.FIXED_GRID))
    image.set_sform(image.affine, code="talairach")
    nibabel.save(image, tmp_path / "atlas.nii.gz")
    module.click("template")
    module.pick("moving", "MNI152")
    module.pick("fixed", desktop.load(tmp_path / "atlas.nii.gz").GetName())
    script()
    desktop.folder = tmp_path / "exported"
    desktop.folder.mkdir()

    def exportedCodes():
        register()
        module.run("export")
        return given()["options"]["xform_codes"]

    assert exportedCodes() == {"fixed": [3, 3], "moving": [4, 4]}
    jobs.run(json.loads((stage / "given/job.json").read_text()), stage / "given", lambda **_message: None)
    codes = {path.name[:-7]: nibabel.load(path).header["sform_code"] for path in desktop.folder.glob("*.nii.gz")}
    on_fixed = ("forward", "warped", "log_jacobian", "displacement", "fixed_mask")
    assert codes == dict.fromkeys(on_fixed, 3) | {"inverse": 4, "moving_mask": 4}

    scans.putUnder(module["moving"].currentNode(), (0, 0, 0), (3, 0, 0))
    assert exportedCodes() == {"fixed": [3, 3], "moving": [1, 1]}
