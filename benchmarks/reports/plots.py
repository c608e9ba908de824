"""Plots of score against calls and against η, a panel for each task."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator

from sdb_sampler.values import is_number

from ..sweeps.grid import row_label
from .tables import Record, Table

_MARKERS = "os^Dv<>PX*"
_LINES = ("-", "--", ":", "-.")  # Colours and markers recur after ten lines.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


class _Point(NamedTuple):
    line: str
    x: float | None  # None stands for a level across the whole axis.
    score: float
    deviation: float


def _draw_line(axes: Axes, points: Sequence[_Point], number: int) -> Any:
    placed = sorted((point.x, point.score, point.deviation) for point in points if point.x is not None)
    levels = [axes.axhline(point.score, color=f"C{number}", ls=":") for point in points if point.x is None]
    if not placed:
        return levels[0]
    style = _LINES[number // 10 % len(_LINES)]
    x, y, deviation = zip(*placed, strict=True)
    return axes.errorbar(x, y, deviation, color=f"C{number}", marker=_MARKERS[number % 10], ls=style, ms=4)


def _scale(axes: Axes, points: Sequence[_Point], *, logarithmic: bool) -> None:
    axes.set_xscale("log" if logarithmic else "linear")
    if all(point.score > 0 for point in points):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False, minor_thresholds=(2, 0.5)))
    ticks = sorted({point.x for point in points if point.x is not None})
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25, which="both")


def _plot(table: Table, axis: str, place: Callable[[Record], tuple[str, float | None] | None]) -> bytes | None:
    """`place` gives a cell's line and its place along the axis."""
    panels = [
        [_Point(*found, cell["score"], cell.get("score_std", 0)) for cell in sweep.rows if (found := place(cell))]
        for sweep in table.sweeps
    ]
    lines = list(dict.fromkeys(point.line for panel in panels for point in panel))
    if len({point.x for panel in panels for point in panel} - {None}) < 2:
        return None
    with rc_context(_STYLE):
        figure = Figure((2.2 + 5 * len(panels), 4.2), layout="constrained")
        (row,) = figure.subplots(1, len(panels), squeeze=False)
        handles = {}
        for axes, task, panel in zip(row, table.tasks, panels, strict=True):
            for number, line in enumerate(lines):
                if points := [point for point in panel if point.line == line]:
                    handles[line] = _draw_line(axes, points, number)
            axes.set(title=task, xlabel=axis, ylabel=table.metric)
            _scale(axes, panel, logarithmic=axis != "η")
        figure.legend(
            list(handles.values()), list(handles), loc="outside right center", frameon=False, fontsize="small"
        )
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def plots(table: Table) -> dict[str, bytes]:
    """PNG files by name. A plot whose axis would hold one value is left out."""

    def by_calls(cell: Record) -> tuple[str, float | None]:
        return row_label(cell["sampler"], cell["options"]), cell["nfe_used"]

    def by_eta(cell: Record) -> tuple[str, float] | None:
        others = {name: value for name, value in cell["options"].items() if name != "eta"}
        line = f"{row_label(cell['sampler'], others)}, NFE {cell['nfe']}"
        return (line, cell["options"]["eta"]) if is_number(cell["options"].get("eta")) else None

    drawn = {"score_vs_nfe.png": _plot(table, "network calls", by_calls), "score_vs_eta.png": _plot(table, "η", by_eta)}
    return {name: picture for name, picture in drawn.items() if picture}
