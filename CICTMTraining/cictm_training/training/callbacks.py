"""What happens between training steps: counting, logging, validating, saving and stopping."""

import logging
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean
from typing import Any, cast

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure

from cictm.errors import InputError
from cictm.io import output_dir
from cictm.io.atomic import FileInUse, move, remove
from cictm.networks.inference import FieldNetwork, predict
from cictm.networks.weights import load_weights, save_weights
from cictm.runtime import threads as thread_owner
from cictm_training.data.prepared_cohort import Prepared
from cictm_training.scoring.cases import Case, held_out_pairs
from cictm_training.scoring.figures import five_columns
from cictm_training.training.module import RegistrationModule
from cictm_training.training.state import BEST, CHECKPOINT, CURVE, WEIGHTS, Checkpoints, training_record

logger = logging.getLogger(__name__)

_METRICS = ("label_dice", "ncc", "folded_pct", "inverse_error_mm")
_MOST_PAIRS = {"scan to scan": 8, "scan to template": 2}
_SAVE_SECONDS = 60
_LOG_STEPS = 10
_NEXT_BEST = ".cictm-best"  # the best weights, from their validation until they have replaced BEST


class Validation:
    """Scores a network's raw fields on a few held-out pairs, which are read afresh each time to save memory."""

    def __init__(self, prepared: Prepared) -> None:
        kinds = held_out_pairs(prepared, "validation")
        self.pairs = [pair for kind, pairs in kinds.items() for pair in pairs[: _MOST_PAIRS[kind]]]

    def run(self, network: FieldNetwork, device: torch.device) -> tuple[dict[str, float], Figure]:
        """The means of `_METRICS`, with label Dice only if a pair has labels, and a picture of the last pair."""
        rows = []
        network.eval()
        for files in self.pairs:
            case = Case.load(*files, spacing=min(network.config.spacing_mm, 2))
            fields = case.on_grid(predict(network, *case.pyramids(device), case.affines))
            rows.append(case.score(fields, metrics=("ncc",)))
        network.train()
        values = {name: [row[name] for row in rows if name in row] for name in _METRICS}
        return {name: round(mean(each), 5) for name, each in values.items() if each}, five_columns(case, fields)


