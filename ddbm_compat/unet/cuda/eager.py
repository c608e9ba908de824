"""The plain operations, steered round the slow spots of PyTorch on CUDA.

CUDA's GroupNorm is channels-first, so it would transpose each map twice. Here it is a reduction and a multiply-add.
Calls that need gradients take the plain operations.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..architecture import GROUPS
from ..plain import EPSILON, Activation, Filter, PlainOps, add_projection, as_rows, blank

_LEAST_DEVIATION = torch.tensor(math.sqrt(EPSILON), device="cpu")  # A CPU scalar mixes with any device's tensors.


def _group_statistics(maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The deviation and the mean, each (batch, groups, 1). A variance could overflow float16, where these cannot."""
    if len(maps) == 1:
        grouped = maps[0].permute(0, 2, 3, 1).flatten(1, 2).unflatten(2, (GROUPS, -1))
        deviation, mean = torch.std_mean(grouped, (1, 3), correction=0)
        return deviation[..., None], mean[..., None]
    by_channel = zip(*(torch.std_mean(x, (2, 3), correction=0) for x in maps), strict=True)
    deviations, means = (torch.cat(parts, 1).unflatten(1, (GROUPS, -1)) for parts in by_channel)
    between, mean = torch.std_mean(means, 2, correction=0, keepdim=True)
    return torch.hypot(deviations, between).norm(dim=2, keepdim=True) / math.sqrt(means.shape[2]), mean


class EagerOps(PlainOps):
    """Needs no Triton. It moves no map only to transpose or to join it."""

    def vector(self, values: Tensor) -> Tensor:
        return values.to(self.dtype)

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
        maps = [source.values for source in sources]
        if maps[0].requires_grad:
            return super().norm(sources, gain, shift, silu=silu, pool=pool)
        deviation, mean = _group_statistics(maps)
        scale = gain.unflatten(-1, (GROUPS, -1)) / torch.hypot(deviation, _LEAST_DEVIATION)
        offset = torch.addcmul(shift.unflatten(-1, (GROUPS, -1)), mean, scale, value=-1)
        batch, _, height, width = maps[0].shape
        out = blank(maps[0], (batch, gain.shape[-1], height, width), self.dtype)
        first = 0
        for x in maps:
            own = slice(first, first + x.shape[1])
            torch.addcmul(offset.view(batch, -1, 1, 1)[:, own], x, scale.view(batch, -1, 1, 1)[:, own], out=out[:, own])
            first = own.stop
        if silu:
            F.silu(out, inplace=True)
        return (F.avg_pool2d(out, 2), [F.avg_pool2d(x, 2) for x in maps]) if pool else (out, maps)

    def conv_with_skip(
        self, x: Tensor, kernel: Filter, bias: Tensor, raw: Sequence[Tensor], skip: Filter
    ) -> Activation:
        if x.requires_grad:
            return super().conv_with_skip(x, kernel, bias, raw, skip)
        h = self.conv(x, kernel, bias).values.contiguous(memory_format=self.layout)
        add_projection(as_rows(h), raw, skip.weight.flatten(1))
        return Activation(h)
