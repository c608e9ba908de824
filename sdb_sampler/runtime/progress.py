"""Progress bars that suit both a terminal and a cluster's log file."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

Announce = Callable[[str], None]
"""Takes a line for the user, such as how a set of images was read."""


def silent(line: str) -> None:
    """The `Announce` that prints nothing."""


def bar(title: str, shown: bool, items: Iterable[Any] | None = None, total: float | None = None, **style: Any) -> tqdm:
    """Appears only once the work has taken a while."""
    pace = {"delay": 1} if sys.stderr.isatty() else {"delay": 10, "mininterval": 60, "maxinterval": 600}
    return tqdm(items, title, total, disable=not shown, smoothing=0.02, **pace, **style)
