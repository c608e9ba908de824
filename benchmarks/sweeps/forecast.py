"""What the rest of a sweep will cost, from a short timing: what `--dry-run` says."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch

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
    run = next(run for _, runs in work for run in runs)

    def call(indices: range) -> tuple[Samples, float]:
        batch = data.batch(indices)
        problem = generator.problem(batch)
        time = run.plan.times[0]
        images, seconds = _second_time(
            lambda: problem.picture(problem.denoise(problem.source, time, problem.source)).cpu()
        )
        return Samples(run, batch, images.nan_to_num(), data.image_format), seconds

    made, call_seconds = next(generator.batcher.map(call, range(len(data)), data.summaries[0].size))
    seconds = calls * call_seconds
    stored = 0
    targets = intensities(made.batch.targets, data.image_format)
    for name in scorer.identities if scorer else ():
        assert scorer
        rows, spent = _second_time(lambda: scorer.measure(name, scorer.sample_intensities(made, name), targets))  # noqa: B023
        seconds += samples * spent
        stored += samples * rows.nbytes
    if save_samples:  # The data's own pictures compress as finished samples will.
        saved = sum(count * sum(not each.replicate for each in runs) for count, runs in work)
        stored += saved * sum(len(encode(picture, data.summaries[0].suffix)) for picture in made.batch.targets)
    timed = len(made.images)
    return Forecast(calls, samples, seconds / timed, stored // timed)
