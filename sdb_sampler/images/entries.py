"""From the files of one example to its pixels. Worker processes run this, so it must not import PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, require
from ..runtime.batching import Size
from .codec import read_image
from .collections import Example, Side, attempt, conformed, make_example
from .decoded import Decoded
from .pixels import BICUBIC, NEAREST, ImageFormat

Read = Callable[[Path], Decoded]


class Entry(NamedTuple):
    """The files of one example. A side-by-side pair is all in `source`."""

    source: Path
    target: Path | None = None
    mask: Path | None = None
    label: int | None = None
    source_only: bool = False  # Whether the target of a side-by-side pair is left out.


def read_mask(path: Path) -> Decoded:
    """1 where the file is brighter than half its brightest value, so that 0/1 and 0/255 masks agree."""
    pixels, has_alpha, _ = read_image(path)
    if has_alpha:
        opaque = (pixels[..., -1] == np.iinfo(pixels.dtype).max).all()
        require(opaque, f"the mask {path} has transparency; save it in black (keep) and white (generate)")
    level = (pixels[..., :-1] if has_alpha else pixels).max(2, keepdims=True)
    require(np.isfinite(level).all(), f"the mask {path} holds values that are not finite")
    return Decoded((level > level.max() / 2).astype(np.uint8))


@dataclass(frozen=True)
class EntryReader:
    """Reads the entries of a `Folder`, whose fields these are. `shared_mask` is the one mask of all, decoded."""

    layout: str
    layout_flag: str | None
    pictures_only: bool
    shared_mask: Decoded | None = None

    def _check_guess(self, path: Path, size: Size, working: Size | None) -> None:
        """Stops where the file's shape speaks against the layout that its name suggested."""
        width, height = size
        advice = f"say whether it is a pair with {self.layout_flag} paired or {self.layout_flag} single"
        if self.layout == "paired":
            require(width == 2 * height, f"{path} is named _AB but is not two squares; {advice}")
            return
        require(width != 2 * height, f"{path} is twice as wide as high; {advice}")
        if working and width * working[1] == 2 * height * working[0]:
            raise InputError(f"{path} has the shape of two {working[0]}x{working[1]} images side by side; {advice}")

    def sides(self, entry: Entry, read: Read, working: Size | None = None) -> list[Side]:
        """The source and any target, as they are stored."""
        if entry.target and self.pictures_only:
            return [Side(read(entry.target), entry.target)]
        image = read(entry.source)
        if self.layout_flag:
            self._check_guess(entry.source, image.size, working)
        if not self.layout.startswith("paired"):
            source = Side(image, entry.source, NEAREST if self.layout == "diode" else BICUBIC)
            return [source, Side(read(entry.target), entry.target)] if entry.target else [source]
        half, odd = divmod(image.size[0], 2)
        require(not odd, f"{entry.source} is {image.size[0]} pixels wide, so it has no two equal halves")
        halves = (image.pixels[:, :half], image.pixels[:, half:])
        sides = [Side(Decoded(pixels, image.has_alpha), entry.source) for pixels in halves]
        sides = sides if self.layout == "paired" else sides[::-1]
        if self.pictures_only:
            return sides[1:]
        return sides[:1] if entry.source_only else sides

    def example(self, entry: Entry, form: ImageFormat, read: Read = read_image) -> Example:
        """With the channels and the size of `form`."""
        example = make_example(form, *self.sides(entry, read, form.size))
        example = example._replace(label=entry.label, suffix=entry.source.suffix)
        if entry.mask is None:
            return example
        mask = self.shared_mask or read_mask(entry.mask)
        size = Decoded(example.source).size
        pixels, _ = conformed(Side(mask, entry.mask, NEAREST), ImageFormat(1, size, tiled=form.tiled))
        changes = {"with the mask resized": 1} if mask.size != size else {}
        return example._replace(mask=pixels > 0, changes={**example.changes, **changes})

    def examples(self, entries: Sequence[Entry], form: ImageFormat) -> list[Example | InputError]:
        """Each example, or why it cannot be read."""
        return [attempt(self.example, entry, form) for entry in entries]
