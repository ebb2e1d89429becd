"""Scoring a network on people that it is not trained on, by its two raw fields."""

from statistics import mean

import torch
from matplotlib.figure import Figure

from cictm.networks.base import FieldNetwork
from cictm.networks.inference import predict
from cictm_training.data.prepared_cohort import Prepared
from cictm_training.scoring.cases import Case, held_out_pairs
from cictm_training.scoring.figures import five_columns

FIGURES = ("label_dice", "ncc", "folded_pct", "inverse_error_mm")
_MOST_PAIRS = {"scan to scan": 8, "scan to template": 2}


class Validation:
    """The same few pairs each time, read afresh, so that time and memory do not grow with the cohort."""

    def __init__(self, prepared: Prepared) -> None:
        kinds = held_out_pairs(prepared, "validation")
        self.pairs = [pair for kind, pairs in kinds.items() for pair in pairs[: _MOST_PAIRS[kind]]]

    def run(self, network: FieldNetwork, device: torch.device) -> tuple[dict[str, float], Figure]:
        """The means of `FIGURES`, with label Dice only if a pair has labels, and a picture of the last pair."""
        rows = []
        network.eval()
        for files in self.pairs:
            case = Case.load(*files, spacing=min(network.config.spacing_mm, 2))
            fields = case.on_grid(predict(network, *case.pyramids(device), case.affines))
            rows.append(case.score(fields, metrics=("ncc",)))
        network.train()
        values = {name: [row[name] for row in rows if name in row] for name in FIGURES}
        return {name: round(mean(each), 5) for name, each in values.items() if each}, five_columns(case, fields)
