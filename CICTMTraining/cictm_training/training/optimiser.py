"""Muon for the weight matrices and AdamW for the rest, which learns several times sooner here than Adam alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class MuonAndAdam(torch.optim.Optimizer):
    """Muon and AdamW as one optimiser with one learning rate, which is what Lightning counts steps by."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network.parameters(), {"lr": 0.0})
        self._matrices: list[tuple[Tensor, Tensor]] = []
        others = []
        for name, parameter in network.named_parameters():
            if parameter.ndim > 1 and name.endswith("weight") and not name.startswith(("to_field", "to_scores")):
                # Muon takes only matrices, so it gets a flat view of each convolution.
                self._matrices.append((parameter, parameter.detach().view(len(parameter), -1)))
            else:
                others.append(parameter)
        views = [view for _, view in self._matrices]
        self._muon = torch.optim.Muon(views, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for parameter, view in self._matrices:
            view.grad = None if parameter.grad is None else parameter.grad.reshape(view.shape)
        for optimiser, factor in ((self._muon, 1.0), (self._adam, 0.5)):
            optimiser.param_groups[0]["lr"] = factor * self.param_groups[0]["lr"]
            optimiser.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"muon": self._muon.state_dict(), "adam": self._adam.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._muon.load_state_dict(state_dict["muon"])
        self._adam.load_state_dict(state_dict["adam"])
