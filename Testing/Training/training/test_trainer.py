"""`train`: what it writes, resuming, fine-tuning, stopping, and several processes."""

import csv
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors
import torch
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cictm
from cictm import InputError
from cictm.errors import RunError
from cictm.io.lock import locked
from cictm.networks.swin_unet import SwinUNet
from cictm.networks.weights import load_weights, save_weights
from cictm_training import losses, train
from cictm_training.data.prepared_cohort import TEMPLATE_KEY, scan_file
from cictm_training.training.callbacks import CheckpointAndValidate, Validation
from cictm_training.training.config import read_config
from cictm_training.training.module import RegistrationModule, loss_terms
from cictm_training.training.pairs import Pairs
from cictm_training.training.state import Checkpoints, Limits, State, read_state

SCRIPT = Path(__file__).parents[3] / "CICTMTraining/Scripts/train.py"


def start(*arguments):
    command = [sys.executable, SCRIPT, "--device", "cpu", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def tensors(folder):
    return load_weights(folder / "weights.safetensors").network.state_dict()


def test_a_run_writes_weights_that_register_takes_and_that_name_nobody(a_run, a_table):
    path = a_run / "weights.safetensors"
    assert safetensors.safe_open(path, "pt").metadata()["step"] == "6"
    assert not [words for words in (b"Surname", os.fsencode(a_run.parent)) if words in path.read_bytes()]
    report = cictm.register("mni152", a_table.with_name("0.nii"), "network", weights=path).report
    assert "trained for 6 steps on 3 scans" in report["methods"]
    assert "took part in 3 of them" in report["methods"]


def test_validation_reaches_the_curve_and_tensorboard_with_a_picture(a_run):
    rows = list(csv.DictReader((a_run / "validation.csv").read_text().splitlines()))
    assert [row["step"] for row in rows] == ["3", "6"]
    events = EventAccumulator(str(a_run / "tensorboard")).Reload()
    assert events.Scalars("validation/ncc")[-1].value == pytest.approx(float(rows[-1]["ncc"]))
    assert {"validation/folded_pct", "validation/inverse_error_mm", "loss/image_cycle"} <= {*events.Tags()["scalars"]}
    assert [image.step for image in events.Images("validation/example")] == [3, 6]


def test_an_interrupted_run_resumes_to_the_very_same_weights(a_cohort, a_run, tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(losses.TERMS, "similarity", lambda _way: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            train(a_cohort.folder, tmp_path, tiny(), device="cpu")
    assert read_state(tmp_path).step == 3
    train(a_cohort.folder, tmp_path, device="cpu")
    torch.testing.assert_close(tensors(tmp_path), tensors(a_run), rtol=0, atol=0)


@pytest.mark.parametrize(("stop", "processes"), [("kill", 1), ("terminate", 2)])
def test_a_killed_run_is_no_success_and_goes_on_from_its_checkpoint(a_cohort, tiny, tmp_path, stop, processes):
    config = tiny("steps: 1000000")
    process = start("--data", a_cohort.folder, "--output", tmp_path, "--config", config, "--processes", processes)
    while not (tmp_path / "validation.csv").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    getattr(process, stop)()
    assert "Traceback" not in process.communicate()[0]
    assert process.returncode != 0
    reached = read_state(tmp_path).step
    assert load_weights(train(a_cohort.folder, tmp_path, max_steps=reached + 1, device="cpu")).step == reached + 1


def test_a_finished_run_restores_its_weights_and_trains_no_further(a_cohort, a_run, tmp_path, monkeypatch):
    folder = shutil.copytree(a_run, tmp_path / "run")
    monkeypatch.delattr(CheckpointAndValidate, "on_train_batch_end")
    assert train(a_cohort.folder, folder, threads=7).read_bytes() == (a_run / "weights.safetensors").read_bytes()
    (folder / "weights.safetensors").unlink()
    assert load_weights(train(a_cohort.folder, folder, device="cpu")).step == 6
    torch.testing.assert_close(tensors(folder), tensors(a_run), rtol=0, atol=0)


def test_a_time_limit_ends_the_run(a_cohort, tiny, tmp_path):
    train(a_cohort.folder, tmp_path, tiny("steps: 1000000000", "validate_every: 1000"), max_minutes=0.01, device="cpu")
    state = read_state(tmp_path)
    assert state.seconds >= 0.6
    assert [row["step"] for row in state.curve] == [state.step]


def test_fine_tuning_starts_from_the_given_weights_and_their_sizes(a_cohort, a_run, tmp_path):
    given, earlier = tmp_path / "given.safetensors", load_weights(a_run / "weights.safetensors")
    torch.nn.init.normal_(earlier.network.embed.weight, std=0.1)  # far from any new network
    save_weights(earlier.network, given, earlier.step, earlier.training)
    tuned = load_weights(train(a_cohort.folder, tmp_path / "a", start=given, max_steps=1, device="cpu"))
    torch.testing.assert_close(tuned.network.state_dict(), earlier.network.state_dict(), rtol=0, atol=2e-3)
    assert tuned.training["started_from"] == load_weights(given).sha256
    assert tuned.training["summary"].endswith(f"trained for 6 steps {earlier.training['summary']}")
    with pytest.raises(InputError, match="differ in box_mm, spacing_mm"):
        train(a_cohort.folder, tmp_path / "b", "paper", start=given)
    with pytest.raises(InputError, match="holds the model cictm, not icnet"):
        train(a_cohort.folder, tmp_path / "b", "icnet", start=given)


@pytest.mark.parametrize(
    ("term", "what"),
    [(lambda pair: pair.field.sum() / 0, "loss"), (lambda pair: (0 * pair.field).sum().sqrt(), "gradient")],
)
def test_what_is_not_finite_stops_training_and_harms_nothing(a_cohort, tiny, tmp_path, monkeypatch, term, what):
    monkeypatch.setitem(losses.TERMS, "smoothness", term)
    with pytest.raises(RunError, match=f"{what} is not finite at step 4"):
        train(a_cohort.folder, tmp_path, tiny(), device="cpu")
    assert load_weights(tmp_path / "weights.safetensors").step == read_state(tmp_path).step == 3


def test_a_run_is_never_overwritten_or_continued_as_another(a_cohort, a_run, tiny, tmp_path):
    folder = shutil.copytree(a_run, tmp_path / "run")
    with pytest.raises(InputError, match="another configuration"):
        train(a_cohort.folder, folder, tiny("rate: 1"))
    with pytest.raises(InputError, match="other starting weights"):
        train(a_cohort.folder, folder, start="bundled")
    (tmp_path / "fewer").mkdir()
    replace(a_cohort, folder=tmp_path / "fewer", records=a_cohort.part("train")[1:]).write()
    with pytest.raises(InputError, match="other training scans"):
        train(tmp_path / "fewer", folder)
    with locked(folder / ".cictm-lock"), pytest.raises(InputError, match="Another run"):
        train(a_cohort.folder, folder)
    whole = (folder / "checkpoint.ckpt").read_bytes()
    for content in (whole[:-100], whole[:50000] + b"wrong" + whole[50005:], pickle.dumps({})):
        (folder / "checkpoint.ckpt").write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            train(a_cohort.folder, folder, max_steps=9)
    (folder / "checkpoint.ckpt").unlink()
    with pytest.raises(InputError, match="would overwrite"):
        train(a_cohort.folder, folder)
    assert (folder / "weights.safetensors").read_bytes() == (a_run / "weights.safetensors").read_bytes()


def test_two_processes_train_on_the_mean_of_their_two_pairs(a_cohort, tiny, tmp_path):
    path = tiny("optimiser: adam", "decay: none", "steps: 1", "teacher_share: 1")
    process = start("--data", a_cohort.folder, "--output", tmp_path, "--config", path, "--processes", 2)
    shown = process.communicate()[0]
    assert process.returncode == 0, shown
    assert shown.count("Finished at step 1") == 1, shown
    assert read_state(tmp_path).pairs == 2
    assert read_state(tmp_path).hardware[:3] == "2 ×"
    config = read_config(path)
    torch.manual_seed(config.seed)
    network, files = SwinUNet(config.sizes), [scan_file(a_cohort.folder, each.key) for each in a_cohort.part("train")]
    for number in (0, 1):
        pair = Pairs(files, scan_file(a_cohort.folder, TEMPLATE_KEY), config)[number]
        (loss_terms(network, pair, config, ["teacher"])["teacher"] / 2).backward()
    *_, adam = Checkpoints().load_checkpoint(tmp_path / "checkpoint.ckpt")["optimizer_states"][0]["state"].values()
    torch.testing.assert_close(adam["exp_avg"], 0.1 * network.to_field.bias.grad, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("variables", "options"), [({"SLURM_STEP_NUM_TASKS": "8"}, {}), ({}, {"nodes": 2})])
def test_options_that_do_not_match_the_cluster_job_are_refused(
    a_cohort, tiny, tmp_path, monkeypatch, variables, options
):
    for name, value in ({"SLURM_NTASKS": "8", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=r"srun|SLURM"):
        train(a_cohort.folder, tmp_path, tiny(), **options)
    monkeypatch.delenv("SLURM_STEP_NUM_TASKS", raising=False)  # as a plain command in an sbatch script sees it
    assert load_weights(train(a_cohort.folder, tmp_path, tiny(), max_steps=1, device="cpu")).step == 1


def test_the_best_weights_are_those_with_the_best_label_dice(a_cohort, tiny, tmp_path, monkeypatch):
    scores = iter([0.5, 0.7, 0.6])
    monkeypatch.setattr(Validation, "run", lambda *_: ({"label_dice": next(scores)}, Figure()))
    train(a_cohort.folder, tmp_path, tiny("steps: 3", "validate_every: 1"), device="cpu")
    assert [load_weights(tmp_path / f"{name}.safetensors").step for name in ("best", "weights")] == [2, 3]


def test_a_lost_prepared_scan_stops_training_in_one_line(a_cohort, tiny, tmp_path):
    data = shutil.copytree(a_cohort.folder, tmp_path / "data", ignore=shutil.ignore_patterns("*.npz"))
    with pytest.raises(InputError, match=r"^The prepared scan .* run cictm prepare again\.$"):
        train(data, tmp_path / "run", tiny(), device="cpu")


def test_a_gpu_too_small_for_the_last_steps_is_refused_before_the_first(a_cohort, tiny, tmp_path, monkeypatch):
    def exhaust(_way):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(RegistrationModule, "on_gpu", True)
    monkeypatch.setitem(losses.TERMS, "similarity", exhaust)
    with pytest.raises(RunError, match="too little memory"):
        train(a_cohort.folder, tmp_path, tiny(), device="cpu")
    assert read_state(tmp_path) is None


def test_trying_the_last_step_first_changes_no_weight(a_cohort, a_run, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(RegistrationModule, "on_gpu", True)
    train(a_cohort.folder, tmp_path, tiny(), device="cpu")
    torch.testing.assert_close(tensors(tmp_path), tensors(a_run), rtol=0, atol=0)


def test_a_gpu_is_fed_in_order_without_shared_memory_or_processes_that_sigterm_would_kill(a_cohort, tiny, monkeypatch):
    config = read_config(tiny())
    files = [scan_file(a_cohort.folder, each.key) for each in a_cohort.part("train")]
    pairs = Pairs(files, scan_file(a_cohort.folder, TEMPLATE_KEY), config)
    module = RegistrationModule(SwinUNet(config.sizes), pairs, config, Limits(9, None), State({}, "", 3, None, pairs=6))
    monkeypatch.setattr(RegistrationModule, "device", torch.device("cuda"))
    monkeypatch.setattr(RegistrationModule, "trainer", SimpleNamespace(world_size=2))
    monkeypatch.setattr(RegistrationModule, "global_rank", 1)
    children = multiprocessing.active_children()
    for number, pair in zip((7, 9, 11, 13, 15), module.train_dataloader(), strict=False):
        assert pair.seed == pairs[number].seed
        assert not pair.fixed.levels[4].data.is_shared()
        assert multiprocessing.active_children() == children
