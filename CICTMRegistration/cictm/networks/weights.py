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
from cictm.io.paths import as_path
from cictm.networks.anatomy import AnatomyNetwork
from cictm.networks.inference import FieldNetwork, N, Network
from cictm.networks.swin_unet import SwinUNet
from cictm.options import RegistrationOptions

FORMAT = "1"


@dataclass(frozen=True)
class Weights(Generic[N]):
    """A network on the CPU, ready to predict, after `step` steps; what `training` recorded; the file's SHA-256."""

    network: N
    step: int
    training: dict[str, Any]
    sha256: str


def save_weights(network: Network, path: Path, step: int, training: dict[str, Any]) -> None:
    """Write the weights after `step` training steps. An earlier file is replaced atomically."""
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
    training = json.loads(metadata["training"])
    return Weights(network.eval(), int(metadata["step"]), training, hashlib.sha256(content).hexdigest())


@cache
def bundled_anatomy() -> Weights[AnatomyNetwork]:
    """The bundled anatomy network, which is loaded once and shared: do not alter it."""
    return load_weights(resources.ANATOMY, AnatomyNetwork)


def weights_for(options: RegistrationOptions) -> Weights[FieldNetwork] | None:
    """The Swin-UNet that the options ask for, if any. It is shared until its file changes: do not alter it."""
    if not options.uses_network:
        return None
    path = as_path(options.weights or resources.WEIGHTS)
    status = path.stat() if path.is_file() else None
    return _last_loaded(path, status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _last_loaded(path: Path, _version: object) -> Weights[FieldNetwork]:
    return load_weights(path)


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    """A checksum, since safetensors has none, and a few wrong bytes would still give a plausible warp."""
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
