"""oneDNN's convolution on weights that are already in its own layout. These are private operations of PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ONES = [1, 1]


class Blocked:
    """A weight of stride 1, arranged for inputs of `shape`. Other shapes give the same result, but may be slower."""

    def __init__(self, weight: Tensor, shape: Sequence[int], groups: int = 1) -> None:
        self.shape = tuple(shape)
        self._geometry = [weight.shape[-1] // 2] * 2, _ONES, _ONES, groups
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, shape)

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(x, self._weight, bias, *self._geometry, "none", [], "")
