"""The U-Net's operations in plain PyTorch, for any device. Faster sets of operations subclass these.

Feature maps are (batch, channels, height, width) in channels-last memory. A gain, shift or bias is as `vector` left
it, and is (channels,) when the batch shares it and (batch, channels) otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .architecture import GROUPS

EPSILON = 1e-5  # GroupNorm's.
Resampling = Literal["same", "down", "up"]


class Activation(NamedTuple):
    """A feature map, with what the fused operations already know of it."""

    values: Tensor
    sums: Tensor | None = None  # Partial sums of each channel and of its square.
    pending: Tensor | None = None  # A bias that `sums` includes and `values` still lacks.


@dataclass
class Filter:
    """A convolution's weight, arranged for the operations that made it."""

    weight: Tensor
    resampling: Resampling


def per_pixel(vector: Tensor, like: Tensor) -> Tensor:
    return vector.to(like.dtype)[..., None, None]


def joined(sources: Sequence[Activation]) -> Tensor:
    return torch.cat([source.values for source in sources], 1) if len(sources) > 1 else sources[0].values


def as_rows(x: Tensor) -> Tensor:
    """A channels-last map as a (batch·height·width, channels) view."""
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def blank(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An unwritten channels-last map on the device of `like`."""
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=torch.channels_last)


def add_projection(total: Tensor, slices: Sequence[Tensor], matrix: Tensor) -> None:
    """Adds to the rows `total` a 1×1 convolution over channel slices, without joining them."""
    for x, columns in zip(slices, matrix.split([x.shape[1] for x in slices], 1), strict=True):
        total.addmm_(as_rows(x), columns.T)


def upsampling_weight(weight: Tensor) -> Tensor:
    """Nearest 2× upsampling and a 3×3 convolution are one stride-2 transposed 4×4, with 2.25 times fewer products."""
    shifted = [F.pad(weight, (i, 1 - i, j, 1 - j)) for i in (0, 1) for j in (0, 1)]
    return torch.stack(shifted).sum(0).flip(2, 3).transpose(0, 1)


class PlainOps:
    """The operations that `UNet` is written over."""

    layout = torch.channels_last
    differentiable = True

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def vector(self, values: Tensor) -> Tensor:
        """Float32 gains, shifts or biases, in the type that these operations take."""
        return values

    def pack(self, weight: Tensor, resampling: Resampling = "same") -> Filter:
        if resampling == "up":
            weight = upsampling_weight(weight.float())
        return Filter(weight.to(self.dtype, memory_format=self.layout, copy=True), resampling)

    def _convolve(self, x: Tensor, kernel: Filter, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else bias.to(self.dtype)
        if kernel.resampling == "up":
            return F.conv_transpose2d(x, kernel.weight, bias, stride=2, padding=1)
        stride = 2 if kernel.resampling == "down" else 1
        return F.conv2d(x, kernel.weight, bias, stride, padding=kernel.weight.shape[-1] // 2)

    def conv(
        self, x: Tensor, kernel: Filter, bias: Tensor, residual: Tensor | None = None, *, transient: bool = False
    ) -> Activation:
        """conv(x) + bias + residual. A half-size residual is upsampled. Only `norm` reads a `transient` result."""
        h = self._convolve(x, kernel, bias if bias.dim() == 1 else None)
        if bias.dim() == 2:
            h += per_pixel(bias, h)
        if residual is not None:
            h += residual if residual.shape == h.shape else F.interpolate(residual, scale_factor=2)
        return Activation(h)

    def _normalise(self, x: Tensor, gain: Tensor, shift: Tensor, silu: bool) -> Tensor:
        if gain.dim() == 2:
            h = torch.addcmul(per_pixel(shift, x), F.group_norm(x, GROUPS), per_pixel(gain, x))
        else:
            dtype = gain.dtype if x.is_cpu else x.dtype  # Only the CPU takes float32 parameters with narrower input.
            h = F.group_norm(x, GROUPS, gain.to(dtype), shift.to(dtype))
        h = h.contiguous(memory_format=self.layout)
        return F.silu(h, inplace=True) if silu else h

    def norm(
        self,
        sources: Sequence[Activation],
        gain: Tensor,
        shift: Tensor,
        *,
        silu: bool = True,
        pool: bool = False,
        feeds: Filter | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """GroupNorm over the sources' channels, then SiLU and 2× pooling if asked, as input to the filter `feeds`.

        Also returns the raw input, pooled alike, in one or more channel slices.
        """
        raw = joined(sources)
        h = self._normalise(raw, gain, shift, silu)
        return (F.avg_pool2d(h, 2), [F.avg_pool2d(raw, 2)]) if pool else (h, [raw])

    def project(self, slices: Sequence[Tensor], kernel: Filter) -> Tensor:
        """A 1×1 convolution, without bias, over the channel slices that `norm` returned."""
        (raw,) = slices
        return self._convolve(raw, kernel, None)

    def conv_with_skip(
        self, x: Tensor, kernel: Filter, bias: Tensor, raw: Sequence[Tensor], skip: Filter
    ) -> Activation:
        """`conv`, with the projection of `raw` as its residual."""
        return self.conv(x, kernel, bias, self.project(raw, skip))

    def linear(self, x: Tensor, kernel: Filter, bias: Tensor) -> Tensor:
        """A 1×1 convolution whose result is not normalised."""
        return self._convolve(x, kernel, bias)

    def head(self, x: Tensor, kernel: Filter, bias: Tensor) -> Tensor:
        """The last convolution, with a float32 result."""
        return self._convolve(x, kernel, None).float() + bias[:, None, None]
