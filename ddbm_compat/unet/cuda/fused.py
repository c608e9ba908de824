"""The U-Net's operations as Triton kernels around cuDNN's convolutions.

Every activation carries its channel sums, so GroupNorm reads its input once, a skip's sums serve the decoder too, and
raw skips are never concatenated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.tools.tensor_descriptor import TensorDescriptor

from ..architecture import GROUPS
from ..plain import Activation, Filter, PlainOps, Resampling, add_projection, as_rows, blank
from . import kernels

FP8 = torch.float8_e4m3fn
_TILE_HEIGHT = 8
_TILE_WIDTH = 16
_STAGES = 3  # Tiles that the FP8 convolution holds in shared memory at once.
_SPARE_SHARED_BYTES = 8192


def _step(vector: Tensor) -> int:
    return vector.stride(0) if vector.dim() == 2 else 0


def _channel_block(channels: int) -> int:
    return 64 if channels % 64 == 0 else 32


class FusedOps(PlainOps):
    """The operations in float16 or bfloat16, with each activation's sums carried along."""

    differentiable = False

    def _convolve(self, x: Tensor, kernel: Filter, bias: Tensor | None) -> Tensor:
        if kernel.weight.shape[-1] > 1:
            return super()._convolve(x, kernel, bias).contiguous(memory_format=torch.channels_last)
        bias = None if bias is None else bias.to(self.dtype)
        return F.linear(x.permute(0, 2, 3, 1), kernel.weight.flatten(1), bias).permute(0, 3, 1, 2)

    def conv(
        self, x: Tensor, kernel: Filter, bias: Tensor, residual: Tensor | None = None, *, transient: bool = False
    ) -> Activation:
        h = self._convolve(x, kernel, None)
        batch, channels, height, width = h.shape
        pixels = height * width
        block = _channel_block(channels)
        loops = min(next_power_of_2(cdiv(pixels, 32)), 8)
        parts = cdiv(pixels, 32 * loops)
        sums = torch.empty(batch, parts, 2, channels, device=h.device)
        mode = 0 if residual is None else 1 if residual.shape == h.shape else 2
        added = h if residual is None else residual.contiguous(memory_format=torch.channels_last)
        kernels.finish[channels // block * parts, batch](
            h, added, bias, sums, _step(bias), pixels, width, channels, parts, mode, not transient, loops, 32, block
        )
        return Activation(h, sums, bias if transient else None)

    def _input_dtype(self, kernel: Filter | None, height: int, width: int) -> torch.dtype:
        return self.dtype

    def _affine(self, sources: Sequence[Activation], gain: Tensor, shift: Tensor) -> Tensor:
        """(batch, 2, channels): the scale and the offset that normalise the sources' stored values."""
        values, sums_a, pending = sources[0]
        sums_b = sources[-1].sums
        assert sums_a is not None and sums_b is not None
        batch, channels_a, height, width = values.shape
        channels = gain.shape[-1]
        parts_b = sums_b.shape[1] * (len(sources) - 1)
        affine = torch.empty(batch, 2, channels, device=values.device)
        bias = gain if pending is None else pending
        kernels.fold[GROUPS, batch](
            *(sums_a, sums_b, gain, shift, bias, affine, _step(gain), _step(bias)),
            *(channels_a, channels - channels_a, sums_a.shape[1], parts_b, height * width),
            *(pending is not None, next_power_of_2(channels // GROUPS)),
            num_warps=1,
        )
        return affine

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
        affine = self._affine(sources, gain, shift)
        batch, _, height, width = sources[0].values.shape
        height, width, rows = (height // 2, width // 2, 32) if pool else (height, width, 64)
        total = gain.shape[-1]
        out = blank(affine, (batch, total, height, width), self._input_dtype(feeds, height, width))
        raw = []
        first = 0
        for x, _, _ in sources:
            channels = x.shape[1]
            block = _channel_block(channels)
            raw.append(blank(x, (batch, channels, height, width), self.dtype) if pool else x)
            kernels.activate[channels // block * cdiv(height * width, rows), batch](
                x, affine, out, raw[-1], height * width, width, channels, total, first, silu, pool, rows, block
            )
            first += channels
        return out, raw

    def project(self, slices: Sequence[Tensor], kernel: Filter) -> Tensor:
        first, *others = slices
        batch, channels, height, width = first.shape
        matrix = kernel.weight.flatten(1)
        out = as_rows(first) @ matrix[:, :channels].T
        if others:
            add_projection(out, others, matrix[:, channels:])
        return out.view(batch, height, width, -1).permute(0, 3, 1, 2)


@dataclass
class _Fp8Filter(Filter):
    matrix: Tensor  # (outputs, 9·inputs) in FP8.
    scale: Tensor  # Of each output channel.


class Fp8Ops(FusedOps):
    """Runs in FP8 the 3×3 convolutions whose shapes fill whole tiles, and the rest as `FusedOps` does."""

    def __init__(self, dtype: torch.dtype, shared_bytes: int = 227 * 1024) -> None:
        """`shared_bytes` is the most shared memory that a block may have. The default is Hopper's."""
        super().__init__(dtype)
        self._shared_bytes = shared_bytes

    def pack(self, weight: Tensor, resampling: Resampling = "same") -> Filter:
        plain = super().pack(weight, resampling)
        outputs, inputs, size, _ = weight.shape
        if resampling != "same" or size != 3 or inputs % 64 or outputs % 64:
            return plain
        matrix = weight.float().permute(0, 2, 3, 1).flatten(1)
        scale = matrix.abs().amax(1).clamp_min(1e-12) / torch.finfo(FP8).max
        return _Fp8Filter(plain.weight, resampling, (matrix / scale[:, None]).to(FP8).contiguous(), scale)

    def _input_dtype(self, kernel: Filter | None, height: int, width: int) -> torch.dtype:
        tiled = height % _TILE_HEIGHT == 0 and width % _TILE_WIDTH == 0
        return FP8 if isinstance(kernel, _Fp8Filter) and tiled else self.dtype

    def conv(
        self, x: Tensor, kernel: Filter, bias: Tensor, residual: Tensor | None = None, *, transient: bool = False
    ) -> Activation:
        if x.dtype != FP8 or not isinstance(kernel, _Fp8Filter):
            return super().conv(x, kernel, bias, residual, transient=transient)
        batch, inputs, height, width = x.shape
        outputs = len(kernel.matrix)
        na, nb = (128, 0) if outputs % 128 == 0 else (128, 64) if outputs % 192 == 0 else (64, 0)
        rows = 16 if nb and height % 16 == 0 else _TILE_HEIGHT
        deep_bytes = _STAGES * (rows * _TILE_WIDTH + na + nb) * 128 + _SPARE_SHARED_BYTES
        depth = 128 if inputs % 128 == 0 and deep_bytes <= self._shared_bytes else 64
        out = blank(x, (batch, outputs, height, width), self.dtype)
        sums = torch.empty(batch, height // rows * (width // _TILE_WIDTH), 2, outputs, device=x.device)
        if residual is not None and residual.shape != out.shape:
            residual = F.interpolate(residual, scale_factor=2)
        added = out if residual is None else residual.contiguous(memory_format=torch.channels_last)
        kernels.conv3x3[(batch * sums.shape[1] * (outputs // (na + nb)),)](
            TensorDescriptor.from_tensor(x.permute(0, 2, 3, 1), [1, rows, _TILE_WIDTH, depth]),
            TensorDescriptor.from_tensor(kernel.matrix, [na, depth]),
            TensorDescriptor.from_tensor(kernel.matrix, [nb or na, depth]),
            *(kernel.scale, bias, added, out, sums, _step(bias), height, width, inputs, outputs),
            *(residual is not None, rows, _TILE_WIDTH, na, nb, depth),
            num_warps=8 if nb else 4,
            num_stages=_STAGES,
        )
        return Activation(out, sums)
