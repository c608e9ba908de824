"""Plots of score against calls and against η, a panel for each task."""

import io
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator

from .grid import describe
from .tables import Cell, Table

_MARKERS, _LINES = "os^Dv<>PX*", ("-", "--", ":", "-.")  # Colours and markers recur after ten lines.


def _plot(table: Table, axis: str, point: Callable[[Cell], tuple[str, float] | None]) -> bytes | None:
    """`point` gives a cell's line and its place along the axis."""
    panels = [[(found, cell) for cell in sweep.rows if (found := point(cell))] for sweep in table.sweeps]
    names = list(dict.fromkeys(name for panel in panels for (name, _), _ in panel))
    if len({x for panel in panels for (_, x), _ in panel}) < 2:
        return None
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((2.2 + 5 * len(panels), 4.2), layout="constrained")
        handles: dict[str, Any] = {}
        for axes, task, panel in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], table.tasks, panels, strict=True
        ):
            for i, name in enumerate(names):
                line = sorted((x, c["score"], c.get("score_std", 0)) for (label, x), c in panel if label == name)
                if line:
                    handles[name] = axes.errorbar(
                        *zip(*line, strict=True), color=f"C{i}", marker=_MARKERS[i % 10], ls=_LINES[i // 10 % 4], ms=4
                    )
            ticks = sorted({x for (_, x), _ in panel})
            axes.set(title=task, xlabel=axis, ylabel=table.metric, xscale="linear" if axis == "η" else "log")
            if all(cell["score"] > 0 for _, cell in panel):
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False, minor_thresholds=(2, 0.5)))
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.grid(alpha=0.25, which="both")
        figure.legend(
            list(handles.values()), list(handles), loc="outside right center", frameon=False, fontsize="small"
        )
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def plots(table: Table) -> dict[str, bytes]:
    """PNG files by name. A plot whose axis would hold one value is left out."""

    def by_calls(cell: Cell) -> tuple[str, float]:
        return describe(cell["sampler"], cell["options"]), cell["nfe_used"]

    def by_eta(cell: Cell) -> tuple[str, float] | None:
        others = {name: value for name, value in cell["options"].items() if name != "eta"}
        line = f"{describe(cell['sampler'], others)}, NFE {cell['nfe']}"
        return (line, cell["options"]["eta"]) if "eta" in cell["options"] else None

    drawn = {"score_vs_nfe.png": _plot(table, "network calls", by_calls), "score_vs_eta.png": _plot(table, "η", by_eta)}
    return {name: picture for name, picture in drawn.items() if picture}
