"""The model contract: what sampling, sweeps and tuning ask of a model."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from .bridges import Bridge
from .errors import require
from .images.collections import Collection
from .images.pixels import ImageFormat
from .plan import Plan
from .samplers.planning import make_plan
from .samplers.registry import SamplerFunction, default_sampler

Range = tuple[float, float]
Denoiser = Callable[..., Tensor]
"""`denoiser(x_t, t, source)` estimates x_0; t is a float. A class-conditional one also takes `labels=`."""

DEFAULT_BATCH_SIZE = 16


class Latent(NamedTuple):
    """The way between images in the pixel range and the space that a latent bridge runs in."""

    encode: Callable[[Tensor], Tensor]
    decode: Callable[[Tensor], Tensor]


@runtime_checkable
class Model(Protocol):
    """A denoiser that knows its bridge and its images. `as_model` and `ddbm_compat.load` make one.

    A subclass sets `bridge` and `image_format` and defines `__call__`; the rest has defaults.
    """

    bridge: Bridge
    image_format: ImageFormat
    name: str = "model"  # Of its runs' folders and columns.
    device: torch.device | None = None  # None leaves tensors where they are.
    latent: Latent | None = None
    noisy_holes: bool = False  # Whether a mask's hole is filled with noise, as I2SB's is.

    def __call__(self, x: Tensor, t: float, source: Tensor, labels: Tensor | None = None) -> Tensor:
        """The unclamped estimate of x_0. It has the shape of `x` and `source`: (batch, channels, height, width)."""
        ...

    @property
    def pixel_range(self) -> Range | None:
        """Black and white. Estimates and samples are clamped to it."""
        return self.image_format.pixel_range

    @property
    def as_recorded(self) -> bool:
        """Whether `record()` alone decides the results. If not, finished work is reused only while a probe agrees."""
        return False

    def record(self) -> dict[str, Any]:
        """What is known to decide the results, as JSON. Reports hold it, and a change to it stops any reuse."""
        return {"bridge": self.bridge.to_dict()}

    def batch_size(self, height: int, width: int) -> int:
        """How many images of this size to sample at once. It is halved if memory runs out."""
        return DEFAULT_BATCH_SIZE

    def check_conditions(self, *, masked: bool, labels: Tensor | None) -> None:
        """Raises `InputError` unless the model can work with or without masks and labels, as given."""

    def examples(self, images: Collection) -> Collection:
        """The user's images as this model's examples. A model that makes its own sources does so here."""
        return images

    def make_plan(
        self, sampler: str | SamplerFunction | Plan | None = None, nfe: int | None = None, **options: Any
    ) -> Plan:
        """`sdb_sampler.make_plan` on this model's bridge. With no `sampler`, the one that suits the bridge."""
        return make_plan(sampler or default_sampler(self.bridge), self.bridge, nfe, **options)

    def __str__(self) -> str:
        return f"Model: {self.name}, on the bridge {self.bridge}"

    def __repr__(self) -> str:
        return str(self)


def from_noise_predictor(predict: Denoiser, bridge: Bridge) -> Denoiser:
    """The denoiser of a network `predict(x_t, t, source)` that estimates z: D = (x_t − β·x_T − γ·ẑ)/α."""
    return _NoisePredictor(predict, bridge)


class _NoisePredictor(torch.nn.Module):
    """A module, so that `as_model` can see the weights inside."""

    def __init__(self, predict: Denoiser, bridge: Bridge) -> None:
        super().__init__()
        self.predict = predict
        self.bridge = bridge

    def forward(self, x: Tensor, t: float, source: Tensor, **labels: Tensor) -> Tensor:
        alpha, beta, gamma = self.bridge.at(t)
        require(alpha > 0, "a noise predictor says nothing of x_0 at t = T; use a sampler that starts below T")
        return (x - beta * source - gamma * self.predict(x, t, source, **labels)) / alpha
