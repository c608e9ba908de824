"""The one loop that runs every plan."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .denoisers import Denoiser, constrained
from .errors import require
from .noise import Noise, content_key, distinct
from .plan import Plan, Weights

Range = tuple[float, float]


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


@torch.no_grad()
def run(plan: Plan, denoise: Denoiser, source: Tensor, noise: Callable[[int], Tensor]) -> Iterator[Frame]:
    """The network sees the clean `source`; the updates use the anchor, which adds the boot noise to it."""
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


def finish(frames: Iterator[Frame], clamp: Range | None) -> Tensor:
    """The last state, which must be finite, clamped."""
    result = deque(frames, maxlen=1)[0].result
    require(result.isfinite().all(), "the samples are not finite; check the model's settings, or try precision fp32")
    return result if clamp is None else result.clamp(*clamp)


def check_model(plan: Plan, model: Denoiser) -> None:
    plan.check_bridge(getattr(model, "bridge", plan.bridge))


def trajectory(
    plan: Plan,
    model: Denoiser,
    source: Tensor,
    *,
    seed: int = 0,
    replicate: int = 0,
    keys: Sequence[object] | None = None,
    noise: Callable[[int], Tensor] | None = None,
    clamp: Range | None = None,
    mask: Tensor | None = None,
    labels: Tensor | None = None,
) -> Iterator[Frame]:
    """Runs `plan` on a batch of sources, and yields a frame for each call.

    An image's noise follows from `seed`, `replicate` and its key, which is its content unless `keys` are given.
    `noise(k)` replaces it. Estimates are clamped to `clamp`, or else to the model's `pixel_range` if it has one.
    `mask` is 1 where to generate and 0 where to keep the source.
    """
    check_model(plan, model)
    require(source.is_floating_point(), f"the source must be floats in the model's pixel range, not {source.dtype}")
    require(source.dim() and len(source), "the source must be a batch of at least one image")
    require(keys is None or len(keys) == len(source), "there must be one key for each image")
    keys = keys if keys is not None or noise else distinct(map(content_key, source))
    source = source.to(getattr(model, "device", source.device), torch.promote_types(source.dtype, torch.float32))
    denoise = constrained(model, clamp or getattr(model, "pixel_range", None), mask, labels)
    return run(plan, denoise, source, noise or Noise(source, keys or (), seed, replicate))


def sample(plan: Plan, model: Denoiser, source: Tensor, *, clamp: Range | None = None, **options: Any) -> Tensor:
    """One sample for each source, clamped like the estimates. Takes the options of `trajectory`."""
    clamp = clamp or getattr(model, "pixel_range", None)
    return finish(trajectory(plan, model, source, clamp=clamp, **options), clamp)
