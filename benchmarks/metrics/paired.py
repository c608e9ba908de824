"""Distances between a sample and its own target, as DDBM's evaluator takes them."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ddbm_compat.checkpoint import read_tensors
from ddbm_compat.precision import exact_and_repeatable
from sdb_sampler.errors import InputError, first_line
from sdb_sampler.runtime.files import file_digest

VGG = "timm/vgg16.tv_in1k"  # torchvision's VGG-16, which LPIPS was calibrated on.


def _as_evaluated(levels: Tensor) -> Tensor:
    """In [−1, 1], and upsampled to 224 px if narrower than 256."""
    x = levels / 127.5 - 1
    return F.interpolate(x, 224, mode="bilinear") if x.shape[-1] < 256 else x


class Mse:
    identity = "mse/1"

    def __call__(self, samples: Tensor, targets: Tensor) -> np.ndarray:
        pairs = zip(samples.split(8), targets.split(8), strict=True)
        return torch.cat([(_as_evaluated(a) - _as_evaluated(b)).square().mean((1, 2, 3)) for a, b in pairs]).numpy()


class Lpips:
    """torchmetrics' LPIPS on VGG-16, whose weights come from Hugging Face or from a file."""

    def __init__(self, device: torch.device, weights: Path | None = None) -> None:
        from torchmetrics.functional.image.lpips import _LPIPS

        weights = weights or self._download()
        vgg = read_tensors(weights)
        self._network, self._device = _LPIPS(net="vgg", pnet_rand=True).to(device), device
        try:  # LPIPS cuts VGG's `features` into slices, and keeps the layers' numbers.
            self._network.net.load_state_dict(
                {key: vgg[f"features.{key.split('.', 1)[1]}"] for key in self._network.net.state_dict()}
            )
        except (KeyError, RuntimeError):
            raise InputError(f"{weights} does not hold torchvision's VGG-16 weights") from None
        self.identity = f"lpips/{file_digest(weights)}"

    @staticmethod
    def _download() -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(VGG, "model.safetensors"))
        except Exception as error:  # The hub's client raises its own errors, its HTTP library's and the system's.
            raise InputError(
                f"cannot download VGG-16 for LPIPS ({first_line(error)}); fetch model.safetensors from "
                f"huggingface.co/{VGG} and give its path to --lpips-weights"
            ) from None

    @torch.no_grad()
    def __call__(self, samples: Tensor, targets: Tensor) -> np.ndarray:
        distances = []
        with exact_and_repeatable(self._device):
            for pair in zip(samples.split(8), targets.split(8), strict=True):
                a, b = (_as_evaluated(side.to(self._device)).expand(-1, 3, -1, -1) for side in pair)
                distances.append(self._network(a, b).flatten())
        return torch.cat(distances).cpu().numpy()
