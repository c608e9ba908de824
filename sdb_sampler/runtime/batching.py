"""Batches that fit on the device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ..errors import require
from ..values import whole
from .memory import is_out_of_memory, release_hoards

T = TypeVar("T")
Size = tuple[int, int]  # Width and height.


def pieces(items: Sequence[T], length: int) -> Iterator[Sequence[T]]:
    """Successive slices of `items`."""
    return (items[start : start + length] for start in range(0, len(items), length))


class Batcher:
    """Cuts work into batches, and halves their size for good whenever the device runs out of memory."""

    def __init__(self, batch_size: int | Callable[[int, int], int]) -> None:
        """`batch_size` is a number, or a function of the images' height and width."""
        if not callable(batch_size):
            batch_size = whole(batch_size, "the batch size")
            require(batch_size > 0, f"the batch size must be at least 1, not {batch_size}")
        self._batch_size = batch_size
        self._ceilings: dict[Size, int] = {}

    def _ceiling(self, size: Size) -> int:
        if size not in self._ceilings:
            width, height = size
            self._ceilings[size] = self._batch_size(height, width) if callable(self._batch_size) else self._batch_size
        return self._ceilings[size]

    def stream(self, work: Callable[[range], Iterable[T]], items: range, size: Size) -> Iterator[T]:
        """All that `work` yields on successive slices of `items`. A slice that runs out of memory starts again."""
        while items:
            batch = items[: self._ceiling(size)]
            try:
                yield from work(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                require(len(batch) > 1, "one {}×{} image does not fit in the device's memory".format(*size))
                self._ceilings[size] = len(batch) // 2
                release_hoards()
            else:
                items = items[len(batch) :]

    def map(self, work: Callable[[range], T], items: range, size: Size) -> Iterator[T]:
        """`work` on successive slices of `items`, which are images of this size."""
        return self.stream(lambda batch: [work(batch)], items, size)
