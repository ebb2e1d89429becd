"""The `cictm` command, run as a user runs it."""

import errno
import json
import shutil
import time
from importlib import import_module
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import cictm
from cictm.__main__ import app
from clusters import ENVIRONMENT, start


def register(fixed, moving, output, *options):
    return start("-m", "cictm", "register", "--fixed", fixed, "--moving", moving, "--output", output, *options)


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_register_shows_its_stages_and_writes_every_file(a_pair, tmp_path):
    process = register(a_pair.fixed, a_pair.moving, tmp_path / "Köpfe 脳 [1]", "--threads", "1", "--smoothness", "2")
    shown, errors = process.communicate()
    assert errors == ""
    assert process.returncode == 0
    for words in ("Reading the scans", "Refining", "checks passed", "Köpfe 脳 [1]"):
        assert words in shown
    files = content(tmp_path / "Köpfe 脳 [1]")
    images = ("warped", "forward", "inverse", "fixed_mask", "moving_mask", "log_jacobian", "displacement")
    assert files.keys() == {"report.json", "report.html", "affine.tfm", *(f"{name}.nii.gz" for name in images)}
    assert json.loads(files["report.json"])["settings"].items() >= {"threads": 1, "smoothness": 2}.items()


def test_a_bad_scan_gets_one_line_and_status_2(a_pair, tmp_path, capfd):
    (tmp_path / "text.nii.gz").write_text("not an image")
    (tmp_path / "cut.nii.gz").write_bytes(a_pair.fixed.read_bytes()[:100_000])
    (tmp_path / "cut.mha").write_text(
        "NDims = 3\nDimSize = 40 40 40\nElementType = MET_UCHAR\nElementDataFile = LOCAL\nabc"
    )
    (tmp_path / "empty.nii").touch()
    nib.save(nib.Nifti1Image(np.zeros((40, 40, 40)), np.eye(4)), tmp_path / "zeros.nii")
    nib.save(nib.Nifti1Image(np.indices((40, 40, 40, 3), np.uint8)[0], np.eye(4)), tmp_path / "series.nii")
    for name in ("missing.nii", "text.nii.gz", "cut.nii.gz", "cut.mha", "empty.nii", "zeros.nii", "series.nii"):
        options = ["--moving", str(tmp_path / name), "--output", str(tmp_path / "result")]
        outcome = CliRunner().invoke(app, ["register", "--fixed", "mni152", *options])
        (line,) = outcome.output.splitlines()
        assert outcome.exit_code == 2
        assert line.startswith("cictm: The moving scan")
        assert name in line
    assert capfd.readouterr() == ("", "")  # nothing from the C libraries
    process = register("mni152", tmp_path / "cut.mha", tmp_path / "result")
    assert len("".join(process.communicate()).splitlines()) == 1
    assert process.returncode == 2
    assert not (tmp_path / "result").exists()


def test_a_failed_registration_is_written_and_gets_status_3(tmp_path):
    nib.save(
        nib.Nifti1Image(np.random.default_rng(0).random((30, 30, 30)), np.diag([3, 3, 3, 1])), tmp_path / "noise.nii"
    )
    options = ["--moving", str(tmp_path / "noise.nii"), "--output", str(tmp_path / "result"), "--method", "rigid"]
    outcome = CliRunner().invoke(app, ["register", "--fixed", "mni152", *options])
    assert outcome.exit_code == 3
    assert "Do not use this result" in outcome.output
    assert cictm.load(tmp_path / "result").report["verdict"] == "fail"


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_a_run_stopped_while_writing_leaves_the_earlier_result_whole(a_pair, a_result_folder, tmp_path, stop):
    folder = shutil.copytree(a_result_folder, tmp_path / "result")
    process = register(a_pair.fixed, a_pair.moving, folder, "--method", "rigid")
    while not list(folder.glob(".cictm-partial-*/*")):
        assert process.poll() is None
        time.sleep(0.002)
    getattr(process, stop)()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert content(folder) == content(a_result_folder)


