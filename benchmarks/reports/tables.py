"""Lays results out as the paper's Table 2: a row for each sampler, and a column for each task and NFE."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import median
from typing import TYPE_CHECKING, Any

from sdb_sampler.errors import require

from ..metrics.catalogue import TITLES
from ..sweeps.rows import Record, difference, row_label
from .ranking import best_of, mark_of
from .text import Marked, Page, margin_of, with_margin

if TYPE_CHECKING:
    from ..sweeps.results import Results

Place = tuple[int, int | None]  # A column: the sweep's number, and the NFE.


def shown_label(cell: Record) -> str:
    """A row's name as a paper sets it."""
    return row_label(cell["sampler"], {"η" if name == "eta" else name: v for name, v in cell["options"].items()})


def _calls(nfe: int | None) -> str:
    return "unknown" if nfe is None else str(nfe)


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
        abouts = [sweep.about for sweep in self.sweeps]
        titles = {"score": self.metric, **TITLES}
        titles |= {column: title for about in abouts for column, title in about.get("titles", {}).items()}
        headline = abouts[0].get("headline")
        self.titles = {c: title for c, title in titles.items() if c != headline and any(c in cell for cell in cells)}
        self._higher = {"is", "afd", *(column for about in abouts for column in about.get("higher_is_better", ()))}

    def higher_is_better(self, column: str) -> bool:
        """Whether that holds of the metric in `column`."""
        return column in self._higher

    def _labels(self, cell: Record) -> dict[str, Any]:
        return {"sampler": cell["sampler"], **{name: cell["options"].get(name) for name in self.options}}

    @cached_property
    def columns(self) -> dict[Place, str]:
        """Each heading, by sweep and NFE."""
        return {
            (i, nfe): f"{self.tasks[i]} " * (len(self.sweeps) > 1) + f"NFE {_calls(nfe)}"
            for i, sweep in enumerate(self.sweeps)
            for nfe in sorted({cell["nfe"] for cell in sweep.rows}, key=lambda nfe: math.inf if nfe is None else nfe)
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
            about["reference_samples"] = sweep.about.get("reference_samples")
            for cell in sweep.rows:
                figures = {name: value for name, value in cell.items() if name not in ("options", "shares")}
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

    def differences(self) -> list[dict[str, Any]]:
        """For differences.csv: each cell less the best at its NFE, and less the best overall, in each metric."""
        records = []
        for (task, sweep), column in product(zip(self.tasks, self.sweeps, strict=True), self.titles):
            for cell, against in product(sweep.rows, ("same nfe", "overall")):
                rivals = [each for each in sweep.rows if against == "overall" or each["nfe"] == cell["nfe"]]
                best = best_of(rivals, column, higher_is_better=self.higher_is_better(column))
                if best and (gap := difference(cell, best, column)):
                    record = self._labels(cell) | {"nfe": cell["nfe"], "column": column, "against": against}
                    record |= {"best": row_label(best["sampler"], best["options"]), "best_nfe": best["nfe"]}
                    record |= {name: float(f"{value:.6g}") for name, value in gap.columns("difference").items()}
                    records.append(record | {"different": gap.excludes_zero, "task": task})
        return records

    def _text(self, cell: Record, column: str, rivals: Sequence[Record], suffix: str = "") -> str:
        """The figure with its interval, and any published figure that is its like."""
        if column not in cell:
            return ""
        margins = [margin for each in rivals if column in each and (margin := margin_of(each, column))]
        text = with_margin(cell, column, median(margins) if margins else None)
        if "published" in cell and cell.get("published_beside", "score") == column:
            text += f" [{cell['published']:.2f}{'' if cell['comparable'] else '*'}]"
        mark = mark_of(cell, rivals, column, higher_is_better=self.higher_is_better(column))
        return Marked(text + suffix, mark) if mark else text + suffix

    def _heading(self, column: str) -> str:
        return f"{self.titles[column]} {'↑' if self.higher_is_better(column) else '↓'}"

    def by_calls(self, column: str = "score") -> Page:
        """One metric, in the layout of Table 2."""
        grid = [[self._heading(column), *self.columns.values()]]
        for row in self.rows:
            line = [shown_label(next(iter(row.values())))]
            for place in self.columns:
                cell = row.get(place, {})
                spent = f" ({cell['nfe_used']} calls)" if cell and cell["nfe_used"] != cell["nfe"] else ""
                line.append(self._text(cell, column, [each[place] for each in self.rows if place in each], spent))
            grid.append(line)
        return Page(grid, 1, self.notes(column), column.replace("_", "-"))

    def by_metric(self, number: int) -> Page:
        """Every metric of one sweep, with a row for each cell."""
        cells = self.sweeps[number].rows
        columns = [column for column in self.titles if any(column in cell for cell in cells)]
        grid = [["Sampler", "Calls", *map(self._heading, columns)]]
        for cell in cells:
            figures = (self._text(cell, column, cells) for column in columns)
            grid.append([shown_label(cell), _calls(cell["nfe_used"]), *figures])
        return Page(grid, 1, self._notes_on(number, columns), f"metrics-{number + 1}")

    def _notes_on(self, number: int, columns: Sequence[str]) -> list[str]:
        task = self.tasks[number]
        sweep = self.sweeps[number]
        about = sweep.about
        seeds = len(about["seeds"])
        facts = [
            f"{about['samples']:,} samples",
            about["model"].get("precision"),
            f"mean of {seeds} seeds" * (seeds > 1),
        ]
        if any("score_high" in cell for cell in sweep.rows):
            facts.append("± 95% interval over images and noise")
        elif seeds > 1:
            facts.append("± their deviation")
        few = " Too few samples for a full covariance: compare only at this count." if about["too_few"] else ""
        notes = [f"{task}: {', '.join(filter(None, facts))}.{few}"]
        if outside := dict.fromkeys(cell["sampler"] for cell in sweep.rows if cell.get("outside") and cell["nfe"] != 0):
            notes.append(f"Made by another program: {', '.join(outside)}.")
        differing: dict[str, list[str]] = {}
        for cell in sweep.rows:
            if "published" in cell and cell.get("published_beside", "score") in columns:
                differing.setdefault(cell["differs"], []).append(cell["sampler"])
        for differs, samplers in differing.items():
            verdict = f"* not comparable, differing in {differs.replace(' ', ', ')}" if differs else "comparable"
            notes.append(f"[published FID] for {task}, {', '.join(dict.fromkeys(samplers))}: {verdict}.")
        return notes + [
            f"{self.titles[column]} is not FID."
            for column in columns
            if len(columns) > 1 and self.titles[column].startswith("FD")
        ]

    def notes(self, column: str = "score") -> list[str]:
        """What a reader needs to know of one metric and of each sweep."""
        title = self.titles[column]
        direction = f"{title}: {'higher' if self.higher_is_better(column) else 'lower'} is better."
        notes = [direction + " This is not FID." * title.startswith("FD")]
        return notes + [note for number in range(len(self.sweeps)) for note in self._notes_on(number, [column])]

    def render(self, style: Callable[[Page], str]) -> str:
        """Table 2, under both of FID's protocols if both were measured; then, if there are more, all the metrics."""
        pages = [self.by_calls(column) for column in ("score", "fid_ecsi") if column in self.titles]
        if len(self.titles) > len(pages):
            pages += map(self.by_metric, range(len(self.sweeps)))
        return "\n\n".join(style(page).rstrip() for page in pages) + "\n"
