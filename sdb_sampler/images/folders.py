"""Examples on disk, in the layouts that people keep them in."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import InputError, require
from ..runtime.files import read_json
from .codec import Decoded, read_image
from .collections import Collection, Example
from .layouts import LAYOUTS
from .listing import list_images, match
from .pixels import BICUBIC, NEAREST, ImageFormat

StrPath = str | PathLike[str]


class Entry(NamedTuple):
    source: Path
    target: Path | None = None
    mask: Path | None = None
    label: int | None = None


def conformed(path: Path, image: Decoded, form: ImageFormat, method: Image.Resampling = BICUBIC) -> np.ndarray:
    try:
        return form.conform(image, method)
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None


@dataclass
class Folder(Collection):
    root: Path
    layout: str
    guessed: bool
    entries: list[Entry]
    names: list[str]

    def __post_init__(self) -> None:
        self.files = [path for entry in self.entries for path in entry[:3] if isinstance(path, Path)]
        self.has_targets = self.layout.startswith("paired") or all(entry.target for entry in self.entries)
        self.description = f"{len(self):,} from {self.root}, layout {self.layout}"

    def _sides(self, entry: Entry) -> tuple[Decoded, Decoded | None]:
        image = read_image(entry.source)
        height, width = image.pixels.shape[:2]
        if self.guessed:
            clash = "is twice as wide as high" if width == 2 * height else "is named _AB but is not two squares"
            message = f"{entry.source} {clash}; say whether it is a pair with --layout paired or --layout single"
            require((width == 2 * height) == (self.layout == "paired"), message)
        if not self.layout.startswith("paired"):
            return image, read_image(entry.target) if entry.target else None
        require(width % 2 == 0, f"{entry.source} is {width} pixels wide, so it has no two equal halves")
        left, right = (image._replace(pixels=half) for half in np.split(image.pixels, 2, 1))
        return (left, right) if self.layout == "paired" else (right, left)

    def read(self, index: int, form: ImageFormat) -> Example:
        entry = self.entries[index]
        first, second = self._sides(entry)
        source = conformed(entry.source, first, form, NEAREST if self.layout == "diode" else BICUBIC)
        form = replace(form, size=(source.shape[1], source.shape[0]))
        target = conformed(entry.target or entry.source, second, form) if second else None
        mask = _read_mask(entry.mask, form) if entry.mask else None
        return Example(source, target, mask, entry.label, entry.source.suffix)


def _read_mask(path: Path, form: ImageFormat) -> np.ndarray:
    """True where the file is brighter than half its brightest value, so that 0/1 and 0/255 masks agree."""
    pixels, has_alpha = read_image(path)
    if has_alpha:
        opaque = (pixels[..., -1] == np.iinfo(pixels.dtype).max).all()
        require(opaque, f"the mask {path} has transparency; save it in black (keep) and white (generate)")
    level = (pixels[..., :-1] if has_alpha else pixels).max(2, keepdims=True)
    binary = (level > level.max() / 2).astype(np.uint8)
    return conformed(path, Decoded(binary), ImageFormat(1, form.size), NEAREST) > 0


def _guess_layout(root: Path, names: list[str]) -> str:
    if any(name.endswith("_normal") for name in names):
        return "diode"
    paired = [name.lower().endswith("_ab") for name in names]
    require(all(paired) or not any(paired), f"only some names in {root} end in _AB; choose with --layout")
    return "paired" if all(paired) else "single"


def _diode(files: dict[str, Path]) -> dict[str, Entry]:
    normals = {name: name.removesuffix("_normal") for name in files if name.endswith("_normal")}
    require(normals, "the diode layout needs sources named <name>_normal.png")
    photos = {name: path for name, path in files.items() if not name.endswith(("_normal", "_depth"))}
    if photos:
        match(list(normals.values()), photos, "DIODE photo (--layout single takes each file as a source)")
    return {name: Entry(files[name], photos.get(scene)) for name, scene in normals.items()}


def _labels(labels: int | StrPath, names: list[str], files: list[Path]) -> list[int]:
    if isinstance(labels, int):
        return [labels] * len(names)
    table = read_json(Path(labels))
    table |= {name: table[name + f.suffix] for name, f in zip(names, files, strict=True) if name + f.suffix in table}
    found = match(names, table, f"label in {labels}", both_ways=False)
    require(all(type(label) is int for label in found), f"the labels in {labels} must be whole numbers")
    return found


def find_images(
    path: StrPath,
    layout: str = "auto",
    *,
    targets: StrPath | None = None,
    masks: StrPath | None = None,
    labels: int | StrPath | None = None,
    limit: int | None = None,
) -> Folder:
    """The first `limit` examples in a file or folder.

    `targets` is a folder matched by name; so is `masks`, unless it is one file for all. `labels` is one class for all,
    or a JSON file from names to classes.
    """
    require(layout in LAYOUTS, f"unknown layout {layout!r}; choose from {', '.join(LAYOUTS)}")
    require(limit is None or limit > 0, f"the limit must be at least 1, not {limit}")
    require(not targets or layout in ("auto", "single"), f"the {layout} layout holds its own targets")
    root, guessed = Path(path), layout == "auto" and not targets
    files = list_images(root)
    if layout == "auto":
        layout = "single" if targets else _guess_layout(root, list(files))
    found = _diode(files) if layout == "diode" else {name: Entry(file) for name, file in files.items()}
    names, entries = list(found), list(found.values())

    def attach(field: str, values: list[Path] | list[int]) -> list[Entry]:
        return [entry._replace(**{field: v}) for entry, v in zip(entries, values, strict=True)]  # type: ignore[arg-type]

    for field, where in (("target", targets), ("mask", masks)):
        if where and Path(where).is_file() and (field == "mask" or len(names) == 1):
            entries = attach(field, [Path(where)] * len(names))
        elif where:
            entries = attach(
                field, match(names, list_images(Path(where)), f"{field} in {where}", both_ways=root.is_dir())
            )
    if labels is not None:
        entries = attach("label", _labels(labels, names, [entry.source for entry in entries]))
    return Folder(root, layout, guessed and layout != "diode", entries[:limit], names[:limit])
