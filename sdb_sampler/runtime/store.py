"""Finished work: arrays, each named by a hash of all that decided it, and each with a checksum."""

import io
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .files import STORE_MARKER, remove_partial_files, write_bytes
from .hashes import digest
from .json_files import check_format, read_json, write_json

KEY_FORMAT = 1  # Part of every key. Raise it when the same inputs would give other arrays.
FORMAT = 2  # Of the files: a .npy file followed by its checksum. Format 1 had neither that nor the marker.
_CHECKSUM_BYTES = 4


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)


class Store:
    """A folder of arrays. A damaged one counts as absent, so that it is made again."""

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        self._folder = folder
        self._durable = durable

    @staticmethod
    def key(*causes: Any) -> str:
        """The name of what these JSON-like `causes` decide."""
        return digest([KEY_FORMAT, *causes])

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.npy"

    def _verified(self, key: str) -> bytes | None:
        try:
            stored = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        content = stored[:-_CHECKSUM_BYTES]
        return content if stored[-_CHECKSUM_BYTES:] == _checksum(key, content) else None

    def __contains__(self, key: str) -> bool:
        return self._verified(key) is not None

    def get(self, key: str) -> np.ndarray | None:
        """The array, if it is there and whole."""
        content = self._verified(key)
        return None if content is None else np.load(io.BytesIO(content))

    def __getitem__(self, key: str) -> np.ndarray:
        array = self.get(key)
        if array is None:
            raise InputError(f"{self._path(key)} was damaged or removed during the run; run the command again")
        return array

    def __setitem__(self, key: str, array: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, array)  # Written straight to a file, NumPy would hide why a write failed.
        content = buffer.getvalue()
        write_bytes(self._path(key), content + _checksum(key, content), durable=self._durable)

    def discard(self, key: str) -> None:
        """Removes the array, if it is there."""
        self._path(key).unlink(missing_ok=True)

    def _add_checksum(self, path: Path) -> None:
        """Adopts an array of format 1, unless it shows damage."""
        with suppress(ValueError, EOFError), path.open("rb") as file:
            array = np.load(file)
            if not file.read(1) and np.isfinite(array).all():
                self[path.stem] = array

    def take_over(self) -> None:
        """Clears up after a killed run, and brings format 1 up to date. Only the folder's holder may call this."""
        for folder in self._folder.glob("??"):
            remove_partial_files(folder)
        marker = self._folder / STORE_MARKER
        if marker.exists():
            check_format(read_json(marker), FORMAT, marker)
            return
        for path in list(self._folder.glob("??/*.npy")):
            self._add_checksum(path)
        write_json(marker, {"format": FORMAT})
