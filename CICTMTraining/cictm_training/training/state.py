"""How far a run has come: its state, its checkpoint on disk, and the record that its weights carry."""

import pickle
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from cictm.errors import InputError
from cictm.io.atomic import FileInUse, atomic_write
from cictm.networks.weights import Weights
from cictm_training.training.config import Config, read_config

FORMAT = 1
CHECKPOINT = "checkpoint.ckpt"
WEIGHTS = "weights.safetensors"
BEST = "best.safetensors"
CURVE = "validation.csv"
BOARD = "tensorboard"
_DAMAGE = (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, pickle.PickleError, zipfile.BadZipFile)


@dataclass
class State:
    """What a checkpoint holds beside the network and the optimiser.

    `split` is the cohort's fingerprint. `started_from` describes the weights that are being fine-tuned.
    `term_steps` counts the steps in which each loss term took part, and `curve` has a row per validation.
    """

    config: dict[str, Any]
    split: str
    scans: int
    started_from: dict[str, Any] | None
    step: int = 0
    pairs: int = 0
    seconds: float = 0.0
    hardware: str = ""
    term_steps: dict[str, int] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Limits:
    """Where a run ends, counted over all the times that it was resumed."""

    steps: int
    minutes: float | None

    def progress(self, state: State) -> float:
        """The fraction that is done, by whichever limit is nearer: 1 or more at the end."""
        return max(state.step / self.steps, state.seconds / (60 * self.minutes) if self.minutes else 0)


class Checkpoints(TorchCheckpointIO):
    """Writes checkpoints atomically, in their own folder. Lightning's writer goes through a temporary one.

    `in_use` says why the last checkpoint did not replace the one before. It is not raised, because the other processes
    would then wait for this one for ever.
    """

    in_use: FileInUse | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        self.in_use = None
        try:
            with atomic_write(Path(path)) as file:
                torch.save(checkpoint, file)
        except FileInUse as error:
            self.in_use = error

    def load_checkpoint(self, path: Any, *_arguments: Any, **_options: Any) -> dict[str, Any]:
        """Read a checkpoint. Only tensors and plain values are accepted, so loading runs no code."""
        with suppress(*_DAMAGE):
            with zipfile.ZipFile(path) as archive:
                damaged = archive.testzip()  # torch does not compare the checksums
            checkpoint = torch.load(path, "cpu", weights_only=True)
            if not damaged and checkpoint["cictm"]["format"] == FORMAT:
                return checkpoint
        raise InputError(
            f"The checkpoint {str(path)!r} is damaged, or not from this version of CICTM. "
            "To go on from the weights beside it, give them as --from, with another output folder."
        )


def read_state(folder: Path) -> State | None:
    """The state of the run in a folder, if it has one."""
    if not (folder / CHECKPOINT).exists():
        return None
    return State(**Checkpoints().load_checkpoint(folder / CHECKPOINT)["cictm"]["state"])


def training_record(state: State) -> dict[str, Any]:
    """What a weights file says about its training, earlier runs included. It names no scan, person or path."""
    earlier = state.started_from or {"splits": [], "total_seconds": 0}
    return {
        "summary": _summary(state),
        "config": state.config,
        "hardware": state.hardware,
        "total_seconds": round(earlier["total_seconds"] + state.seconds, 1),
        "splits": sorted({*earlier["splits"], state.split}),
        "started_from": earlier.get("sha256"),
    }


def fine_tuning_origin(weights: Weights) -> dict[str, Any]:
    """`State.started_from` for a run that fine-tunes these weights."""
    kept = {key: weights.training[key] for key in ("summary", "splits", "total_seconds")}
    return kept | {"sha256": weights.sha256, "step": weights.step}


def _summary(state: State) -> str:
    """The words that go on from "It was trained for N steps"."""
    config = Config(**state.config)
    weights = {name: weight for name, weight in config.loss.items() if weight and name != "teacher"}
    listed = " + ".join(f"{weight:g} × {name.replace('_', ' ')}" for name, weight in weights.items())
    listed += ", in one direction" if config.directions == 1 else ""
    is_papers = weights == read_config("paper").loss and config.directions == 2
    loss = f"the paper's loss ({listed})" if is_papers else f"the loss {listed}"
    scored = max((state.term_steps.get(name, 0) for name in weights), default=0)
    words = f"on {state.scans:,} scans"
    if distilled := state.term_steps.get("teacher"):
        words += (
            f". Unlike in the paper, it learned in {distilled:,} of those steps to imitate CICTM's own refinement, "
        )
        words += f"and {loss} took part in {scored:,} of them" if scored else "with no other loss"
    else:
        words += f", with {loss}"
    if earlier := state.started_from:
        words += f". Before that, it had been trained for {earlier['step']:,} steps {earlier['summary']}"
    return words
