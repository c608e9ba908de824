"""Reads a weights file, however it is wrapped, without running any code from it."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from sdb_sampler.bridges import BBDM
from sdb_sampler.errors import InputError, require
from sdb_sampler.runtime.hashes import read_and_hash
from sdb_sampler.runtime.memory import needing_memory

from .attention import AttentionReading, read_attention
from .bbdm import read_bbdm
from .unet.architecture import Architecture, infer

_WRAPPERS = ("ema", "ema_state_dict", "model_ema", "ema_model", "state_dict", "model_state_dict", "model", "net")
_PREFIXES = re.compile(r"^(?:(?:module|_orig_mod|diffusion_model|denoise_fn|model)\.)+")


@dataclass(frozen=True)
class Checkpoint:
    """A weights file as it was when read. `digest` is its SHA-256."""

    path: Path
    weights: dict[str, Tensor]
    architecture: Architecture
    digest: str = ""
    from_i2sb: bool = False
    bbdm_bridge: BBDM | None = None  # What the buffers in a file of BBDM's say.

    @cached_property
    def attention(self) -> AttentionReading:
        """What the weights show of the attention's order and head width."""
        return read_attention(self.weights)

    @property
    def flat_attention(self) -> bool:
        """Whether the attention weights are 3-D, as DBIM and I2SB save them."""
        return self.weights["middle_block.1.qkv.weight"].dim() == 3


def _unpack(path: Path) -> Any:
    """Reads the file into memory. A mapping of it would change, or kill the process, when a trainer rewrites it."""
    try:
        with needing_memory("read it"), warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() == ".safetensors":
                return safetensors.torch.load(path.read_bytes())
            return torch.load(path, "cpu", weights_only=True, mmap=False)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # What a damaged file raises depends on where it breaks.
        if isinstance(error, pickle.UnpicklingError) and (wanted := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(f"it is a pickle that would run code ({wanted[1]}), so it was not opened") from None
        raise InputError("it is truncated, damaged, or not a PyTorch or safetensors file") from None


def _refuse_optimiser(path: Path) -> None:
    step = re.search(r"[0-9]*$", path.stem)
    beside = sorted(path.parent.glob(f"*ema_*{step[0] if step else ''}.pt"), key=lambda file: len(file.name))
    hint = beside[0] if beside else "the ema_ file of the same step"
    raise InputError(f"it is an optimiser file, with no weights; use {hint}")


def _state_dict(content: Any, path: Path) -> tuple[Mapping[Any, Any], bool]:
    """The flat mapping of weights, preferring a moving average, and whether it came in I2SB's container."""
    require(isinstance(content, Mapping), f"it holds a {type(content).__name__}, not a state dict")
    if "param_groups" in content:
        _refuse_optimiser(path)
    if isinstance(content.get("net"), Mapping) and "shadow_params" in (content.get("ema") or {}):
        names = list(content["net"])
        average = content["ema"]["shadow_params"]
        require(len(names) == len(average), "its EMA weights do not line up with its network")
        return dict(zip(names, average, strict=True)), True
    for wrapper in _WRAPPERS:
        if isinstance(content.get(wrapper), Mapping):
            return _state_dict(content[wrapper], path)
    return content, False


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        require(path.is_file(), "it is a folder" if path.exists() else "it does not exist")
        yield
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None


def read_tensors(path: Path) -> tuple[Mapping[str, Tensor], str]:
    """The state dict of any network, and the file's SHA-256."""
    with _naming(path):
        content, (digest,) = read_and_hash(lambda: _unpack(path), [path])
        return _state_dict(content, path)[0], digest


def read_checkpoint(path: Path) -> Checkpoint:
    """The file's weights, and the architecture that they imply."""
    with _naming(path):
        content, (digest,) = read_and_hash(lambda: _unpack(path), [path])
        bbdm = read_bbdm(content) if isinstance(content, Mapping) else None
        found, from_i2sb = (bbdm[0], False) if bbdm else _state_dict(content, path)
        tensors = {str(key): value.detach() for key, value in found.items() if isinstance(value, Tensor)}
        weights = {_PREFIXES.sub("", key): value for key, value in tensors.items()}
        require(len(weights) == len(tensors), "it holds more than one network")
        architecture = infer({key: tuple(value.shape) for key, value in weights.items()})
        return Checkpoint(path, weights, architecture, digest, from_i2sb, bbdm[1] if bbdm else None)
