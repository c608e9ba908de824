"""Examples on disk, in the layouts that people keep them in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

from ..errors import InputError, require
from ..runtime.batching import pieces
from ..runtime.files import StrPath
from ..runtime.json_files import read_json
from ..runtime.workers import worker_count, worker_map
from ..values import whole
from ..wording import first_few
from .collections import Collection, Example
from .decoded import Decoded
from .entries import Entry, EntryReader, read_mask
from .layouts import LAYOUTS
from .listing import Listing, list_images
from .names import match
from .pixels import ImageFormat

# Threads that decode small images mostly wait for Python's global lock, so many such images go to processes.
_LEAST_FOR_WORKERS = 2000  # Fewer would not repay their start.
_MOST_PIXELS_FOR_WORKERS = 256 * 256
_PIXELS_A_JOB = 2**20
_MOST_FILES_A_JOB = 128


@dataclass(repr=False)
class Folder(Collection):
    """Examples in files, as `find_images` returns them."""

    listing: Listing
    layout: str
    entries: list[Entry]
    names: list[str]
    notes: list[str]  # How partners were matched, and what was left out.
    layout_flag: str | None = None  # If the layout was guessed, the flag that would settle it.
    pictures_only: bool = False  # Whether each example is just its target or, with none, its source.
    needed_targets: int | None = None  # Later side-by-side pairs give their source alone.

    def __post_init__(self) -> None:
        self.root = self.listing.root
        self.files = [path for entry in self.entries for path in entry[:3] if isinstance(path, Path)]
        pairs = self.layout.startswith("paired") or all(entry.target for entry in self.entries)
        self.has_targets = pairs and not self.pictures_only
        which = " targets" * (pairs and self.pictures_only)
        self.description = "; ".join([f"{len(self):,}{which} from {self.listing}, layout {self.layout}", *self.notes])
        self._masks = {entry.mask for entry in self.entries}
        self._reader = EntryReader(self.layout, self.layout_flag, self.pictures_only)

    def _entry(self, index: int) -> Entry:
        needless = self.needed_targets is not None and index >= self.needed_targets
        return self.entries[index]._replace(source_only=needless)

    def read(self, index: int, form: ImageFormat) -> Example:
        return self._reader.example(self._entry(index), form, self.listing.read)

    def _read_in_workers(self, indices: Sequence[int], form: ImageFormat) -> Iterator[Example | InputError]:
        assert form.size is not None
        files_a_job = min(_PIXELS_A_JOB // math.prod(form.size), _MOST_FILES_A_JOB)
        jobs = ([self._entry(index) for index in part] for part in pieces(indices, files_a_job))
        for outcomes in worker_map(partial(self._reader.examples, form=form), jobs, f"reading {self.listing}"):
            yield from outcomes

    def read_many(self, indices: Sequence[int], form: ImageFormat) -> Iterator[Example | InputError]:
        """A mask that serves every example is read once for each pass."""
        mask = self.entries[0].mask
        self._reader = replace(self._reader, shared_mask=read_mask(mask) if mask and len(self._masks) == 1 else None)
        small = form.size is not None and math.prod(form.size) <= _MOST_PIXELS_FOR_WORKERS
        in_workers = small and len(indices) >= _LEAST_FOR_WORKERS and worker_count() > 1
        try:
            yield from (self._read_in_workers if in_workers else super().read_many)(indices, form)
        finally:
            self._reader = replace(self._reader, shared_mask=None)

    def needing_targets(self, count: int) -> Collection:
        return replace(self, needed_targets=count)

    def peek(self) -> Decoded:
        return self._reader.sides(self.entries[0], self.listing.peek)[-1].image


def layouts_named(names: Sequence[str]) -> set[str]:
    """The layouts that these names point to."""
    if any(name.endswith("_normal") for name in names):
        return {"diode"}
    return {"paired" if name.lower().endswith("_ab") else "single" for name in names}


def _diode(listing: Listing) -> dict[str, Entry]:
    files = listing.files
    normals = {name: name.removesuffix("_normal") for name in files if name.endswith("_normal")}
    require(normals, "the diode layout needs sources named <name>_normal.png")
    photos = {name: path for name, path in files.items() if not name.endswith(("_normal", "_depth"))}
    strays = sorted(photos.keys() ^ set(normals.values())) if photos else []
    require(not strays, f"in the diode layout {first_few(strays)} has no partner; --layout single takes files alone")
    listing.skipped["depth maps"] = [path for name, path in files.items() if name.endswith("_depth")]
    return {name: Entry(files[name], photos.get(scene)) for name, scene in normals.items()}


def _partner_files(names: list[str], where: Path, what: str, notes: list[str], *, both_ways: bool) -> list[Path]:
    """Each name's target or mask. How they were found goes into `notes`."""
    if where.is_file() and (what == "mask" or len(names) == 1):
        notes.append(f"{what} {where}")
        return [where] * len(names)
    listing = list_images(where)
    partners = match(names, list(listing.files), f"{what} in {where}", both_ways=both_ways)
    matched = f" ({names[0]} with {partners[0]})" * (names != partners)
    notes.append(", ".join([f"{what}s from {where}{matched}", *listing.omissions()]))
    return [listing.files[partner] for partner in partners]


