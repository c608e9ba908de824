"""Scores one plan on the search images. Every trial has the same noise, so that scores differ only by the plan."""

import math
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F

from sdb_sampler import Plan
from sdb_sampler.denoisers import Model
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Generator
from sdb_sampler.runtime.store import Store
from sdb_sampler.sharing import Run

from ..metrics.comparison import FEATURES, Measurements
from ..metrics.measured import MeasuredSet
from ..metrics.scorer import Scorer
from ..metrics.statistics import average_feature_distance


class Trial(NamedTuple):
    """How one plan did."""

    score: float
    afd: float
    pixel_afd: float  # Some extractors barely see colour, so a plan could lose all of its variety unnoticed.


class Trials:
    """A third of the images are sampled twice, for AFD."""

    def __init__(
        self, model: Model, data: Dataset, scorer: Scorer, store: Store, batch_size: int | None, seed: int
    ) -> None:
        self._generator = Generator(model, data, batch_size, keep_openings=True)
        self._scorer = Scorer(scorer.extractor, ["afd"])
        self._seed = seed
        self._reference = MeasuredSet(data, self._scorer, store).measure().as_reference(paired=True)

    def _measure(self, run: Run, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The features of the first `count` samples, and their coarse pixels."""
        features = []
        coarse = []
        for made in self._generator(range(count), lambda _: [run]):
            images = self._scorer.sample_intensities(made)
            features.append(self._scorer.extractor(images))
            coarse.append(F.adaptive_avg_pool2d(images, 16).flatten(1).numpy())
        return np.concatenate(features), np.concatenate(coarse)

    def __call__(self, plan: Plan) -> Trial:
        count = len(self._generator.data)
        twice = math.ceil(count / 3)
        features, coarse = self._measure(Run(plan, self._seed, 0), count)
        more_features, more_coarse = self._measure(Run(plan, self._seed, 1), twice)
        replicates = [lambda: [features[:twice]], lambda: [more_features]]
        scores = self._scorer.score(Measurements(count, {FEATURES: lambda: [features]}, replicates), self._reference)
        return Trial(scores["score"], scores["afd"], average_feature_distance([[coarse[:twice]], [more_coarse]]))