def test_a_folder_name_that_the_console_cannot_show_is_no_error(a_pair, tmp_path, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PYTHONIOENCODING", "cp1252")
    process = register(a_pair.fixed, a_pair.moving, tmp_path / "脳", "--method", "rigid")
    assert process.communicate()[0].endswith("\\u8133\n")
    assert process.returncode == 0


def test_help_loads_nothing_heavy():
    process = start("-X", "importtime", "-m", "cictm", "register", "--help")
    shown, imports = process.communicate()
    assert "stays still" in shown
    assert not {"torch", "numba", "SimpleITK"} & {line.rpartition("|")[2].strip() for line in imports.splitlines()}


COMMANDS = typer.main.get_command(app).commands
APPLY = ["apply", "--registration", "a", "--input", "scan.nii", "--output", "out.nii"]


def failing_with(error, monkeypatch, *options):
    """The outcome of a command whose work raises `error`."""

    def deep_in_the_library(*_, **__):
        raise error

    monkeypatch.setitem(vars(cictm), "apply", deep_in_the_library)
    return CliRunner().invoke(app, [*APPLY, *options])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([*APPLY, "--registration", "b"], "--registration"),
        ([*APPLY, "--input=other.nii"], "--input"),
        ([*APPLY, "--labels", "--no-labels"], "--labels or --no-labels"),
        (["change", "--before", "a", "--fixed", "b", "--after", "c", "--output", "d"], "--before or --fixed"),
        (["train", "--data", "a", "--output", "b", "--from", "c", "--from", "d"], "--from"),
    ],
)
def test_an_option_that_is_given_twice_is_refused(arguments, named):
    outcome = CliRunner().invoke(app, arguments)
    assert outcome.output == f"cictm: The option {named} was given 2 times; give it once.\n"
    assert outcome.exit_code == 2


def test_a_list_may_be_given_in_parts_and_a_value_may_look_like_an_option(monkeypatch):
    given = {}

    def morphometry(*_, **options):
        given.update(options)
        raise cictm.InputError("Enough.")

    monkeypatch.setitem(vars(cictm), "morphometry", morphometry)
    lists = ["--covariates", "age", "--covariates", "sex"]
    CliRunner().invoke(app, ["morphometry", "--cohort", "a", "--output", "b", "--effect", "--output", *lists])
    assert "age" in given["covariates"]
    assert "sex" in given["covariates"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_verbose(name):
    assert ["--verbose"] in [option.opts for option in COMMANDS[name].params]


def test_an_unexpected_error_is_one_line_and_verbose_adds_its_frames_but_not_what_it_quotes(monkeypatch):
    error = ValueError("Cannot parse Doe^Jane")
    error.__cause__ = KeyError("Doe^Jane")
    verbose = failing_with(error, monkeypatch, "--verbose")
    plain = failing_with(error, monkeypatch)
    (line,) = plain.output.splitlines()
    assert "ValueError at test_cli.py" in line
    assert "in deep_in_the_library" in verbose.output
    assert "KeyError" in verbose.output
    assert "Doe" not in plain.output + verbose.output
    assert plain.exit_code == verbose.exit_code == 1


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (
            OSError(errno.ENOSPC, "No space left", "cache.nbi"),
            "'cache.nbi' could not be read or written: No space left",
        ),
        (OSError(errno.EIO, "Input/output error"), "A file could not be read or written: Input/output error"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "There is not enough memory"),
        (ImportError("DLL load failed"), "DLL load failed"),
        (KeyboardInterrupt(), "Stopped."),
    ],
)
def test_a_fault_of_the_machine_is_named_and_the_results_are_not_blamed(monkeypatch, error, words):
    outcome = failing_with(error, monkeypatch)
    (line,) = outcome.output.splitlines()
    assert words in line
    assert "results" not in line
    assert outcome.exit_code == 1


def test_prepare_shows_the_traceback_of_a_scan_that_it_leaves_out(tmp_path, monkeypatch):
    def stumbles(*_, name="Doe^Jane"):
        raise IndexError(name)

    monkeypatch.setattr(import_module("cictm_training.data.prepare"), "read_image", stumbles)
    (tmp_path / "scans.csv").write_text("image\nscan.nii\n")
    options = ["--scans", str(tmp_path / "scans.csv"), "--output", str(tmp_path / "prepared"), "--verbose"]
    output = CliRunner().invoke(app, ["prepare", *options]).output
    assert "in stumbles" in output
    assert "IndexError at test_cli.py" in output
    assert "Doe" not in output


def test_a_cohort_counts_the_scans_that_fell_back_to_the_cpu(monkeypatch):
    devices = [("cuda", "Card 0"), ("cpu", "the GPU ran out of memory"), ("cuda", "Card 0")]
    members = [SimpleNamespace(verdict="pass", report={"device": kind, "device_note": note}) for kind, note in devices]
    monkeypatch.setitem(vars(cictm), "cohort", lambda *_, **__: SimpleNamespace(members=members))
    output = CliRunner().invoke(app, ["cohort", "--scans", "a.csv", "--fixed", "mni152", "--output", "b"]).output
    assert "2 ran on cuda (Card 0).\n1 ran on cpu (the GPU ran out of memory).\n" in output
