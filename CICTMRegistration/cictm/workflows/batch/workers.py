"""Running one task per scan on dask workers, so that a bad scan or a dead worker costs only that scan."""

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import BufferingHandler
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import Any, NamedTuple

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError, get_address_host

from cictm.errors import InputError, RunError
from cictm.runtime import threads as thread_owner
from cictm.runtime.devices import as_local_rank
from cictm.runtime.log import logging_to
from cictm.runtime.progress import CountCallback
from cictm.workflows.batch.capacity import WorkerAllocation
from cictm.workflows.batch.tasks import Item, Outcome, TaskFailure, attempt

_CONNECT_SECONDS = 20
_POLL_SECONDS = 5
_MINUTES_WITHOUT_WORKERS = 15
_ONE_TASK_AT_A_TIME = threading.Lock()  # the thread count belongs to the process
_LOCAL = {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
_log = logging.getLogger("cictm")


class _Reply(NamedTuple):
    """What a task made of its item, and the level and text of each line that it logged."""

    outcome: Any
    logged: list[tuple[int, str]]


class Workers:
    """The dask workers that run a study's tasks. `worker_pool` gives them."""

    def __init__(self, client: Client, threads: int | None) -> None:
        self._client = client
        self._threads = threads
        self._ranks: dict[str, int] = {}
        self._said: set[str] = set()

    def each(
        self, task: Callable[[Item], Outcome], items: Sequence[Item], progress: CountCallback | None = None
    ) -> Iterator[tuple[int, Outcome | TaskFailure]]:
        """Each item's index and what `task` made of it, as they finish. Both are pickled, so paths must be absolute.

        A `RunError` or an `OSError` in a task ends the run. Any other error is a `TaskFailure`. `progress` is called at
        the start and after each item. What tasks log is logged here too: every traceback, and each other line once.
        """
        progress = progress or (lambda done, total: None)
        progress(0, len(items))
        for done, finished in enumerate(self._run_with_retries(task, items), start=1):
            yield finished
            progress(done, len(items))

    def _run_with_retries(self, task: Callable[[Item], Any], items: Sequence[Item]) -> Iterator[tuple[int, Any]]:
        suspects = []
        for index, outcome in self._run(task, dict(enumerate(items))):
            if isinstance(outcome, KilledWorker):
                suspects.append(index)
            else:
                yield index, outcome
        for index in suspects:  # alone, since a neighbour may have killed the worker or taken the memory
            ((_, outcome),) = self._run(task, {index: items[index]})
            died = TaskFailure("The worker died on this scan each time, perhaps for lack of memory.")
            yield index, died if isinstance(outcome, KilledWorker) else outcome

    def _run(self, task: Callable[[Item], Any], items: dict[int, Item]) -> Iterator[tuple[int, Any]]:
        """Run the items, handing out few at a time so that outcomes cannot pile up on the workers."""
        waiting = deque(items)
        running: dict[Future, int] = {}
        finished = SimpleQueue[Future]()
        staffed = time.monotonic()
        try:
            while waiting or running:
                threads_by_address = self._client.nthreads()
                self._ranks = _local_ranks(threads_by_address, self._ranks)
                if slots := sum(threads_by_address.values()):
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > 60 * _MINUTES_WITHOUT_WORKERS:
                    raise RunError(f"There has been no worker for {_MINUTES_WITHOUT_WORKERS} minutes.")
                while waiting and len(running) < 2 * max(slots, 1):
                    index = waiting.popleft()
                    future = self._client.submit(_Job(task, items[index], self._threads, self._ranks), pure=False)
                    running[future] = index
                    future.add_done_callback(finished.put)
                with suppress(Empty):
                    future = finished.get(timeout=_POLL_SECONDS)
                    reply = _reply_of(future)
                    self._relay(reply.logged)
                    yield running.pop(future), reply.outcome
        except (CancelledError, CommClosedError, ClosedClientError):
            raise RunError("The scheduler was lost. Give the same command again to go on.") from None

    def _relay(self, logged: list[tuple[int, str]]) -> None:
        for level, text in logged:
            if level == logging.DEBUG or text not in self._said:
                _log.log(level, text)
            self._said.add(text)


def _local_ranks(addresses: Collection[str], earlier: Mapping[str, int]) -> dict[str, int]:
    """Number the workers of each machine from 0. Each keeps its `earlier` number, and so its GPU."""
    ranks = {address: rank for address, rank in earlier.items() if address in addresses}
    for address in sorted(set(addresses) - set(ranks)):
        host = get_address_host(address)
        taken = {rank for other, rank in ranks.items() if get_address_host(other) == host}
        ranks[address] = min(set(range(len(taken) + 1)) - taken)
    return ranks


def _reply_of(future: Future) -> _Reply:
    try:
        return future.result()
    except KilledWorker as death:
        return _Reply(death, [])
    except RunError:
        raise
    except (ImportError, RuntimeError) as error:  # the task itself lets none through, so it could not be unpickled
        raise RunError("The scheduler or a worker lacks this version of CICTM; install it there.") from error
    finally:
        future.release()


class _Job:
    """One task as a worker runs it. dask would search a tuple or a partial for its keys, and log their content."""

    def __init__(self, task: Callable[[Any], Any], item: Any, threads: int | None, ranks: Mapping[str, int]) -> None:
        self._task = task
        self._item = item
        self._threads = threads
        self._ranks = ranks

    def __call__(self) -> _Reply:
        worker = get_worker()
        rank = self._ranks.get(worker.address, os.getpid())  # one that has only just joined takes any card
        recorder = BufferingHandler(sys.maxsize)
        with (
            _ONE_TASK_AT_A_TIME,
            thread_owner.limited_to(self._threads or worker.state.nthreads),
            as_local_rank(rank),
            logging_to(recorder, logging.DEBUG),
        ):
            outcome = attempt(self._task, self._item)
        return _Reply(outcome, [(record.levelno, record.getMessage()) for record in recorder.buffer])


@contextmanager
def worker_pool(scheduler: str | None, allocation: WorkerAllocation) -> Iterator[Workers]:
    """The workers of a running `scheduler`, or else an `allocation` of local ones, until the block ends."""
    with ExitStack() as stack:
        address: Any = scheduler
        if not scheduler:
            _log.info(f"Workers: {allocation.workers}. Cores for each: {allocation.threads}.")
            address = stack.enter_context(_local_cluster(allocation))
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError):
            raise InputError(f"No dask scheduler answers at {scheduler!r}.") from None
        if not client.nthreads():
            _log.info("Waiting for workers to join the scheduler.")
        yield Workers(client, None if scheduler else allocation.threads)


@contextmanager
def _local_cluster(allocation: WorkerAllocation) -> Iterator[LocalCluster]:
    """A cluster on the loopback address, with keys of its own so that no other user can have it run their code."""
    libraries = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), allocation.threads)
    # Each scan reuses the memory of the last. dask's own choice returns it at once, and pays in page faults.
    memory = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**29}
    with _hidden_from_workers(), dask.config.set(_LOCAL | {"distributed.nanny.pre-spawn-environ": libraries | memory}):
        try:
            cluster = LocalCluster(
                n_workers=allocation.workers,
                threads_per_worker=1,
                memory_limit=0,  # a worker that dask has paused would wait for ever
                host="127.0.0.1",
                security=True,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            )
        except (AssertionError, RuntimeError) as error:  # the first is what dask makes of Ctrl+C
            raise RunError("The workers were stopped, or could not be started.") from error
        with cluster:
            yield cluster


@contextmanager
def _hidden_from_workers() -> Iterator[None]:
    """Hide the caller's script, which a new process would run again, and undo dask's changes to the environment."""
    main = sys.modules["__main__"]
    environment = dict(os.environ)
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
