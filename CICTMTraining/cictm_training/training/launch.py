"""Where this process stands among those of a run, and what it computes on."""

import os
from dataclasses import dataclass

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from cictm.errors import InputError
from cictm.options import thread_count
from cictm.runtime.devices import as_local_rank, choose_device


@dataclass(frozen=True)
class Launch:
    """One process's part in a run, which may be distributed."""

    environment: ClusterEnvironment
    processes: int
    nodes: int
    device: torch.device
    gpu_bytes: int  # of the smallest GPU that the run uses on this machine, or 0 on the CPU
    threads: int  # of this process
    is_first: bool  # only that one writes
    hardware: str  # of the whole run, in words


def plan(device: str, processes: int, nodes: int, threads: int | None) -> Launch:
    """Check the options against what srun or torchrun has started. Without those, Lightning starts the processes."""
    environment = _environment(processes, nodes)
    is_own = isinstance(environment, LightningEnvironment)
    if (cores := thread_count(threads)) is not None:
        own_threads = max(cores // processes, 1)
    else:
        own_threads = max(torch.get_num_threads() // (processes if is_own else 1), 1)
    processor, name = _own_device(device, environment.local_rank(), processes)
    if processor.type == "cuda":
        gpu_bytes = min(torch.cuda.get_device_properties(card).total_memory for card in range(processes))
        unit = f"{name} GPU"
    else:
        gpu_bytes = 0
        unit = f"{own_threads}-thread CPU process"
    rank = environment.local_rank() if is_own else environment.global_rank()
    return Launch(
        environment=environment,
        processes=processes,
        nodes=nodes,
        device=processor,
        gpu_bytes=gpu_bytes,
        threads=own_threads,
        is_first=rank == 0 or processes * nodes == 1,
        hardware=f"{nodes * processes} × {unit}",
    )


def _own_device(wanted: str, local_rank: int, processes: int) -> tuple[torch.device, str]:
    """The device of one of a machine's `processes`, and a note on it. Either each has a GPU of its own, or none has."""
    card = local_rank % processes
    processor, note = _device_of(card, wanted)
    if processor.type == "cuda":
        if processes > (cards := torch.cuda.device_count()):
            raise InputError(f"{processes} processes need as many GPUs in view, but there are {cards}.")
    elif any(_device_of(other, wanted)[0].type == "cuda" for other in range(processes) if other != card):
        raise InputError(
            f"GPU {card} cannot be used, although another can: {note}. "
            "Name those that work in CUDA_VISIBLE_DEVICES, or choose the device cpu."
        )
    return processor, note


def _device_of(local_rank: int, wanted: str) -> tuple[torch.device, str]:
    with as_local_rank(local_rank):
        return choose_device(wanted)


def _environment(processes: int, nodes: int) -> ClusterEnvironment:
    """Who started the processes. Lightning's own guess takes a plain command in an sbatch script for one of many."""
    by_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    if not (by_srun or TorchElasticEnvironment.detect()):
        if nodes > 1:
            raise InputError("Training on several machines must be started by srun or torchrun.")
        return LightningEnvironment()
    try:
        environment = TorchElasticEnvironment() if TorchElasticEnvironment.detect() else SLURMEnvironment(False)
        environment.validate_settings(processes, nodes)
        if environment.world_size() == processes * nodes:
            return environment
    except (ValueError, RuntimeError):
        pass
    raise InputError(
        f"--processes {processes} and --nodes {nodes} do not match the tasks that were started. "
        "Under SLURM they must equal --ntasks-per-node and --nodes."
    )
