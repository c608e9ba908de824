"""Runs of one task become one column."""

from collections.abc import Sequence

from ..sweeps.results import Results
from ..sweeps.rows import Record, row_label

_SAME_TASK = ("task", "metric", "model", "data", "reference", "extractor", "samples", "seeds")


def _place(row: Record) -> tuple[str, int | None]:
    return row_label(row["sampler"], row["options"]), row["nfe"]


def _joined(first: Results, second: Results) -> Results | None:
    """Both runs as one, if they share their name, model, data, features and seeds, and no figure differs."""
    names = [*_SAME_TASK, *({"afd"} & first.about.keys() & second.about.keys())]
    if any(first.about.get(name) != second.about.get(name) for name in names):
        return None
    rows = {_place(row): row for row in first.rows}
    for row in second.rows:
        known = rows.get(_place(row), {})
        if any(known[name] != row[name] for name in known.keys() & row.keys() - {"shares"}):
            return None
        rows[_place(row)] = known | row | {"shares": known.get("shares", {}) | row.get("shares", {})}
    about = first.about | second.about
    about["titles"] = first.about.get("titles", {}) | second.about.get("titles", {})
    about["higher_is_better"] = sorted(
        {name for each in (first, second) for name in each.about.get("higher_is_better", ())}
    )
    return Results(about, list(rows.values()))


def merge(sweeps: Sequence[Results]) -> list[Results]:
    """The sweeps, with each joined to the first earlier one that it can share a column with."""
    merged: list[Results] = []
    for sweep in sweeps:
        for number, earlier in enumerate(merged):
            if joined := _joined(earlier, sweep):
                merged[number] = joined
                break
        else:
            merged.append(sweep)
    return merged
