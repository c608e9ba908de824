"""Targets for sources that have none."""

import numpy as np

from sdb_sampler.images.collections import Collection, Example
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.generation import Generator
from sdb_sampler.runtime.store import Store
from sdb_sampler.sharing import Run


class Imitated(Collection):
    """The generator's sources, with the samples of `teacher` as their targets. Those are kept in `store`."""

    has_targets = True

    def __init__(self, generator: Generator, teacher: Run, store: Store, key: str) -> None:
        data = generator.data
        self.names = data.names
        self.description = data.description
        self.value_range = data.value_range
        self._examples = [data.read(index) for index in range(len(data))]
        self._targets: list[np.ndarray] = []
        for chunk in data.chunks:
            place = store.key(key, teacher.plan.fingerprint, teacher.seed, data.content_of(chunk))
            if place not in store:
                store[place] = np.concatenate([made.pixels() for made in generator(chunk, lambda _: [teacher])])
            self._targets += list(store[place])

    def read(self, index: int, form: ImageFormat) -> Example:
        return self._examples[index]._replace(target=self._targets[index])
