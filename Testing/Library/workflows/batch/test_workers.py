"""Sizing the workers, what one task's fault costs, and the time left."""

import logging
import os
import socket
from types import SimpleNamespace

import dask.system
import numpy as np
import psutil
import pytest
import torch
from distributed import Client, LocalCluster, get_worker

from cictm import InputError
from cictm.errors import RunError
from cictm.geometry.grid import Grid
from cictm.runtime import devices
from cictm.runtime.progress import TimeLeft
from cictm.workflows.batch import capacity, workers
from cictm.workflows.batch.capacity import WorkerAllocation
from cictm.workflows.batch.tasks import TaskFailure
from cictm.workflows.batch.workers import worker_pool
from pretend_cuda import OLD_DRIVER, pretend_cuda


@pytest.mark.parametrize(
    ("tasks", "side", "threads", "granted", "allocation"),
    [
        (100, 200, None, {}, (16, 1)),
        (4, 200, None, {}, (4, 4)),
        (100, 200, 6, {}, (6, 1)),
        (100, 200, 12, {"SLURM_CPUS_PER_TASK": "3"}, (3, 1)),
        (100, 200, None, {"SLURM_CPUS_PER_TASK": "8", "SLURM_MEM_PER_NODE": "5500"}, (2, 4)),
        (100, 200, None, {"SLURM_CPUS_PER_TASK": "8", "SLURM_MEM_PER_CPU": "100"}, (1, 8)),
        (100, 900, None, {}, (2, 8)),
    ],
)
@pytest.mark.usefixtures("a_large_machine")
def test_the_workers_fit_the_job(monkeypatch, tasks, side, threads, granted, allocation):
    monkeypatch.setattr(os, "environ", granted)
    assert capacity.allocate_workers(tasks, [Grid((side,) * 3, np.eye(4))], threads, "cpu") == allocation


@pytest.fixture
def a_large_machine(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(dask.system, "cpu_count", lambda: 32)
    monkeypatch.setattr(capacity.distributed.system, "memory_limit", lambda: 64e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=60e9))


@pytest.mark.parametrize(("gigabytes", "count"), [([2], 1), ([4], 1), ([8], 2), ([80], 4), ([24, 24], 8), ([24, 4], 2)])
@pytest.mark.usefixtures("a_large_machine")
def test_the_workers_fit_the_memory_of_the_cards(monkeypatch, gigabytes, count):
    pretend_cuda(monkeypatch, gigabytes)
    assert capacity.allocate_workers(100, [], None, "auto").workers == count


@pytest.fixture(scope="module")
def workers_in_this_process():
    """Its address. They see what a test has patched. The second is named as a cluster's own scripts name them."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    options["memory_limit"] = 0  # or they would pause for ever on what earlier tests left in this process
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster:
        cluster.worker_spec.update({0: cluster.new_spec, "SLURMCluster-1": cluster.new_spec})
        cluster.scale(2)
        cluster.wait_for_workers(2)
        yield cluster.scheduler_address


@pytest.mark.parametrize("wanted", ["cpu", "auto"])
def test_two_cards_with_an_old_driver_cost_no_scan(workers_in_this_process, monkeypatch, wanted):
    pretend_cuda(monkeypatch, [8, 8], driver_error=OLD_DRIVER)
    with worker_pool(workers_in_this_process, WorkerAllocation(1, 1)) as pool:
        outcomes = dict(pool.each(lambda _: devices.choose_device(wanted)[0].type, range(4)))
    assert list(outcomes.values()) == ["cpu"] * 4


def test_a_schedulers_workers_each_keep_a_card_of_their_own(workers_in_this_process, monkeypatch):
    pretend_cuda(monkeypatch, [8, 8])
    with worker_pool(workers_in_this_process, WorkerAllocation(1, 1)) as pool:
        used = dict(pool.each(lambda _: (get_worker().address, devices.choose_device("auto")[1]), range(12)))
    assert sorted(card for _address, card in set(used.values())) == ["Card 0", "Card 1"]


def test_workers_are_numbered_on_each_machine_and_a_new_one_fills_the_gap():
    earlier = {"tcp://a:5": 0, "tcp://a:6": 1}
    ranks = workers._local_ranks(["tcp://a:6", "tcp://a:7", "tcp://a:8", "tcp://b:5"], earlier)
    assert ranks == {"tcp://a:6": 1, "tcp://a:7": 0, "tcp://a:8": 2, "tcp://b:5": 0}


def test_a_workers_traceback_reaches_the_callers_log_without_its_message(a_scheduler, caplog):
    def reads_a_header(name):
        raise KeyError(name)

    with caplog.at_level(logging.DEBUG, "cictm"), worker_pool(a_scheduler, WorkerAllocation(1, 1)) as pool:
        ((_, problem),) = pool.each(reads_a_header, ["Doe^Jane"])
    assert "in reads_a_header" in caplog.text
    assert "KeyError" in problem.reason
    assert "Doe" not in caplog.text + problem.reason


def test_a_study_says_once_that_its_workers_fell_back_to_the_cpu(a_scheduler, caplog):
    def too_large(device):
        if device.type != "cpu":
            raise torch.cuda.OutOfMemoryError

    with worker_pool(a_scheduler, WorkerAllocation(1, 1)) as pool:
        list(pool.each(lambda _: devices.on_device_or_cpu(too_large, torch.device("meta"), "a card"), range(3)))
    assert caplog.messages.count("Falling back to the CPU: the GPU ran out of memory.") == 1


def test_a_task_that_raises_or_kills_its_worker_costs_only_itself():
    def task(number):
        if number == 1:
            os._exit(1)
        if number == 2:
            raise InputError("Refused.")
        return 12 // (number - 3)

    environment = dict(os.environ)
    with worker_pool(None, WorkerAllocation(1, 1)) as pool:
        outcomes = dict(pool.each(task, range(5)))
        with pytest.raises(OSError, match=r"Timed out|closed"):  # a client without the run's key
            Client(pool._client.scheduler.address.replace("tls", "tcp"), timeout=0.5, set_as_default=False)
    assert [outcomes[0], outcomes[4]] == [-4, 12]
    assert outcomes[2] == TaskFailure("Refused.")
    assert "worker died" in outcomes[1].reason
    assert "ZeroDivisionError" in outcomes[3].reason
    assert os.environ == environment


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), RunError("Another version.")])
def test_a_fault_that_is_not_the_scans_ends_the_run(a_scheduler, error):
    def task(_):
        raise error

    with worker_pool(a_scheduler, WorkerAllocation(1, 1)) as pool, pytest.raises(type(error), match=error.args[-1]):
        list(pool.each(task, [0]))


def test_an_address_without_a_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="No dask scheduler answers"), worker_pool(address, WorkerAllocation(1, 1)):
            pass


def test_a_scheduler_without_workers_is_not_waited_on_for_ever(monkeypatch):
    monkeypatch.setattr(workers, "_MINUTES_WITHOUT_WORKERS", 0)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        worker_pool(cluster.scheduler_address, WorkerAllocation(1, 1)) as pool,
        pytest.raises(RunError, match="no worker"),
    ):
        list(pool.each(abs, [0]))


def test_the_time_left_forgets_how_quickly_finished_work_passed():
    times = iter([*np.linspace(0, 1, 501), *(1 + 12 * np.arange(1, 11))])
    left = TimeLeft(lambda: next(times))
    words = [left(done, 560) for done in range(511)]
    assert (words[0], words[-1]) == ("", "about 10 min left")
