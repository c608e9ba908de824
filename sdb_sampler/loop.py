"""The one loop that runs every plan."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .denoisers import Denoiser
from .errors import require
from .plan import Plan, Row, Tint, Weights

_EARLIER = {"previous_state": "state", "previous_estimate": "estimate", "earlier_estimate": "previous_estimate"}


class Frame(NamedTuple):
    """One call: its time, the state it saw, its estimate of x_0, and the state that follows."""

    time: float
    state: Tensor
    estimate: Tensor
    result: Tensor


def _combine(weights: Weights, like: Tensor, **tensors: Tensor) -> Tensor:
    # The first state is the anchor itself, and their weights are large and opposite: cancel them in float64.
    merged: dict[int, tuple[Tensor, float]] = {}
    for name, weight in weights.terms().items():
        tensor = tensors[name]
        merged[id(tensor)] = tensor, weight + merged.get(id(tensor), (tensor, 0.0))[1]
    total = torch.zeros_like(like)
    for tensor, weight in merged.values():
        total.add_(tensor, alpha=weight)
    return total


def stretched(mean_image: Tensor, like: Tensor) -> Tensor:
    """A (channels, height, width) mean image at the size of the batch `like`."""
    fits = like.dim() == 4 and like.shape[1] == len(mean_image)
    require(fits, f"the plan was tuned on images of {len(mean_image)} channels, and these are {tuple(like.shape)}")
    return F.interpolate(mean_image.to(like)[None], like.shape[2:], mode="bilinear")


def coarse_parts(draw: Tensor, pixels: float) -> tuple[Tensor, Tensor]:
    """The brightness and the colour of a batch of draws, averaged over about `pixels` a side."""
    require(draw.dim() == 4, f"the plan was tuned on images, and these are {tuple(draw.shape)}")
    cells = [max(round(side / pixels), 1) for side in draw.shape[2:]]
    averages = F.interpolate(draw, cells, mode="bilinear", antialias=True)
    smooth = F.interpolate(averages, draw.shape[2:], mode="bilinear")
    brightness = smooth.mean(1, keepdim=True).expand_as(smooth)
    return brightness, smooth - brightness


def _tinted(draw: Tensor, tints: Sequence[Tint]) -> Tensor:
    total = draw
    for tint in tints:
        brightness, colour = coarse_parts(draw, tint.pixels)
        total = total + tint.brightness * brightness + tint.colour * colour
    return total


def _still_needed(known: dict[str, Tensor], ahead: Sequence[Row]) -> dict[str, Tensor]:
    """What the next two rows use of this call's tensors, by its name in the next. Large images can spare no other."""
    used = {name for row in ahead[:1] for name in row.weights.terms()}
    used |= {"previous_estimate" for row in ahead[1:] if row.weights.earlier_estimate}
    return {name: known[now] for name, now in _EARLIER.items() if name in used}


def run(
    plan: Plan, denoise: Denoiser, source: Tensor, anchor: Tensor, noise: Callable[[int], Tensor]
) -> Iterator[Frame]:
    """A frame for each call. The network sees the `source`; the updates use the `anchor`."""
    fixed = {"anchor": anchor}
    if plan.mean_image:
        fixed["mean"] = stretched(torch.tensor(plan.mean_image, dtype=torch.float64), source)

    def combine(weights: Weights, call: int, known: dict[str, Tensor]) -> Tensor:
        draw = {"noise": _tinted(noise(call), plan.tints)} if weights.noise else {}
        return _combine(weights, source, **fixed, **known, **draw)

    state = anchor if plan.start == Weights(anchor=1) else combine(plan.start, 0, {})
    earlier: dict[str, Tensor] = {}
    for call, row in enumerate(plan.rows, 1):
        known = earlier | {"state": state, "estimate": denoise(state, row.time, source)}
        state = combine(row.weights, call, known)
        earlier = _still_needed(known, plan.rows[call : call + 2])
        yield Frame(row.time, known["state"], known["estimate"], state)
        del known
