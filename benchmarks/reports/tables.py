"""Lays results out as the paper's Table 2: a row for each sampler, and a column for each task and NFE."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sdb_sampler.errors import require

from ..metrics.catalogue import METRIC_COLUMNS
from ..sweeps.grid import row_label
from .text import Grid, figure

if TYPE_CHECKING:
    from ..sweeps.results import Results

Record = dict[str, Any]  # One row of `Results`.
Place = tuple[int, int | None]  # A column: the sweep's number, and the NFE.


@dataclass
class Table:
    """One or more sweeps side by side."""

    sweeps: Sequence["Results"]

    def __post_init__(self) -> None:
        metrics = sorted({sweep.about["metric"] for sweep in self.sweeps})
        require(len(metrics) == 1, f"a table holds one kind of score, and these hold {' and '.join(metrics)}")
        self.metric: str = metrics[0]
        names = [sweep.about["task"] for sweep in self.sweeps]
        self.tasks = [name if names.count(name) == 1 else f"{name} ({i + 1})" for i, name in enumerate(names)]
        cells = [cell for sweep in self.sweeps for cell in sweep.rows]
        self.options = list(dict.fromkeys(["eta", *(name for cell in cells for name in cell["options"])]))
        self.metrics = [column for column in METRIC_COLUMNS if any(column in cell for cell in cells)]

    def _labels(self, cell: Record) -> dict[str, Any]:
        return {"sampler": cell["sampler"], **{name: cell["options"].get(name) for name in self.options}}

    @cached_property
    def columns(self) -> dict[Place, str]:
        """Each heading, by sweep and NFE."""
        return {
            (i, nfe): f"{self.tasks[i]} " * (len(self.sweeps) > 1) + f"NFE {nfe or 'unknown'}"
            for i, sweep in enumerate(self.sweeps)
            for nfe in sorted({cell["nfe"] for cell in sweep.rows}, key=lambda nfe: nfe or math.inf)
        }

    @cached_property
    def rows(self) -> list[dict[Place, Record]]:
        """Each row's cells, by their column."""
        rows: dict[str, dict[Place, Record]] = {}
        for i, sweep in enumerate(self.sweeps):
            for cell in sweep.rows:
                rows.setdefault(repr(self._labels(cell)), {})[i, cell["nfe"]] = cell
        return list(rows.values())

    def long(self) -> list[dict[str, Any]]:
        """One record a cell, for results.csv."""
        records = []
        for task, sweep in zip(self.tasks, self.sweeps, strict=True):
            about = {key: sweep.about[key] for key in ("features", "metric", "samples", "too_few")}
            about["seeds"] = len(sweep.about["seeds"])
            about["precision"] = sweep.about["model"].get("precision")
            about["task"] = task
            for cell in sweep.rows:
                figures = {name: value for name, value in cell.items() if name != "options"}
                not_ours = {"seeds": None, "precision": None} if cell.get("outside") else {}
                records.append(self._labels(cell) | figures | about | not_ours)
        return records

    def wide(self) -> list[dict[str, Any]]:
        """One record a row, for table2.csv."""
        records = []
        for row in self.rows:
            scores = {heading: row.get(place, {}).get("score") for place, heading in self.columns.items()}
            short = dict.fromkeys(
                f"{c['nfe_used']} calls at NFE {c['nfe']}" for c in row.values() if c["nfe_used"] != c["nfe"]
            )
            records.append(
                self._labels(next(iter(row.values()))) | scores | {"metric": self.metric, "note": "; ".join(short)}
            )
        return records

    def grid(self, metric: str = "score") -> Grid:
        """Text for people: the figure, its spread, the published figure and the calls really spent."""

        def text(cell: Record | None) -> str:
            if not cell or metric not in cell:
                return ""
            spread = f" ± {figure(cell[f'{metric}_std'])}" if f"{metric}_std" in cell else ""
            published = metric == "score" and "published" in cell
            beside = f" [{cell['published']:.2f}{'' if cell['comparable'] else '*'}]" if published else ""
            calls = f" ({cell['nfe_used']} calls)" if cell["nfe_used"] != cell["nfe"] else ""
            return figure(cell[metric]) + spread + beside + calls

        grid = [[self.metric if metric == "score" else metric.upper(), *self.columns.values()]]
        for row in self.rows:
            first = next(iter(row.values()))
            grid.append([row_label(first["sampler"], first["options"]), *(text(row.get(at)) for at in self.columns)])
        return grid

    def notes(self) -> list[str]:
        """What a reader needs to know of the score and of each sweep."""
        notes = [f"{self.metric}: lower is better." + ("" if self.metric.startswith("FID") else " This is not FID.")]
        for task, sweep in zip(self.tasks, self.sweeps, strict=True):
            about = sweep.about
            seeds = f", mean ± deviation of {len(about['seeds'])} seeds" if len(about["seeds"]) > 1 else ""
            few = " Too few samples for a full covariance: compare only at this count." if about["too_few"] else ""
            precision = f", {about['model']['precision']}" if "precision" in about["model"] else ""
            notes.append(f"{task}: {about['samples']:,} samples{precision}{seeds}.{few}")
            if outside := dict.fromkeys(cell["sampler"] for cell in sweep.rows if cell.get("outside")):
                notes.append(f"Made by another program: {', '.join(outside)}.")
            differing: dict[str, list[str]] = {}
            for cell in sweep.rows:
                if "published" in cell:
                    differing.setdefault(cell["differs"], []).append(cell["sampler"])
            for differs, samplers in differing.items():
                verdict = f"* not comparable, differing in {differs.replace(' ', ', ')}" if differs else "comparable"
                notes.append(f"[published FID] for {task}, {', '.join(dict.fromkeys(samplers))}: {verdict}.")
        return notes

    def render(self, style: Callable[[Grid, int, Sequence[str]], str]) -> str:
        """A table for each metric, with the notes under the first."""
        tables = [style(self.grid(metric), 1, self.notes() if metric == "score" else ()) for metric in self.metrics]
        return "\n\n".join(table.rstrip() for table in tables) + "\n"
