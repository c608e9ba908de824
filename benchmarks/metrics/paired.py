"""Measurements between each sample and its own target. Each takes two batches from 0 to 255, and gives a vector."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Pairwise = Callable[[Tensor, Tensor], Tensor]
SSIM_WINDOW = 11
_PSNR_CEILING = 100.0  # In dB. One exact sample would make the mean infinite.


@dataclass(frozen=True)
class PairedMetric:
    """A metric of your own, for `Scorer`: the mean over the images of `function(samples, targets)`.

    Both are (batch, channels, height, width) floats from 0 to 1 on the scorer's device, and it returns (batch,).
    """

    name: str
    function: Pairwise
    higher_is_better: bool = False

    def __call__(self, samples: Tensor, targets: Tensor) -> Tensor:
        return torch.as_tensor(self.function(samples / 255, targets / 255))


def as_evaluated(images: Tensor) -> Tensor:
    """As DDBM's evaluator takes them: in [−1, 1], and upsampled to 224 px if narrower than 256."""
    x = images / 127.5 - 1
    return F.interpolate(x, 224, mode="bilinear") if x.shape[-1] < 256 else x


def _mse(samples: Tensor, targets: Tensor) -> Tensor:
    return ((samples - targets) / 127.5).square().mean((1, 2, 3))


def _ddbm_mse(samples: Tensor, targets: Tensor) -> Tensor:
    return (as_evaluated(samples) - as_evaluated(targets)).square().mean((1, 2, 3))


def _mae(samples: Tensor, targets: Tensor) -> Tensor:
    return (samples - targets).abs().mean((1, 2, 3))


def _psnr(samples: Tensor, targets: Tensor) -> Tensor:
    from torchmetrics.functional.image import peak_signal_noise_ratio

    ratios = peak_signal_noise_ratio(samples, targets, data_range=255.0, reduction="none", dim=(1, 2, 3))
    return ratios.clamp_max(_PSNR_CEILING)


def _ssim(samples: Tensor, targets: Tensor) -> Tensor:
    """Wang et al. (2004) count only windows that lie wholly inside the image, where torchmetrics reflects it."""
    from torchmetrics.functional.image import structural_similarity_index_measure

    _, similarity = structural_similarity_index_measure(samples, targets, data_range=255.0, return_full_image=True)
    inside = slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2))
    return similarity[:, :, inside, inside].mean((1, 2, 3))


# Each with its name in a store, which must change whenever its values would.
PLAIN: dict[str, tuple[Pairwise, str]] = {
    "mse": (_mse, "mse/2"),
    "mse_ddbm": (_ddbm_mse, "mse/1"),
    "psnr": (_psnr, "psnr/1"),
    "ssim": (_ssim, "ssim/1"),
    "mae": (_mae, "mae/1"),
}
