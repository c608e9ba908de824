"""What the rest of a sweep will cost, from a short timing: what `--dry-run` says."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from sdb_sampler.images.codec import encode
from sdb_sampler.pipeline.generation import Generator, Samples
from sdb_sampler.sharing import Run, count_calls

from ..metrics.scorer import Scorer, intensities

T = TypeVar("T")


class Forecast(NamedTuple):
    """On one device, net of finished work. It prints as a line."""

    calls: int
    samples: int
    seconds: float
    disk_bytes: int

    def __str__(self) -> str:
        minutes = self.seconds / 60
        duration = f"{minutes / 60:,.1f} hours" if minutes >= 60 else f"{minutes:.1f} minutes"
        disk = f"{self.disk_bytes / 1e9:,.1f} GB" if self.disk_bytes >= 1e9 else f"{self.disk_bytes / 1e6:.1f} MB"
        return f"{self.samples:,} samples and {self.calls:,} calls: about {duration} on one device, and {disk} of disk"


def _second_time(work: Callable[[], T]) -> tuple[T, float]:
    """The first time includes start-up."""
    work()
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _timed_call(generator: Generator, run: Run, indices: range) -> tuple[Samples, float]:
    """One call's estimates, as if they were samples, and its seconds."""
    batch = generator.data.batch(indices)
    problem = generator.problem(batch)

    def call() -> Tensor:
        return problem.picture(problem.denoise(problem.source, run.plan.times[0], problem.source)).cpu()

    images, seconds = _second_time(call)
    return Samples(run, batch, images.nan_to_num(), generator.data.image_format), seconds


def _measuring(scorer: Scorer, made: Samples) -> tuple[int, float]:
    """The bytes and the seconds of all the measurements of one batch."""
    targets = intensities(made.batch.targets, made.image_format)

    def measure() -> int:
        rows = (scorer.measure(name, scorer.sample_intensities(made, name), targets) for name in scorer.identities)
        return sum(each.nbytes for each in rows)

    return _second_time(measure)


@torch.no_grad()
def forecast(
    generator: Generator, scorer: Scorer | None, work: Sequence[tuple[int, list[Run]]], *, save_samples: bool
) -> Forecast:
    """`work` is numbers of images, each with the runs that they must go through."""
    calls = sum(count * count_calls(runs) for count, runs in work)
    samples = sum(count * len(runs) for count, runs in work)
    if not samples:
        return Forecast(0, 0, 0.0, 0)
    data = generator.data
    first = data.summaries[0]
    timed_call = partial(_timed_call, generator, next(run for _, runs in work for run in runs))
    made, call_seconds = next(generator.batcher.map(timed_call, range(len(data)), first.size))
    measured_bytes, measuring_seconds = _measuring(scorer, made) if scorer else (0, 0.0)
    seconds = calls * call_seconds + samples * measuring_seconds
    stored = samples * measured_bytes
    if save_samples:  # The data's own pictures compress as finished samples will.
        saved = sum(count * sum(not run.replicate for run in runs) for count, runs in work)
        stored += saved * sum(len(encode(picture, first.suffix)) for picture in made.batch.targets)
    return Forecast(calls, samples, seconds / len(made.images), stored // len(made.images))
