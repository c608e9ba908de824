"""Keeps the allocator from undoing the CPU's work."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Makes glibc reuse freed memory, for the rest of the process; elsewhere it does nothing.

    By default each large feature map goes back to the system and is faulted in again page by page, which costs a
    network on the CPU about a fifth of its time. The commands call this. The library does not, because the process
    then holds on to its peak memory.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
