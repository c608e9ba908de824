"""Files that are whole or absent, folders with one writer, and content hashes."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import InputError, require

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete and, if `durable`, on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    with atomic(path, durable=durable) as file:
        file.write(data)


def to_json(data: Any) -> bytes:
    return (json.dumps(data, indent=2) + "\n").encode()


def write_json(path: Path, data: Any) -> None:
    write_bytes(path, to_json(data))


def read_json(path: Path) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            require(key not in found, f"{key!r} is given twice")
            found[key] = value
        return found

    require(path.is_file(), f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=unique)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    require(isinstance(data, dict), f"{path} must hold a JSON object")
    return data


def check_format(data: dict[str, Any], newest: int, path: Path) -> None:
    version = data.get("format", 1)
    require(type(version) in (int, float), f"the format in {path} must be a number without quotes, not {version!r}")
    require(version in range(1, newest + 1), f"{path} has format {version!r}; this release reads up to {newest}")


def digest(data: Any) -> str:
    """A hash of JSON-like data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unused(path: Path) -> Path:
    """`path`, or the first of path-2, path-3, … that does not exist."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.stem}-{number}{path.suffix}")
    return candidate


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds `folder` against other runs. The system releases the hold if the process dies."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or choose another --out") from None
    try:
        yield
    finally:
        lock.release()
