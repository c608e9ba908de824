"""Runs many plans on one batch, making each call that several of them have in common only once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from torch import Tensor

from .noise import Noise
from .plan import Plan
from .problem import Problem


class Run(NamedTuple):
    """A plan with its noise."""

    plan: Plan
    seed: int = 0
    replicate: int = 0


def call_ids(runs: Sequence[Run]) -> list[list[int]]:
    """A number for each call of each run; calls have the same one when all that led to them was the same."""
    known: dict[object, int] = {}

    def number(*history: object) -> int:
        return known.setdefault(history, len(known))

    ids = []
    for plan, *stream in runs:
        starts_random = plan.boot_noise or plan.start.noise
        draw = tuple(stream) if starts_random else None
        state = number(plan.start, plan.boot_noise, plan.mean_image, plan.tints, draw)
        calls = []
        for row in plan.rows:
            calls.append(number(state, row.time))
            state = number(calls[-1], row.weights, tuple(stream) if row.weights.noise else None)
        ids.append(calls)
    return ids


def count_calls(runs: Sequence[Run]) -> int:
    """The network calls that one image costs under all of `runs` together."""
    return len({call for calls in call_ids(runs) for call in calls})


def sample_all(runs: Sequence[Run], problem: Problem, keys: Sequence[str]) -> Iterator[Tensor]:
    """Each run's samples, equal to what `sample` gives."""
    plans = {id(run.plan): run.plan for run in runs}
    fitted = {place: problem.fit(plan) for place, plan in plans.items()}
    runs = [run._replace(plan=fitted[id(run.plan)]) for run in runs]
    ids = call_ids(runs)
    uses = Counter(call for calls in ids for call in calls)
    kept: dict[int, Tensor] = {}
    noise = lru_cache(maxsize=1)(partial(Noise, problem.source, keys))

    def shared(calls: Iterator[int], x: Tensor, t: float, source: Tensor) -> Tensor:
        call = next(calls)
        estimate = kept.pop(call) if call in kept else problem.denoise(x, t, source)
        uses[call] -= 1
        if uses[call]:
            kept[call] = estimate
        return estimate

    for (plan, seed, replicate), calls in zip(runs, ids, strict=True):
        yield problem.samples(problem.frames(plan, noise(seed, replicate), partial(shared, iter(calls))))
