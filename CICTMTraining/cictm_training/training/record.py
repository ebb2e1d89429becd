"""What a weights file says about its training. It names no scan, person or path."""

from typing import Any

from cictm.networks.weights import Weights
from cictm_training.training.config import Config, read_config
from cictm_training.training.state import State


def training_record(state: State) -> dict[str, Any]:
    """`summary` goes on from "It was trained for N steps". `splits` and `total_seconds` include earlier training."""
    earlier = state.started_from or {"splits": [], "total_seconds": 0}
    return {
        "summary": _summary(state),
        "config": state.config,
        "hardware": state.hardware,
        "total_seconds": round(earlier["total_seconds"] + state.seconds, 1),
        "splits": sorted({*earlier["splits"], state.split}),
        "started_from": earlier.get("sha256"),
    }


def origin_of(weights: Weights) -> dict[str, Any]:
    """`State.started_from` for a run that fine-tunes these weights."""
    kept = {key: weights.training[key] for key in ("summary", "splits", "total_seconds")}
    return kept | {"sha256": weights.sha256, "step": weights.step}


def _summary(state: State) -> str:
    config = Config(**state.config)
    weights = {name: weight for name, weight in config.loss.items() if weight and name != "teacher"}
    listed = " + ".join(f"{weight:g} × {name.replace('_', ' ')}" for name, weight in weights.items())
    listed += ", in one direction" if config.directions == 1 else ""
    is_papers = weights == read_config("paper").loss and config.directions == 2
    loss = f"the paper's loss ({listed})" if is_papers else f"the loss {listed}"
    scored = max((state.term_steps.get(name, 0) for name in weights), default=0)
    words = f"on {state.scans:,} scans"
    if taught := state.term_steps.get("teacher"):
        words += f". Unlike in the paper, it learned in {taught:,} of those steps to imitate CICTM's own refinement, "
        words += f"and {loss} took part in {scored:,} of them" if scored else "with no other loss"
    else:
        words += f", with {loss}"
    if earlier := state.started_from:
        words += f". Before that, it had been trained for {earlier['step']:,} steps {earlier['summary']}"
    return words
