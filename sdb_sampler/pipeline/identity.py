"""Tells whether finished work came from this model, with no help from the model's author."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..denoisers import Model
from ..problem import Problem
from ..runtime.hashes import digest
from ..runtime.store import Store
from .dataset import Dataset

_KEPT_VALUES = 1024
_TOLERANCE = 2e-5  # Float32's rounding differs by less between machines.
_FIXED_SHARES = (0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 0.001)  # Of the bridge's T.


def _condensed(answer: Tensor) -> np.ndarray:
    """A few values, to which every value of `answer` contributes."""
    values = answer.detach().flatten().float().cpu()
    signs = torch.from_numpy(np.random.RandomState(0).randint(2, size=len(values)) * 2 - 1)
    return F.adaptive_avg_pool1d((values * signs)[None], _KEPT_VALUES)[0].numpy()


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return bool((np.linalg.norm(ours - theirs, axis=1) <= _TOLERANCE * np.linalg.norm(ours, axis=1)).all())


class Identity:
    """Names a model in the keys of finished work.

    A loaded checkpoint is named by its record. Any other model is also asked to denoise a fixed image at each time that
    the work uses, and keeps its name for as long as its answers agree with those that the run's folder holds.
    """

    def __init__(self, model: Model, data: Dataset) -> None:
        self.record = model.record()
        self._model = model
        self._image_format = data.image_format
        self._first = data.summaries[0]
        self._answers: dict[float, np.ndarray] = {}

    @cached_property
    def _probe(self) -> tuple[Problem, Tensor, Tensor]:
        """A problem with a blotchy source, a target and noise. The stream is frozen across NumPy's versions."""
        rng = np.random.RandomState(0)
        coarse = rng.uniform(*self._image_format.pixel_range, (2, self._image_format.channels, 5, 5))
        images = F.interpolate(torch.from_numpy(coarse).float(), self._first.size[::-1], mode="bilinear")
        labels = None if self._first.label is None else torch.tensor([self._first.label])
        problem, target = (Problem(self._model, x, clamp=(-math.inf, math.inf), labels=labels) for x in images.split(1))
        noise = torch.from_numpy(rng.standard_normal(problem.source.shape)).to(problem.source)
        return problem, target.source, noise

    @torch.no_grad()
    def _answer(self, time: float) -> np.ndarray:
        if time not in self._answers:
            problem, target, noise = self._probe
            alpha, beta, gamma = self._model.bridge.at(time)
            estimate = problem.denoise(alpha * target + beta * problem.source + gamma * noise, time, problem.source)
            self._answers[time] = _condensed(problem.picture(estimate))
        return self._answers[time]

    @property
    def fixed_times(self) -> list[float]:
        """Times across the bridge, for work that has none of its own."""
        bridge = self._model.bridge
        return bridge.snap([max(share * bridge.T, bridge.t_min) for share in _FIXED_SHARES])

    def name(self, times: Sequence[float], store: Store, *, keep: bool = True) -> str:
        """The model's name for work at `times`. With `keep`, new answers go into `store`."""
        if self._model.as_recorded:
            return digest(self.record)
        answers = np.stack([self._answer(time) for time in times])
        number = 0
        while True:
            key = store.key("probe", self.record, list(times), self._first.size, self._first.label, number)
            known = store.get(key)
            if known is None and keep:
                store[key] = answers
            if known is None or _agree(answers, known):
                return digest([self.record, hashlib.sha256((answers if known is None else known).data).hexdigest()])
            number += 1
