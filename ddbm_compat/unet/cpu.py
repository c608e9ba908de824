"""The plain operations, steered round the slow spots of PyTorch on a CPU with oneDNN."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .architecture import GROUPS
from .onednn import Blocked
from .plain import EPSILON, Filter, PlainOps, Resampling
from .winograd import Winograd, tile_for

_ONES = [1, 1]
_WINOGRAD_CHANNELS = 96  # With fewer, its transforms cost what its products save.
_PIXELS_FOR_NEW_FILTERS = 512  # With fewer in a batch, transforming the filters costs what they save.
_SMALL_MAP = 1024  # Below this many pixels PyTorch normalises one group at a time, up to 20 times slower.


@dataclass
class _Direct(Filter):
    """Keeps the weight in oneDNN's own layout, which depends on the input's shape, for the last shape seen."""

    blocked: Blocked | None = None

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.blocked is None or self.blocked.shape != x.shape:
            self.blocked = Blocked(self.weight, x.shape)
        return self.blocked(x, bias)


@dataclass
class Tiled(Filter):
    """A 3×3 weight, with Winograd's filters for the last tile size that it needed."""

    layer: Winograd | None = None

    @staticmethod
    def suits(weight: Tensor, dtype: torch.dtype) -> bool:
        """Whether a convolution of stride 1 with this weight gains from Winograd's method."""
        return weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _WINOGRAD_CHANNELS and dtype == torch.float32

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            return _WithGradient.apply(x, self, bias)
        upsamples = self.resampling == "up"
        tile = tile_for(*(side * (2 if upsamples else 1) for side in x.shape[2:]))
        if self.layer is None or self.layer.tile != tile:
            self.layer = Winograd(self.weight, tile, upsamples=upsamples)
        return self.layer(x, bias)

    def pulled_back(self, gradient: Tensor) -> Tensor:
        """The input's gradient, given the output's. Its filters are not kept, as they would double the memory."""
        batch, _, height, width = gradient.shape
        if batch * height * width >= _PIXELS_FOR_NEW_FILTERS:
            pulled = Tiled(self.weight.flip(2, 3).transpose(0, 1), "same")(gradient, None)
        else:
            pulled = F.conv_transpose2d(gradient, self.weight, padding=1)
        return F.avg_pool2d(pulled, 2, divisor_override=1) if self.resampling == "up" else pulled


class _WithGradient(torch.autograd.Function):
    """A `Tiled` convolution that passes a gradient to its input, and keeps no activation for it."""

    @staticmethod
    def forward(x: Tensor, kernel: Tiled, bias: Tensor | None) -> Tensor:
        return kernel(x.detach(), bias).detach()  # Autograd forbids changing a view in place.

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.kernel = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.kernel.pulled_back(gradient), None, None


class CpuOps(PlainOps):
    """Keeps weights in oneDNN's layout, saves products in wide float32 layers, and normalises small maps faster."""

    def pack(self, weight: Tensor, resampling: Resampling = "same") -> Filter:
        if Tiled.suits(weight, self.dtype) and resampling != "down":
            return Tiled(weight.to(self.dtype, copy=True), resampling)
        plain = super().pack(weight, resampling)
        return _Direct(plain.weight, resampling) if resampling == "same" else plain

    def _convolve(self, x: Tensor, kernel: Filter, bias: Tensor | None) -> Tensor:
        loses_gradient = isinstance(kernel, _Direct) and x.requires_grad  # oneDNN's own operation has none.
        if callable(kernel) and not loses_gradient:
            return kernel(x, None if bias is None else bias.to(self.dtype))
        return super()._convolve(x, kernel, bias)

    def _normalise(self, x: Tensor, gain: Tensor, shift: Tensor, silu: bool) -> Tensor:
        batch, channels, height, width = x.shape
        if height * width >= _SMALL_MAP:
            return super()._normalise(x, gain, shift, silu)
        values = x.permute(0, 2, 3, 1).reshape(batch, -1, channels).float()
        sums = torch.stack([values.sum(1), values.square().sum(1)]).view(2, batch, GROUPS, -1)
        mean, square = sums.sum(3, keepdim=True) / (height * width * channels // GROUPS)
        scale = gain.unflatten(-1, (GROUPS, -1)) * ((square - mean * mean).clamp_min(0) + EPSILON).rsqrt()
        offset = shift.unflatten(-1, (GROUPS, -1)) - mean * scale
        out = torch.addcmul(offset.view(batch, 1, -1), values, scale.view(batch, 1, -1))
        out = (F.silu(out, inplace=True) if silu else out).to(x.dtype)
        return out.view(batch, height, width, channels).permute(0, 3, 1, 2)


@dataclass
class _Quantised(Filter):
    scale: Tensor  # Of each output channel.
    shape: torch.Size | None = None
    blocked: Tensor | None = None


class Int8Ops(CpuOps):
    """Runs the 3×3 convolutions inside the network in int8, with a scale for each image and for each output channel."""

    differentiable = False

    def pack(self, weight: Tensor, resampling: Resampling = "same") -> Filter:
        if resampling != "same" or weight.shape[-1] != 3 or min(weight.shape[:2]) < GROUPS:
            return super().pack(weight, resampling)
        weight = weight.float()
        scale = weight.abs().amax((1, 2, 3)).clamp_min(1e-12) / 127
        return _Quantised((weight / scale[:, None, None, None]).round().to(torch.int8), resampling, scale)

    def _convolve(self, x: Tensor, kernel: Filter, bias: Tensor | None) -> Tensor:
        if not isinstance(kernel, _Quantised):
            return super()._convolve(x, kernel, bias)
        geometry = (_ONES, _ONES, _ONES, 1)
        zeros = torch.zeros(len(kernel.scale), dtype=torch.long)
        if kernel.shape != (shape := x[:1].shape):
            kernel.blocked = torch.ops.onednn.qconv_prepack(kernel.weight, kernel.scale, 1.0, 1, *geometry, shape)
            kernel.shape = shape
        results = []
        for image in x.split(1):
            low = min(float(image.amin()), 0)
            high = max(float(image.amax()), 1e-6)
            if not math.isfinite(high - low):
                return x.new_full((len(x), len(kernel.scale), *x.shape[2:]), math.nan)
            step = (high - low) / 254
            zero = int(-low / step + 0.999)
            levels = image.float().div_(step).add_(zero + 0.5).to(torch.int16).to(torch.uint8)
            weights = kernel.blocked, kernel.scale, zeros, bias
            results.append(
                torch.ops.onednn.qconv_pointwise(
                    levels, step, zero, *weights, *geometry, 1.0, 0, self.dtype, "none", [], ""
                )
            )
        return torch.cat(results).contiguous(memory_format=self.layout)
