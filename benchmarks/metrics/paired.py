"""Distances between a sample and its own target, as DDBM's evaluator takes them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ddbm_compat.checkpoint import read_tensors
from sdb_sampler.errors import InputError
from sdb_sampler.runtime.devices import exact_and_repeatable
from sdb_sampler.runtime.downloads import from_hub

VGG = "timm/vgg16.tv_in1k"  # torchvision's VGG-16, which LPIPS was calibrated on.


def _as_evaluated(images: Tensor) -> Tensor:
    """In [−1, 1], and upsampled to 224 px if narrower than 256."""
    x = images / 127.5 - 1
    return F.interpolate(x, 224, mode="bilinear") if x.shape[-1] < 256 else x


def _evaluated_pairs(samples: Tensor, targets: Tensor, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Both sides on `device`, a few images at a time."""
    count = 8 if device.type == "cpu" else 32
    for a, b in zip(samples.to(device).split(count), targets.to(device).split(count), strict=True):
        yield _as_evaluated(a), _as_evaluated(b)


class Mse:
    """The mean squared difference."""

    identity = "mse/1"

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __call__(self, samples: Tensor, targets: Tensor) -> np.ndarray:
        errors = [(a - b).square().mean((1, 2, 3)) for a, b in _evaluated_pairs(samples, targets, self._device)]
        return torch.cat(errors).cpu().numpy()


class Lpips:
    """torchmetrics' LPIPS on VGG-16, whose weights come from Hugging Face or from a file."""

    def __init__(self, device: torch.device, weights: Path | None = None) -> None:
        try:  # Its public LPIPS downloads VGG-16 by itself, and gives no way to supply the weights.
            from torchmetrics.functional.image.lpips import _LPIPS

            self._network = _LPIPS(net="vgg", pnet_rand=True).to(device)
        except (ImportError, TypeError):
            raise InputError("LPIPS does not work with this torchmetrics; `pip install 'torchmetrics<1.10'`") from None
        self._device = device
        weights = weights or from_hub(VGG, "model.safetensors", "download it yourself for --lpips-weights")
        vgg, digest = read_tensors(weights)
        try:  # LPIPS cuts VGG's `features` into slices, and keeps the layers' numbers.
            self._network.net.load_state_dict(
                {key: vgg[f"features.{key.split('.', 1)[1]}"] for key in self._network.net.state_dict()}
            )
        except (KeyError, RuntimeError):
            raise InputError(f"{weights} does not hold torchvision's VGG-16 weights") from None
        self.identity = f"lpips/{digest}"

    @torch.no_grad()
    def __call__(self, samples: Tensor, targets: Tensor) -> np.ndarray:
        with exact_and_repeatable(self._device):
            pairs = _evaluated_pairs(samples, targets, self._device)
            distances = [self._network(a.expand(-1, 3, -1, -1), b.expand(-1, 3, -1, -1)).flatten() for a, b in pairs]
        return torch.cat(distances).cpu().numpy()
