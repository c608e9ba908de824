"""Plots of the score against calls, against each swept option and against diversity, with a panel for each task."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from sdb_sampler.values import is_number

from ..sweeps.rows import Record
from .panels import Point, draw_panel, styles_for
from .tables import Table, shown_label
from .text import margin_of

_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_NO_DATES = {"png": {"Software": None}, "pdf": {"CreationDate": None, "Creator": None, "Producer": None}}
Placing = Callable[[Record], tuple[str, Any] | None]
"""Gives a cell's line and its place along the axis, or None to leave it out."""


def _by_calls(cell: Record) -> tuple[str, Any]:
    return shown_label(cell), cell["nfe_used"] or None


def _by_option(option: str, cell: Record) -> tuple[str, Any] | None:
    if option not in cell["options"]:
        return None
    others = {name: value for name, value in cell["options"].items() if name != option}
    return f"{shown_label(cell | {'options': others})}, NFE {cell['nfe']}", cell["options"][option]


def _by_diversity(cell: Record) -> tuple[str, Any] | None:
    return (shown_label(cell), cell["afd"]) if "afd" in cell else None


def _points(cells: list[Record], place: Placing) -> list[Point]:
    placed = [(cell, found) for cell in sorted(cells, key=lambda cell: cell["nfe"] or 0) if (found := place(cell))]
    numeric = all(x is None or is_number(x) for _, (_, x) in placed)
    return [
        Point(
            cell["sampler"],
            line,
            x if numeric else str(x),
            cell["score"],
            margin_of(cell, "score") or 0,
            cell["nfe_used"],
        )
        for cell, (line, x) in placed
    ]


def _plot(table: Table, name: str, axis: str, place: Placing) -> dict[str, bytes]:
    panels = {task: _points(sweep.rows, place) for task, sweep in zip(table.tasks, table.sweeps, strict=True)}
    if len({point.x for points in panels.values() for point in points} - {None}) < 2:
        return {}
    panels = {task: points for task, points in panels.items() if any(point.x is not None for point in points)}
    order = [found[0] for sweep in table.sweeps for cell in sweep.rows if (found := place(cell))]
    styles = styles_for(
        sorted((point for points in panels.values() for point in points), key=lambda p: order.index(p.line))
    )
    higher = table.higher_is_better("score")
    files = {}
    with rc_context(_STYLE):
        figure = Figure((2.2 + 4.6 * len(panels), 3.8), layout="constrained")
        (row,) = figure.subplots(1, len(panels), squeeze=False)
        handles: dict[str, Any] = {}
        for axes, (task, points) in zip(row, panels.items(), strict=True):
            handles |= draw_panel(axes, points, styles, name, higher_is_better=higher)
            axes.set(title=task, xlabel=axis, ylabel=f"{table.metric} ({'higher' if higher else 'lower'} is better)")
        lines = [line for line in styles if line in handles]
        figure.legend(
            [handles[line] for line in lines], lines, loc="outside right center", frameon=False, fontsize="small"
        )
        for kind, metadata in _NO_DATES.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, dpi=150, metadata=metadata)
            files[f"score_vs_{name}.{kind}"] = buffer.getvalue()
    return files


def plots(table: Table) -> dict[str, bytes]:
    """PNG and PDF files by name. A plot whose axis would hold one value is left out."""
    files = _plot(table, "nfe", "network calls", _by_calls)
    for option in filter(str.isidentifier, table.options):
        files |= _plot(table, option, "η" if option == "eta" else option, partial(_by_option, option))
    if "afd" in table.titles:
        files |= _plot(table, "afd", "diversity (AFD); the numbers are calls", _by_diversity)
    return files