class CheckpointAndValidate(Callback):
    """The run's one callback. Only the first process validates and writes, and its clock keeps all in step."""

    def __init__(self, module: RegistrationModule, validation: Validation, folder: Path) -> None:
        self._module = module
        self._state = module.state
        self._validation = validation
        self._folder = folder
        self._since_saved: dict[str, list[float]] = defaultdict(list)
        self._saved_at = -float(_SAVE_SECONDS)
        self._clock_zero = 0.0
        self._terminated = threading.Event()
        self._in_use: dict[str, FileInUse] = {}  # by name, the files that the last save could not replace

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self._clock_zero = time.monotonic() - self._state.seconds
        torch.set_num_threads(thread_owner.count())  # Lightning changes it when it starts further processes
        if trainer.is_global_zero and self._state.step == 0:
            remove(self._folder / _NEXT_BEST)  # of a run that has no checkpoint
        if threading.current_thread() is threading.main_thread():
            # Lightning's handler talks to the other processes in the middle of a step, which can hang them.
            signal.signal(signal.SIGTERM, lambda *_: self._terminated.set())

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        state = self._state
        state.step = trainer.global_step
        state.pairs += trainer.world_size
        state.seconds = trainer.strategy.broadcast(time.monotonic() - self._clock_zero)
        terms = {name: value.item() for name, value in self._module.terms.items()}
        for name, value in terms.items():
            state.term_steps[name] = state.term_steps.get(name, 0) + 1
            self._since_saved[name].append(value)
        finished = self._module.limits.progress(state) >= 1
        validating = finished or state.step % self._module.config.validate_every == 0
        terminated = trainer.strategy.reduce_boolean_decision(self._terminated.is_set(), all=False)
        saving = validating or terminated or state.seconds - self._saved_at >= _SAVE_SECONDS
        if trainer.is_global_zero and (saving or state.step % _LOG_STEPS == 0):
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            _board(trainer).log_metrics({"rate": rate} | {f"loss/{name}": terms[name] for name in terms}, state.step)
        if trainer.is_global_zero and validating and self._validate(trainer):
            self._save_weights(_NEXT_BEST)  # before the checkpoint, after which this validation is not repeated
        if saving:
            self._saved_at = state.seconds
            trainer.save_checkpoint(self._folder / CHECKPOINT, weights_only=False)
            if trainer.is_global_zero:
                self._note(CHECKPOINT, cast(Checkpoints, trainer.strategy.checkpoint_io).in_use)
                self._publish()
                self._report()
            self._since_saved.clear()
        trainer.should_stop = finished or terminated

    def on_fit_end(self, *_: Any) -> None:
        self._require_published()

    def catch_up(self) -> None:
        """Write what a kill or an open file has left behind the checkpoint. Current weights keep their SHA-256."""
        current = False
        with suppress(InputError):
            current = load_weights(self._folder / WEIGHTS, type(self._module.network)).step == self._state.step
        if not current:
            self._module.load_state_dict(Checkpoints().load_checkpoint(self._folder / CHECKPOINT)["state_dict"])
        self._publish(with_weights=not current)
        self._require_published()

    def _publish(self, *, with_weights: bool = True) -> None:
        """Write the files that follow from the checkpoint. One that is open elsewhere waits for the next save."""
        if (self._folder / _NEXT_BEST).exists():
            with self._unless_in_use(BEST):
                move(self._folder / _NEXT_BEST, self._folder / BEST)
        if with_weights:
            with self._unless_in_use(WEIGHTS):
                self._save_weights(WEIGHTS)
        if self._state.curve:
            with self._unless_in_use(CURVE):
                output_dir.write_table(self._folder / CURVE, ("step", "minutes", *_METRICS), self._state.curve)

    def _save_weights(self, name: str) -> None:
        save_weights(self._module.network, self._folder / name, self._state.step, training_record(self._state))

    @contextmanager
    def _unless_in_use(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileInUse as error:
            self._note(name, error)
        else:
            self._note(name, None)

    def _note(self, name: str, error: FileInUse | None) -> None:
        """Remember whether a file could be replaced, and say so once when it could not."""
        if error is None:
            self._in_use.pop(name, None)
            return
        if name not in self._in_use:
            logger.warning("%r is open in another program; it is updated at a later save.", str(self._folder / name))
        self._in_use[name] = error

    def _require_published(self) -> None:
        """Raise `FileInUse` if the weights or the checkpoint are outdated, so that the run is no success."""
        for name, error in self._in_use.items():
            if name != CURVE:
                raise error

    def _validate(self, trainer: Trainer) -> bool:
        """Add a row to the curve, and say whether its label Dice is the best so far."""
        state = self._state
        if not self._validation.pairs:
            return False
        metrics, picture = self._validation.run(self._module.network, self._module.device)
        best = max((row.get("label_dice", 0) for row in state.curve), default=0)
        state.curve.append({"step": state.step, "minutes": round(state.seconds / 60, 2), **metrics})
        _board(trainer).log_metrics({f"validation/{name}": value for name, value in metrics.items()}, state.step)
        _board(trainer).experiment.add_figure("validation/example", picture, state.step, close=False)
        listed = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        logger.info("Validation at step %d: %s", state.step, listed)
        return metrics.get("label_dice", 0) > best

    def _report(self) -> None:
        state = self._state
        progress = min(self._module.limits.progress(state), 1)
        terms = ", ".join(f"{name} {mean(values):.4g}" for name, values in self._since_saved.items())
        left = f", about {state.seconds / 60 * (1 / progress - 1):.0f} min left" if state.step > 1 else ""
        logger.info("Saved step %d (%.0f %%%s): %s", state.step, 100 * progress, left, terms)


def _board(trainer: Trainer) -> TensorBoardLogger:
    return cast(TensorBoardLogger, trainer.logger)
