"""Files that are whole or absent."""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO

StrPath = str | PathLike[str]
STORE_MARKER = "sdb-store.json"  # Makes a folder known as a store of finished work.
_PARTIAL = ".partial"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete and, if `durable`, on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    with atomic(path, durable=durable) as file:
        file.write(data)


def alternatives(path: Path) -> Iterator[Path]:
    """`path`, then path-2, path-3, …"""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


def unused(path: Path) -> Path:
    """The first of `path` and its alternatives that does not exist."""
    return next(each for each in alternatives(path) if not each.exists())


def remove_partial_files(folder: Path) -> None:
    """Removes what a killed run left half written in `folder`. Only the run that holds the folder may call this."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}{_PARTIAL}"):
        path.unlink(missing_ok=True)


def remove_if_empty(folders: Iterable[Path]) -> None:
    """Removes those of `folders` that hold nothing, the deepest first."""
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
