"""`cictm train`: start or resume a run in a folder."""

import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from cictm import resources
from cictm.errors import InputError, RunError
from cictm.io import output_dir
from cictm.io.paths import as_path
from cictm.networks.swin_unet import SwinUNet
from cictm.networks.weights import Weights, load_weights
from cictm.options import Device
from cictm.runtime import threads as thread_owner
from cictm_training.data.prepared_cohort import TEMPLATE_KEY, Prepared, scan_file
from cictm_training.training import state as saved
from cictm_training.training.callbacks import CheckpointAndValidate, Validation
from cictm_training.training.config import MODELS, Config, read_config
from cictm_training.training.launch import Launch, plan
from cictm_training.training.module import RegistrationModule
from cictm_training.training.pairs import Pairs
from cictm_training.training.state import CHECKPOINT, WEIGHTS, Checkpoints, Limits, State

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

_OTHER_FILES = (WEIGHTS, saved.BEST, saved.CURVE)
# A step of the paper's network holds up to 13.8 GB of tensors in float32, and 4.8 GB with gradient checkpointing.
# These cards leave room for the optimiser, CUDA itself and torch's cache.
_GPU_BYTES_WITHOUT_CHECKPOINTING = 20e9
_GPU_BYTES_FOR_PAPERS_NETWORK = 7e9


def train(
    data: PathLike,
    output: PathLike,
    config: PathLike | None = None,
    *,
    start: PathLike | None = None,
    max_steps: int | None = None,
    max_minutes: float | None = None,
    device: Device = "auto",
    processes: int = 1,
    nodes: int = 1,
    threads: int | None = None,
) -> Path:
    """Train a network, or go on with the run that is in `output`. Gives the path of its weights.

    Args:
        data: The folder that `prepare` wrote.
        output: The folder for the weights, the checkpoint and the logs.
        config: A bundled configuration's name or a YAML file. By default the run's own, or one that fits the device.
        start: Weights to fine-tune, or "bundled".
        max_steps: The steps of the whole run, instead of the configuration's.
        max_minutes: The time of the whole run, if that ends first.
        device: "auto" takes CUDA GPUs if one works, and otherwise the CPU.
        processes: GPUs or CPU processes on each machine. Lightning starts the others by running this program again.
        nodes: Machines, in a job that SLURM or torchrun has started.
        threads: CPU threads on each machine, or -1 for all cores; by default as many as torch uses.

    Raises:
        InputError: If the data, the folder or an option is refused.
        RunError: If the loss stops being finite, or the GPU's memory runs out.
    """
    for name, value in {"steps": max_steps, "minutes": max_minutes, "processes": processes, "nodes": nodes}.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"The number of {name} must be above 0, not {value!r}.")
    prepared = Prepared.read(as_path(data))
    folder = as_path(output)
    scans = [scan_file(prepared.folder, record.key) for record in prepared.part("train")]
    if not scans:
        raise InputError(f"The cohort in {str(prepared.folder)!r} has no scans to train on.")
    launch = plan(device, processes, nodes, threads)
    chosen = None if config is None else read_config(config)
    with (
        output_dir.lock_output_dir(folder, CHECKPOINT, _OTHER_FILES) if launch.is_first else nullcontext(),
        thread_owner.limited_to(launch.threads),
        torch.random.fork_rng(devices=[]),
        _quiet_lightning(),
    ):
        state, given = _state_for(folder, prepared, chosen, start, launch)
        recipe = Config(**state.config)
        torch.manual_seed(recipe.seed)
        network = MODELS[recipe.model](recipe.sizes)
        if isinstance(network, SwinUNet):
            network.gradient_checkpointing = 0 < launch.gpu_bytes < _GPU_BYTES_WITHOUT_CHECKPOINTING
        if given:
            network.load_state_dict(given.network.state_dict())
        pairs = Pairs(scans, scan_file(prepared.folder, TEMPLATE_KEY), recipe)
        module = RegistrationModule(network, pairs, recipe, Limits(max_steps or recipe.steps, max_minutes), state)
        callback = CheckpointAndValidate(module, Validation(prepared), folder)
        if module.limits.progress(state) < 1:
            _fit(module, callback, folder, launch)
        elif launch.is_first:
            callback.catch_up()
            logger.info("The run is at its limit, at step %d. Raise --max-steps or --max-minutes to go on.", state.step)
    return folder / WEIGHTS


