"""Measures pictures that exist already: targets, a reference, or another program's samples."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.runtime.batching import Batcher
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.progress import bar
from sdb_sampler.runtime.store import Store

from .comparison import FEATURES, Measurements, Reference
from .scorer import Scorer, intensities

_BLOCK = 64


class Partners(NamedTuple):
    """Each picture's own target, as its place in a data set."""

    data: Dataset
    places: Sequence[int]


class MeasuredSet:
    """A data set's pictures, whose measurements are kept in `store`. With `partners`, the paired distances too."""

    def __init__(self, data: Dataset, scorer: Scorer, store: Store, partners: Partners | None = None) -> None:
        self.data = data
        self._scorer = scorer
        self._store = store
        self._partners = partners
        self._names = list(scorer.identities) if partners else list(scorer.extractors)

    def _key(self, name: str, chunk: range) -> str:
        against = None
        if self._partners and name in self._scorer.distances:
            against = self._partners.data.content_of(self._partners.places[chunk.start : chunk.stop])
        return self._scorer.key(name, self.data.content_of(chunk), against)

    @staticmethod
    def _intensities(data: Dataset, indices: Iterable[int]) -> Tensor:
        return torch.stack([intensities(data.read(index).picture, data.image_format) for index in indices])

    def _measure_block(self, names: Sequence[str], block: range) -> list[np.ndarray]:
        images = self._intensities(self.data, block)
        targets = None
        if self._partners and self._scorer.distances.keys() & names:
            targets = self._intensities(self._partners.data, self._partners.places[block.start : block.stop])
        return [self._scorer.measure(name, images, targets) for name in names]

    def measure(self, *, progress: bool = False) -> Self:
        """Does this process's share of what the store lacks, and waits for the other processes."""
        batcher = Batcher(_BLOCK)
        for chunk in bar("Measuring", progress, self.data.own_chunks, leave=False):
            names = [name for name in self._names if self._key(name, chunk) not in self._store]
            if not names:
                continue
            work = partial(self._measure_block, names)
            blocks = [rows for stretch, size in self.data.alike(chunk) for rows in batcher.map(work, stretch, size)]
            for name, parts in zip(names, zip(*blocks, strict=True), strict=True):
                self._store[self._key(name, chunk)] = np.concatenate(parts)
        self.data.processes.wait()
        return self

    def rows(self, name: str = FEATURES) -> Iterator[np.ndarray]:
        """One measurement of every picture, a chunk at a time."""
        return (self._store[self._key(name, chunk)] for chunk in self.data.chunks)

    @property
    def measurements(self) -> Measurements:
        """The set as samples to score."""
        return Measurements(len(self.data), {name: partial(self.rows, name) for name in self._names})

    def as_reference(self, *, paired: bool) -> Reference:
        """The set as something to score against."""
        return self._scorer.reference(self.measurements, paired=paired)

    @property
    def identity(self) -> str:
        """A hash of the pictures and the extractor."""
        return digest([self._key(FEATURES, chunk) for chunk in self.data.chunks])
