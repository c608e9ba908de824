"""The one generator of samples, under `sdb-sample`, `translate`, sweeps and tuning."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..denoisers import Model
from ..errors import require
from ..images.collections import Collection
from ..images.decoded import Decoded
from ..images.pixels import ImageFormat
from ..problem import Problem
from ..runtime.batching import Batcher
from ..runtime.processes import ALONE, Processes
from ..sharing import Run, sample_all
from .dataset import Batch, Dataset


class Samples(NamedTuple):
    """One run's samples of one batch. `images` is (batch, channels, height, width), on the model's device."""

    run: Run
    batch: Batch
    images: Tensor
    image_format: ImageFormat

    def pixels(self) -> np.ndarray:
        """The same as their files hold them: (batch, height, width, channels).

        Float32 cannot hold every deep value, so an inpainting's kept pixels come from the source's file.
        """
        examples = self.batch.examples
        pixels = self.image_format.to_pixels(self.images, examples[0].picture.dtype)
        for sample, example in zip(pixels, examples, strict=True):
            if example.mask is not None and example.source.dtype == sample.dtype:
                np.copyto(sample, example.source, where=~example.mask)
        return pixels

    def pictures(self) -> list[Decoded]:
        """The `pixels` of each, with its source's place on Earth."""
        return [
            Decoded(pixels, place=each.place) for pixels, each in zip(self.pixels(), self.batch.examples, strict=True)
        ]


def format_for(model: Model, form: ImageFormat | None) -> ImageFormat:
    """The model's own format, or the caller's if it agrees with the model's."""
    if form is None:
        return model.image_format
    for name in ("channels", "pixel_range") if model.pixel_range else ():
        given = getattr(form, name)
        own = getattr(model.image_format, name)
        require(given == own, f"the form has {name} {given}, but the model has {own}")
    return replace(form, value_range=form.value_range or model.image_format.value_range, tiled=model.image_format.tiled)


@contextmanager
def decoded_for(
    model: Model,
    images: Collection,
    form: ImageFormat | None,
    processes: Processes = ALONE,
    **options: bool,
) -> Iterator[Dataset]:
    """`images` as the input of `model`, with everything checked that can be before sampling.

    `options` are those of `Dataset`.
    """
    image_format = format_for(model, form)
    with Dataset(images, image_format, processes, **options) as data:

        def range_is_needless() -> bool:
            asked = image_format.value_range not in (None, model.image_format.value_range)
            return asked and not any(summary.deep for summary in data.summaries)

        if range_is_needless() or data.summaries[0].label is not None:
            data.wait_for()
        require(not range_is_needless(), "a value range is for 16-bit and float data, and these are all 8-bit")
        labels = [summary.label for summary in data.summaries if summary.label is not None]
        model.check_conditions(masked=data.summaries[0].masked, labels=torch.tensor(labels) if labels else None)
        yield data


class Generator:
    """Samples a data set in batches that fit on the device."""

    def __init__(self, model: Model, data: Dataset, batch_size: int | None = None) -> None:
        self.model = model
        self.data = data
        self.batcher = Batcher(model.batch_size if batch_size is None else batch_size)

    def problem(self, batch: Batch, *, gradients: bool = False) -> Problem:
        """The batch, ready for any plan."""
        clamp = self.data.image_format.pixel_range
        return Problem(self.model, batch.source, clamp=clamp, mask=batch.mask, labels=batch.labels, gradients=gradients)

    def _sample(self, indices: range, runs: Sequence[Run]) -> Iterator[Samples]:
        self.data.wait_for(indices.stop)
        batch = self.data.batch(indices)
        for run, images in zip(runs, sample_all(runs, self.problem(batch), batch.keys), strict=True):
            yield Samples(run, batch, images, self.data.image_format)

    def __call__(self, indices: range, runs_for: Callable[[range], Sequence[Run]]) -> Iterator[Samples]:
        """For each batch of `indices`, the samples of the runs that `runs_for(batch)` asks for.

        Those go through the batch together, and share its noise and their common calls. Batches do not depend on what
        is asked for, so a resumed job repeats the arithmetic of a whole one. No run gets an image twice.
        """
        reached: dict[Run, int] = {}

        def sample_batch(batch: range) -> Iterator[Samples]:
            # After memory has run out, the runs that finished a larger batch may end inside this one.
            for start, stop in pairwise(sorted({batch.start, batch.stop} | set(batch).intersection(reached.values()))):
                runs = [run for run in runs_for(range(start, stop)) if reached.get(run, 0) <= start]
                for made in self._sample(range(start, stop), runs) if runs else ():
                    reached[made.run] = stop
                    yield made

        for stretch, size in self.data.alike(indices):
            yield from self.batcher.stream(sample_batch, stretch, size)
