"""Runs a grid of cells to a table of scores: what `sdb-bench sweep` does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import torch

from ddbm_compat import Model
from sdb_sampler.errors import MAX_REPLICATES, require
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.images.prepared import Prepared, chunks_of
from sdb_sampler.images.sheets import sheet
from sdb_sampler.job import input_rows
from sdb_sampler.noise import content_key
from sdb_sampler.runtime.devices import Batcher
from sdb_sampler.runtime.files import digest
from sdb_sampler.runtime.progress import bar
from sdb_sampler.runtime.team import Team
from sdb_sampler.sharing import Run, count_calls

from ..metrics.scorer import FEATURES, Reference, Scorer
from ..metrics.sets import ImageSet
from ..metrics.statistics import average_feature_distance
from .grid import Cell, describe
from .published import compare
from .reports import write_reports
from .results import Results
from .store import Store
from .work import FILES, PREVIEW, Wanted, Work

_SHEET_CELLS = 64


class Cost(NamedTuple):
    calls: int  # Of the denoiser, on one image each.
    unshared_calls: int  # If cells shared nothing.
    samples: int  # Each goes through the feature extractor once.


@dataclass
class Sweep:
    """AFD takes `afd_samples` samples of each of the first `afd_sources` images."""

    model: Model
    images: Collection
    cells: Sequence[Cell]
    seeds: Sequence[int] = (0,)
    afd_sources: int = 1000
    afd_samples: int = 10

    def __post_init__(self) -> None:
        self.seeds = list(dict.fromkeys(self.seeds))
        require(self.cells and self.seeds, "a sweep needs at least one cell and one seed")
        require(self.afd_sources > 0 and self.afd_samples > 1, "AFD needs at least 1 source and 2 samples of each")
        repeats = len(self.seeds) * self.afd_samples
        require(repeats <= MAX_REPLICATES, f"seeds times AFD samples is {repeats:,}; the limit is {MAX_REPLICATES:,}")

    def _runs(self, chunk: range, afd: bool) -> list[Run]:
        replicates = range(self.afd_samples if afd and chunk.start < self.afd_sources else 1)
        return list(dict.fromkeys(Run(c.plan, seed, r) for seed in self.seeds for r in replicates for c in self.cells))

    def cost(self, *, afd: bool = False) -> Cost:
        """Of the whole sweep, from an empty folder."""
        chunks = chunks_of(len(self.images))
        varied = sum(len(chunk) for chunk in chunks if chunk.start < self.afd_sources)
        parts = [(varied, self._runs(chunks[0], afd)), (len(self.images) - varied, self._runs(chunks[0], False))]
        return Cost(
            sum(count * count_calls(runs) for count, runs in parts),
            sum(count * run.plan.nfe for count, runs in parts for run in runs),
            sum(count * len(runs) for count, runs in parts),
        )

    def _wanted(self, work: Work, chunk: range) -> Wanted:
        wanted = {}
        for run in self._runs(chunk, "afd" in work.scorer.metrics):
            names = [FEATURES] if run.replicate else list(work.scorer.identities)
            shown = chunk.start == 0 and (run.seed, run.replicate) == (self.seeds[0], 0)
            wanted[run] = names + [PREVIEW] * shown + [FILES] * (run in work.folders)
        return work.lacking(wanted, chunk)

    def _reference(self, work: Work, outside: ImageSet | None, team: Team) -> tuple[Reference, str]:
        """The reference's statistics, and a hash of its content."""
        scorer, store, data = work.scorer, work.store, work.data
        if outside is None:
            for chunk in data.own_chunks:
                work.measure_targets(chunk)
            keys, count = [work.key(None, FEATURES, chunk) for chunk in data.chunks], len(data.images)
        elif stored := outside.stored_reference(scorer):
            return stored, digest(stored.gaussian.mean.tolist())
        else:
            form, keys, count = replace(data.form, size=data.summaries[0].size[::-1]), [], outside.count
            for number, levels in enumerate(outside.levels(form)):
                keys.append(store.key(content_key(levels), levels.shape, scorer.extractor.identity))
                if number % team.size == team.rank and keys[-1] not in store:
                    store[keys[-1]] = scorer.extractor(levels)
        team.gather(None)
        return scorer.reference(lambda: (store[key] for key in keys), count, paired=outside is None), digest(keys)

    def _scores(self, work: Work, run: Run, reference: Reference) -> dict[str, float]:
        scores = work.scorer.score(lambda name: work.rows(run, name), len(self.images), reference)
        if "afd" in work.scorer.metrics:
            chunks = [chunk for chunk in work.data.chunks if chunk.start < self.afd_sources]
            replicates = [work.rows(run._replace(replicate=r), FEATURES, chunks) for r in range(self.afd_samples)]
            scores["afd"] = average_feature_distance(replicates, self.afd_sources)
        return scores

    def _row(self, work: Work, cell: Cell, reference: Reference) -> dict[str, Any]:
        each = [self._scores(work, Run(cell.plan, seed), reference) for seed in self.seeds]
        row = {"sampler": cell.sampler, "options": dict(cell.options), "nfe": cell.nfe, "nfe_used": cell.plan.nfe}
        for name in each[0]:
            values = [scores[name] for scores in each]
            row[name] = float(f"{fmean(values):.6g}")
            if len(values) > 1:
                row[f"{name}_std"] = float(f"{stdev(values):.3g}")
        return row

    def _sheet(self, work: Work) -> bytes:
        rows = input_rows(work.data)
        for cell in self.cells[:_SHEET_CELLS]:
            preview = work.store[work.key(Run(cell.plan, self.seeds[0]), PREVIEW, work.data.chunks[0])]
            rows[f"{describe(cell.sampler, cell.options)}, NFE {cell.nfe}"] = list(torch.from_numpy(preview))
        return sheet(rows, work.data.form)

    def run(
        self,
        scorer: Scorer,
        out: str | PathLike[str],
        *,
        form: ImageFormat | None = None,
        reference: str | PathLike[str] | None = None,
        name: str | None = None,
        batch_size: int | None = None,
        save_samples: bool = False,
        progress: bool = False,
    ) -> Results:
        """Does what `out` does not already hold, and writes the reports there.

        Samples are scored against the images' targets, or against `reference`, a folder or an .npz file.
        """
        out, form, team, count = Path(out), form or self.model.image_format, Team.join(), len(self.images)
        progress = progress and team.leads
        scorer.check(form, count, has_pairs=self.images.has_targets)
        require(
            self.images.has_targets or reference, "the data has no targets; give --layout, --targets or --reference"
        )
        setups = team.gather(digest([self.model.record(), scorer.identities]))
        require(len(set(setups)) == 1, "the processes differ in weights, settings or precision; give --precision")
        outside = ImageSet(Path(reference)) if reference else None

        with Prepared(self.images, form, team, progress=progress) as data, team.holding(out / "cache"):
            data.require_alike("a sweep")
            work = Work(self.model, data, scorer, Store(out / "cache"), Batcher.of(self.model, batch_size))
            team.lead(work.store.tidy)
            for cell, seed in product(self.cells if save_samples else (), self.seeds):
                words = re.sub(r"[^\w.=-]+", "_", f"{describe(cell.sampler, cell.options)} nfe={cell.nfe} seed={seed}")
                run = Run(cell.plan, seed)
                work.folders[run] = out / "samples" / f"{words}_{work.samples_key(run)[:8]}"
            against, reference_key = self._reference(work, outside, team)

            pending = [(chunk, wanted) for chunk in data.own_chunks if (wanted := self._wanted(work, chunk))]
            calls = sum(len(chunk) * count_calls(list(wanted)) for chunk, wanted in pending)
            with bar("Sampling", progress, total=calls, unit="call", unit_scale=True) as meter:
                for chunk, wanted in pending:
                    work.measure(wanted, chunk, meter)
            calls = sum(team.gather(calls))

            own = list(enumerate(self.cells))[team.rank :: team.size]
            scored = {i: self._row(work, cell, against) for i, cell in bar("Scoring", progress, own, leave=False)}
            rows = [row for _, row in sorted(item for share in team.gather(scored) for item in share.items())]
            for row, cell in zip(rows, self.cells, strict=True):
                row |= compare(self.model, self.images, data.summaries[0].size, cell, scorer.extractor, against.count)
            about = {
                "task": name or self.model.name,
                "features": scorer.extractor.name,
                "metric": scorer.extractor.label,
                "samples": count,
                "too_few": scorer.too_few(count, against),
                "seeds": list(self.seeds),
                "model": self.model.record(),
                "extractor": scorer.extractor.identity,
                "data": digest([summary.content for summary in data.summaries]),
                "reference": reference_key,
            }
            if "afd" in scorer.metrics:
                about["afd"] = {"sources": min(self.afd_sources, count), "samples": self.afd_samples}
            results = Results(about, rows, calls_made=calls)
            results.moved_to = team.lead(
                lambda: write_reports([results], out, {"contact_sheet.png": self._sheet(work)})
            )
        return results
