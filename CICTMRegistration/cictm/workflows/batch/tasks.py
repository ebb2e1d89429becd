"""One task per scan, where a bad scan costs only itself; and running tasks on threads. This needs no dask."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple, TypeVar

from cictm.errors import RunError, why_scan_failed
from cictm.qc.schema import Verdict
from cictm.runtime import threads as thread_owner
from cictm.runtime.progress import CountCallback

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Status = Verdict | Literal["error", "pending"]  # of a row of a table, which may have no result


class TaskFailure(NamedTuple):
    """Why a scan has no result, in one line."""

    reason: str


def attempt(task: Callable[[Item], Outcome], item: Item) -> Outcome | TaskFailure:
    """A task's outcome, or why it failed. A `RunError` or an `OSError`, as from a full disk, ends the run."""
    try:
        return task(item)
    except (RunError, OSError):
        raise
    except Exception as error:  # whatever one odd scan provokes must not cost the hours that the others take
        return TaskFailure(why_scan_failed(error))


def map_in_threads(
    task: Callable[[Item], Outcome], items: Sequence[Item], progress: CountCallback | None, at_most: int | None = None
) -> list[Outcome]:
    """Each item's outcome, in their order. A task gets one thread, so their number does not change the rounding."""
    outcomes = []
    pool = ThreadPoolExecutor(min(thread_owner.count(), at_most or thread_owner.count()))
    with thread_owner.limited_to(1):
        try:
            for outcome in pool.map(task, items):
                outcomes.append(outcome)
                if progress:
                    progress(len(outcomes), len(items))
        finally:
            pool.shutdown(cancel_futures=True)
    return outcomes
