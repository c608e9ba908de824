"""Where examples come from: the contract, and the collections that need no files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import MAX_BUILT_IN, require
from .codec import Decoded
from .pixels import ImageFormat
from .sketches import draw_pair


class Example(NamedTuple):
    """(height, width, channels) arrays at the working size. The mask is true where the model is to generate."""

    source: np.ndarray
    target: np.ndarray | None = None
    mask: np.ndarray | None = None
    label: int | None = None
    suffix: str = ".png"  # Of the source's file.


class Collection(ABC):
    names: Sequence[str]  # Unique; each is the path of an output, less its suffix.
    description: str
    has_targets: bool = False
    files: Sequence[Path] = ()

    @abstractmethod
    def read(self, index: int, form: ImageFormat) -> Example: ...

    def __len__(self) -> int:
        return len(self.names)


def _numbered(stem: str, count: int) -> list[str]:
    require(0 < count <= MAX_BUILT_IN, f"the limit must be from 1 to {MAX_BUILT_IN:,} built-in inputs, not {count:,}")
    return [f"{stem}_{index:04d}" for index in range(count)]


class Sketches(Collection):
    """Drawn bags, each with a target. The demo model was not trained on these."""

    has_targets = True

    def __init__(self, count: int) -> None:
        self.names = _numbered("sketch", count)
        self.description = f"{count:,} built-in sketches"

    def read(self, index: int, form: ImageFormat) -> Example:
        require(form.channels == 3, "the built-in sketches have three channels; give images of the model's own kind")
        source, target = (form.conform(Decoded(side)) for side in draw_pair(0, index, form.size or (64, 64)))
        return Example(source, target)


class Blanks(Collection):
    """Empty sources, for a plain diffusion model that takes none."""

    def __init__(self, count: int) -> None:
        self.names = _numbered("sample", count)
        self.description = f"{count:,} draws of pure noise"

    def read(self, index: int, form: ImageFormat) -> Example:
        require(form.size, "nothing says how large the samples should be; give --size")
        width, height = form.size or (0, 0)
        return Example(np.full((height, width, form.channels), 128, np.uint8))
