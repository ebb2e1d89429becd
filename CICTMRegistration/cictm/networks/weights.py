"""Weights on disk: half-precision safetensors, with the network's configuration and its training inside."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Generic

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cictm import resources
from cictm.errors import InputError
from cictm.io.atomic import atomic_write
from cictm.networks.anatomy import AnatomyNetwork
from cictm.networks.base import FieldNetwork, N, Network
from cictm.networks.swin_unet import SwinUNet

FORMAT = "1"


@dataclass(frozen=True)
class Weights(Generic[N]):
    """A network on the CPU, ready to predict, after `step` steps; what `training` recorded; the file's SHA-256."""

    network: N
    step: int
    training: dict[str, Any]
    sha256: str


def save_weights(network: Network, path: Path, step: int, training: dict[str, Any]) -> None:
    """Write the weights after `step` training steps. An earlier file is replaced whole or not at all."""
    tensors = {name: tensor.detach().half().cpu().contiguous() for name, tensor in network.state_dict().items()}
    metadata = {
        "format": FORMAT,
        "model": network.name,
        "config": json.dumps(asdict(network.config)),
        "step": str(step),
        "training": json.dumps(training),
    }
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata | {"checksum": _checksum(tensors, metadata)}))


def load_weights(path: Path, kind: type[N] = SwinUNet) -> Weights[N]:  # type: ignore[assignment]
    """The content of a weights file, which must hold a network of that `kind`."""
    subject = f"The weights file {str(path)!r}"
    if not path.is_file():
        raise InputError(f"{subject} does not exist.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = dict(file.metadata())
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
        if metadata["format"] != FORMAT or metadata.pop("checksum") != _checksum(tensors, metadata):
            raise ValueError
        if metadata["model"] != kind.name:
            raise InputError(f"{subject} holds the model {metadata['model']}, not {kind.name}.")
        sizes = json.loads(metadata["config"])
        sizes |= {name: tuple(size) for name, size in sizes.items() if isinstance(size, list)}
        with torch.random.fork_rng(devices=[]):  # building a network must not disturb the caller's random numbers
            network = kind(kind.Config(**sizes))
        network.load_state_dict(tensors)
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise ValueError
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(f"{subject} is damaged, or was not made for this version of CICTM.") from None
    step, training = int(metadata["step"]), json.loads(metadata["training"])
    return Weights(network.eval(), step, training, hashlib.sha256(content).hexdigest())


@cache
def bundled_anatomy() -> Weights[AnatomyNetwork]:
    """Loaded once. Do not alter the network."""
    return load_weights(resources.ANATOMY, AnatomyNetwork)


def shared_weights(path: Path) -> Weights[FieldNetwork]:
    """As `load_weights`, but kept until another file is asked for or this one changes. Do not alter the network."""
    status = path.stat() if path.is_file() else None
    return _last_loaded(path, status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _last_loaded(path: Path, _version: object) -> Weights[FieldNetwork]:
    return load_weights(path)


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    """safetensors has none of its own, and weights with a few wrong bytes would still give a plausible warp."""
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
