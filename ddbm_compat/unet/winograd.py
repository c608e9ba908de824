"""3×3 convolutions by Winograd's minimal filtering (Lavin and Gray 2016), in float32 on a CPU.

A tile of t×t outputs takes (t + 2)² products for each pair of channels, in place of 9·t². The products are one grouped
1×1 convolution, which lands in oneDNN: `torch.bmm` lands in MKL, which is slower on AMD's CPUs.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .onednn import Blocked

# Where the polynomials are evaluated, by the tile's side and whether the input is upsampled. ½ and −2 round least, but
# only with opposite pairs does one product in each direction vanish on an upsampled input.
_POINTS = {
    (2, False): (0, 1, -1),
    (2, True): (0, 1, -1),
    (4, False): (0, 1, -1, 0.5, -2),
    (4, True): (0, 1, -1, 0.5, -0.5),
}
_CHUNK_TILES = 128  # Transformed together, for each thread: enough to share a filter, and few enough for the cache.


class _Transforms(NamedTuple):
    """On flattened squares: `leave @ ((filters @ taps) * (enter @ window))` is a tile of outputs."""

    enter: Tensor
    filters: Tensor
    leave: Tensor


@cache
def _transforms(tile: int, upsamples: bool) -> _Transforms:
    """Toom and Cook's, with the point at infinity. With `upsamples`, each input stands for two."""
    points = np.array(_POINTS[tile, upsamples], float)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1:]])

    enter = np.linalg.inv(powers(tile + 2)).T
    if upsamples:
        enter = enter @ np.eye(tile // 2 + 2)[(np.arange(tile + 2) + 1) // 2]
    needed = np.abs(enter).max(1) > 1e-9
    matrices = (enter[needed], powers(3)[needed], powers(tile)[needed].T)
    return _Transforms(*(torch.from_numpy(np.kron(each, each)).float() for each in matrices))


def _applied(matrix: Tensor, tiles: Tensor) -> Tensor:
    """`matrix` times each of (count, points, channels)."""
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles)


def _padded(x: Tensor, height: int, width: int) -> Tensor:
    """(batch, rows, columns, channels), one pixel in from the corner of zeros. `F.pad` would write it all twice."""
    batch, rows, columns, channels = x.shape
    padded = x.new_empty(batch, height, width, channels)
    padded[:, 1 : rows + 1, 1 : columns + 1] = x
    for border in (padded[:, 0], padded[:, rows + 1 :], padded[:, :, 0], padded[:, :, columns + 1 :]):
        border.zero_()
    return padded


def tile_for(height: int, width: int) -> int:
    """The tile for an output of this size. The larger saves more, unless too few tiles share its larger filters."""
    return 4 if height * width >= 16 * 16 else 2


class Winograd:
    """One layer at one tile size. With `upsamples`, nearest 2× upsampling comes first, at no cost."""

    def __init__(self, weight: Tensor, tile: int, *, upsamples: bool = False) -> None:
        self.tile = tile
        self._weight = weight
        self._scale = 2 if upsamples else 1
        self._transforms = _transforms(tile, upsamples)
        self._products: Blocked | None = None

    def _multiply(self, entered: Tensor) -> Tensor:
        """(count, points, inputs) to (count, points, outputs)."""
        count, points, inputs = entered.shape
        x = entered.view(1, count, 1, -1).permute(0, 3, 1, 2)
        if self._products is None or self._products.shape[2] < count // 4:
            filters = self._transforms.filters @ self._weight.permute(2, 3, 0, 1).reshape(9, -1)
            self._products = Blocked(filters.view(-1, inputs, 1, 1), x.shape, groups=points)
        return self._products(x).permute(0, 2, 3, 1).view(count, points, -1)

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """The input and the result are channels-last."""
        batch, inputs, height, width = x.shape
        tile = self.tile
        step = tile // self._scale
        rows = math.ceil(height / step)
        columns = math.ceil(width / step)
        padded = _padded(x.permute(0, 2, 3, 1), rows * step + 2, columns * step + 2)
        windows = padded.unfold(1, step + 2, step).unfold(2, step + 2, step).permute(0, 1, 2, 4, 5, 3)
        out = x.new_empty(batch, rows * tile, columns * tile, len(self._weight))
        out_tiles = out.view(batch, rows, tile, columns, tile, -1).transpose(2, 3)

        most = _CHUNK_TILES * torch.get_num_threads()
        images = max(most // (rows * columns), 1)
        band = math.ceil(rows / math.ceil(rows * columns / most))
        for image, row in product(range(0, batch, images), range(0, rows, band)):
            part = np.s_[image : image + images, row : row + band]
            entered = _applied(self._transforms.enter, windows[part].reshape(-1, (step + 2) ** 2, inputs))
            left = _applied(self._transforms.leave, self._multiply(entered))
            torch.add(left.view(out_tiles[part].shape), 0 if bias is None else bias, out=out_tiles[part])
        return out[:, : height * self._scale, : width * self._scale].contiguous().permute(0, 3, 1, 2)
