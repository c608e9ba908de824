"""Where examples come from: the contract, and the collections that need no files."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from ..errors import InputError, require
from ..limits import MAX_BUILT_IN, MAX_WORKING_PIXELS
from ..runtime.batching import Size
from ..runtime.threads import threaded_map
from ..values import whole
from .decoded import Decoded, GeoTags
from .pixels import BICUBIC, CLIPPED, NEAREST, ImageFormat
from .sketches import draw_pair

T = TypeVar("T")


class Example(NamedTuple):
    """(height, width, channels) arrays at the working size. The mask is true where the model is to generate."""

    source: np.ndarray
    target: np.ndarray | None = None
    mask: np.ndarray | None = None
    label: int | None = None
    suffix: str = ".png"  # Of the source's file.
    stored_sizes: tuple[Size, ...] = ()  # Of the source and any target, before resizing.
    changes: Mapping[str, int] = {}  # What else was done to them, and how many times.
    place: GeoTags = ()  # The source's georeferencing, if that still holds.

    @property
    def picture(self) -> np.ndarray:
        """The target or, with none, the source."""
        return self.source if self.target is None else self.target


class Side(NamedTuple):
    """A source or a target as it is stored, with what errors call it."""

    image: Decoded
    name: object
    resampling: Image.Resampling = BICUBIC


def conformed(side: Side, image_format: ImageFormat) -> tuple[np.ndarray, Counter[str]]:
    """`ImageFormat.conform`, with the image named in any error."""
    try:
        return image_format.conform(side.image, side.resampling)
    except InputError as error:
        raise InputError(f"cannot use {side.name}: {error}") from None


def make_example(image_format: ImageFormat, source: Side, target: Side | None = None) -> Example:
    """Both sides in `image_format`. The target takes the source's working size."""

    def resampled(side: Side, role: str) -> Side:
        return side._replace(resampling=NEAREST) if image_format.nearest in (role, "both") else side

    pixels, changes = conformed(resampled(source, "source"), image_format)
    size = Decoded(pixels).size
    place = source.image.place if size == source.image.size else ()
    if source.image.place and not place:
        changes["without their georeferencing, being resized"] = 1
    if target is None:
        return Example(pixels, stored_sizes=(source.image.size,), changes=changes, place=place)
    partner, more = conformed(
        resampled(target, "target"), image_format if image_format.size else image_format.changed(size)
    )
    both = changes | more | Counter({CLIPPED: changes[CLIPPED] + more[CLIPPED]})
    return Example(pixels, partner, stored_sizes=(source.image.size, target.image.size), changes=both, place=place)


def attempt(read: Callable[[T, ImageFormat], Example], which: T, form: ImageFormat) -> Example | InputError:
    """What `read` returns, or its refusal."""
    try:
        return read(which, form)
    except InputError as error:
        return error


class Collection(ABC):
    """Numbered examples, read on demand."""

    names: Sequence[str]  # Unique; each is the path of an output, less its suffix.
    description: str  # What it holds, how it is read, and what was left out.
    named: bool = True  # Whether the names say which image is which, or only count them.
    has_targets: bool = False
    files: Sequence[Path] = ()
    value_range: tuple[float, float] | None = None  # Of its deep images, where it knows that itself.

    @abstractmethod
    def read(self, index: int, form: ImageFormat) -> Example:
        """One example, with the channels and the size of `form`."""

    def read_many(self, indices: Sequence[int], form: ImageFormat) -> Iterator[Example | InputError]:
        """Each example in turn, or why it cannot be read."""
        large = form.tiled and not (form.size and math.prod(form.size) <= MAX_WORKING_PIXELS)
        return threaded_map(lambda index: attempt(self.read, index, form), indices, 2 if large else 32)

    def needing_targets(self, count: int) -> "Collection":
        """The same examples, of which those after the first `count` may lack their target, if that saves time."""
        return self

    def peek(self) -> Decoded:
        """The first picture as it is stored."""
        return Decoded(self.read(0, ImageFormat()).picture)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<{self.description}>"


class Selection(Collection):
    """Some of a collection's examples, in any order."""

    def __init__(self, images: Collection, indices: Sequence[int]) -> None:
        self._images = images
        self._indices = indices
        self.names = [images.names[index] for index in indices]
        self.description = f"{len(indices):,} of " * (len(indices) < len(images)) + images.description
        self.named = images.named
        self.has_targets = images.has_targets
        self.value_range = images.value_range

    def read(self, index: int, form: ImageFormat) -> Example:
        return self._images.read(self._indices[index], form)

    def read_many(self, indices: Sequence[int], form: ImageFormat) -> Iterator[Example | InputError]:
        return self._images.read_many([self._indices[index] for index in indices], form)


def numbered(stem: str, count: int) -> list[str]:
    """`stem_0000`, `stem_0001`, …"""
    return [f"{stem}_{index:04d}" for index in range(count)]


def _built_in_names(stem: str, count: int) -> list[str]:
    count = whole(count, "the count")
    require(0 < count <= MAX_BUILT_IN, f"the limit must be from 1 to {MAX_BUILT_IN:,} built-in inputs, not {count:,}")
    return numbered(stem, count)


class Sketches(Collection):
    """`count` drawn bags, each with a target. The demo model was not trained on these."""

    has_targets = True

    def __init__(self, count: int) -> None:
        self.names = _built_in_names("sketch", count)
        self.description = f"{count:,} built-in sketches"

    def read(self, index: int, form: ImageFormat) -> Example:
        require(form.channels == 3, "the built-in sketches have three channels; give images of the model's own kind")
        source, target = draw_pair(0, index, form.size or (64, 64))
        return Example(source, target)


class Blanks(Collection):
    """`count` empty sources, for a plain diffusion model that takes none."""

    named = False

    def __init__(self, count: int) -> None:
        self.names = _built_in_names("sample", count)
        self.description = f"{count:,} draws of pure noise"

    def read(self, index: int, form: ImageFormat) -> Example:
        if form.size is None:
            raise InputError("nothing says how large the samples should be; give --size")
        width, height = form.size
        return Example(np.full((height, width, form.channels), 128, np.uint8))
