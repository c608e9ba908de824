"""A collection decoded once, checked, and kept in a temporary file, so that memory does not grow with it."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache
from itertools import cycle, groupby, islice, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, require
from ..images.codec import suffix_for
from ..images.collections import Collection, Example
from ..images.decoded import Decoded
from ..images.pixels import ImageFormat
from ..noise import Distinct, content_key
from ..runtime.batching import Size
from ..runtime.hashes import digest
from ..runtime.processes import ALONE, Processes
from ..runtime.progress import bar
from ..runtime.spool import Spool
from ..runtime.threads import Background
from ..wording import first_few

_MOST_FAILURES = 5
_CHECKED_FIRST = 512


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
    given: str  # A hash of all in it that decides a sample.
    size: Size
    dtype: np.dtype  # Of the samples: the target's depth, or else the source's.
    suffix: str  # Of the samples' files.
    deep: bool  # Whether the source or the target has more than 8 bits.
    stored_sizes: tuple[Size, ...]
    changes: tuple[tuple[str, int], ...]
    masked: bool
    label: int | None

    @property
    def stored_size(self) -> Size:
        """Of the target or, with none, the source, before resizing."""
        return self.stored_sizes[-1] if self.stored_sizes else self.size


@cache
def _type_name(dtype: np.dtype) -> str:
    """NumPy takes as long to spell this as to hash a small image."""
    return str(dtype)


def _hash(label: object, *arrays: np.ndarray | None) -> str:
    content = hashlib.sha256(repr(label).encode())
    for array in arrays:
        content.update(b"-" if array is None else f"{array.shape}{_type_name(array.dtype)}".encode())
        content.update(b"" if array is None else np.ascontiguousarray(array).data)
    return content.hexdigest()[:32]


def chunks_of(count: int) -> list[range]:
    """The units of shared and saved work: 32 images at first, then 256, so that a longer run starts with the same."""
    starts = [*range(0, min(count, 512), 32), *range(512, count, 256)]
    return [range(start, end) for start, end in pairwise([*starts, count])]


class Dataset(Collection):
    """Each process decodes and holds its own chunks, and knows a summary of all. Use it in a `with` statement.

    With `in_background`, a lone process knows only the first few hundred at once. A thread reads on, and `wait_for`
    extends `summaries`, `keys` and `file_names`. With `same_noise`, all examples have one key.
    """

    def __init__(
        self,
        images: Collection,
        image_format: ImageFormat,
        processes: Processes = ALONE,
        *,
        progress: bool = False,
        in_background: bool = False,
        same_noise: bool = False,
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
        self.summaries: list[Summary] = []
        self.keys: list[str] = []
        self.file_names: list[str] = []
        self.same_noise = same_noise
        self._progress = progress and processes.leads
        self._key_for: Callable[[str], str] = (lambda _: "shared") if same_noise else Distinct()
        self._examples: Spool[Example] = Spool()
        self._reader: Background[Summary] | None = None
        try:
            if in_background and processes.size == 1:
                self._reader = Background(self._decode_own())
                self.wait_for(_CHECKED_FIRST)
            else:
                self._extend(self._decode_together())
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._reader:
            self._reader.stop()
        self._examples.close()

    def source_of(self, example: Example) -> Tensor:
        """As a model takes it. Masked pixels are mid-grey, as DBIM's inpainting model was trained."""
        source = self.image_format.to_tensor(example.source)
        if example.mask is None:
            return source
        return source.masked_fill(torch.from_numpy(example.mask[..., 0]), sum(self.image_format.pixel_range) / 2)

    def _summarise(self, example: Example) -> Summary:
        require(abs(example.label or 0) < 2**31, "the labels are too large to be classes")
        picture = example.picture
        return Summary(
            source_key=content_key(self.source_of(example)),
            content=_hash(example.label, example.source, example.target, example.mask),
            given=_hash((example.label, _type_name(picture.dtype), example.place), example.source, example.mask),
            size=Decoded(picture).size,
            dtype=picture.dtype,
            suffix=suffix_for(picture, example.suffix),
            deep=example.source.dtype != np.uint8 or picture.dtype != np.uint8,
            stored_sizes=example.stored_sizes,
            changes=tuple(example.changes.items()),
            masked=example.mask is not None,
            label=example.label,
        )

    def _decode_own(self) -> Generator[Summary, None, None]:
        """After a bad file it yields no more, and looks a little further for others to name."""
        indices = [index for chunk in self.own_chunks for index in chunk]
        failures: list[str] = []
        last = math.inf
        for index, outcome in zip(indices, self.images.read_many(indices, self.image_format), strict=True):
            if isinstance(outcome, InputError):
                failures.append(str(outcome))
                last = min(last, index + _CHECKED_FIRST)
            elif not failures:
                self._examples[index] = outcome
                yield self._summarise(outcome)
            if len(failures) == _MOST_FAILURES or index >= last:
                break
        shown = failures if len(failures) < _MOST_FAILURES else [failures[0], "and others"]
        require(not failures, "; ".join(dict.fromkeys(shown)))

    def _decode_together(self) -> list[Summary]:
        own: list[Summary] | InputError
        try:
            own = list(bar("Reading", self._progress, self._decode_own(), sum(map(len, self.own_chunks)), leave=False))
        except InputError as error:  # The other processes must hear of it.
            own = error
        shares = self.processes.gather(own)
        failures = [str(share) for share in shares if isinstance(share, InputError)]
        require(not failures, "; ".join(dict.fromkeys(failures)))
        streams = cycle([iter(share) for share in shares if isinstance(share, list)])
        return [summary for chunk in self.chunks for summary in islice(next(streams), len(chunk))]

    def _extend(self, summaries: Iterable[Summary]) -> None:
        for summary in summaries:
            self.keys.append(self._key_for(summary.source_key))
            self.file_names.append(self.names[len(self.summaries)] + summary.suffix)
            self.summaries.append(summary)

    def wait_for(self, count: int | None = None) -> None:
        """Returns once the first `count` examples, or all, are known. It names any bad file met so far."""
        if self._reader is None:
            return
        self._reader.check()
        missing = range(len(self.summaries), min(count or len(self), len(self)))
        waiting = bar("Reading", self._progress and len(missing) > _CHECKED_FIRST, missing, leave=False)
        self._extend(self._reader.take() for _ in waiting)

    @property
    def description(self) -> str:  # type: ignore[override]
        """How the images were read, and what was done to those that are known."""
        among = f" (among the first {len(self.summaries):,})" * (len(self.summaries) < len(self))
        return "; ".join([self.images.description, *self._what_was_done()]) + among

    def _what_was_done(self) -> list[str]:
        resized = [others for each in self.summaries if (others := set(each.stored_sizes) - {each.size})]
        phrases = [str(self.image_format)]
        if resized:
            sizes = ["{}x{}".format(*size) for size in sorted(set().union(*resized))]
            phrases[0] += f", {len(resized):,} resized from {first_few(sizes)}"
        changes: Counter[str] = Counter()
        for change, count in (change for each in self.summaries for change in each.changes):
            changes[change] += count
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
            torch.stack([self.source_of(each) for each in examples]),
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
        self.wait_for()
        first = self.summaries[0]
        for name, summary in zip(self.names, self.summaries, strict=True):
            pair = f"{self.names[0]} and {name}"
            require(summary.size == first.size, f"{purpose} needs one size, but {pair} differ; give --size")
            require(summary.dtype == first.dtype, f"{purpose} needs one bit depth, but {pair} differ")
