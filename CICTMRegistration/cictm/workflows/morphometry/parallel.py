"""Many small jobs at once, with a thread each."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from cictm.runtime import threads as thread_owner

T = TypeVar("T")
Done = Callable[[int], None]  # how many jobs have ended


def for_each(job: Callable[[T], None], items: Sequence[T], done: Done) -> None:
    """As no job is split between threads, their number does not even change the rounding."""
    pool = ThreadPoolExecutor(thread_owner.count())
    with thread_owner.limited_to(1), threadpool_limits(1, user_api="blas"):
        try:
            done(0)
            for count, _ in enumerate(pool.map(job, items), start=1):
                done(count)
        finally:
            pool.shutdown(cancel_futures=True)
