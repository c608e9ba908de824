"""Samples and measures whatever a sweep's store lacks, a chunk of images at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm import tqdm

from ddbm_compat import Model
from sdb_sampler.images.codec import encode
from sdb_sampler.images.prepared import Batch, Prepared
from sdb_sampler.images.sheets import COLUMNS
from sdb_sampler.runtime.devices import Batcher
from sdb_sampler.runtime.files import digest, write_bytes
from sdb_sampler.runtime.threads import ahead
from sdb_sampler.sharing import Run, count_calls, sample_all

from ..metrics.scorer import FEATURES, Scorer
from .store import Store

PREVIEW, FILES = "preview", "files"
Wanted = Mapping[Run, Sequence[str]]


@dataclass
class Work:
    """`folders` says where each run's samples go, for the runs that are to be saved."""

    model: Model
    data: Prepared
    scorer: Scorer
    store: Store
    batcher: Batcher
    folders: dict[Run, Path] = field(default_factory=dict)

    @cached_property
    def _chunk_keys(self) -> dict[range, str]:
        data, form = self.data, self.data.form
        contents = [(summary.content, key) for summary, key in zip(data.summaries, data.keys, strict=True)]
        return {
            each: digest([form.pixel_range, form.value_range, contents[each.start : each.stop]]) for each in data.chunks
        }

    @cached_property
    def _model_key(self) -> str:
        return digest(self.model.record())

    def key(self, run: Run | None, name: str, chunk: range) -> str:
        """Names one measurement of one chunk: of a run's samples or, with no run, of the targets."""
        maker = run and (self._model_key, run.plan.fingerprint, run.seed, run.replicate)
        protocol = self.scorer.extractor.protocol if name in self.scorer.paired else None
        return self.store.key(self._chunk_keys[chunk], maker, self.scorer.identities.get(name, name), protocol)

    def rows(self, run: Run | None, name: str, chunks: Sequence[range] | None = None) -> Iterator[np.ndarray]:
        return (self.store[self.key(run, name, chunk)] for chunk in chunks or self.data.chunks)

    def samples_key(self, run: Run) -> str:
        """Changes with any of the run's samples, or their names."""
        return digest([[self.key(run, FILES, chunk) for chunk in self.data.chunks], self.data.file_names])

    def _done(self, run: Run, name: str, chunk: range) -> bool:
        if name == FILES:
            return all((self.folders[run] / self.data.file_names[index]).exists() for index in chunk)
        return self.key(run, name, chunk) in self.store

    def lacking(self, wanted: Wanted, chunk: range) -> Wanted:
        missing = {run: [name for name in names if not self._done(run, name, chunk)] for run, names in wanted.items()}
        return {run: names for run, names in missing.items() if names}

    def _target_levels(self, batch: Batch) -> Tensor:
        return self.scorer.levels(batch.targets, self.data.form)

    def measure_targets(self, chunk: range) -> None:
        if (key := self.key(None, FEATURES, chunk)) not in self.store:
            parts = self.data.map(lambda batch: self.scorer.extractor(self._target_levels(batch)), chunk, self.batcher)
            self.store[key] = np.concatenate(list(parts))

    def _save(self, folder: Path, batch: Batch, pixels: np.ndarray) -> None:
        def write(item: tuple[int, np.ndarray]) -> None:
            path = folder / self.data.file_names[item[0]]
            write_bytes(path, encode(item[1], path.suffix))

        list(ahead(write, zip(batch.indices, pixels, strict=True)))

    def measure(self, wanted: Wanted, chunk: range, meter: tqdm) -> None:
        """All runs go through each batch together, so that they share its noise and their common calls."""
        form, dtype, runs = self.data.form, self.data.summaries[0].dtype, list(wanted)
        share = count_calls(runs) / sum(run.plan.nfe for run in runs)

        def work(batch: Batch) -> dict[tuple[Run, str], np.ndarray]:
            found = {}
            targets = self._target_levels(batch) if self.scorer.paired else None
            for run, samples in zip(runs, sample_all(runs, self.model, batch), strict=True):
                levels = self.scorer.sample_levels(samples, form, dtype)
                for name in wanted[run]:
                    if name == FILES:
                        self._save(self.folders[run], batch, form.to_pixels(samples, dtype))
                    elif name == PREVIEW:
                        found[run, name] = samples[: max(COLUMNS - batch.indices[0], 0)].cpu().numpy().copy()
                    else:
                        found[run, name] = self.scorer.measure(name, levels, targets)
                meter.update(min(share * run.plan.nfe * len(samples), meter.total - meter.n))
            return found

        parts: dict[tuple[Run, str], list[np.ndarray]] = defaultdict(list)
        for found in self.data.map(work, chunk, self.batcher):
            for place, rows in found.items():
                parts[place].append(rows)
        for (run, name), blocks in parts.items():
            self.store[self.key(run, name, chunk)] = np.concatenate(blocks)
