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
from typing import Any, NamedTuple, TypeVar

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError, get_address_host

from cictm.errors import InputError, RunError, why_scan_failed
from cictm.runtime import threads as thread_owner
from cictm.runtime.devices import as_local_rank
from cictm.runtime.log import logging_to
from cictm.workflows.batch.capacity import WorkerAllocation

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_CONNECT_SECONDS, _POLL_SECONDS, _MINUTES_WITHOUT_WORKERS = 20, 5, 15
_ONE_TASK_AT_A_TIME = threading.Lock()  # the thread count belongs to the process
_LOCAL = {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
_log = logging.getLogger("cictm")


class TaskFailure(NamedTuple):
    """Why a scan has no result, in one line."""

    reason: str


class _Reply(NamedTuple):
    """What a task made of its item, and the level and text of each line that it logged."""

    outcome: Any
    logged: list[tuple[int, str]]


class Workers:
    """Get one from `worker_pool`."""

    def __init__(self, client: Client, threads: int | None) -> None:
        self._client, self._threads = client, threads
        self._ranks: dict[str, int] = {}
        self._said: set[str] = set()

    def each(
        self, task: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> Iterator[tuple[int, Outcome | TaskFailure]]:
        """Each item's index and what `task` made of it, as they finish. Both are pickled, so paths must be absolute.

        A `RunError` or an `OSError` in a task, as from a full disk, ends the run. Any other error is a `TaskFailure`.
        What tasks log is logged here too: every traceback, and each other line once.
        """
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
        """Few tasks are handed out at a time, so that outcomes cannot pile up on the workers."""
        waiting, running, finished = deque(items), dict[Future, int](), SimpleQueue[Future]()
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
                    future = self._client.submit(_Attempt(task, items[index], self._threads, self._ranks), pure=False)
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


class _Attempt:
    """Not a tuple or a partial, whose content dask would search for its own keys, and write into its logs."""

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
            try:
                outcome = self._task(self._item)
            except (RunError, OSError):
                raise
            except Exception as error:  # whatever one odd scan provokes must not cost the hours that the others take
                outcome = TaskFailure(why_scan_failed(error))
        return _Reply(outcome, [(record.levelno, record.getMessage()) for record in recorder.buffer])


@contextmanager
def worker_pool(scheduler: str | None, crew: WorkerAllocation) -> Iterator[Workers]:
    """The workers of a running `scheduler`, or else a `crew` of new ones on this machine, until the block ends."""
    with ExitStack() as stack:
        address: Any = scheduler
        if not scheduler:
            _log.info(f"Workers: {crew.workers}. Cores for each: {crew.threads}.")
            address = stack.enter_context(_local_cluster(crew))
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError):
            raise InputError(f"No dask scheduler answers at {scheduler!r}.") from None
        if not client.nthreads():
            _log.info("Waiting for workers to join the scheduler.")
        yield Workers(client, None if scheduler else crew.threads)


@contextmanager
def _local_cluster(crew: WorkerAllocation) -> Iterator[LocalCluster]:
    """On the loopback address, and with keys of its own, or any user of this machine could have it run their code."""
    libraries = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), crew.threads)
    # Each scan reuses the memory of the last. dask's own choice returns it at once, and pays in page faults.
    memory = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**29}
    with _hidden_from_workers(), dask.config.set(_LOCAL | {"distributed.nanny.pre-spawn-environ": libraries | memory}):
        try:
            cluster = LocalCluster(
                n_workers=crew.workers,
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
    """A new process would run the caller's script again. And dask leaves its workers' environment in the caller's."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
