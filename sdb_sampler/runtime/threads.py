"""Threads for decoding and writing, with a bounded amount of work in hand."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def threaded_map(work: Callable[[A], B], items: Iterable[A], depth: int = 32) -> Iterator[B]:
    """`map`, in order, with up to `depth` items worked on in threads while the caller and `items` go on."""
    with ThreadPoolExecutor(min(depth, os.cpu_count() or 1, 16)) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > depth or pending[0].done()):  # So that an error is met at once.
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
