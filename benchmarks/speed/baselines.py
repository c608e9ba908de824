"""The same network, run the way the research programs run it."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ddbm_compat.unet.architecture import GROUPS, Architecture
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import Activation, Filter, PlainOps, Resampling, joined, per_pixel


class PeerOps(PlainOps):
    """GroupNorm in float32, a new tensor for each result, and upsampling as a step of its own."""

    def __init__(self, dtype: torch.dtype, layout: torch.memory_format) -> None:
        self.dtype, self.layout = dtype, layout

    def pack(self, weight: Tensor, resampling: Resampling = "same") -> Filter:
        return Filter(super().pack(weight).weight, resampling)

    def _convolve(self, x: Tensor, kernel: Filter, bias: Tensor | None) -> Tensor:
        if kernel.resampling == "up":
            x, kernel = F.interpolate(x, scale_factor=2), Filter(kernel.weight, "same")
        return super()._convolve(x, kernel, bias)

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
        raw = joined(sources)
        if gain.dim() == 1:
            h = F.group_norm(raw.float(), GROUPS, gain, shift).to(self.dtype)
        else:
            h = F.group_norm(raw.float(), GROUPS).to(self.dtype) * per_pixel(gain, raw) + per_pixel(shift, raw)
        h = F.silu(h) if silu else h
        return (F.avg_pool2d(h, 2), [F.avg_pool2d(raw, 2)]) if pool else (h, [raw])


BASELINES = {
    "dbim": (torch.float32, torch.contiguous_format),
    "ddbm": (torch.float16, torch.contiguous_format),
    "compiled": (torch.float16, torch.channels_last),
}


def baseline(
    name: str, weights: Mapping[str, Tensor], architecture: Architecture, device: torch.device
) -> Callable[[Tensor, float], Tensor]:
    """Eager, with the time embedded anew for each image at each call. `compiled` adds torch.compile to `ddbm`."""
    unet = UNet(weights, architecture, PeerOps(*BASELINES[name]), device=device)

    def forward(x: Tensor, c_noise: Tensor) -> Tensor:
        return unet(x, unet.condition(c_noise))

    run = torch.compile(forward, dynamic=False) if name == "compiled" else forward
    return lambda x, c_noise: run(x, torch.full((len(x),), c_noise, device=device))
