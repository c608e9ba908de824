"""LPIPS, as DDBM's evaluator takes it."""

from pathlib import Path

import torch
from torch import Tensor

from ddbm_compat.checkpoint import read_tensors
from sdb_sampler.errors import InputError
from sdb_sampler.runtime.downloads import from_hub

from .paired import as_evaluated

VGG = "timm/vgg16.tv_in1k"  # torchvision's VGG-16, which LPIPS was calibrated on.


class Lpips:
    """torchmetrics' LPIPS on VGG-16, whose weights come from Hugging Face or from a file."""

    def __init__(self, device: torch.device, weights: Path | None = None) -> None:
        try:  # Its public LPIPS downloads VGG-16 by itself, and gives no way to supply the weights.
            from torchmetrics.functional.image.lpips import _LPIPS

            self._network = _LPIPS(net="vgg", pnet_rand=True).to(device)
        except (ImportError, TypeError):
            raise InputError("LPIPS does not work with this torchmetrics; `pip install 'torchmetrics<1.10'`") from None
        weights = weights or from_hub(VGG, "model.safetensors", "download it yourself for --lpips-weights")
        vgg, digest = read_tensors(weights)
        try:  # LPIPS cuts VGG's `features` into slices, and keeps the layers' numbers.
            self._network.net.load_state_dict(
                {key: vgg[f"features.{key.split('.', 1)[1]}"] for key in self._network.net.state_dict()}
            )
        except (KeyError, RuntimeError):
            raise InputError(f"{weights} does not hold torchvision's VGG-16 weights") from None
        self.identity = f"lpips/{digest}"

    def __call__(self, samples: Tensor, targets: Tensor) -> Tensor:
        return self._network(*(as_evaluated(side).expand(-1, 3, -1, -1) for side in (samples, targets))).flatten()
