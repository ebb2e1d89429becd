"""The one owner of thread counts: for the CPU kernels, torch and ITK.

The kernels release the GIL and run on an ordinary thread pool. Unlike numba's own pools, it may be
used from several threads at once and leaves torch's thread count alone.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import SimpleITK as sitk
import torch

from cictm.options import thread_count

T = TypeVar("T")

_count = torch.get_num_threads()  # torch honours CPU affinity and OMP_NUM_THREADS


@cache
def _slab_pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix=f"cictm-{process}")


def count() -> int:
    """How many threads CICTM uses at present."""
    return _count


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """Use `threads` threads inside the block, then restore the caller's counts.

    -1 is every core, and None as many as torch uses. Anything else that is no count raises `InputError`.
    """
    wanted = thread_count(threads) or torch.get_num_threads()
    before = _count, torch.get_num_threads(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    try:
        _set_counts(wanted, wanted, wanted)
        yield
    finally:
        _set_counts(*before)


def _set_counts(for_kernels: int, for_torch: int, for_itk: int) -> None:
    global _count
    _count = for_kernels
    torch.set_num_threads(for_torch)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(for_itk)


def over_slabs(kernel: Callable[..., None], slices: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on one run of the `slices` per thread."""
    threads = _count
    parts = max(1, min(threads, slices // 8))
    first, *others = pairwise(slices * part // parts for part in range(parts + 1))
    running = [_slab_pool(os.getpid(), threads).submit(kernel, *slab, *arguments) for slab in others]
    try:
        kernel(*first, *arguments)
    finally:
        wait(running)
    for slab in running:
        slab.result()


def in_parallel(*jobs: Callable[[], T]) -> list[T]:
    """Run independent jobs at once, for work such as gzip or N4 that does not fill the cores by itself."""
    with ThreadPoolExecutor(_count) as pool:
        return list(pool.map(lambda job: job(), jobs))
