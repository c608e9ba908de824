"""A network and its settings as an x̂₀ denoiser."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdb_sampler import Plan, make_plan
from sdb_sampler.errors import require
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.runtime.files import file_digest
from sdb_sampler.samplers import options_of

from .precision import exact_and_repeatable
from .settings import Settings

_CPU_PIXELS = 16 * 32 * 32  # On two cores, larger batches fall out of the cache and run no faster.
_LARGEST_BATCH = 256


class Network(ABC):
    """F in D = c_skip·x_t + c_out·F(concat(c_in·x_t, x_T), c_noise)."""

    channels: int
    stride: int  # Sizes must be multiples of this.
    width: int  # Channels at full resolution.
    conditioned: bool = False
    classes: int = 0
    fused: bool = False

    @abstractmethod
    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None) -> Tensor: ...


def _mirror_pad(x: Tensor, stride: int) -> Tensor:
    """Extends the bottom and right to multiples of `stride`."""
    for dim in (2, 3):
        if extra := -(length := x.shape[dim]) % stride:
            place = torch.arange(length + extra, device=x.device) % (2 * length)
            x = x.index_select(dim, torch.minimum(place, 2 * length - 1 - place))
    return x


class Model:
    """`model(x_t, t, source)` estimates x_0, unclamped, for (batch, channels, height, width) tensors of any size."""

    def __init__(
        self,
        network: Network,
        settings: Settings,
        path: Path,
        device: torch.device,
        precision: str,
        *,
        preset: str | None = None,
        sampler_defaults: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.network, self.settings, self.path, self.device, self.precision = network, settings, path, device, precision
        self.preset = preset  # "e2h" or "diode" for an official download, or "demo".
        self.name = preset or path.stem
        self.scalings = settings.scalings
        self.bridge = self.scalings.bridge
        self.pixel_range = (float(settings["pixel_range"][0]), float(settings["pixel_range"][1]))
        self.image_format = ImageFormat(network.channels, settings.size, self.pixel_range)
        self._sampler_defaults = sampler_defaults or {}

    @torch.no_grad()
    def __call__(self, x: Tensor, t: float, source: Tensor, labels: Tensor | None = None) -> Tensor:
        network = self.network
        fits = x.dim() == 4 and x.shape[1] == network.channels and source.shape == x.shape
        require(fits, f"the model takes x and source of one shape (batch, {network.channels}, height, width)")
        require(0 < t <= self.bridge.T, f"t must lie in (0, {self.bridge.T:g}], not {t}")
        self.check_labels(labels)
        c_in, c_skip, c_out, c_noise = self.scalings.at(float(t))
        x = x.to(self.device)
        inputs = torch.cat([c_in * x, source.to(x)], 1) if network.conditioned else c_in * x
        with exact_and_repeatable(self.device):
            output = network(_mirror_pad(inputs, network.stride), c_noise, labels)
        return torch.add(c_skip * x, output[:, :, : x.shape[2], : x.shape[3]], alpha=c_out)

    def check_labels(self, labels: Tensor | None) -> None:
        classes = self.network.classes
        if labels is None:
            require(not classes, f"the model is conditioned on one of {classes} classes; give --labels")
        else:
            require(classes, "the model takes no class labels")
            require(((labels >= 0) & (labels < classes)).all(), f"labels must be from 0 to {classes - 1}")

    def make_plan(self, sampler: str | None = None, nfe: int | None = None, **options: Any) -> Plan:
        """`sdb_sampler.make_plan` on this model's bridge, with its boot noise and its authors' settings as defaults."""
        sampler = sampler or ("sdb" if self.bridge.pinned else "ddim")
        given = {name: value for name, value in options.items() if value is not None}
        defaults = dict(self._sampler_defaults.get(sampler, {}))
        if "times" in given:
            defaults = {name: value for name, value in defaults.items() if name not in ("rho", "t_min")}
        if "boot_noise" in options_of(sampler):
            defaults["boot_noise"] = self.scalings.boot_noise
        return make_plan(sampler, self.bridge, nfe, **defaults | given)

    def batch_size(self, height: int, width: int) -> int:
        """From the device's total memory, not its free memory, so that a command always batches alike."""
        if self.device.type != "cuda":
            return min(max(_CPU_PIXELS * max(torch.get_num_threads() // 2, 1) // (height * width), 1), _LARGEST_BATCH)
        memory = torch.cuda.get_device_properties(self.device).total_memory
        per_image = 32 * height * width * self.network.width * (4 if self.precision == "fp32" else 2)
        return min(1 << max(memory // 2 // per_image, 1).bit_length() - 1, _LARGEST_BATCH)

    @cached_property
    def weights_digest(self) -> str:
        return file_digest(self.path)

    def record(self) -> dict[str, Any]:
        """Everything about the model that decides its results."""
        settings = {name: value for name, value in self.settings.values.items() if name not in ("size", "source")}
        compute = {"precision": self.precision, "device": self.device.type, "fused": self.network.fused}
        return {"weights_sha256": self.weights_digest, "settings": settings, **compute}

    def __str__(self) -> str:
        name = "the bundled demo" if self.preset == "demo" else self.path
        return f"Model: {name}, {self.precision} on {self.device}\n  {self.network}\n{self.settings}"
