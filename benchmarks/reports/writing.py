"""Writes the tables and plots of one or more sweeps, and keeps any that they replace."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sdb_sampler.errors import InputError, require
from sdb_sampler.images.outputs import is_sweep_picture
from sdb_sampler.runtime.files import StrPath, atomic, unused
from sdb_sampler.runtime.json_files import read_json, to_json
from sdb_sampler.runtime.locks import exclusive

from ..sweeps.results import RESULTS_FILE, RUN_FILE, Results
from .merging import merge
from .plots import plots
from .tables import Table
from .text import to_csv, to_latex, to_markdown

_ALSO_REPORTS = (RESULTS_FILE, RUN_FILE, "differences.csv", "per_image.csv")


def _differs(path: Path, content: bytes) -> bool:
    """JSON is compared by its values, whose order means nothing."""
    if path.suffix == ".json":
        with suppress(InputError):
            return read_json(path) != json.loads(content)
    return path.read_bytes() != content


def write_reports(
    sweeps: Sequence[Results], out: Path, others: Mapping[str, Iterable[bytes]] | None = None
) -> Path | None:
    """`others` are more files, each in pieces. If `out` holds different tables, they move to the folder returned."""
    table = Table(sweeps)
    texts = {"results.csv": to_csv(table.long()), "table2.csv": to_csv(table.wide())}
    texts |= {"table2.md": table.render(to_markdown).encode(), "table2.tex": table.render(to_latex).encode()}
    if differences := table.differences():
        texts["differences.csv"] = to_csv(differences)
    if len(sweeps) == 1:
        texts[RESULTS_FILE] = to_json(sweeps[0].to_dict())
    files = {name: [content] for name, content in (texts | plots(table)).items()} | dict(others or {})
    earlier = None
    if any((out / name).exists() and _differs(out / name, content) for name, content in texts.items()):
        reports = [path for path in out.iterdir() if path.name in (*texts, *_ALSO_REPORTS) or is_sweep_picture(path)]
        earlier = unused(out / "earlier")
        earlier.mkdir()
        for path in reports:
            path.rename(earlier / path.name)
    for name, pieces in files.items():
        with atomic(out / name) as file:
            file.writelines(pieces)
    return earlier


def join(folders: Sequence[StrPath], out: StrPath) -> tuple[Table, Path | None]:
    """Puts finished sweeps side by side in one table. Also returns where any replaced reports went."""
    out = Path(out)
    sweeps = merge([Results.load(folder) for folder in folders])
    table = Table(sweeps)
    require(not (out / "cache").exists(), f"{out} is a sweep's own folder; choose another --out")
    with exclusive(out):
        return table, write_reports(sweeps, out)
