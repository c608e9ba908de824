"""Writes the tables and plots of one or more sweeps, and keeps any that they replace."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sdb_sampler.errors import InputError, require
from sdb_sampler.images.outputs import SWEEP_PICTURES
from sdb_sampler.runtime.files import StrPath, unused, write_bytes
from sdb_sampler.runtime.json_files import read_json, to_json
from sdb_sampler.runtime.locks import exclusive

from ..sweeps.results import RESULTS_FILE, Results
from .merging import merge
from .plots import plots
from .tables import Table
from .text import to_csv, to_latex, to_markdown


def _differs(path: Path, content: bytes) -> bool:
    """JSON is compared by its values, whose order means nothing."""
    if path.suffix == ".json":
        with suppress(InputError):
            return read_json(path) != json.loads(content)
    return path.read_bytes() != content


def write_reports(sweeps: Sequence[Results], out: Path, pictures: Mapping[str, bytes] | None = None) -> Path | None:
    """If `out` holds different tables, they move to a new folder under it, which is returned."""
    table = Table(sweeps)
    texts = {"results.csv": to_csv(table.long()), "table2.csv": to_csv(table.wide())}
    texts |= {"table2.md": table.render(to_markdown).encode(), "table2.tex": table.render(to_latex).encode()}
    if len(sweeps) == 1:
        texts[RESULTS_FILE] = to_json(sweeps[0].to_dict())
    files = texts | plots(table) | dict(pictures or {})
    present = [name for name in dict.fromkeys([*texts, RESULTS_FILE, *SWEEP_PICTURES]) if (out / name).exists()]
    earlier = None
    if any(name in texts and _differs(out / name, texts[name]) for name in present):
        earlier = unused(out / "earlier")
        earlier.mkdir()
        for name in present:
            (out / name).rename(earlier / name)
    for name, content in files.items():
        write_bytes(out / name, content)
    return earlier


def join(folders: Sequence[StrPath], out: StrPath) -> tuple[Table, Path | None]:
    """Puts finished sweeps side by side in one table. Also returns where any replaced reports went."""
    out = Path(out)
    sweeps = merge([Results.load(folder) for folder in folders])
    table = Table(sweeps)
    require(not (out / "cache").exists(), f"{out} is a sweep's own folder; choose another --out")
    with exclusive(out):
        return table, write_reports(sweeps, out)
