"""Training the CICTM network on a cohort, and comparing it with the paper's baselines.

    cictm_training.prepare("scans.csv", "prepared")
    cictm_training.train("prepared", "run")
    cictm_training.evaluate("prepared", "evaluation", weights="run/weights.safetensors")

Importing this package is quick. Using it needs the extra `train`.
"""

from typing import TYPE_CHECKING, Any

from cictm.runtime import extras

if TYPE_CHECKING:
    from cictm_training.anatomy.trainer import train_anatomy
    from cictm_training.data.prepare import prepare
    from cictm_training.evaluation.evaluate import evaluate
    from cictm_training.training.trainer import train

__all__ = ["evaluate", "prepare", "train", "train_anatomy"]

_HOMES = {
    "prepare": "data.prepare",
    "train": "training.trainer",
    "train_anatomy": "anatomy.trainer",
    "evaluate": "evaluation.evaluate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cictm_training' has no attribute {name!r}")
    return extras.import_function(f"cictm_training.{_HOMES[name]}", name, *extras.TRAIN)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
