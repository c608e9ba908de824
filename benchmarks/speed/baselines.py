"""The same network, run the way the research programs run it."""

from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from ddbm_compat.unet.architecture import GROUPS, Architecture
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import Filter, PlainOps, Resampling, per_pixel


class PeerOps(PlainOps):
    """GroupNorm in float32, a new tensor for each result, and upsampling as a step of its own."""

    def __init__(self, dtype: torch.dtype, layout: torch.memory_format) -> None:
        self.dtype = dtype
        self.layout = layout

    def pack(self, weight: Tensor, resampling: Resampling = "same") -> Filter:
        return Filter(super().pack(weight).weight, resampling)

    def _convolve(self, x: Tensor, kernel: Filter, bias: Tensor | None) -> Tensor:
        if kernel.resampling == "up":
            x = F.interpolate(x, scale_factor=2)
            kernel = Filter(kernel.weight, "same")
        return super()._convolve(x.contiguous(memory_format=self.layout), kernel, bias)

    def linear(self, x: Tensor, kernel: Filter, bias: Tensor) -> Tensor:
        """DDBM rearranges q, k and v for fused attention. DBIM, the float32 peer, leaves them transposed."""
        qkv = super().linear(x, kernel, bias)
        return qkv if self.dtype == torch.float32 else qkv.contiguous(memory_format=torch.channels_last)

    def _normalise(self, x: Tensor, gain: Tensor, shift: Tensor, silu: bool) -> Tensor:
        if gain.dim() == 1:
            h = F.group_norm(x.float(), GROUPS, gain, shift).to(self.dtype)
        else:
            h = F.group_norm(x.float(), GROUPS).to(self.dtype) * per_pixel(gain, x) + per_pixel(shift, x)
        return F.silu(h) if silu else h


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
