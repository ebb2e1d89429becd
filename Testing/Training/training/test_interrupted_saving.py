"""How prepare, train and evaluate save: stopped or killed at every step, and with files open in other programs."""

import csv
import os
from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure

from cictm import InputError
from cictm.networks.weights import load_weights
from cictm_training import train
from cictm_training.data.prepared_cohort import LIST, Prepared, Record
from cictm_training.evaluation import report
from cictm_training.training.callbacks import Validation
from cictm_training.training.state import read_state
from interrupting import check_saving, held_open, left_by_kills, restore

SAVED = ("checkpoint.ckpt", "weights.safetensors", "best.safetensors", "validation.csv")


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)


@pytest.fixture
def run(a_cohort, tiny, tmp_path, monkeypatch):
    """Call it to train up to a step. The label Dice is best at step 2."""
    config = tiny("validate_every: 1", "teacher_share: 0")
    scores = {1: 0.5, 2: 0.7, 3: 0.6}

    def run(steps):
        state = read_state(tmp_path)
        coming = iter(list(scores.values())[state.step if state else 0 :])
        monkeypatch.setattr(Validation, "run", lambda *_: ({"label_dice": next(coming)}, Figure((0.1, 0.1))))
        train(a_cohort.folder, tmp_path, config, max_steps=steps, device="cpu")

    return run


def steps_in(folder):
    """The step that each of the `SAVED` files has reached."""
    *_, last = csv.DictReader((folder / "validation.csv").read_text().splitlines())
    return [read_state(folder).step, *(load_weights(folder / name).step for name in SAVED[1:3]), int(last["step"])]


def test_prepare(tmp_path):
    def save(version):
        records = [Record(f"{version}.nii", "", "", "", None, "", False)]
        Prepared(tmp_path, records, {}, {}).write(lambda path: path.write_bytes(bytes([version])))

    check_saving(tmp_path, LIST, save)


def test_evaluate(tmp_path):
    def save(version):
        document = {"seconds": {}, "cautions": [], "scores": {}, "hardware": "", "methods": str(version)}
        picture = SimpleNamespace(savefig=lambda path, **_: path.write_bytes(bytes([version])))
        report.write(tmp_path, document, [{"seconds": version}], {report.CASE_FIGURE: picture})

    check_saving(tmp_path, report.DOCUMENT, save)


def test_a_curve_that_is_open_in_excel_does_not_end_the_training(run, tmp_path, caplog):
    run(1)
    with held_open(tmp_path / "validation.csv"):
        run(3)
    assert steps_in(tmp_path) == [3, 3, 2, 1]
    assert caplog.text.count("validation.csv' is open") == 1
    run(3)
    assert steps_in(tmp_path) == [3, 3, 2, 3]


@pytest.mark.parametrize("name", SAVED[:3])
def test_open_weights_or_an_open_checkpoint_end_no_training_but_are_named_at_its_end(run, tmp_path, name):
    run(1)
    with held_open(tmp_path / name), pytest.raises(InputError, match=f"{name}' cannot be replaced"):
        run(3)
    assert steps_in(tmp_path) == [1 if each == name else step for each, step in zip(SAVED, [3, 3, 2, 3], strict=True)]
    run(3)
    assert steps_in(tmp_path) == [3, 3, 2, 3]


def test_a_training_that_is_killed_at_any_step_of_saving_goes_on_to_the_same_files(run, tmp_path):
    run(1)
    states = left_by_kills(tmp_path, lambda: run(2))
    # Of the states that differ only in unfinished files, the last has the most of them.
    distinct = {tuple(map(state.get, (*SAVED, ".cictm-best"))): state for state in states}
    assert len(distinct) > len(SAVED)
    for state in distinct.values():
        restore(tmp_path, state)
        run(2)
        assert steps_in(tmp_path) == [2, 2, 2, 2]
        assert {path.name for path in tmp_path.iterdir()} == {*SAVED, "tensorboard"}
