"""Finding image files and giving each a unique name."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ..errors import require, some

T = TypeVar("T")
REPORT_FOLDER = "_report"
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".gif", ".npy"}
_UNSUPPORTED = {".bmp", ".heic", ".avif", ".dcm", ".exr", ".ppm", ".pgm"}  # Listed, so that reading names them.


def _fail(error: OSError) -> None:
    raise error


def _walk(root: Path) -> list[Path]:
    """Skips hidden entries, and the output of `sdb-sample` below the root."""
    files, seen = [], set()
    for name, folders, entries in os.walk(root, onerror=_fail, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or (REPORT_FOLDER in folders and folder != root):
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in (REPORT_FOLDER, "__MACOSX"))
        files += [folder / entry for entry in entries if not entry.startswith(".")]
    return [file for file in files if file.suffix.lower() in SUFFIXES | _UNSUPPORTED]


def _natural(name: str) -> tuple[list[object], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))], name


def list_images(path: Path) -> dict[str, Path]:
    """Files by name, in natural order. A name is the path below `path`, with its suffix only if another shares it."""
    require(path.exists(), f"{path} does not exist")
    files = _walk(path) if path.is_dir() else [path]
    require(files, f"{path} holds no images (PNG, JPEG, TIFF, WebP or .npy)")
    depth = len(path.parts) - (not path.is_dir())
    full = [unicodedata.normalize("NFC", "/".join(file.parts[depth:])) for file in files]
    stems = [name.removesuffix(file.suffix) for name, file in zip(full, files, strict=True)]
    taken = Counter(name.casefold() for name in (*stems, *full))
    names = [stem if taken[stem.casefold()] == 1 else name for stem, name in zip(stems, full, strict=True)]
    require(len(set(names)) == len(names), f"{path} holds files whose names differ only in how accents are encoded")
    return dict(sorted(zip(names, files, strict=True), key=lambda item: _natural(item[0])))


def match(names: Sequence[str], partners: Mapping[str, T], what: str, *, both_ways: bool = True) -> list[T]:
    """Each name's partner. A name with none, or a partner left over, is an error."""
    missing = [name for name in names if name not in partners]
    require(not missing, f"no {what} matches {some(missing)}")
    spare = sorted(partners.keys() - set(names)) if both_ways else []
    require(not spare, f"no source matches the {what} {some(spare)}")
    return [partners[name] for name in names]
