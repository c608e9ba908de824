"""Worker processes, for work that would hold Python's global lock.

They are loky's, which unlike the standard library's neither fork a process that has threads nor run the user's script
again.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar

import loky

from ..errors import InputError
from .memory import keep_freed_memory
from .threads import ordered_map

A = TypeVar("A")
B = TypeVar("B")

_MOST_WORKERS = 8
_JOBS_A_WORKER = 2


def worker_count() -> int:
    """One for each core that this process may use. A daemon, such as a `DataLoader`'s worker, may start none."""
    return 0 if multiprocessing.current_process().daemon else min(loky.cpu_count(), _MOST_WORKERS)


def _end_with(lifeline: Connection) -> None:
    """Nothing is ever sent, so this waits until the parent has closed its end or been killed."""
    try:
        lifeline.poll(None)
    finally:
        os._exit(0)


def _start_worker(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    keep_freed_memory()


def worker_map(work: Callable[[A], B], jobs: Iterable[A], purpose: str) -> Iterator[B]:
    """`ordered_map` in processes, which end with it. If one dies, the error names `purpose`."""
    count = worker_count()
    lifeline, held = multiprocessing.Pipe(duplex=False)
    with lifeline, held, loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(lifeline,)) as pool:
        try:
            yield from ordered_map(pool, work, jobs, count * _JOBS_A_WORKER)
        except loky.BrokenProcessPool:
            raise InputError(f"a process died while {purpose}: memory ran out, or a file crashed its decoder") from None
