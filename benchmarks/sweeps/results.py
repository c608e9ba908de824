"""A finished sweep, and its file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from sdb_sampler.errors import InputError, require
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.json_files import check_format, read_json

from ..reports.tables import Table
from ..reports.text import to_columns, to_html

FORMAT = 2  # Adds intervals, and outside rows, whose NFE may be null. Its `mse` is plain.
RESULTS_FILE = "results.json"
RUN_FILE = "run.json"
_ABOUT = {"task": str, "features": str, "metric": str, "samples": int, "too_few": bool, "seeds": list, "model": dict}
_ROW: dict[str, Any] = {
    "sampler": str,
    "options": dict,
    "nfe": int | None,
    "nfe_used": int | None,
    "score": float | int,
}


def _has(record: object, fields: Mapping[str, Any]) -> bool:
    return isinstance(record, dict) and all(isinstance(record.get(name, ...), kind) for name, kind in fields.items())


@dataclass(repr=False)
class Results:
    """A finished sweep. `about` holds what all rows share; each row is one cell. It prints as its table."""

    about: dict[str, Any]
    rows: list[dict[str, Any]]
    calls_made: int = field(default=0, compare=False)  # By the run that returned this, not counting reused work.
    run: dict[str, Any] = field(default_factory=dict, compare=False)  # The content of run.json.
    moved_to: Path | None = field(default=None, compare=False)  # Where that run put the reports it replaced.

    def to_frame(self) -> pd.DataFrame:
        """One row for each cell, with the columns of results.csv."""
        return pd.DataFrame(Table([self]).long())

    def to_dict(self) -> dict[str, Any]:
        """The content of results.json."""
        return {"format": FORMAT, "about": self.about, "rows": self.rows}

    @classmethod
    def load(cls, folder: StrPath) -> "Results":
        """Reads the results in a sweep's folder."""
        path = Path(folder) / RESULTS_FILE
        data = read_json(path)
        check_format(data, FORMAT, path)
        rows = data.get("rows")
        valid = _has(data.get("about"), _ABOUT) and isinstance(rows, list) and all(_has(row, _ROW) for row in rows)
        require(valid and rows, f"{path} is not the result of a sweep")
        results = cls(data["about"], data["rows"])
        if data["format"] == 1:
            results._upgrade()
        with suppress(InputError):
            results.run = read_json(path.with_name(RUN_FILE))
        return results

    def _upgrade(self) -> None:
        """Format 1's `mse` was DDBM's, and its name for DINOv2's score lacked the model's size."""
        self.rows = [{re.sub(r"^mse", "mse_ddbm", name): value for name, value in row.items()} for row in self.rows]
        if self.about["metric"] == "FD-DINOv2":
            self.about["metric"] = "FD-DINOv2-S"

    def differences(self) -> pd.DataFrame:
        """Each cell against the best at its NFE and the best overall, with the columns of differences.csv."""
        return pd.DataFrame(Table([self]).differences())

    def __repr__(self) -> str:
        return Table([self]).render(to_columns)

    def _repr_html_(self) -> str:
        return Table([self]).render(to_html)
