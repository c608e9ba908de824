"""From a name or a path to a model."""

import re
from pathlib import Path
from typing import Any

import torch

from sdb_sampler.errors import require
from sdb_sampler.runtime.devices import pick_device
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.memory import needing_memory
from sdb_sampler.values import plain

from .adm import AdmNetwork
from .checkpoint import Checkpoint, read_checkpoint
from .diffusers_models import load_diffusers
from .evidence import resolve
from .model import Model, Origin
from .official import BUNDLED, OFFICIAL, download, official_name
from .precision import pick_precision
from .settings import Settings

# The settings that the samplers' authors use on the official DIODE weights.
_DIODE_DEFAULTS: dict[str, dict[str, Any]] = {"sdb": {"rho": 0.8, "t_min": 2e-4}, "dbmsolver": {"midpoint": "log-snr"}}


def is_diffusers(name: StrPath) -> bool:
    """A pipeline folder, or owner/name where that could not be a mistyped path to a weights file."""
    path = Path(name)
    if path.exists() or not isinstance(name, str):
        return (path / "model_index.json").is_file()
    weights = path.suffix.lower() in (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not weights and not path.parent.exists()


def locate(name: StrPath) -> Path:
    """The weights file that `name` stands for, downloading an official one."""
    if name in OFFICIAL:
        return download(str(name))
    return BUNDLED[name] if isinstance(name, str) and name in BUNDLED else Path(name).expanduser()


def build(
    checkpoint: Checkpoint,
    settings: Settings,
    device: torch.device,
    precision: str,
    *,
    fused: bool | None = False,
    preset: str | None = None,
) -> Model:
    """The model, once every setting is settled."""
    settings.require_settled()
    options = {name: settings[name] for name in ("attention_order", "head_width")}
    network = AdmNetwork(checkpoint.weights, checkpoint.architecture, device, precision, fused=fused, **options)
    defaults = _DIODE_DEFAULTS if official_name(checkpoint.path) == "diode" else None
    origin = Origin(checkpoint.path, {"weights_sha256": checkpoint.digest}, preset, checkpoint.from_i2sb)
    return Model(network, settings, origin, device, precision, defaults)


@needing_memory("load the model")
def load(
    name: StrPath = "demo",
    *,
    device: str | torch.device = "auto",
    precision: str = "auto",
    fused: bool | None = None,
    settings_file: StrPath | None = None,
    **settings: Any,
) -> Model:
    """Loads a weights file, `e2h`, `diode`, `demo`, `flowers` or a diffusers model as a denoiser.

    `settings` (`bridge="ve"`, `cov=0.125`, …) outrank the settings file, which outranks what the file's name says.
    On CUDA the fused kernels run once they have passed a check on the device; `fused` forces them on or off.
    """
    device = pick_device(device)
    precision = pick_precision(precision, device)
    given = {key: plain(value) for key, value in settings.items() if value is not None}
    if is_diffusers(name):
        require(not (given or settings_file or fused), "a diffusers model takes no settings, and has no fused path")
        return load_diffusers(str(name), device, precision)
    checkpoint = read_checkpoint(locate(name))
    found = resolve(checkpoint, given, Path(settings_file) if settings_file else None)
    preset = str(name) if name in (*OFFICIAL, *BUNDLED) else None
    return build(checkpoint, found, device, precision, fused=fused, preset=preset)
