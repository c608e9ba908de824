"""Noise as a function of the seed, the image, the replicate and the call; never of the batch."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_REMEMBERED_CALLS = 24
_MOST_REMEMBERED_BYTES = 2**26  # Of one draw.


def content_key(image: Tensor) -> str:
    """A hash of the image's values."""
    return hashlib.sha256(image.detach().to("cpu", torch.float32).contiguous().numpy().data).hexdigest()[:32]


class Distinct:
    """Numbers the repeats among the keys that it is called with, so that copies of one image get different noise."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def __call__(self, key: str) -> str:
        self._seen[key] += 1
        return f"{key}:{self._seen[key] - 1}"


class Noise:
    """`noise(k)` is the draw that follows call k, for every image; `noise(0)` comes before the first call."""

    def __init__(self, like: Tensor, keys: Sequence[object], seed: int, replicate: int = 0) -> None:
        self._like = like
        self._streams = [f"{seed}/{replicate}/{key}" for key in keys]
        self._drawn: dict[int, Tensor] = {}

    def __call__(self, call: int) -> Tensor:
        if call in self._drawn:
            return self._drawn[call]
        draws = np.empty((len(self._streams), self._like[0].numel()), np.float32)
        for stream, row in zip(self._streams, draws, strict=True):
            entropy = int.from_bytes(hashlib.sha256(f"{call}/{stream}".encode()).digest())
            np.random.Generator(np.random.PCG64(entropy)).standard_normal(dtype=np.float32, out=row)
        noise = torch.from_numpy(draws).view(self._like.shape).to(self._like.device, non_blocking=self._like.is_cuda)
        if (
            call < _REMEMBERED_CALLS and noise.nbytes <= _MOST_REMEMBERED_BYTES
        ):  # Plans that run on one batch share their draws.
            self._drawn[call] = noise
        return noise
