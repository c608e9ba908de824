"""Judges a plan beside the published samplers, on images that the fit never saw."""

from contextlib import suppress
from dataclasses import dataclass

from sdb_sampler.denoisers import Model
from sdb_sampler.errors import InputError

from ..reports.text import figure, with_margin
from ..sweeps.grid import Cell, make_grid
from ..sweeps.results import Results
from ..sweeps.rows import Record, difference, row_label

YARDSTICK_CALLS = 20
PUBLISHED = (
    "dbim",
    "dbim:order=3",
    "sdb:eta=0",
    "sdb:eta=0.3",
    "sdb:eta=1",
    "markov",
    "dbmsolver:midpoint=log-snr",
    "ddbm",
    "ddim",
    "ddpm",
    "edm",
)
_LEAST_DIVERSITY = 0.9


@dataclass
class Verdict:
    """The tuned plan beside its rivals. It prints as a few lines."""

    results: Results
    setback: str | None = None  # Why the plan is only that of `fast`, if it is.
    imitated: bool = False  # Whether a many-call run stood in for the targets.

    def _row(self, *samplers: str, nfe: int | None = None) -> Record:
        plain = (row for row in self.results.rows if not row["options"] and nfe in (None, row["nfe"]))
        return next(row for row in plain if row["sampler"] in samplers)

    @property
    def tuned(self) -> Record:
        """The plan's own scores."""
        return self._row("tuned")

    @property
    def fast(self) -> Record:
        """Those of `fast` at the same NFE."""
        return self._row("fast")

    @property
    def yardstick(self) -> Record:
        """Those of DBIM at 20 calls, or of DDIM in plain diffusion."""
        return self._row("dbim", "ddim", nfe=YARDSTICK_CALLS)

    @property
    def rival(self) -> Record:
        """Those of the best published sampler at the same NFE."""
        return min(self._published, key=lambda row: row["score"])

    @property
    def diverse(self) -> bool:
        """Whether the plan keeps most of the yardstick's AFD."""
        return self.tuned["afd"] >= _LEAST_DIVERSITY * self.yardstick["afd"]

    @property
    def _published(self) -> list[Record]:
        rows = [row for row in self.results.rows if row["nfe"] == self.tuned["nfe"]]
        return [row for row in rows if row["sampler"] not in ("tuned", "fast")]

    @property
    def ahead(self) -> bool:
        """Whether the plan scores better than every published sampler at its NFE, by more than chance."""
        gaps = [difference(self.tuned, row) for row in self._published]
        return all(gap and gap.value < 0 and gap.excludes_zero for gap in gaps)

    @property
    def won(self) -> bool:
        """Whether a fitted plan is diverse, and ahead."""
        return not self.setback and self.diverse and self.ahead

    def _outcome(self) -> str:
        if self.setback:
            return f"Tuning has NOT won: {self.setback}, so the plan that it wrote is that of `fast`."
        if self.won and self.imitated:
            return "The tuned plan is nearer the many-call run than any published sampler at this NFE."
        if self.won:
            return "The tuned plan beat the best published sampler at this NFE."
        if self.ahead:
            return "The tuned plan has NOT won: it scores better, but has over 10% less diversity than 20 calls."
        if self.tuned["score"] < self.rival["score"]:
            return "The tuned plan has NOT won: its lead could be chance. More images (--limit) would tell."
        return "The tuned plan has NOT won: a published sampler scores as well or better at this NFE."

    def __str__(self) -> str:
        about = self.results.about
        lines = [f"On {about['samples']} images kept aside:"]
        for row in (self.tuned, self.fast, self.rival, self.yardstick):
            name = f"{row_label(row['sampler'], row['options'])}, {row['nfe_used']} calls"
            lines.append(f"  {name:<40}{about['metric']} {with_margin(row, 'score'):>14}   AFD {figure(row['afd']):>7}")
        return "\n".join([*lines, self._outcome()])


def rival_cells(model: Model, nfe: int) -> list[Cell]:
    """`fast` and each published sampler that applies at `nfe` calls, and the yardstick."""
    cells = make_grid(model, ["fast"], [nfe])
    for spec in PUBLISHED:
        with suppress(InputError):  # Not every sampler is defined on every bridge.
            cells += make_grid(model, [spec], [nfe])
    if nfe != YARDSTICK_CALLS:
        cells += make_grid(model, ["dbim" if model.bridge.pinned else "ddim"], [YARDSTICK_CALLS])
    return cells
