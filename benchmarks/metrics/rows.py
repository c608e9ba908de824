"""Rows of measurements parked in a temporary file."""

import tempfile
from collections.abc import Iterator
from typing import Self

import numpy as np

from .statistics import Blocks


class Parked:
    """Consumes `blocks` once, and gives them back as often as it is iterated."""

    def __init__(self, blocks: Blocks) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places = []
        for block in blocks:
            self._places.append(self._file.tell())
            np.save(self._file, block)

    def __iter__(self) -> Iterator[np.ndarray]:
        for place in self._places:
            self._file.seek(place)
            yield np.load(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
