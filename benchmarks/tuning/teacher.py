"""The many-call run that a plan is fitted to."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.bridges import Bridge
from sdb_sampler.denoisers import Model
from sdb_sampler.errors import require
from sdb_sampler.grids import linear
from sdb_sampler.noise import Noise
from sdb_sampler.pipeline.generation import Generator
from sdb_sampler.plan import Plan
from sdb_sampler.runtime.batching import Size
from sdb_sampler.runtime.store import Store
from sdb_sampler.samplers.fast import fast_recipe

_LEAST_CALLS = 14
_HIGHER_START = 4
_LAST_SIGMA = {2: 0.3, 3: 0.08}  # A plan of so few noisy calls cannot go as low as `fast` does.


def _side(model: Model, size: Size) -> float:
    """That of the images, or of the model's tile."""
    return model.make_plan("fast", _LEAST_CALLS).for_size(size).options["side"]


def teacher_plan(model: Model, nfe: int, size: Size) -> Plan:
    """`fast`, at many more calls than `nfe`. All its noise enters at the start, so a short plan can follow it.

    On a bridge it can afford to start higher than `fast` does, and so keeps the whole spread of overall colour.
    """
    side = _side(model, size) * (_HIGHER_START if model.bridge.pinned else 1)
    return model.make_plan("fast", max(_LEAST_CALLS, 2 * nfe + 2), side=side)


def _student_levels(count: int, side: float) -> list[float]:
    """The log σ at which a plan of `count` noisy calls starts out making them."""
    recipe = fast_recipe(_LEAST_CALLS, side)
    last = _LAST_SIGMA.get(count, recipe.last_sigma)
    return linear(count, math.log(recipe.first_sigma), math.log(last))


def scaled(bridge: Bridge, time: float, state: Tensor, anchor: Tensor) -> Tensor:
    """y = (x − β·x_T)/α, which is x_0 + σ·z on every bridge."""
    alpha, beta, _ = bridge.at(time)
    return (state - beta * anchor) / alpha


class Lesson(NamedTuple):
    """What the teacher did with some images, in the bridge's own space. Each tensor has one row for each image."""

    noise: Tensor  # The one draw that decided each sample.
    anchor: Tensor
    opening: Tensor  # The first estimate.
    result: Tensor
    states: Tensor  # (images, levels, …): y at each of the teacher's `levels`.

    def part(self, rows: slice) -> "Lesson":
        """Of some of the images."""
        return Lesson(*(tensor[rows] for tensor in self))


class Teacher:
    """Gives lessons on the generator's images, with its states at `count` noise levels, and keeps them in `store`."""

    def __init__(self, generator: Generator, plan: Plan, count: int, seed: int, store: Store, key: str) -> None:
        self.generator = generator
        self.plan = plan
        self._seed = seed
        self._store = store
        self._key = key
        self._first = int(plan.bridge.pinned)  # The first call that sees noise, and the draw that it sees.
        levels = {call: -plan.bridge.log_snr(plan.times[call]) for call in range(self._first, plan.nfe)}
        wanted = _student_levels(count, _side(generator.model, generator.data.summaries[0].size))
        self._calls = [min(levels, key=lambda call: abs(levels[call] - level)) for level in wanted]
        self.levels = [levels[call] for call in self._calls]  # Each is log σ.

    def _give(self, indices: range) -> np.ndarray:
        batch = self.generator.data.batch(indices)
        problem = self.generator.problem(batch)
        noise = Noise(problem.source, batch.keys, self._seed)
        anchor = problem.anchor(self.plan.boot_noise, noise)
        frames = list(problem.frames(self.plan, noise))
        draw = noise(self._first) * bool(self.plan.start.noise or self.plan.rows[0].weights.noise)
        states = [scaled(self.plan.bridge, frames[call].time, frames[call].state, anchor) for call in self._calls]
        return torch.stack([draw, anchor, frames[0].estimate, frames[-1].result, *states], 1).cpu().numpy()

    def lesson(self, indices: range) -> Lesson:
        """On the CPU."""
        key = self._store.key(self._key, self.plan.fingerprint, self._calls, indices.start, indices.stop)
        stacked = self._store.get(key)
        if stacked is None:
            size = self.generator.data.summaries[0].size
            stacked = self._store[key] = np.concatenate(list(self.generator.batcher.map(self._give, indices, size)))
        require(np.isfinite(stacked).all(), "the samples are not finite; check the model's settings")
        tensors = torch.from_numpy(stacked)
        return Lesson(tensors[:, 0], tensors[:, 1], tensors[:, 2], tensors[:, 3], tensors[:, 4:])
