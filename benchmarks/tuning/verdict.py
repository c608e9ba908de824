"""Judges a plan beside the published samplers, on images that tuning never saw."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdb_sampler import InputError, Plan
from sdb_sampler.denoisers import Model
from sdb_sampler.images.collections import Collection

from ..metrics.scorer import Scorer
from ..reports.text import figure
from ..sweeps.grid import Cell, make_grid, row_label
from ..sweeps.results import Results
from ..sweeps.sweep import Sweep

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
)
_LEAST_DIVERSITY = 0.9


@dataclass
class Verdict:
    """The tuned plan beside its rivals. It prints as a few lines."""

    results: Results
    untuned: bool = False  # Whether the plan is still that of `fast`.

    def _row(self, sampler: str, nfe: int | None = None) -> dict[str, Any]:
        rows = self.results.rows
        return next(r for r in rows if r["sampler"] == sampler and not r["options"] and nfe in (None, r["nfe"]))

    @property
    def tuned(self) -> dict[str, Any]:
        return self._row("tuned")

    @property
    def yardstick(self) -> dict[str, Any]:
        return self._row("dbim", YARDSTICK_CALLS)

    @property
    def rival(self) -> dict[str, Any]:
        """The best published sampler at the same NFE."""
        rows = [r for r in self.results.rows if r["nfe"] == self.tuned["nfe"] and r["sampler"] not in ("tuned", "fast")]
        return min(rows, key=lambda row: row["score"])

    @property
    def diverse(self) -> bool:
        return self.tuned["afd"] >= _LEAST_DIVERSITY * self.yardstick["afd"]

    @property
    def won(self) -> bool:
        return not self.untuned and self.diverse and self.tuned["score"] < self.rival["score"]

    def __str__(self) -> str:
        about = self.results.about
        lines = []
        for row in (self.tuned, self._row("fast"), self.rival, self.yardstick):
            name = f"{row_label(row['sampler'], row['options'])}, {row['nfe_used']} calls"
            lines.append(f"  {name:<40}{about['metric']} {figure(row['score']):>8}   AFD {figure(row['afd']):>7}")
        if self.untuned:
            outcome = "Tuning has NOT won: it found nothing beyond `fast`, which is the plan that it wrote."
        elif self.won:
            outcome = "The tuned plan beat the best published sampler at this NFE."
        elif self.tuned["score"] < self.rival["score"]:
            outcome = "The tuned plan has NOT won: it scores better, but has over 10% less diversity than DBIM."
        else:
            outcome = "The tuned plan has NOT won: a published sampler scores as well or better at this NFE."
        return "\n".join([f"On {about['samples']} images kept aside:", *lines, outcome])


def judge(
    plan: Plan, nfe: int, model: Model, images: Collection, scorer: Scorer, folder: Path, *, seed: int, **options: Any
) -> Verdict:
    """A sweep, which leaves its tables and its contact sheet in `folder`."""
    cells = [Cell("tuned", {}, nfe, plan)]
    for spec in ("fast", *PUBLISHED):
        with suppress(InputError):  # Not every sampler is defined on every bridge.
            cells += make_grid(model, [spec], [nfe])
    if nfe != YARDSTICK_CALLS:
        cells += make_grid(model, ["dbim"], [YARDSTICK_CALLS])
    sweep = Sweep(model, images, cells, [seed], afd_sources=64, afd_samples=2)
    return Verdict(
        sweep.run(Scorer(scorer.extractor, ["afd"]), folder, **options), plan.rows == model.make_plan("fast", nfe).rows
    )
