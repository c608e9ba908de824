"""Writes the tables and plots of one or more sweeps, and keeps any that they replace."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from sdb_sampler.errors import require
from sdb_sampler.runtime.files import exclusive, to_json, unused, write_bytes

from ..text import to_csv, to_latex, to_markdown
from .plots import plots
from .results import FILE, Results
from .tables import Table

_PICTURES = ("score_vs_nfe.png", "score_vs_eta.png", "contact_sheet.png")


def write_reports(sweeps: Sequence[Results], out: Path, pictures: Mapping[str, bytes] | None = None) -> Path | None:
    """If `out` holds different tables, they move to a new folder under it, which is returned."""
    table = Table(sweeps)
    texts = {"results.csv": to_csv(table.long()), "table2.csv": to_csv(table.wide())}
    texts |= {"table2.md": table.render(to_markdown).encode(), "table2.tex": table.render(to_latex).encode()}
    if len(sweeps) == 1:
        texts[FILE] = to_json(sweeps[0].to_dict())
    files = texts | plots(table) | dict(pictures or {})
    present, earlier = [name for name in (*texts, *_PICTURES) if (out / name).exists()], None
    if any(name in texts and (out / name).read_bytes() != texts[name] for name in present):
        earlier = unused(out / "earlier")
        earlier.mkdir()
        for name in present:
            (out / name).rename(earlier / name)
    for name, content in files.items():
        write_bytes(out / name, content)
    return earlier


def join(folders: Sequence[str | PathLike[str]], out: str | PathLike[str]) -> tuple[Table, Path | None]:
    """Puts finished sweeps side by side in one table. Also returns where any replaced reports went."""
    sweeps, out = [Results.load(folder) for folder in folders], Path(out)
    table = Table(sweeps)
    require(not (out / "cache").exists(), f"{out} is a sweep's own folder; choose another --out")
    with exclusive(out):
        return table, write_reports(sweeps, out)
