"""The ADM U-Net as a model's network: each time's conditioning is computed once, and fused calls replay a graph."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import torch
from torch import Tensor

from .model import Network
from .precision import pick_ops
from .unet.architecture import Architecture
from .unet.graphs import Graphed
from .unet.network import UNet


class AdmNetwork(Network):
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
        self.architecture, self.fused, self._unet = architecture, fused or precision == "fp8", unet
        self.channels, self.stride, self.width = architecture.outputs, architecture.stride, architecture.widths[0]
        self.conditioned, self.classes = architecture.conditioned, architecture.classes
        self._forward: Callable[[Tensor, Tensor], Tensor] = Graphed(unet) if self.fused else unet
        self._shared = lru_cache(maxsize=1024)(lambda c_noise: unet.condition(torch.tensor(c_noise, device=device)))

    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None = None) -> Tensor:
        if labels is None:
            return self._forward(x, self._shared(c_noise))
        return self._forward(x, self._unet.condition(torch.tensor(c_noise, device=x.device), labels.to(x.device)))

    def __str__(self) -> str:
        return str(self.architecture)
