"""Finding image files and giving each a unique name."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError, require
from ..runtime.files import STORE_MARKER
from ..wording import first_few
from .codec import read_image
from .decoded import Decoded
from .medical import HEADER_BYTES, medical_format
from .outputs import REPORT_FOLDER, has_unlisted_samples, sample_output, sweep_output

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".gif", ".npy"}
SUFFIXES |= {".bmp", ".ppm", ".pgm", ".pbm", ".pnm"}
_DOUBTFUL = {".heic", ".avif", ".dcm", ".exr"}  # Surely meant as input, so they are read or refused, never skipped.
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_EARLIER_OUTPUT = "as earlier output"


class NothingFound(InputError):
    """A folder or a pattern holds no images."""


@dataclass
class Listing:
    """Files by name, in natural order. A name is the path below `root`, with its suffix only if another shares it."""

    root: Path
    files: dict[str, Path]
    skipped: dict[str, list[Path]]  # By the reason.
    given: Path  # The file, folder or pattern.
    _peeked: dict[Path, Decoded] = field(default_factory=dict)

    @property
    def whole_folder(self) -> bool:
        """Whether a folder was given, rather than a file or a pattern."""
        return self.given == self.root

    def peek(self, file: Path) -> Decoded:
        """Reads a file ahead of its turn."""
        if file not in self._peeked:
            self._peeked[file] = read_image(file)
        return self._peeked[file]

    def read(self, file: Path) -> Decoded:
        """Reads a file, unless `peek` just has."""
        return self._peeked.pop(file, None) or read_image(file)

    def omissions(self) -> list[str]:
        """A phrase for each reason that something was skipped."""
        phrases = []
        for reason, paths in self.skipped.items():
            names = sorted(path.relative_to(self.root).as_posix() for path in paths)
            phrases += [f"skipped {len(names):,} {reason} ({first_few(names)})"] if names else []
        return phrases

    def __str__(self) -> str:
        return str(self.given)


def _fail(error: OSError) -> None:
    raise error


def _walk(root: Path, depth: float, skipped: dict[str, list[Path]]) -> list[Path]:
    """The files at most `depth` levels down, less what is hidden and what runs wrote in folders below `root`."""
    files: list[Path] = []
    seen = {root.resolve()}
    output: set[Path] = set()

    def reason_to_skip(path: Path) -> str | None:
        if path.name.startswith(".") or path.name == "__MACOSX":
            return "hidden"
        return _EARLIER_OUTPUT if output and path in output else None

    def reason_to_skip_folder(path: Path) -> str | None:
        if reason := reason_to_skip(path):
            return reason
        if (path / STORE_MARKER).exists() or has_unlisted_samples(path):
            return _EARLIER_OUTPUT
        return "linked twice" if path.resolve() in seen else None

    for name, folders, entries in os.walk(root, onerror=_fail, followlinks=True):
        folder = Path(name)
        output |= sweep_output(folder)
        if REPORT_FOLDER in folders and folder != root:
            output |= sample_output(folder)
        deeper = sorted(set(folders) - {REPORT_FOLDER}) if len(folder.parts) - len(root.parts) + 1 < depth else []
        folders.clear()
        for path in map(folder.joinpath, deeper):
            if reason := reason_to_skip_folder(path):
                skipped[reason].append(path)
            else:
                seen.add(path.resolve())
                folders.append(path.name)
        for path in map(folder.joinpath, entries):
            reason = reason_to_skip(path)
            (skipped[reason] if reason else files).append(path)
    return files


def _matching(pattern: Path, skipped: dict[str, list[Path]]) -> tuple[Path, list[Path]]:
    """The folder that a pattern starts from, and the files that it matches."""
    root = next(folder for folder in pattern.parents if folder.is_dir())
    rest = pattern.relative_to(root)
    require(all(part == "**" or "**" not in part for part in rest.parts), f"in {pattern}, ** must stand alone")
    matches = set(root.glob(str(rest / "*" if rest.name == "**" else rest)))
    files = _walk(root, math.inf if "**" in rest.parts else len(rest.parts), skipped)
    for paths in skipped.values():
        paths[:] = [path for path in paths if path in matches]
    return root, [file for file in files if file in matches]


def _natural(name: str) -> tuple[list[object], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))], name


def _named(root: Path, files: Sequence[Path]) -> dict[str, Path]:
    full = [unicodedata.normalize("NFC", "/".join(file.parts[len(root.parts) :])) for file in files]
    stems = [name.removesuffix(file.suffix) for name, file in zip(full, files, strict=True)]
    taken = Counter(name.casefold() for name in (*stems, *full))
    names = [stem if taken[stem.casefold()] == 1 else name for stem, name in zip(stems, full, strict=True)]
    require(len(set(names)) == len(names), f"{root} holds files whose names differ only in how accents are encoded")
    return dict(sorted(zip(names, files, strict=True), key=lambda item: _natural(item[0])))


def _other_type(file: Path) -> str:
    """Why a file is skipped. Scanners leave DICOM files with no suffix, or with a number for one."""
    start = b""
    if not file.suffix[1:].isalpha() and file.is_file():
        with suppress(OSError), file.open("rb") as opened:
            start = opened.read(HEADER_BYTES)
    kind = medical_format(file.name, start)
    return f"in {kind}" if kind else "of other types"


def list_images(path: Path, *, samples: bool = False) -> Listing:
    """The images in a file, in a folder and its subfolders, or that match a pattern such as `results/*_fake_B.png`.

    Where a run wrote among other images in the folder itself, what it wrote counts only if `samples` are wanted.
    """
    if path.is_file():
        return Listing(path.parent, _named(path.parent, [path]), {}, path)
    skipped: dict[str, list[Path]] = defaultdict(list)
    pattern = not path.exists() and _WILDCARD.search(str(path))
    require(pattern or path.is_dir(), f"{path} does not exist")
    root, found = _matching(path, skipped) if pattern else (path, _walk(path, math.inf, skipped))
    readable = SUFFIXES | _DOUBTFUL
    files = [file for file in found if file.suffix.lower() in readable]
    for file in (file for file in found if file.suffix.lower() not in readable):
        skipped[_other_type(file)].append(file)
    output = set() if samples else sample_output(root)
    if output and not output.issuperset(files):
        skipped[_EARLIER_OUTPUT] += output.intersection(files)
        files = [file for file in files if file not in output]
    listing = Listing(root, _named(root, files), skipped, path)
    if not files:
        emptiness = f"{path} holds no images (PNG, JPEG, TIFF, WebP, GIF, BMP, PPM or .npy)"
        raise NothingFound("; ".join([emptiness, *listing.omissions()]))
    return listing