def _state_for(
    folder: Path, prepared: Prepared, config: Config | None, start: PathLike | None, launch: Launch
) -> tuple[State, Weights | None]:
    """The state of the run in the folder, which must agree with what is asked, or a new one and its first weights."""
    state = saved.read_state(folder)
    recipe = config or (Config(**state.config) if state else _default_config(launch))
    given = None
    if start is not None:
        given = load_weights(resources.WEIGHTS if start == "bundled" else as_path(start), MODELS[recipe.model])
    if state:
        differences = {
            "another configuration": recipe.model_dump() | {"steps": 0} != state.config | {"steps": 0},
            "other training scans": prepared.fingerprint != state.split,
            "other starting weights": given and given.sha256 != (state.started_from or {}).get("sha256"),
        }
        if cause := next((name for name, differs in differences.items() if differs), None):
            raise InputError(
                f"The run in {str(folder)!r} has {cause}. Choose another output folder; --from carries weights over."
            )
        state.config = recipe.model_dump()
        return state, None
    state = State(recipe.model_dump(), prepared.fingerprint, scans=len(prepared.part("train")), started_from=None)
    if given is None:
        return state, None
    sizes = asdict(given.network.config)
    if config is None:
        state.config = Config.model_validate(state.config | {"network": sizes}).model_dump()
    elif other := [name for name, size in asdict(recipe.sizes).items() if size != sizes[name] and name != "drop_path"]:
        raise InputError(f"The starting weights and the configuration differ in {', '.join(other)}.")
    state.started_from = saved.fine_tuning_origin(given)
    state.hardware = given.training["hardware"]
    return state, given


def _default_config(launch: Launch) -> Config:
    """The paper's network if there are GPUs that it fits, and otherwise the small one."""
    if launch.gpu_bytes >= _GPU_BYTES_FOR_PAPERS_NETWORK:
        return read_config("gpu")
    if launch.gpu_bytes and launch.is_first:
        gigabytes = launch.gpu_bytes / 2**30
        logger.info("The GPU has only %.0f GB, so it runs the configuration cpu; --config chooses another.", gigabytes)
    return read_config("cpu")


def _fit(module: RegistrationModule, callback: CheckpointAndValidate, folder: Path, launch: Launch) -> None:
    state = module.state
    if launch.hardware not in (used := state.hardware.split(", then ")):
        state.hardware = ", then ".join(filter(None, [*used, launch.hardware]))
    if launch.is_first:
        verb = f"Resuming at step {state.step}" if state.step else "Starting"
        logger.info("%s: %s on %d scans, with %s.", verb, module.config.model, state.scans, launch.hardware)
    redone = state.step + 1  # steps after the checkpoint are run again, so TensorBoard must forget them
    board = TensorBoardLogger(folder, saved.BOARD, "", default_hp_metric=False, purge_step=redone, flush_secs=10)
    trainer = Trainer(
        accelerator=launch.device.type,
        devices=launch.processes,
        num_nodes=launch.nodes,
        max_epochs=-1,
        callbacks=[callback],
        plugins=[Checkpoints(), launch.environment],
        logger=board,
        default_root_dir=folder,
        use_distributed_sampler=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    try:
        trainer.fit(module, ckpt_path=folder / CHECKPOINT if state.step else None)
    except (SIGTERMException, SystemExit):  # Lightning's answers to SIGTERM and Ctrl+C; the first would exit with 0
        raise KeyboardInterrupt from None
    except torch.cuda.OutOfMemoryError:
        raise RunError(
            "The GPU has too little memory for this configuration; the configuration cpu needs least."
        ) from None
    if launch.is_first and module.limits.progress(state) < 1:
        raise KeyboardInterrupt  # SIGTERM, after which the callback has saved
    if launch.is_first:
        minutes = state.seconds / 60
        logger.info("Finished at step %d, after %.1f min. The weights are %s", state.step, minutes, folder / WEIGHTS)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Silence Lightning's banners, and its advice on settings that are deliberate here."""
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, message=".*LeafSpec")
        for each in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(each.setLevel, each.level)
            each.setLevel(logging.WARNING)
        yield
