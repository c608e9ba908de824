"""Reusing freed memory, and running out of it."""

import ctypes
import platform
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from ..errors import InputError, first_line

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_EXHAUSTED = re.compile(r"out of memory|(?:can't|cannot|could not) allocate|not enough memory|bad_alloc", re.IGNORECASE)


class Hoard(Protocol):
    """Holds device memory that it could do without."""

    def release(self) -> None: ...


HOARDS: "weakref.WeakSet[Hoard]" = weakref.WeakSet()  # Each is released when a batch does not fit.


def release_hoards() -> None:
    """Frees what was kept for a batch size that is about to be given up."""
    for hoard in HOARDS:
        hoard.release()


def keep_freed_memory(*, large_images: bool = False) -> None:
    """Makes glibc reuse freed memory, for the rest of the process; elsewhere it does nothing.

    By default each large feature map goes back to the system and is faulted in again page by page, which costs a
    network on the CPU about a fifth of its time. The commands call this. The library does not, because the process
    then holds on to its peak memory. With `large_images`, blocks as large as a whole tiled image still go back, because
    the gaps that they leave would double that peak.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if not large_images:
            mallopt(_M_MMAP_MAX, 0)
        elif not mallopt(_M_MMAP_THRESHOLD, 2**27):
            mallopt(_M_MMAP_THRESHOLD, 2**25)  # The most that an older glibc allows.
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says so. PyTorch has a class for it on CUDA, but on a CPU only a RuntimeError's words."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return not isinstance(error, InputError) and bool(_EXHAUSTED.search(str(error)))


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """Turns running out of memory into an `InputError` that names `purpose`. Also works as a decorator."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise InputError(f"there is not enough memory to {purpose} ({first_line(error)})") from None
        raise
