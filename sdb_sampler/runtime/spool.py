"""Objects kept in a temporary file, so that memory does not grow with their number."""

import os
import pickle
import tempfile
import threading
from typing import Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """Numbered objects. Threads may share it. The file has no name, so only this process can have written it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[int, int] = {}
        self._lock = threading.Lock()

    def __setitem__(self, number: int, value: T) -> None:
        with self._lock:
            self._places[number] = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)  # It writes an array without copying it.

    def __getitem__(self, number: int) -> T:
        with self._lock:
            self._file.seek(self._places[number])
            return pickle.load(self._file)

    def close(self) -> None:
        """Removes the file."""
        self._file.close()
