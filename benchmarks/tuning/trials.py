"""Scores one plan on the search images. Every trial has the same noise, so that scores differ only by the plan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ddbm_compat import Model
from sdb_sampler import Plan, sample
from sdb_sampler.images.prepared import Batch, Prepared
from sdb_sampler.runtime.devices import Batcher

from ..metrics.scorer import Scorer
from ..metrics.statistics import Gaussian, average_feature_distance


class Trial(NamedTuple):
    score: float
    afd: float
    pixel_afd: float  # Some extractors barely see colour, so a plan could lose all of its variety unnoticed.


class Trials:
    """A third of the images are sampled twice, for AFD."""

    def __init__(self, model: Model, data: Prepared, scorer: Scorer, batcher: Batcher, seed: int) -> None:
        self._model, self._data, self._scorer, self._batcher, self._seed = model, data, scorer, batcher, seed
        self._all, self._twice = range(len(data.images)), range(-(-len(data.images) // 3))
        self._first_calls: dict[tuple[int, ...], Tensor] = {}
        targets = data.map(lambda batch: scorer.extractor(scorer.levels(batch.targets, data.form)), self._all, batcher)
        self._reference = Gaussian.fit(targets)

    def _features(self, plan: Plan, indices: Sequence[int], replicate: int) -> list[np.ndarray]:
        """The samples' features, and their coarse pixels."""

        def work(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
            def denoise(x: Tensor, t: float, source: Tensor, **labels: Tensor) -> Tensor:
                if t < plan.bridge.T or plan.boot_noise:
                    return self._model(x, t, source, **labels)
                if (place := tuple(batch.indices)) not in self._first_calls:  # It sees the source alone, in any plan.
                    self._first_calls[place] = self._model(x, t, source, **labels)
                return self._first_calls[place]

            source = batch.source.to(self._model.device)
            samples = sample(plan, denoise, source, seed=self._seed, replicate=replicate, **batch.options)
            levels = self._scorer.sample_levels(samples, self._data.form, self._data.summaries[0].dtype)
            return self._scorer.extractor(levels), F.adaptive_avg_pool2d(levels, 16).flatten(1).numpy()

        return [np.concatenate(parts) for parts in zip(*self._data.map(work, indices, self._batcher), strict=True)]

    def __call__(self, plan: Plan) -> Trial:
        first, second = self._features(plan, self._all, 0), self._features(plan, self._twice, 1)
        afds = [average_feature_distance([[a[: len(b)]], [b]]) for a, b in zip(first, second, strict=True)]
        return Trial(self._reference.frechet(Gaussian.fit(first[:1])), *afds)
