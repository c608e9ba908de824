"""Hashes that tie a result to what made it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ..errors import require

T = TypeVar("T")


def digest(data: Any) -> str:
    """A hash of JSON-like data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _state(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_and_hash(read: Callable[[], T], files: Sequence[Path]) -> tuple[T, list[str]]:
    """What `read` takes from `files`, and the SHA-256 of each as it was then.

    A trainer may be rewriting them. So `read` must keep no view of a file, and a change meanwhile is an error.
    """
    before = [_state(path) for path in files]
    with ThreadPoolExecutor(1) as pool:
        digests = pool.map(file_digest, files)
        try:
            return read(), list(digests)
        finally:  # A change also explains any error that the reading met.
            for path, state in zip(files, before, strict=True):
                require(_state(path) == state, f"{path.name} changed while it was being read; try again, or copy it")
