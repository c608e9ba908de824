"""Noise-predicting DDPM models in the diffusers format, through the optional diffusers package."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdb_sampler.errors import InputError, first_line, require
from sdb_sampler.runtime.downloads import explaining
from sdb_sampler.runtime.hashes import read_and_hash
from sdb_sampler.runtime.json_files import read_json
from sdb_sampler.runtime.memory import needing_memory

from .model import Model, Network, Origin
from .precision import DTYPES, pick_ops
from .settings import Setting, Settings
from .unet.cpu import CpuOps, Tiled

_WEIGHTS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
_SUPPORTED: dict[str, Any] = {
    "beta_schedule": "linear",
    "prediction_type": "epsilon",
    "trained_betas": None,
    "clip_sample": True,
    "clip_sample_range": 1,
    "thresholding": False,
    "rescale_betas_zero_snr": False,
}


class _TiledConvolution(torch.nn.Module):
    """Takes the place of a wide 3×3 convolution on a CPU."""

    def __init__(self, layer: torch.nn.Conv2d) -> None:
        super().__init__()
        self._kernel = Tiled(layer.weight, "same")
        self._bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return self._kernel(x, self._bias)


def _use_winograd(unet: torch.nn.Module) -> None:
    for name, layer in list(unet.named_modules()):
        plain = isinstance(layer, torch.nn.Conv2d) and layer.stride == layer.padding == (1, 1)
        if plain and Tiled.suits(layer.weight, layer.weight.dtype):
            unet.set_submodule(name, _TiledConvolution(layer))


class DiffusersNetwork(Network):
    """A diffusers `UNet2DModel`."""

    def __init__(self, unet: Any) -> None:
        self._unet = unet
        widths = unet.config.block_out_channels
        self.channels = unet.config.in_channels
        self.stride = 2 ** (len(widths) - 1)
        self.width = widths[0]

    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None) -> Tensor:
        x = x.to(self._unet.dtype).contiguous(memory_format=torch.channels_last)
        return self._unet(x, torch.tensor([c_noise], device=x.device)).sample.float()

    def __str__(self) -> str:
        return f"diffusers UNet2DModel, widths {'-'.join(map(str, self._unet.config.block_out_channels))}"


def _fetch(name: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    with explaining(f"{name} from huggingface.co", "it is not a file, nor a diffusers model that could be reached"):
        index = Path(hf_hub_download(name, "model_index.json"))
        require("UNet2DModel" in read_json(index).get("unet", ()), "it is not a UNet2DModel pipeline")
        for weights in _WEIGHTS:
            folder = Path(snapshot_download(name, allow_patterns=["*.json", f"*{weights}"]))
            if any(folder.rglob(weights)):
                break
    return folder


def _find(folder: Path, part: str, *names: str) -> Path:
    """Older pipelines keep every file at the top; newer ones have a folder for each part."""
    for path in (place / name for name in names for place in (folder / part, folder)):
        if path.is_file():
            return path
    raise InputError(f"{folder} is not a diffusers pipeline: it has no {names[0]}")


def _read_unet(weights: Path) -> Any:
    """The network, with weights of its own in place of views of the file."""
    from diffusers import UNet2DModel

    try:
        with needing_memory("read it"):
            unet = UNet2DModel.from_pretrained(weights.parent, low_cpu_mem_usage=False, disable_mmap=True)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot load {weights}: {first_line(error)}") from None
    return unet.requires_grad_(False)


def load_diffusers(name: str, device: torch.device, precision: str) -> Model:
    """A pipeline folder, or the name of one on Hugging Face."""
    require(find_spec("diffusers"), f"{name} is not a file; a diffusers model needs `pip install diffusers`")
    require(precision in DTYPES, f"diffusers models run in {', '.join(DTYPES)}, not {precision}")
    folder = Path(name) if Path(name).is_dir() else _fetch(name)
    schedule = read_json(_find(folder, "scheduler", "scheduler_config.json"))
    for key, value in _SUPPORTED.items():
        require(
            schedule.get(key, value) == value, f"{name} has {key} {schedule.get(key)!r}; only {value!r} is supported"
        )
    weights = _find(folder, "unet", *_WEIGHTS)
    files = {"weights_sha256": weights, "config_sha256": _find(weights.parent, "", "config.json")}
    unet, digests = read_and_hash(lambda: _read_unet(weights), list(files.values()))
    require(unet.config.in_channels == unet.config.out_channels, f"{name} predicts more than the noise")
    require(unet.class_embedding is None, f"{name} is class-conditional, which is not supported for diffusers models")
    torch.nn.Module.to(unet, device, DTYPES[precision]).to(memory_format=torch.channels_last)
    if isinstance(pick_ops(precision, device, False), CpuOps):
        _use_winograd(unet)
    size = unet.config.sample_size
    values = {
        "bridge": "ddpm",
        "T": schedule.get("num_train_timesteps", 1000),
        "t_min": 1,
        "beta_start": schedule.get("beta_start", 1e-4),
        "beta_end": schedule.get("beta_end", 0.02),
        "scalings": "noise",
        "pixel_range": [-1, 1],
        "size": size if size is None or isinstance(size, int) else list(size[::-1]),
    }
    settings = Settings({key: Setting(value, "the pipeline's configuration") for key, value in values.items()}, {})
    defaults = {"ddpm": {"variance": "large" if "large" in schedule.get("variance_type", "") else "small"}}
    origin = Origin(weights, dict(zip(files, digests, strict=True)))
    return Model(DiffusersNetwork(unet), settings, origin, device, precision, defaults)
