"""The ADM U-Net as a model's network: each time's conditioning is computed once, and fused calls replay a graph."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, lru_cache

import torch
from torch import Tensor

from .model import Network
from .precision import can_fuse, pick_ops
from .unet.architecture import Architecture
from .unet.cuda.graphs import Graphed
from .unet.cuda.verdicts import Case, Verdicts
from .unet.network import UNet

Forward = Callable[[Tensor, Tensor], Tensor]
_MOST_ELEMENTS = 2**31  # Some kernels index with 32 bits.


class AdmNetwork(Network):
    """The U-Net of DDBM, DBIM, ECSI and I2SB, in one precision on one device.

    With `fused` left at None, the fused path runs wherever it has passed its check on this device.
    """

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        architecture: Architecture,
        device: torch.device,
        precision: str,
        *,
        fused: bool | None = None,
        attention_order: str = "qkv-first",
        head_width: int = 64,
    ) -> None:
        ops = pick_ops(precision, device, bool(fused))
        unet = UNet(weights, architecture, ops, attention_order=attention_order, head_width=head_width, device=device)
        self.architecture = architecture
        self.channels = architecture.outputs
        self.stride = architecture.stride
        self.width = architecture.widths[0]
        self.conditioned = architecture.conditioned
        self.classes = architecture.classes
        self.fused = bool(fused) or precision == "fp8"
        self.differentiable = ops.differentiable
        self._unet = unet
        self._forward: Forward = Graphed(unet) if self.fused else unet
        self._shared = lru_cache(maxsize=1024)(lambda c_noise: unet.condition(torch.tensor(c_noise, device=device)))
        self._largest_map = cache(architecture.largest_map)
        self._verdicts: Verdicts | None = None
        if fused is None and can_fuse(precision, device):
            self.fused = "checked"
            self._verdicts = Verdicts(device)

    @cached_property
    def _checked(self) -> Forward:
        from .unet.cuda.fused import FusedOps

        return Graphed(self._unet.over(FusedOps(self._unet.ops.dtype)))

    def _path_for(self, x: Tensor) -> Forward:
        if self._verdicts is None or x.requires_grad:
            return self._forward
        dtype = str(self._unet.ops.dtype).removeprefix("torch.")
        case = Case(self.architecture, self._unet.head_width, dtype, x.shape[2], x.shape[3])
        return self._checked if self._verdicts.allow(case, len(x)) else self._forward

    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None = None) -> Tensor:
        if len(x) > 1 and len(x) * self._largest_map(*x.shape[2:]) >= _MOST_ELEMENTS:
            halves = zip(x.chunk(2), (None, None) if labels is None else labels.chunk(2), strict=True)
            return torch.cat([self(images, c_noise, classes) for images, classes in halves])
        forward = self._path_for(x)
        if labels is None and not x.requires_grad:  # What was kept under inference mode cannot enter a gradient.
            return forward(x, self._shared(c_noise))
        classes = None if labels is None else labels.to(x.device)
        return forward(x, self._unet.condition(torch.tensor(c_noise, device=x.device), classes))

    def __str__(self) -> str:
        return str(self.architecture)
