"""Images of any size, on a model that sees only tiles of them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from .bridges import Training
from .denoisers import Denoiser, Model
from .errors import require
from .grids import linear
from .images.collections import Collection
from .runtime.batching import Batcher
from .values import whole
from .wrapping import model_of

_LEAST_TILE = 8
_OVERLAP = 0.25  # Of a tile's side, at least.
Place = tuple[int, slice, slice]  # An image's number, and a tile's rows and columns.


def _spans(length: int, tile: int) -> list[slice]:
    """Evenly spread, from one edge to the other."""
    if length <= tile:
        return [slice(0, length)]
    count = math.ceil((length - tile) / (tile * (1 - _OVERLAP))) + 1
    return [slice(round(start), round(start) + tile) for start in linear(count, 0, length - tile)]


def _shares(spans: list[slice], like: Tensor) -> dict[int, Tensor]:
    """By each span's start, its share of each of its pixels. They fade towards its ends, where it sees least."""
    side = spans[0].stop
    window = torch.sin(math.pi * (torch.arange(side, dtype=torch.float64) + 0.5) / side).square()
    total = window.new_zeros(spans[-1].stop)
    for span in spans:
        total[span] += window
    return {span.start: (window / total[span]).to(like) for span in spans}


class Tiled(Model):
    """What `tiled` returns. It keeps each image's own size."""

    def __init__(self, model: Model, tile: int, batch_size: int | None) -> None:
        self.name = model.name
        self.device = model.device
        self.noisy_holes = model.noisy_holes
        self.bridge = model.bridge.trained((model.bridge.training or Training())._replace(tile=tile, size=(tile, tile)))
        self.image_format = replace(model.image_format, size=None, tiled=True)
        self._model = model
        self._tile = tile
        self._batcher = Batcher(batch_size or model.batch_size)

    def _estimates(
        self, x: Tensor, t: float, source: Tensor, labels: Tensor | None, places: list[Place]
    ) -> Iterator[Tensor]:
        def denoise(part: range) -> Tensor:
            chosen = places[part.start : part.stop]
            state, given = (
                torch.stack([each[image, :, rows, columns] for image, rows, columns in chosen]) for each in (x, source)
            )
            classes = {} if labels is None else {"labels": labels[[image for image, _, _ in chosen]]}
            return self._model(state, t, given, **classes)

        size = (min(x.shape[3], self._tile), min(x.shape[2], self._tile))
        for batch in self._batcher.map(denoise, range(len(places)), size):
            yield from batch.to(x)

    def __call__(self, x: Tensor, t: float, source: Tensor, labels: Tensor | None = None) -> Tensor:
        down = _spans(x.shape[2], self._tile)
        across = _spans(x.shape[3], self._tile)
        row_shares = _shares(down, x)
        column_shares = _shares(across, x)
        places = list(product(range(len(x)), down, across))
        blended = torch.zeros_like(x)
        for (image, rows, columns), estimate in zip(places, self._estimates(x, t, source, labels, places), strict=True):
            blended[image, :, rows, columns] += estimate * torch.outer(
                row_shares[rows.start], column_shares[columns.start]
            )
        return blended

    @property
    def as_recorded(self) -> bool:
        """As for the model inside."""
        return self._model.as_recorded

    def record(self) -> dict[str, Any]:
        """That of the model inside, and the tile's side."""
        return self._model.record() | {"tile": self._tile}

    def batch_size(self, height: int, width: int) -> int:
        """As many images as fill one batch of tiles."""
        tiles = len(_spans(height, self._tile)) * len(_spans(width, self._tile))
        return max(self._model.batch_size(min(height, self._tile), min(width, self._tile)) // tiles, 1)

    def check_conditions(self, *, masked: bool, labels: Tensor | None) -> None:
        """As for the model inside."""
        self._model.check_conditions(masked=masked, labels=labels)

    def examples(self, images: Collection) -> Collection:
        """As the model inside takes them."""
        return self._model.examples(images)

    def __str__(self) -> str:
        return f"{self._model}\n  in overlapping tiles of {self._tile} px"


def tiled(model: Denoiser, tile: int, *, batch_size: int | None = None) -> Model:
    """`model` for images of any size, which it sees in overlapping tiles of side `tile`, `batch_size` at a time.

    The tiles' estimates are blended at every call, so the whole image has one state and one field of noise.
    """
    inner = model_of(model)
    tile = whole(tile, "the tile")
    require(tile >= _LEAST_TILE, f"a tile must be at least {_LEAST_TILE} pixels a side, not {tile}")
    require(not inner.latent, "a latent model's encoder takes the whole image, so it cannot be tiled")
    return Tiled(inner, tile, batch_size)
