"""One run of a sweep, from its decoded images to its reports."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import torch

from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.in_memory import Images
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Generator
from sdb_sampler.pipeline.identity import Identity
from sdb_sampler.pipeline.sheets import COLUMNS, input_rows, sheet
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.progress import Announce, bar
from sdb_sampler.runtime.store import Store
from sdb_sampler.sharing import Run, count_calls

from ..metrics.comparison import FEATURES, Measurements, Reference
from ..metrics.measured import MeasuredSet, Partners
from ..metrics.scorer import Scorer
from ..metrics.sets import stored_reference
from ..reports.writing import write_reports
from .grid import Cell, row_label
from .outside import Outside
from .published import compare
from .reference import open_reference
from .results import Results
from .sampled import FILES, PREVIEW, SampledRuns, Wanted

if TYPE_CHECKING:
    from .sweep import Sweep

_SHEET_CELLS = 64


def _summarised(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each metric's mean over the seeds and, with several, its deviation."""
    summary = {}
    for name in scores[0]:
        values = [each[name] for each in scores]
        summary[name] = float(f"{fmean(values):.6g}")
        if len(values) > 1:
            summary[f"{name}_std"] = float(f"{stdev(values):.3g}")
    return summary


class Execution:
    """The other sets of images that it decodes are closed with `stack`."""

    def __init__(
        self,
        sweep: "Sweep",
        data: Dataset,
        scorer: Scorer,
        out: Path,
        stack: ExitStack,
        *,
        progress: bool,
        announce: Announce,
    ) -> None:
        self._sweep = sweep
        self._data = data
        self._scorer = scorer
        self._out = out
        self._stack = stack
        self._progress = progress
        self._announce = announce
        self._processes = data.processes
        self._store = Store(out / "cache")
        self._identity = Identity(sweep.model, data)
        self._reference: MeasuredSet | Reference = MeasuredSet(data, scorer, self._store)
        self._outside: list[tuple[Outside, MeasuredSet, bool]] = []
        self._processes.require_same([self._identity.record, scorer.identities])

    def _decoded(self, title: str, pictures: Collection) -> Dataset:
        image_format = self._data.image_format.changed(self._data.summaries[0].size)
        data = self._stack.enter_context(Dataset(pictures, image_format, self._processes, progress=self._progress))
        self._announce(f"{title}: {data.description}")
        return data

    def read_other_sets(self, reference: Images | None, layout: str | None) -> None:
        """Decodes any reference and outside samples, so that a bad file is named before the long work starts."""
        require(
            reference is not None or layout is None, "--reference-layout describes a --reference, and none was given"
        )
        if reference is not None:
            pictures = open_reference(reference, layout, self._data)
            if stored := stored_reference(pictures, self._scorer):
                self._announce(f"Reference: the statistics stored in {reference}")
                self._reference = stored
            else:
                require(len(pictures) > 1, f"a score needs at least 2 images in each set, not {pictures.description}")
                self._reference = MeasuredSet(self._decoded("Reference", pictures), self._scorer, self._store)
        for outside in self._sweep.outside:
            selection, paired = outside.select(self._data, self._scorer)
            data = self._decoded(outside.name, selection)
            outside.check_shape(data, self._data)
            partners = Partners(self._data, range(len(data))) if paired and self._data.has_targets else None
            self._outside.append((outside, MeasuredSet(data, self._scorer, self._store, partners), paired))

    def _measured_reference(self) -> tuple[Reference, str]:
        """The reference's statistics, and a hash of its content."""
        if isinstance(self._reference, Reference):
            return self._reference, digest(self._reference.gaussian.mean.tolist())
        measured = self._reference.measure(progress=self._progress)
        return measured.as_reference(paired=measured.data is self._data), measured.identity

    def _wanted(self, runs: SampledRuns, chunk: range) -> Wanted:
        wanted = {}
        for run in self._sweep.runs(chunk, afd="afd" in self._scorer.metrics):
            names = [FEATURES] if run.replicate else list(self._scorer.identities)
            shown = chunk.start == 0 and (run.seed, run.replicate) == (self._sweep.seeds[0], 0)
            wanted[run] = names + [PREVIEW] * shown + [FILES] * (run in runs.folders)
        return runs.lacking(wanted, chunk)

    def _sample(self, batch_size: int | None, save_samples: bool) -> SampledRuns:
        sweep = self._sweep
        plans = list(dict.fromkeys(cell.plan for cell in sweep.cells))
        names = self._processes.lead(lambda: [self._identity.name(plan.times, self._store) for plan in plans])
        generator = Generator(sweep.model, self._data, batch_size)
        runs = SampledRuns(generator, self._scorer, self._store, dict(zip(plans, names, strict=True)))
        for cell, seed in product(sweep.cells if save_samples else (), sweep.seeds):
            words = re.sub(r"[^\w.=-]+", "_", f"{row_label(cell.sampler, cell.options)} nfe={cell.nfe} seed={seed}")
            run = Run(cell.plan, seed)
            runs.folders[run] = self._out / "samples" / f"{words}_{runs.samples_key(run)[:8]}"

        pending = [(chunk, wanted) for chunk in self._data.own_chunks if (wanted := self._wanted(runs, chunk))]
        calls = sum(len(chunk) * count_calls(list(wanted)) for chunk, wanted in pending)
        with bar("Sampling", self._progress, total=calls, unit="call", unit_scale=True) as meter:
            for chunk, wanted in pending:
                runs.complete(wanted, chunk, meter)
        self._processes.wait()
        return runs

    def _measurements(self, runs: SampledRuns, run: Run) -> Measurements:
        sweep = self._sweep
        rows = {name: partial(runs.rows, run, name) for name in self._scorer.identities}
        chunks = [chunk for chunk in self._data.chunks if chunk.start < sweep.afd_sources]
        replicates = [run._replace(replicate=number) for number in range(sweep.afd_samples)]
        varied = [partial(runs.rows, replicate, FEATURES, chunks) for replicate in replicates]
        return Measurements(len(self._data), rows, varied, sweep.afd_sources)

    def _cell_row(self, runs: SampledRuns, cell: Cell, reference: Reference) -> dict[str, Any]:
        measured = [self._measurements(runs, Run(cell.plan, seed)) for seed in self._sweep.seeds]
        row = {"sampler": cell.sampler, "options": dict(cell.options), "nfe": cell.nfe, "nfe_used": cell.plan.nfe}
        row |= _summarised([self._scorer.score(each, reference) for each in measured])
        size = self._data.summaries[0].size
        return row | compare(self._sweep.model, self._data.images, size, cell, self._scorer.extractor, reference.count)

    def _rows(self, runs: SampledRuns, reference: Reference) -> list[dict[str, Any]]:
        own = list(enumerate(self._sweep.cells))[self._processes.rank :: self._processes.size]
        shares = self._processes.gather(
            {
                place: self._cell_row(runs, cell, reference)
                for place, cell in bar("Scoring", self._progress, own, leave=False)
            }
        )
        by_place = {place: row for share in shares for place, row in share.items()}
        rows = [by_place[place] for place in sorted(by_place)]
        for outside, measured, paired in self._outside:
            against = reference if paired else replace(reference, paired=False)
            scores = self._scorer.score(measured.measurements, against)
            row: dict[str, Any] = {"sampler": outside.name, "options": {}, "nfe": outside.nfe, "nfe_used": outside.nfe}
            rows.append(row | _summarised([scores]) | {"outside": True})
        return rows

    def _about(self, task: str, reference: Reference, reference_key: str) -> dict[str, Any]:
        sweep = self._sweep
        model = self._identity.record
        if not sweep.model.as_recorded:
            probe = self._processes.lead(lambda: self._identity.name(self._identity.fixed_times, self._store))
            model = model | {"probe": probe}
        about = {
            "task": task,
            "features": self._scorer.extractor.name,
            "metric": self._scorer.extractor.label,
            "samples": len(self._data),
            "too_few": self._scorer.too_few(len(self._data), reference),
            "seeds": sweep.seeds,
            "model": model,
            "extractor": self._scorer.extractor.identity,
            "data": digest([summary.content for summary in self._data.summaries]),
            "reference": reference_key,
        }
        if "afd" in self._scorer.metrics:
            about["afd"] = {"sources": min(sweep.afd_sources, len(self._data)), "samples": sweep.afd_samples}
        return about

    def _contact_sheet(self, runs: SampledRuns) -> bytes:
        first = self._data.chunks[:1]
        rows = input_rows(self._data)
        for cell in self._sweep.cells[:_SHEET_CELLS]:
            (preview,) = runs.rows(Run(cell.plan, self._sweep.seeds[0]), PREVIEW, first)
            rows[f"{row_label(cell.sampler, cell.options)}, NFE {cell.nfe}"] = list(torch.from_numpy(preview))
        for outside, measured, _ in self._outside:
            pictures = [measured.data.read(index).picture for index in first[0][:COLUMNS]]
            label = f"{outside.name}, NFE {outside.nfe or 'unknown'}"
            rows[label] = [measured.data.image_format.to_tensor(picture) for picture in pictures]
        return sheet(rows, self._data.image_format)

    def run(self, task: str, batch_size: int | None, *, save_samples: bool) -> Results:
        """Does what the store lacks, and writes the reports. The caller holds the folder."""
        self._processes.lead(self._store.take_over)
        reference, reference_key = self._measured_reference()
        for _, measured, _ in self._outside:
            measured.measure(progress=self._progress)
        runs = self._sample(batch_size, save_samples)
        results = Results(self._about(task, reference, reference_key), self._rows(runs, reference))
        results.calls_made = sum(self._processes.gather(runs.calls_made))
        results.moved_to = self._processes.lead(
            lambda: write_reports([results], self._out, {"contact_sheet.png": self._contact_sheet(runs)})
        )
        return results
