"""A network and its settings as an x̂₀ denoiser."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from sdb_sampler import denoisers
from sdb_sampler.bridges import Training
from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.fading import Faded
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.runtime.devices import exact_and_repeatable

from .names import names_another_i2sb_task
from .official import BUNDLED
from .settings import Settings

_CPU_PIXELS = 16 * 32 * 32  # On two cores, larger batches fall out of the cache and run no faster.
_LARGEST_BATCH = 256
_OF_THE_IMAGES = ("size", "source", "value_range")  # Settings that a run's images are hashed after.


class Network(ABC):
    """F in D = c_skip·x_t + c_out·F(concat(c_in·x_t, x_T), c_noise)."""

    channels: int
    stride: int  # Sizes must be multiples of this.
    width: int  # Channels at full resolution.
    conditioned: bool = False
    classes: int = 0
    fused: bool | Literal["checked"] = False  # "checked" is wherever the fused path has passed its check.
    differentiable: bool = True

    @abstractmethod
    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None) -> Tensor: ...


def _mirror_pad(x: Tensor, stride: int) -> Tensor:
    """Extends the bottom and right to multiples of `stride`."""
    for dim in (2, 3):
        if extra := -(length := x.shape[dim]) % stride:
            place = torch.arange(length + extra, device=x.device) % (2 * length)
            x = x.index_select(dim, torch.minimum(place, 2 * length - 1 - place))
    return x


def _rescale_gradients(inputs: Tensor, output: Tensor) -> None:
    """Sends each image's gradient through the network at about unit size, where float16 can hold it."""
    sizes = []

    def enter(gradient: Tensor) -> Tensor:
        sizes.append(gradient.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30))
        return gradient / sizes[-1]

    output.register_hook(enter)
    inputs.register_hook(lambda gradient: gradient * sizes.pop())


class Origin(NamedTuple):
    """Where a network came from: its file, and hashes of all that was read, by the names that records give them."""

    path: Path
    digests: Mapping[str, str]
    preset: str | None = None  # "e2h" or "diode" for an official download; "demo" or "flowers" for a bundled file.
    from_i2sb: bool = False


class Model(denoisers.Model):
    """A loaded checkpoint. `model(x_t, t, source)` estimates x_0, unclamped, for images of any size.

    All three tensors are (batch, channels, height, width). Gradients flow back to any input that requires them.
    """

    device: torch.device

    def __init__(
        self,
        network: Network,
        settings: Settings,
        origin: Origin,
        device: torch.device,
        precision: str,
        sampler_options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.network = network
        self.settings = settings
        self.origin = origin
        self.path = origin.path
        self.name = origin.preset or origin.path.stem
        self.device = device
        self.precision = precision
        self.scalings = settings.scalings
        ot_ode = settings.values.get("ot_ode", False)
        training = Training(self.scalings.boot_noise, ot_ode, sampler_options or {}, settings.size)
        self.bridge = self.scalings.bridge.trained(training)
        self.image_format = ImageFormat(
            network.channels, settings.size, settings["pixel_range"], settings.values.get("value_range")
        )
        self.noisy_holes = self.bridge.kind == "i2sb" and (origin.from_i2sb or not network.conditioned)
        self._as_loaded = (network, self.scalings, None)

    def __call__(self, x: Tensor, t: float, source: Tensor, labels: Tensor | None = None) -> Tensor:
        network = self.network
        fits = x.dim() == 4 and x.shape[1] == network.channels and source.shape == x.shape
        require(fits, f"the model takes x and source of one shape (batch, {network.channels}, height, width)")
        require(0 < t <= self.bridge.T, f"t must lie in (0, {self.bridge.T:g}], not {t}")
        self.check_conditions(masked=False, labels=labels)
        gradients = torch.is_grad_enabled() and (x.requires_grad or source.requires_grad)
        require(network.differentiable or not gradients, "gradients need fp32, fp16 or bf16, and cannot have --fused")

        def padded(inputs: Tensor, c_noise: float) -> Tensor:
            inputs = _mirror_pad(inputs, network.stride)
            output = network(inputs, c_noise, labels)
            if gradients and self.precision == "fp16":
                _rescale_gradients(inputs, output)
            return output[:, :, : x.shape[2], : x.shape[3]]

        with exact_and_repeatable(self.device), torch.set_grad_enabled(gradients):
            return self.scalings.denoise(padded, x.to(self.device), t, source, conditioned=network.conditioned)

    def check_conditions(self, *, masked: bool, labels: Tensor | None) -> None:
        """Labels must suit the network, and masks are not for I2SB's restoration models."""
        restores = self.noisy_holes and names_another_i2sb_task(self.path.absolute().parent.name)
        require(not (masked and restores), "going by its folder's name, this I2SB model was not trained to inpaint")
        classes = self.network.classes
        if labels is None:
            require(not classes, f"the model is conditioned on one of {classes} classes; give --labels")
        else:
            require(classes, "the model takes no class labels")
            require(((labels >= 0) & (labels < classes)).all(), f"labels must be from 0 to {classes - 1}")

    def examples(self, images: Collection) -> Collection:
        """With the setting `source` at `faded`, images that have no targets are photographs to fade."""
        return Faded(images) if self.settings.values.get("source") == "faded" and not images.has_targets else images

    def batch_size(self, height: int, width: int) -> int:
        """From the device's total memory, not its free memory, so that a command always batches alike."""
        if self.device.type != "cuda":
            pixels = _CPU_PIXELS * max(torch.get_num_threads() // 2, 1)
            return min(max(pixels // (height * width), 1), _LARGEST_BATCH)
        memory = torch.cuda.get_device_properties(self.device).total_memory
        per_image = 32 * height * width * self.network.width * (4 if self.precision == "fp32" else 2)
        return min(1 << max(memory // 2 // per_image, 1).bit_length() - 1, _LARGEST_BATCH)

    @property
    def as_recorded(self) -> bool:
        """False for a subclass, or once a part has been replaced."""
        return type(self) is Model and (self.network, self.scalings, self.latent) == self._as_loaded

    def record(self) -> dict[str, Any]:
        """The hashes of the files as they were loaded, the settings, and the arithmetic."""
        settings = {name: value for name, value in self.settings.values.items() if name not in _OF_THE_IMAGES}
        compute = {"precision": self.precision, "device": self.device.type, "fused": self.network.fused}
        return {**self.origin.digests, "settings": settings, **compute}

    def __str__(self) -> str:
        name = f"the bundled {self.name}" if self.origin.preset in BUNDLED else self.path
        return f"Model: {name}, {self.precision} on {self.device}\n  {self.network}\n{self.settings}"
