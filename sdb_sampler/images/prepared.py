"""A collection decoded once, checked, and parked in a temporary file, so that memory does not grow with it."""

import hashlib
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, require
from ..noise import content_key, distinct
from ..runtime.devices import Batcher
from ..runtime.progress import bar
from ..runtime.team import ALONE, Team
from ..runtime.threads import ahead
from .codec import suffix_for
from .collections import Collection, Example
from .pixels import ImageFormat

T = TypeVar("T")
_MOST_FAILURES = 5


class Batch(NamedTuple):
    indices: Sequence[int]
    examples: list[Example]
    source: Tensor
    keys: list[str]
    pixel_range: tuple[float, float]
    mask: Tensor | None
    labels: Tensor | None

    @property
    def targets(self) -> np.ndarray:
        return np.stack([each.target for each in self.examples if each.target is not None])

    @property
    def options(self) -> dict[str, Any]:
        """What `sample` and `trajectory` need to know of this batch."""
        return {"keys": self.keys, "clamp": self.pixel_range, "mask": self.mask, "labels": self.labels}


class Summary(NamedTuple):
    source_key: str
    content: str  # A hash of the whole example.
    size: tuple[int, int]  # Height and width.
    dtype: np.dtype  # Of the samples: the target's depth, or else the source's.
    suffix: str  # Of the samples' files.
    deep: bool  # Whether the source or the target has more than 8 bits.


def chunks_of(count: int) -> list[range]:
    """The units of shared and saved work: 32 images at first, then 256, so that a longer run starts with the same."""
    starts = [*range(0, min(count, 512), 32), *range(512, count, 256)]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], count], strict=True)]


class Prepared:
    """Each process of the team decodes and holds its own chunks, and knows a summary of all."""

    def __init__(self, images: Collection, form: ImageFormat, team: Team = ALONE, *, progress: bool = False) -> None:
        self.images, self.form = images, form
        self.chunks = chunks_of(len(images))
        self.own_chunks = self.chunks[team.rank :: team.size]
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[int, int] = {}
        try:
            shares = team.gather(self._decode_own(progress and team.leads))
            failures = [failure for _, failed in shares for failure in failed][:_MOST_FAILURES]
            require(
                not failures, "; ".join(failures if len(failures) < _MOST_FAILURES else [failures[0], "and others"])
            )
            deep = any(summary.deep for found, _ in shares for summary in found.values())
            require(deep or not form.value_range, "a value range is for 16-bit and float data, and these are all 8-bit")
        except BaseException:
            self._file.close()
            raise
        summaries = {index: summary for found, _ in shares for index, summary in found.items()}
        self.summaries = [summaries[index] for index in range(len(images))]
        self.keys = distinct(summary.source_key for summary in self.summaries)
        self.file_names = [name + s.suffix for name, s in zip(images.names, self.summaries, strict=True)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _source(self, example: Example) -> Tensor:
        """Masked pixels are mid-grey, as DBIM's inpainting model was trained."""
        source = self.form.to_tensor(example.source)
        if example.mask is None:
            return source
        return source.masked_fill(torch.from_numpy(example.mask[..., 0]), sum(self.form.pixel_range) / 2)

    def _decode(self, index: int) -> tuple[Example, Summary] | InputError:
        try:
            example = self.images.read(index, self.form)
        except InputError as error:
            return error
        content = hashlib.sha256(repr(example.label).encode())
        for array in (example.source, example.target, example.mask):
            content.update(b"-" if array is None else f"{array.shape}{array.dtype}".encode() + array.tobytes())
        like = example.source if example.target is None else example.target
        key, size = content_key(self._source(example)), (like.shape[0], like.shape[1])
        deep, suffix = any(a.dtype != np.uint8 for a in (example.source, like)), suffix_for(like.dtype, example.suffix)
        return example, Summary(key, content.hexdigest()[:32], size, like.dtype, suffix, deep)

    def _decode_own(self, progress: bool) -> tuple[dict[int, Summary], list[str]]:
        indices = [index for chunk in self.own_chunks for index in chunk]
        summaries, failures = {}, []
        decoded = bar("Reading", progress, ahead(self._decode, indices), len(indices), leave=False)
        for index, outcome in zip(indices, decoded, strict=True):
            if isinstance(outcome, InputError):
                failures.append(str(outcome))
                if len(failures) == _MOST_FAILURES:
                    break
            else:
                self._places[index], summaries[index] = self._file.tell(), outcome[1]
                pickle.dump(outcome[0], self._file)  # The file has no name, so only this process can have written it.
        return summaries, failures

    def example(self, index: int) -> Example:
        self._file.seek(self._places[index])
        return pickle.load(self._file)

    def batch(self, indices: Sequence[int]) -> Batch:
        examples = [self.example(index) for index in indices]
        masks = [torch.from_numpy(each.mask).permute(2, 0, 1) for each in examples if each.mask is not None]
        labels = [each.label for each in examples if each.label is not None]
        return Batch(
            indices,
            examples,
            torch.stack([self._source(each) for each in examples]),
            [self.keys[index] for index in indices],
            self.form.pixel_range,
            torch.stack(masks) if masks else None,
            torch.tensor(labels) if labels else None,
        )

    def map(self, work: Callable[[Batch], T], chunk: Sequence[int], batcher: Batcher) -> Iterator[T]:
        """`work` on batches of alike images from one of this process's chunks, in order."""
        for (size, _), alike in groupby(chunk, lambda index: self.summaries[index][2:4]):
            yield from batcher.map(lambda indices: work(self.batch(indices)), list(alike), size)

    def require_alike(self, purpose: str) -> None:
        first = self.summaries[0]
        for name, summary in zip(self.images.names, self.summaries, strict=True):
            pair = f"{self.images.names[0]} and {name}"
            require(summary.size == first.size, f"{purpose} needs one size, but {pair} differ; give --size")
            require(summary.dtype == first.dtype, f"{purpose} needs one bit depth, but {pair} differ")
