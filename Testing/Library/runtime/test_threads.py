"""The option `threads`."""

import os

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import cictm
from cictm import InputError
from cictm.runtime import threads
from cictm.workflows.batch import capacity

NONSENSE = [0, -2, 2.5, "2", True, 10**6]


def counts():
    return threads.count(), torch.get_num_threads(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()


@pytest.mark.parametrize(("given", "expected"), [(-1, 3), (5, 5), (np.int64(2), 2)])
def test_minus_one_is_every_core_that_the_process_may_use(monkeypatch, given, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _process: {0, 4, 5}, raising=False)
    before = counts()
    with threads.limited_to(given):
        assert counts() == (expected,) * 3
    assert counts() == before


@pytest.mark.parametrize("given", NONSENSE)
def test_nonsense_is_refused_and_changes_no_count(given):
    before = counts()
    with pytest.raises(InputError, match="number of threads"), threads.limited_to(given):
        pass
    assert counts() == before


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("register", ["a.nii", "b.nii"]),
        ("change", ["a.nii", "b.nii"]),
        ("apply", ["result", "a.nii", "b.nii"]),
        ("inspect", ["a.tfm", "a.nii"]),
        ("cohort", ["scans.csv", "mni152", "study"]),
        ("template", ["scans.csv", "average"]),
        ("change_per_year", ["scans.csv", "changes"]),
        ("morphometry", ["study", "effects"]),
    ],
)
def test_a_function_takes_minus_one_and_refuses_nonsense_before_reading(tmp_path, monkeypatch, function, arguments):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="number of threads"):
        getattr(cictm, function)(*arguments, threads=-7)
    with pytest.raises(InputError, match=f"{arguments[0]}'|{arguments[1]}'"):
        getattr(cictm, function)(*arguments, threads=-1)


def test_a_study_spreads_minus_one_over_its_workers(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _process: set(range(6)), raising=False)
    monkeypatch.setattr(capacity, "_granted_cores", lambda: 8)
    monkeypatch.setattr(capacity, "_granted_memory", lambda: 10**12)
    assert capacity.allocate_workers(3, [], -1, "cpu") == capacity.WorkerAllocation(workers=3, threads=2)
