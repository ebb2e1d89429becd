"""One training step, as Lightning runs it."""

import sys
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor

from cictm.errors import RunError
from cictm.networks.inference import FieldNetwork
from cictm_training import losses
from cictm_training.data import augmentation
from cictm_training.training.config import Config
from cictm_training.training.optimiser import MuonAndAdam
from cictm_training.training.pairs import PairLoader, Pairs, TrainingPair
from cictm_training.training.state import FORMAT, Limits, State


class RegistrationModule(LightningModule):
    """Trains `network` on one pair per step and process. `terms` holds the last step's unweighted loss terms."""

    def __init__(self, network: FieldNetwork, pairs: Pairs, config: Config, limits: Limits, state: State) -> None:
        super().__init__()
        self.network = network.train()
        self.config = config
        self.limits = limits
        self.state = state
        self._pairs = pairs
        self.terms: dict[str, Tensor] = {}

    def train_dataloader(self) -> PairLoader:
        numbers = range(self.state.pairs + self.global_rank, sys.maxsize // 2, self.trainer.world_size)
        return PairLoader(self._pairs, numbers)

    def transfer_batch_to_device(self, batch: TrainingPair, device: torch.device, dataloader_idx: int) -> TrainingPair:
        return batch.to(device)

    def on_train_start(self) -> None:
        """Try the last step's loss, which needs most memory, so that a GPU too small for it fails now, not in hours."""
        if self.on_gpu:
            pair = self._pairs[0].to(self.device)
            terms = loss_terms(self.network, pair, self.config, list(self.config.terms_at(1)))
            torch.autograd.grad(torch.stack(list(terms.values())).sum(), list(self.network.parameters()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.config.optimiser == "muon":
            return MuonAndAdam(self.network)
        return torch.optim.Adam(self.network.parameters(), amsgrad=self.config.model == "cictm")

    def training_step(self, pair: TrainingPair) -> Tensor:
        progress = self.limits.progress(self.state)
        self.trainer.optimizers[0].param_groups[0]["lr"] = self.config.rate_at(self.state.step, progress)
        weights = self.config.terms_at(progress)
        self.terms = loss_terms(self.network, pair, self.config, list(weights))
        loss = torch.stack([weight * self.terms[name] for name, weight in weights.items()]).sum()
        self._stop_unless_finite(loss, "loss")
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        longest = 1.0 if self.config.optimiser == "muon" else torch.inf
        self._stop_unless_finite(torch.nn.utils.clip_grad_norm_(self.network.parameters(), longest), "loss's gradient")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["cictm"] = {"format": FORMAT, "state": asdict(self.state)}

    def _stop_unless_finite(self, value: Tensor, name: str) -> None:
        if not self.trainer.strategy.reduce_boolean_decision(bool(value.isfinite())):
            raise RunError(
                f"The {name} is not finite at step {self.state.step + 1}, so training stopped. What was saved is "
                "unharmed. Try a lower rate, or mixed_precision: false, in a new output folder."
            )


def loss_terms(network: FieldNetwork, pair: TrainingPair, config: Config, names: list[str]) -> dict[str, Tensor]:
    """The unweighted terms for one pair. The network sees augmented intensities, but is scored on the clean ones."""
    torch.manual_seed(pair.seed)
    random = np.random.default_rng(pair.seed)
    fixed, moving = pair.images()
    seen_moving = augmentation.random_intensity(moving, random) if config.augment else moving
    seen_fixed = augmentation.random_intensity(fixed, random) if config.augment else fixed
    with torch.autocast(fixed.device.type, torch.bfloat16, config.mixed_precision and _has_bfloat16(fixed.device)):
        fields = torch.stack(network.both_orders(seen_fixed, seen_moving))
    terms = {"teacher": pair.distillation_loss(fields, moving, fixed)} if "teacher" in names else {}
    if others := [name for name in names if name != "teacher"]:
        if fields.shape[2:] != fixed.shape[1:]:
            fields = F.interpolate(fields, fixed.shape[1:], mode="trilinear")
        terms |= losses.terms(others, moving, fixed, fields[0], fields[1], config.directions)
    return terms


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
