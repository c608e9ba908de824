"""The ADM U-Net as a model's network: each time's conditioning is computed once, and fused calls replay a graph."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import torch
from torch import Tensor

from .model import Network
from .precision import pick_ops
from .unet.architecture import Architecture
from .unet.cuda.graphs import Graphed
from .unet.network import UNet


class AdmNetwork(Network):
    """The U-Net of DDBM, DBIM, ECSI and I2SB, in one precision on one device."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        architecture: Architecture,
        device: torch.device,
        precision: str,
        *,
        fused: bool = False,
        attention_order: str = "qkv-first",
        head_width: int = 64,
    ) -> None:
        ops = pick_ops(precision, device, fused)
        unet = UNet(weights, architecture, ops, attention_order=attention_order, head_width=head_width, device=device)
        self.architecture = architecture
        self.channels = architecture.outputs
        self.stride = architecture.stride
        self.width = architecture.widths[0]
        self.conditioned = architecture.conditioned
        self.classes = architecture.classes
        self.fused = fused or precision == "fp8"
        self.differentiable = ops.differentiable
        self._unet = unet
        self._forward: Callable[[Tensor, Tensor], Tensor] = Graphed(unet) if self.fused else unet
        self._shared = lru_cache(maxsize=1024)(lambda c_noise: unet.condition(torch.tensor(c_noise, device=device)))

    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None = None) -> Tensor:
        if labels is None and not x.requires_grad:  # What was kept under inference mode cannot enter a gradient.
            return self._forward(x, self._shared(c_noise))
        classes = None if labels is None else labels.to(x.device)
        return self._forward(x, self._unet.condition(torch.tensor(c_noise, device=x.device), classes))

    def __str__(self) -> str:
        return str(self.architecture)
