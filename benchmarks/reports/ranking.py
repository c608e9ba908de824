"""Which cell of a sweep is best, and which cannot be told from it."""

from collections.abc import Sequence

from ..sweeps.rows import Record, difference
from .text import Mark


def best_of(cells: Sequence[Record], column: str, *, higher_is_better: bool) -> Record | None:
    """The untouched source is a yardstick, and does not compete."""
    rivals = [cell for cell in cells if column in cell and cell["nfe"] != 0]
    return (max if higher_is_better else min)(rivals, key=lambda cell: cell[column], default=None)


def mark_of(cell: Record, cells: Sequence[Record], column: str, *, higher_is_better: bool) -> Mark | None:
    """How `cell` stands among `cells`. Nothing is marked where there is no rival, or no interval."""
    best = best_of(cells, column, higher_is_better=higher_is_better)
    gap = best and difference(cell, best, column)
    if not gap or cell["nfe"] == 0 or sum(column in each and each["nfe"] != 0 for each in cells) < 2:
        return None
    return "best" if cell is best else None if gap.excludes_zero else "tied"
