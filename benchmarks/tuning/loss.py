"""A perceptual distance that needs no network, and so takes any size and any number of channels.

Images are split into brightness and colour, and each of those into octaves of detail. An error counts relative to the
contrast around it, as it does for the eye. Errors alone would reward blur and grey, so the amount of detail and of
colour must match as well. Faint grain that the partner lacks costs more than its size, as does a cast of brightness or
colour that the whole batch shares.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_VISIBLE_CONTRAST = 0.03  # Below this, in images from −1 to 1, detail counts as flat.
_COARSEST = 4  # Pixels a side.
_FAINTEST = 0.002  # A quarter of an 8-bit level.
# The weights of the terms, beside the relative error's 1.
_LOCAL_ENERGY = 0.5
_GRAIN = 4.0
_COARSE_COLOUR = 4.0
_SPREAD = 10.0
_CAST = 50.0


def _blurred(x: Tensor) -> Tensor:
    taps = x.new_tensor([0.25, 0.5, 0.25])
    kernel = (taps[:, None] * taps).expand(x.shape[1], 1, 3, 3)
    return F.conv2d(F.pad(x, (1, 1, 1, 1), "replicate"), kernel, groups=x.shape[1])


def _power(x: Tensor) -> Tensor:
    """The squares of the brightness and of the colour, as two channels."""
    return torch.cat([x[:, :1].square(), x[:, 1:].square().mean(1, keepdim=True)], 1)


def _graininess(power: Tensor) -> Tensor:
    """Rises with faint detail, and levels off where detail is plainly visible, so that edges cost nothing."""
    local = F.avg_pool2d(power, 4)
    return ((local + _FAINTEST**2) / (local + _VISIBLE_CONTRAST**2)).log()


def _gap(both: Tensor) -> Tensor:
    ours, theirs = both.chunk(2)
    return ours - theirs


def perceptual_loss(samples: Tensor, wanted: Tensor) -> Tensor:
    """Between two (batch, channels, height, width) tensors from −1 to 1, in which each image has its partner."""
    both = torch.cat([samples, wanted])
    brightness = both.mean(1, keepdim=True)
    x = torch.cat([brightness, both - brightness], 1)
    loss = both.new_zeros(())
    powers: list[Tensor] = []
    while min(x.shape[2:]) > _COARSEST:
        smooth = _blurred(x)
        detail = x - smooth
        power = _power(detail)
        contrast = (_blurred(power) + _VISIBLE_CONTRAST**2).sqrt()
        relative = torch.cat([detail[:, :1] / contrast[:, :1], detail[:, 1:] / contrast[:, 1:]], 1)
        energy = (F.avg_pool2d(power, 4) + (_VISIBLE_CONTRAST / 4) ** 2).log()
        loss = loss + _power(_gap(relative)).sum(1).mean() + _LOCAL_ENERGY * _gap(energy).square().mean()
        if not powers:  # Only in the finest octave: in the others this term would drain the colour.
            loss = loss + _GRAIN * _gap(_graininess(power)).relu().mean()
        powers.append(power.mean((2, 3)))
        x = F.avg_pool2d(smooth, 2)
    powers += [_power(x - _blurred(x)).mean((2, 3)), _power(x)[:, 1:].mean((2, 3))]
    spreads = (torch.cat(powers, 1) + 1e-5).log() / 2
    loss = loss + _COARSE_COLOUR * _gap(x).square().sum(1).mean()
    loss = loss + _CAST * _gap(x).mean((0, 2, 3)).square().sum()
    return loss + _SPREAD * _gap(spreads).mean(0).square().mean()
