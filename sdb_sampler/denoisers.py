"""The denoiser contract, and the wrappers that go round one."""

from collections.abc import Callable

import torch
from torch import Tensor

from .bridges import Bridge
from .errors import require

Denoiser = Callable[..., Tensor]
"""`denoiser(x_t, t, source)` estimates x_0; t is a float. A class-conditional one also takes `labels=`."""


def constrained(
    model: Denoiser, clamp: tuple[float, float] | None, mask: Tensor | None = None, labels: Tensor | None = None
) -> Denoiser:
    """`model` with its labels bound, its estimate clamped, and the source kept where `mask` is 0."""
    extra = {} if labels is None else {"labels": labels}

    def denoise(x: Tensor, t: float, source: Tensor) -> Tensor:
        estimate = model(x, t, source, **extra).to(x.dtype)
        require(estimate.shape == x.shape, f"the denoiser returned shape {tuple(estimate.shape)} for {tuple(x.shape)}")
        if clamp is not None:  # Adding 0·∞ = NaN keeps an overflow from passing as a saturated pixel.
            estimate = estimate.clamp(*clamp) + 0 * estimate
        return estimate if mask is None else torch.lerp(source, estimate, mask.to(x))

    return denoise


def from_noise_predictor(predict: Denoiser, bridge: Bridge) -> Denoiser:
    """The denoiser of a network that predicts z: D = (x_t − β·x_T − γ·ẑ)/α."""

    def denoise(x: Tensor, t: float, source: Tensor, **extra: Tensor) -> Tensor:
        alpha, beta, gamma = bridge.at(t)
        require(alpha > 0, "a noise predictor says nothing of x_0 at t = T; use a sampler that starts below T")
        return (x - beta * source - gamma * predict(x, t, source, **extra)) / alpha

    return denoise
