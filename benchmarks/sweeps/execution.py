"""One run of a sweep, from its decoded images to its reports."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.in_memory import Images
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Generator
from sdb_sampler.pipeline.identity import Identity
from sdb_sampler.pipeline.sheets import COLUMNS, input_rows, reduced, sheet
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.json_files import to_json
from sdb_sampler.runtime.progress import Announce, bar
from sdb_sampler.runtime.store import Store
from sdb_sampler.sharing import Run, count_calls

from ..metrics.catalogue import RESTORATION_METRICS
from ..metrics.comparison import FEATURES, Measurements, Reference
from ..metrics.measured import MeasuredSet, Partners
from ..metrics.scorer import Scorer
from ..metrics.sets import stored_reference
from ..reports.writing import write_reports
from .grid import Cell
from .outside import Sources
from .per_image import Measured, per_image_csv
from .provenance import provenance
from .published import compare
from .reference import open_reference
from .results import RUN_FILE, Results
from .rows import SOURCE, Record, figures, row_label
from .sampled import FILES, PREVIEW, SampledRuns, Wanted

if TYPE_CHECKING:
    from .sweep import Sweep

_SHEET_CELLS = 64


class _Pictures(NamedTuple):
    """A row whose pictures exist already."""

    name: str
    nfe: int | None
    measured: MeasuredSet
    paired: bool  # Whether they are of the data's images, in their order.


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
        self._scorer = scorer = scorer.on(data)
        self._out = out
        self._stack = stack
        self._progress = progress
        self._announce = announce
        self._processes = data.processes
        self._store = Store(out / "cache")
        self._identity = Identity(sweep.model, data)
        self._reference: MeasuredSet | Reference = MeasuredSet(data, scorer, self._store)
        self._outside: list[_Pictures] = []
        self._processes.require_same([self._identity.record, scorer.identities])

    def _decoded(self, title: str, pictures: Collection, image_format: ImageFormat) -> Dataset:
        image_format = image_format.changed(self._data.summaries[0].size)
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
                self._reference = MeasuredSet(
                    self._decoded("Reference", pictures, self._data.image_format.for_targets()),
                    self._scorer,
                    self._store,
                )
        for outside in self._sweep.outside:
            selection, paired = outside.select(self._data, self._scorer)
            data = self._decoded(outside.name, selection, self._data.image_format.for_samples())
            outside.check_shape(data, self._data)
            self._add_row(outside.name, outside.nfe, data, paired=paired)
        if self._scorer.metrics.keys() & RESTORATION_METRICS and self._scorer.headline != "afd":
            sources = Dataset(Sources(self._data), self._data.image_format, self._processes)
            self._add_row(SOURCE, 0, self._stack.enter_context(sources), paired=True)

    def _add_row(self, name: str, nfe: int | None, pictures: Dataset, *, paired: bool) -> None:
        partners = Partners(self._data, range(len(pictures))) if paired and self._data.has_targets else None
        self._outside.append(_Pictures(name, nfe, MeasuredSet(pictures, self._scorer, self._store, partners), paired))

    def _measured_reference(self) -> tuple[Reference, str]:
        """The reference's statistics, and a hash of its content."""
        if isinstance(self._reference, Reference):
            return self._reference, digest(self._reference.gaussians[FEATURES].mean.tolist())
        measured = self._reference.measure(progress=self._progress)
        return measured.as_reference(paired=measured.data is self._data), measured.identity

    def _wanted(self, runs: SampledRuns, chunk: range) -> Wanted:
        wanted = {}
        for run in self._sweep.runs(chunk, afd="afd" in self._scorer.metrics):
            names = [FEATURES] if run.replicate else list(self._scorer.identities)
            shown = chunk.start == 0 and (run.seed, run.replicate) == (self._sweep.seeds[0], 0)
            wanted[run] = names + [PREVIEW] * shown + [FILES] * (run in runs.folders)
        return runs.lacking(wanted, chunk)

    def _runs(self, batch_size: int | None, save_samples: bool, *, keep: bool = True) -> SampledRuns:
        sweep = self._sweep
        plans = list(dict.fromkeys(cell.plan for cell in sweep.cells))
        names = self._processes.lead(
            lambda: [self._identity.name(plan.times, self._store, keep=keep) for plan in plans]
        )
        generator = Generator(sweep.model, self._data, batch_size)
        runs = SampledRuns(generator, self._scorer, self._store, dict(zip(plans, names, strict=True)))
        for cell, seed in product(sweep.cells if save_samples else (), sweep.seeds):
            words = re.sub(r"[^\w.=-]+", "_", f"{row_label(cell.sampler, cell.options)} nfe={cell.nfe} seed={seed}")
            run = Run(cell.plan, seed)
            runs.folders[run] = self._out / "samples" / f"{words}_{runs.samples_key(run)[:8]}"
        return runs

    def _pending(self, runs: SampledRuns) -> list[tuple[range, Wanted]]:
        return [(chunk, wanted) for chunk in self._data.own_chunks if (wanted := self._wanted(runs, chunk))]

    def remaining(self, save_samples: bool) -> list[tuple[int, list[Run]]]:
        """The size of each chunk that is unfinished, with the runs that it lacks. Nothing is written."""
        return [
            (len(chunk), list(wanted)) for chunk, wanted in self._pending(self._runs(None, save_samples, keep=False))
        ]

    def _sample(self, batch_size: int | None, save_samples: bool) -> SampledRuns:
        runs = self._runs(batch_size, save_samples)
        pending = self._pending(runs)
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
        row |= figures([self._scorer.score(each, reference) for each in measured])
        size = self._data.summaries[0].size
        return row | compare(self._sweep.model, self._data.images, size, cell, self._scorer, reference.count)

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
        for name, nfe, measured, paired in self._outside:
            against = reference if paired else replace(reference, paired=False)
            scores = self._scorer.score(measured.measurements, against)
            row: dict[str, Any] = {"sampler": name, "options": {}, "nfe": nfe, "nfe_used": nfe}
            rows.append(row | figures([scores]) | {"outside": True})
        return rows

    def _per_image(self, runs: SampledRuns) -> Iterator[bytes]:
        cells = self._sweep.cells
        blank: Record = {name: None for cell in cells for name in cell.options}
        measured = []
        for cell, seed in product(cells, self._sweep.seeds):
            labels = {"sampler": cell.sampler, **blank, **cell.options, "nfe": cell.nfe, "seed": seed}
            measured.append(Measured(labels, self._measurements(runs, Run(cell.plan, seed))))
        for each in self._outside:
            labels = {"sampler": each.name, **blank, "nfe": each.nfe, "seed": None}
            measured.append(Measured(labels, each.measured.measurements))
        return per_image_csv(measured, list(self._scorer.distances), self._data.names)

    def _about(self, task: str, reference: Reference, reference_key: str) -> dict[str, Any]:
        sweep = self._sweep
        model = self._identity.record
        if not sweep.model.as_recorded:
            probe = self._processes.lead(lambda: self._identity.name(self._identity.fixed_times, self._store))
            model = model | {"probe": probe}
        about = {
            "task": task,
            "features": self._scorer.extractor.name,
            "metric": self._scorer.label,
            "headline": self._scorer.headline,
            "titles": self._scorer.titles,
            "higher_is_better": self._scorer.higher_is_better,
            "reference_samples": reference.count,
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
        for name, nfe, measured, _ in (each for each in self._outside if each.nfe != 0):
            pictures = [measured.data.read(index).picture for index in first[0][:COLUMNS]]
            label = f"{name}, NFE {nfe or 'unknown'}"
            rows[label] = [measured.data.image_format.to_tensor(reduced(picture)) for picture in pictures]
        return sheet(rows, self._data.image_format)

    def _report(self, results: Results, runs: SampledRuns) -> tuple[Record, Path | None]:
        results.run = provenance(self._sweep, results, runs.seconds_per_call, self._out)
        others = {"contact_sheet.png": [self._contact_sheet(runs)], RUN_FILE: [to_json(results.run)]}
        streamed = {"per_image.csv": self._per_image(runs)} if self._scorer.distances else {}
        return results.run, write_reports([results], self._out, others | streamed)

    def run(self, task: str, batch_size: int | None, *, save_samples: bool) -> Results:
        """Does what the store lacks, and writes the reports. The caller holds the folder."""
        self._processes.lead(self._store.take_over)
        reference, reference_key = self._measured_reference()
        for each in self._outside:
            each.measured.measure(progress=self._progress)
        runs = self._sample(batch_size, save_samples)
        results = Results(self._about(task, reference, reference_key), self._rows(runs, reference))
        results.calls_made = sum(self._processes.gather(runs.calls_made))
        results.run, results.moved_to = self._processes.lead(lambda: self._report(results, runs))
        return results