def _labels(labels: int | StrPath, names: list[str], entries: list[Entry]) -> list[int]:
    if not isinstance(labels, str | PathLike):
        return [whole(labels, "a label")] * len(names)
    table = read_json(Path(labels))
    full = [name + entry.source.suffix for name, entry in zip(names, entries, strict=True)]
    table |= {name: table[file] for name, file in zip(names, full, strict=True) if file in table}
    found = [table[key] for key in match(names, list(table), f"label in {labels}", both_ways=False)]
    require(all(type(label) is int for label in found), f"the labels in {labels} must be whole numbers")
    return found


def open_listing(
    listing: Listing,
    layout: str = "auto",
    *,
    targets: StrPath | None = None,
    masks: StrPath | None = None,
    labels: int | StrPath | None = None,
    limit: int | None = None,
    layout_flag: str = "--layout",
) -> Folder:
    """`find_images`, for files that are already listed. Errors name `layout_flag` as the way to choose a layout."""
    require(layout in LAYOUTS, f"unknown layout {layout!r}; choose from {', '.join(LAYOUTS)}")
    require(limit is None or whole(limit, "the limit") > 0, f"the limit must be at least 1, not {limit}")
    require(not targets or layout in ("auto", "single"), f"the {layout} layout holds its own targets")
    guessed = layout == "auto" and not targets
    if layout == "auto":
        layout, *others = {"single"} if targets else layouts_named(list(listing.files))
        require(not others, f"only some names in {listing} end in _AB; choose with {layout_flag}")
    found = _diode(listing) if layout == "diode" else {name: Entry(file) for name, file in listing.files.items()}
    names = list(found)
    entries = list(found.values())
    notes = [f"the first of {len(names):,}"] if limit and limit < len(names) else []
    notes += listing.omissions()

    both_ways = listing.whole_folder  # A file or a pattern picks some of a larger set.
    if targets:
        files = _partner_files(names, Path(targets), "target", notes, both_ways=both_ways)
        entries = [entry._replace(target=file) for entry, file in zip(entries, files, strict=True)]
    if masks:
        files = _partner_files(names, Path(masks), "mask", notes, both_ways=both_ways)
        entries = [entry._replace(mask=file) for entry, file in zip(entries, files, strict=True)]
    if labels is not None:
        classes = _labels(labels, names, entries)
        entries = [entry._replace(label=label) for entry, label in zip(entries, classes, strict=True)]
    flag = layout_flag if guessed and layout != "diode" else None
    return Folder(listing, layout, entries[:limit], names[:limit], notes, flag)


def find_images(
    path: StrPath,
    layout: str = "auto",
    *,
    targets: StrPath | None = None,
    masks: StrPath | None = None,
    labels: int | StrPath | None = None,
    limit: int | None = None,
) -> Folder:
    """The first `limit` examples in a file or a folder, or that match a pattern such as `photos/*_A.png`.

    `targets` is a folder or pattern, matched by name; so is `masks`, unless it is one file for all. `labels` is one
    class for all, or a JSON file from names to classes.
    """
    return open_listing(list_images(Path(path)), layout, targets=targets, masks=masks, labels=labels, limit=limit)
