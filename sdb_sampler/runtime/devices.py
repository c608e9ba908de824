"""Choosing a device, and batches that fit on it."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from ..errors import InputError, require

T = TypeVar("T")


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or the best one present. Under torchrun, each process takes its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"unknown device {name!r}; use cpu, cuda, cuda:N or mps") from None
    if device.type == "cuda":
        count = torch.cuda.device_count()
        require((device.index or 0) < count, f"device {name} is not available: PyTorch sees {count} CUDA devices")
        return torch.device(
            "cuda", int(os.environ.get("LOCAL_RANK", 0)) % count if device.index is None else device.index
        )
    require(device.type == "cpu" or (device.type == "mps" and torch.backends.mps.is_available()), f"no device {name}")
    return device


class Batcher:
    """Cuts work into batches, and halves their size for good whenever the device runs out of memory."""

    def __init__(self, size_for: Callable[[int, int], int]) -> None:
        self._size_for, self._ceilings = size_for, dict[tuple[int, int], int]()

    @classmethod
    def of(cls, model: object, batch_size: int | None = None) -> "Batcher":
        """Uses `batch_size`, or else the model's own `batch_size(height, width)`."""
        require(batch_size is None or batch_size > 0, f"the batch size must be at least 1, not {batch_size}")
        own = getattr(model, "batch_size", None)
        return cls(own if callable(own) and not batch_size else lambda height, width: batch_size or 16)

    def map(self, work: Callable[[Sequence[int]], T], items: Sequence[int], size: tuple[int, int]) -> Iterator[T]:
        """`work` on successive slices of `items`, which are images of this (height, width)."""
        done = 0
        while done < len(items):
            batch = items[done : done + self._ceilings.setdefault(size, self._size_for(*size))]
            try:
                result = work(batch)
            except torch.OutOfMemoryError:
                require(len(batch) > 1, f"one {size[1]}×{size[0]} image does not fit in the device's memory")
                self._ceilings[size] = len(batch) // 2
                continue
            done += len(batch)
            yield result
