"""Reads the order and the head width of the attention layers from their trained weights.

Training makes queries i and j of a head alike where keys i and j are alike. So the Gram matrices of the queries and of
the keys correlate only if the projection's rows are split as they were in training, and mostly within a head.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .unet.network import qkv_rows

_LAYERS = 6  # A spread of this many is read.
_INPUTS = 256  # Of the projection's columns; more add time and no certainty.
_NARROWEST = 8
_CLEAR = 6.0  # A z-score that chance does not reach.
_LEAD = 2.0  # The right split correlates at least this many times as well as any other.
_DROP = 4.0  # Across the edge of a head, the correlation must fall at least this many times.


class AttentionReading(NamedTuple):
    """What the weights show. Each is empty where they do not show it."""

    order: str | None = None
    head_widths: frozenset[int] = frozenset()  # More than one if the layers differ.


class _Correlation(NamedTuple):
    value: float
    pairs: int

    @property
    def clear(self) -> bool:
        return self.value * math.sqrt(self.pairs) > _CLEAR


def _correlation(gram: Tensor, queries: Tensor, keys: Tensor, pairs: Tensor) -> _Correlation:
    """Between the likeness of queries i and j and that of keys i and j, over the (2, count) `pairs`."""
    i, j = pairs
    likenesses = torch.stack([gram[queries[i], queries[j]], gram[keys[i], keys[j]]])
    return _Correlation(float(torch.corrcoef(likenesses)[0, 1].nan_to_num()), len(i))


def _pairs(channels: int, block: int, *, across: bool = False) -> Tensor:
    """Pairs of channels that share a block of this size or, `across`, that lie in neighbouring blocks."""
    index = torch.arange(channels)
    distance = index // block - index[:, None] // block
    return (distance == 1 if across else (distance == 0) & (index[:, None] < index)).nonzero().T


def _edge(gram: Tensor, channels: int, widths: Sequence[int]) -> int | None:
    """The head width of a qkv-first layer, if the correlation collapses from one head to the next.

    Some networks show no such drop, so its absence says nothing.
    """
    queries, keys, _ = torch.arange(3 * channels).chunk(3)
    for width in widths:
        inside = _correlation(gram, queries, keys, _pairs(channels, width))
        across = _correlation(gram, queries, keys, _pairs(channels, width, across=True))
        if inside.clear and inside.value > _DROP * across.value:
            return width
    return None


def _read_layer(projection: Tensor) -> tuple[str, int | None] | None:
    """One layer's order and head width."""
    rows = F.normalize(projection.flatten(1)[:, :_INPUTS].float(), dim=1)
    gram = rows @ rows.T
    channels = len(rows) // 3
    widths = [width for width in range(_NARROWEST, channels, _NARROWEST) if channels % width == 0]
    near = _pairs(channels, _NARROWEST)  # These share a head under every split, so the splits compare fairly.
    found = {}
    for order, width in [("qkv-first", channels), *(("heads-first", width) for width in widths)]:
        queries, keys, _ = qkv_rows(channels, order, width).chunk(3)
        found[order, width] = _correlation(gram, queries, keys, near)
    (order, width), *others = sorted(found, key=lambda split: -found[split].value)
    best = found[order, width]
    if not best.clear or any(best.value < _LEAD * found[other].value for other in others):
        return None
    return order, (width if order == "heads-first" else _edge(gram, channels, widths))


def read_attention(weights: Mapping[str, Tensor]) -> AttentionReading:
    """What the layers that show anything agree on. Untrained weights show nothing."""
    projections = sorted((value for key, value in weights.items() if key.endswith(".qkv.weight")), key=len)
    chosen = [*projections[:: -(-len(projections) // (_LAYERS - 1))], projections[-1]]
    layers = [layer for layer in map(_read_layer, chosen) if layer]
    widths = frozenset(width for _, width in layers if width)
    # A heads-first layer with a single head is also qkv-first, so that order counts only where none shows the other.
    orders = {order for order, _ in layers}
    return AttentionReading("heads-first" if "heads-first" in orders else next(iter(orders), None), widths)
