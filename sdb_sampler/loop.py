"""The one loop that runs every plan."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .denoisers import Denoiser
from .plan import Plan, Weights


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


def run(plan: Plan, denoise: Denoiser, source: Tensor, noise: Callable[[int], Tensor]) -> Iterator[Frame]:
    """A frame for each call. The network sees the clean `source`; the updates use the anchor, with its boot noise."""
    anchor = source + plan.boot_noise * noise(0) if plan.boot_noise else source
    state = anchor if plan.start == Weights(anchor=1) else _combine(plan.start, source, anchor=anchor, noise=noise(0))
    known = dict.fromkeys(("state", "estimate", "previous_estimate"), source)
    for call, row in enumerate(plan.rows, 1):
        known = {
            "state": state,
            "previous_state": known["state"],
            "estimate": denoise(state, row.time, source),
            "previous_estimate": known["estimate"],
            "earlier_estimate": known["previous_estimate"],
        }
        fresh = {"noise": noise(call)} if row.weights.noise else {}
        state = _combine(row.weights, source, anchor=anchor, **known, **fresh)
        yield Frame(row.time, known["state"], known["estimate"], state)
