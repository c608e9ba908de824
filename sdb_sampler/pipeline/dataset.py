"""A collection decoded once, checked, and kept in a temporary file, so that memory does not grow with it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, require
from ..images.codec import suffix_for
from ..images.collections import Collection, Example
from ..images.decoded import Decoded
from ..images.pixels import ImageFormat
from ..noise import content_key, distinct
from ..runtime.batching import Size
from ..runtime.hashes import digest
from ..runtime.processes import ALONE, Processes
from ..runtime.progress import bar
from ..runtime.spool import Spool
from ..wording import first_few

_MOST_FAILURES = 5


class Batch(NamedTuple):
    """Consecutive examples of one size, with what `sample` takes of them."""

    indices: range
    examples: list[Example]
    source: Tensor
    keys: list[str]
    mask: Tensor | None
    labels: Tensor | None

    @property
    def targets(self) -> np.ndarray:
        """(batch, height, width, channels), at their own depth."""
        return np.stack([each.picture for each in self.examples])


class Summary(NamedTuple):
    """What every process knows of an example."""

    source_key: str  # Chooses its noise.
    content: str  # A hash of the whole example.
    size: Size
    dtype: np.dtype  # Of the samples: the target's depth, or else the source's.
    suffix: str  # Of the samples' files.
    deep: bool  # Whether the source or the target has more than 8 bits.
    stored_sizes: tuple[Size, ...]
    changes: tuple[str, ...]
    masked: bool
    label: int | None

    @property
    def stored_size(self) -> Size:
        """Of the target or, with none, the source, before resizing."""
        return self.stored_sizes[-1] if self.stored_sizes else self.size


def chunks_of(count: int) -> list[range]:
    """The units of shared and saved work: 32 images at first, then 256, so that a longer run starts with the same."""
    starts = [*range(0, min(count, 512), 32), *range(512, count, 256)]
    return [range(start, end) for start, end in pairwise([*starts, count])]


class Dataset(Collection):
    """Each process decodes and holds its own chunks, and knows a summary of all. Use it in a `with` statement."""

    def __init__(
        self, images: Collection, image_format: ImageFormat, processes: Processes = ALONE, *, progress: bool = False
    ) -> None:
        self.images = images
        self.names = images.names
        self.named = images.named
        self.has_targets = images.has_targets
        self.image_format = image_format.changed(value_range=images.value_range)
        self.value_range = self.image_format.value_range
        self.processes = processes
        self.chunks = chunks_of(len(images))
        self.own_chunks = self.chunks[processes.rank :: processes.size]
        self._examples: Spool[Example] = Spool()
        try:
            self.summaries = self._decode(progress and processes.leads)
        except BaseException:
            self._examples.close()
            raise
        self.keys = distinct(summary.source_key for summary in self.summaries)
        self.file_names = [name + each.suffix for name, each in zip(self.names, self.summaries, strict=True)]
        self.description = "; ".join([images.description, *self._what_was_done()])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._examples.close()

    def _source(self, example: Example) -> Tensor:
        """Masked pixels are mid-grey, as DBIM's inpainting model was trained."""
        source = self.image_format.to_tensor(example.source)
        if example.mask is None:
            return source
        return source.masked_fill(torch.from_numpy(example.mask[..., 0]), sum(self.image_format.pixel_range) / 2)

    def _summarise(self, example: Example) -> Summary:
        content = hashlib.sha256(repr(example.label).encode())
        for array in (example.source, example.target, example.mask):
            content.update(b"-" if array is None else f"{array.shape}{array.dtype}".encode() + array.tobytes())
        picture = example.picture
        return Summary(
            source_key=content_key(self._source(example)),
            content=content.hexdigest()[:32],
            size=Decoded(picture).size,
            dtype=picture.dtype,
            suffix=suffix_for(picture, example.suffix),
            deep=example.source.dtype != np.uint8 or picture.dtype != np.uint8,
            stored_sizes=example.stored_sizes,
            changes=example.changes,
            masked=example.mask is not None,
            label=example.label,
        )

    def _decode_own(self, progress: bool) -> tuple[dict[int, Summary], list[str]]:
        indices = [index for chunk in self.own_chunks for index in chunk]
        summaries = {}
        failures = []
        try:
            outcomes = self.images.read_many(indices, self.image_format)
            for index, outcome in zip(bar("Reading", progress, indices, leave=False), outcomes, strict=True):
                if isinstance(outcome, InputError):
                    failures.append(str(outcome))
                    if len(failures) == _MOST_FAILURES:
                        break
                else:
                    self._examples[index] = outcome
                    summaries[index] = self._summarise(outcome)
        except InputError as error:  # An archive fails as a whole, and the other processes must hear of it.
            failures.append(str(error))
        return summaries, failures

    def _decode(self, progress: bool) -> list[Summary]:
        shares = self.processes.gather(self._decode_own(progress))
        failures = [failure for _, failed in shares for failure in failed]
        shown = failures if len(failures) < _MOST_FAILURES else [failures[0], "and others"]
        require(not failures, "; ".join(dict.fromkeys(shown)))
        summaries = {index: summary for found, _ in shares for index, summary in found.items()}
        return [summaries[index] for index in range(len(self))]

    def _what_was_done(self) -> list[str]:
        resized = [others for each in self.summaries if (others := set(each.stored_sizes) - {each.size})]
        phrases = [str(self.image_format)]
        if resized:
            sizes = ["{}x{}".format(*size) for size in sorted(set().union(*resized))]
            phrases[0] += f", {len(resized):,} resized from {first_few(sizes)}"
        changes = Counter(change for each in self.summaries for change in each.changes)
        return phrases + [f"{count:,} {change}" for change, count in changes.items()]

    def read(self, index: int, form: ImageFormat | None = None) -> Example:
        """One of this process's examples, as it was decoded."""
        return self._examples[index]

    def batch(self, indices: range) -> Batch:
        """Alike examples from one of this process's chunks."""
        examples = [self.read(index) for index in indices]
        masks = [torch.from_numpy(each.mask).permute(2, 0, 1) for each in examples if each.mask is not None]
        labels = [each.label for each in examples if each.label is not None]
        return Batch(
            indices,
            examples,
            torch.stack([self._source(each) for each in examples]),
            self.keys[indices.start : indices.stop],
            torch.stack(masks) if masks else None,
            torch.tensor(labels) if labels else None,
        )

    def alike(self, indices: range) -> Iterator[tuple[range, Size]]:
        """`indices` cut wherever the size or the depth changes, with each stretch's size."""
        for (size, _), group in groupby(indices, lambda i: (self.summaries[i].size, self.summaries[i].dtype)):
            stretch = list(group)
            yield range(stretch[0], stretch[-1] + 1), size

    def content_of(self, indices: Iterable[int]) -> str:
        """A hash of these examples as a model or a metric sees them, with their noise."""
        contents = [(self.summaries[index].content, self.keys[index]) for index in indices]
        return digest([self.image_format.pixel_range, self.image_format.value_range, contents])

    def require_alike(self, purpose: str) -> None:
        """Refuses images of several sizes or depths."""
        first = self.summaries[0]
        for name, summary in zip(self.names, self.summaries, strict=True):
            pair = f"{self.names[0]} and {name}"
            require(summary.size == first.size, f"{purpose} needs one size, but {pair} differ; give --size")
            require(summary.dtype == first.dtype, f"{purpose} needs one bit depth, but {pair} differ")
