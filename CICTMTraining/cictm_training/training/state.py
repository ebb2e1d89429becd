"""How far a run has come, and its checkpoint on disk."""

import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from cictm.errors import InputError
from cictm.io.atomic import FileInUse, atomic_write

FORMAT = 1
CHECKPOINT, WEIGHTS, BEST, CURVE, BOARD = (
    "checkpoint.ckpt",
    "weights.safetensors",
    "best.safetensors",
    "validation.csv",
    "tensorboard",
)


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
        """The share that is done, by whichever limit is nearer: 1 or more at the end."""
        return max(state.step / self.steps, state.seconds / (60 * self.minutes) if self.minutes else 0)


class Checkpoints(TorchCheckpointIO):
    """Saves whole or not at all: Lightning's own writer goes through the system's temporary folder.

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
        """Only tensors and plain values are accepted, so loading runs no code."""
        try:
            with zipfile.ZipFile(path) as archive:
                damaged = archive.testzip()  # torch does not compare the checksums
            checkpoint = torch.load(path, "cpu", weights_only=True)
            if not damaged and checkpoint["cictm"]["format"] == FORMAT:
                return checkpoint
        except (
            OSError,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            RuntimeError,
            pickle.PickleError,
            zipfile.BadZipFile,
        ):
            pass
        raise InputError(
            f"The checkpoint {str(path)!r} is damaged, or not from this version of CICTM. "
            "To go on from the weights beside it, give them as --from, with another output folder."
        )


def read_state(folder: Path) -> State | None:
    """The state of the run in a folder, if it has one."""
    if not (folder / CHECKPOINT).exists():
        return None
    return State(**Checkpoints().load_checkpoint(folder / CHECKPOINT)["cictm"]["state"])
