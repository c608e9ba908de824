"""Threads for decoding and writing, with a bounded amount of work in hand."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from typing import Generic, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def limit_idle_spinning() -> None:
    """Makes PyTorch's idle threads leave their cores to reading and writing, if it has not been imported yet.

    By default GNU OpenMP keeps each one spinning for milliseconds after every operation. The user's own setting stands.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def ordered_map(pool: Executor, work: Callable[[A], B], items: Iterable[A], depth: int) -> Iterator[B]:
    """`map`, in order, with up to `depth` items worked on in `pool` while the caller and `items` go on."""
    pending: deque[Future[B]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        while pending and (len(pending) > depth or pending[0].done()):  # So that an error is met at once.
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def threaded_map(work: Callable[[A], B], items: Iterable[A], depth: int = 32) -> Iterator[B]:
    """`ordered_map` in threads."""
    with ThreadPoolExecutor(min(depth, os.cpu_count() or 1, 16)) as pool:
        yield from ordered_map(pool, work, items, depth)


class Background(Generic[A]):
    """Runs a generator in a thread, as far ahead as it can go."""

    def __init__(self, items: Generator[A, None, None]) -> None:
        self._ready: queue.SimpleQueue[A | BaseException] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._stopped = False
        self._thread = threading.Thread(target=self._run, args=(items,), daemon=True)
        self._thread.start()

    def _run(self, items: Generator[A, None, None]) -> None:
        try:
            with closing(items):
                for item in items:
                    self._ready.put(item)
                    if self._stopped:
                        return
        except BaseException as error:
            self._error = error
            self._ready.put(error)

    def check(self) -> None:
        """Raises what the generator raised, even if earlier items are still waiting."""
        if self._error:
            raise self._error

    def take(self) -> A:
        """The next item. There must be one."""
        item = self._ready.get()
        if isinstance(item, BaseException):
            raise item
        return item

    def stop(self) -> None:
        """Returns once the thread has ended."""
        self._stopped = True
        self._thread.join()
