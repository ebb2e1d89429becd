"""A training configuration: one of the bundled ones by name, or a YAML file that changes one."""

import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from cictm.errors import InputError
from cictm.io.paths import as_path
from cictm.networks.config import Box
from cictm.networks.inference import FieldNetwork
from cictm.networks.swin_unet import SwinUNet
from cictm_training import losses
from cictm_training.baselines import ICNet, VoxelMorph

MODELS: dict[str, type[FieldNetwork]] = {kind.name: kind for kind in (SwinUNet, VoxelMorph, ICNet)}
BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("configs").glob("*.yaml"))}

_Fraction = Annotated[float, Field(ge=0, le=1)]


class Config(BaseModel):
    """A run's settings, as docs/training.md describes them. The term `teacher` is distillation from the refinement."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: Literal["cictm", "voxelmorph", "icnet"]
    network: dict[str, Any]
    loss: dict[str, Annotated[float, Field(ge=0)]]
    directions: Literal[1, 2] = 2
    teacher_share: _Fraction = 0
    template_share: _Fraction = 0.2
    augment: bool = True
    mixed_precision: bool = True
    optimiser: Literal["adam", "muon"]
    rate: float = Field(gt=0)
    decay: Literal["power", "late", "none"]
    steps: int = Field(gt=0)
    validate_every: int = Field(gt=0)
    seed: int = Field(42, ge=0)

    @model_validator(mode="after")
    def _check(self) -> "Config":
        if unknown := self.loss.keys() - {"teacher", *losses.TERMS}:
            raise ValueError(f"loss has no term {min(unknown)}; it has teacher, {', '.join(losses.TERMS)}")
        if not any(self.loss.values()):
            raise ValueError("loss needs a term with a weight above 0")
        if unknown := self.network.keys() - {field.name for field in fields(MODELS[self.model].Config)}:
            raise ValueError(f"the network of {self.model} has no size {min(unknown)}")
        self.network.update(TypeAdapter(dict).dump_python(asdict(self.sizes), mode="json"))
        return self

    @property
    def sizes(self) -> Box:
        """The model's own configuration."""
        return TypeAdapter(MODELS[self.model].Config).validate_python(self.network)

    def terms_at(self, progress: float) -> dict[str, float]:
        """The weight of each loss term in use, once that fraction of the run is done."""
        if progress < self.teacher_share:
            return {"teacher": 1.0}
        return {name: weight for name, weight in self.loss.items() if weight}

    def rate_at(self, step: int, progress: float) -> float:
        """The learning rate after `step` steps, which are that fraction of the run."""
        left = max(1 - progress, 0)
        return self.rate * {"none": 1, "power": left**0.9, "late": min((step + 1) / 30, 1, 2 * left)}[self.decay]


def read_config(given: str | os.PathLike[str]) -> Config:
    """A configuration by name, or one from a file. Its key `base` names a bundled one to start from."""
    path = BUNDLED.get(str(given)) or as_path(given)
    if not path.is_file():
        raise InputError(f"The configuration {str(given)!r} is neither a file nor one of {', '.join(BUNDLED)}.")
    try:
        return Config(**_keys_in(path))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
    except (OSError, yaml.YAMLError, TypeError) as error:
        cause = " ".join(str(error).split())
    raise InputError(f"The configuration {str(given)!r} cannot be used: {cause}.")


def _keys_in(path: Path) -> dict[str, Any]:
    keys = yaml.safe_load(path.read_bytes())
    if not isinstance(keys, dict):
        raise TypeError("it must be a list of lines like 'steps: 1000'")
    if "base" not in keys:
        return keys
    if (name := keys.pop("base")) not in BUNDLED:
        raise TypeError(f"base must be one of {', '.join(BUNDLED)}")
    base = _keys_in(BUNDLED[name])
    return base | keys | {key: base[key] | keys[key] for key in ("network", "loss") if isinstance(keys.get(key), dict)}
