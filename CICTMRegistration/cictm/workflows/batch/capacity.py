"""What this job may use, and how many workers fit into that."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import dask.system
import distributed.system
import numpy as np
import psutil
import torch

from cictm.errors import InputError
from cictm.geometry.grid import Grid
from cictm.io.images import read_grid
from cictm.io.scan_table.record import ScanRecord
from cictm.options import thread_count
from cictm.runtime.devices import choose_device

# The cores that SLURM, PBS, Grid Engine and LSF have granted. Not every cluster enforces them.
_GRANTED_CORES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")
_BYTES_PER_WORKER = 2.2e9
_BYTES_PER_VOXEL = 32
_MOST_WORKERS_PER_GPU = 4  # reading, masking and writing keep a GPU waiting
_GPU_BYTES_PER_WORKER = 3e9  # about 2e9 of tensors while inverting; the rest is for CUDA itself and torch's cache
_SAMPLED = 16


class WorkerAllocation(NamedTuple):
    """How a job's cores are used: by `workers` processes of `threads` threads each."""

    workers: int
    threads: int


def sample_grids(entries: Sequence[ScanRecord]) -> list[Grid]:
    """The grids of a few images from all parts of a list, by which to foresee memory and disk."""
    grids = []
    for image in filter(None, (entry.image for entry in entries[:: 1 + len(entries) // _SAMPLED])):
        with suppress(Exception):  # its worker will name the fault
            grids.append(read_grid(image, "scan"))
    return grids


def allocate_workers(
    tasks: int, grids: Iterable[Grid], threads: int | None, device: str, scheduler: str | None = None
) -> WorkerAllocation:
    """Allocate a worker per core, if there are as many `tasks` and memory allows for scans on such `grids`.

    With fewer workers, each gets several cores. `threads` limits the cores in all. A `scheduler` needs no GPU here.
    """
    cores = min(thread_count(threads) or torch.get_num_threads(), _granted_cores())
    each = _BYTES_PER_WORKER + _BYTES_PER_VOXEL * max((np.prod(grid.shape) for grid in grids), default=0)
    most = [cores, tasks, int(_granted_memory() // each)]
    if not scheduler and choose_device(device)[0].type == "cuda":
        most.append(_workers_on_gpus())
    workers = max(min(most), 1)
    return WorkerAllocation(workers, cores // workers)


def _workers_on_gpus() -> int:
    """How many workers the GPUs can serve. They are dealt out evenly, so the smallest card decides."""
    cards = torch.cuda.device_count()
    smallest = min(torch.cuda.get_device_properties(card).total_memory for card in range(cards))
    fitting = int(smallest // _GPU_BYTES_PER_WORKER)
    return cards * min(max(fitting, 1), _MOST_WORKERS_PER_GPU)


def _granted_cores() -> int:
    """The cores that the cluster, the affinity and the container's quota allow."""
    return min([dask.system.cpu_count(), *filter(None, map(_number_in, _GRANTED_CORES))])


def _granted_memory() -> int:
    """The bytes that are free, and that SLURM and the container allow."""
    megabytes = _number_in("SLURM_MEM_PER_NODE") or _number_in("SLURM_MEM_PER_CPU") * _granted_cores()
    return min(filter(None, (megabytes * 2**20, distributed.system.memory_limit(), psutil.virtual_memory().available)))


def _number_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def check_disk(folder: Path, needed: float, remedy: str) -> str:
    """Refuse to start what would not fit into a folder. Otherwise words for the `needed` bytes and the free ones."""
    free = psutil.disk_usage(str(next(path for path in (folder, *folder.absolute().parents) if path.exists()))).free
    words = f"The new results need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
    if needed > free:
        raise InputError(f"{words}; {remedy}.")
    return f"{words}."
