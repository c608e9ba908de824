"""A finished sweep, and its file."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from sdb_sampler.errors import require
from sdb_sampler.runtime.files import check_format, read_json

FORMAT = 1
FILE = "results.json"


@dataclass
class Results:
    """`about` holds what all rows share; each row is one cell."""

    about: dict[str, Any]
    rows: list[dict[str, Any]]
    calls_made: int = field(default=0, compare=False)  # By the run that returned this, not counting reused work.
    moved_to: Path | None = field(default=None, compare=False)  # Where that run put the reports it replaced.

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "about": self.about, "rows": self.rows}

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "Results":
        data = read_json(path := Path(folder) / FILE)
        check_format(data, FORMAT, path)
        require({"about", "rows"} <= data.keys(), f"{path} is not the result of a sweep")
        return cls(data["about"], data["rows"])
