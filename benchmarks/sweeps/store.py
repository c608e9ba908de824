"""A sweep's finished work: arrays, each named by a hash of all that decided it."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from sdb_sampler.runtime.files import PARTIAL, digest, write_bytes

FORMAT = 1  # Part of every key. Raise it when the same inputs would give other arrays.


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @staticmethod
    def key(*causes: Any) -> str:
        return digest([FORMAT, *causes])

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.npy"

    def __contains__(self, key: str) -> bool:
        """A damaged file counts as absent, so that it is made again."""
        try:
            np.load(self._path(key), mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return False
        return True

    def __getitem__(self, key: str) -> np.ndarray:
        return np.load(self._path(key))

    def __setitem__(self, key: str, array: np.ndarray) -> None:
        np.save(buffer := io.BytesIO(), array)  # Written straight to a file, NumPy would hide why a write failed.
        write_bytes(self._path(key), buffer.getvalue())

    def tidy(self) -> None:
        """Removes what a killed run left half written. Only the run that holds the folder may call this."""
        for path in self._folder.glob(f"*/.*{PARTIAL}"):
            path.unlink()
