"""Samples and measures whatever a sweep's store lacks, and saves it as it goes."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sdb_sampler.images.codec import encode
from sdb_sampler.pipeline.generation import Generator, Samples
from sdb_sampler.pipeline.sheets import COLUMNS, reduced
from sdb_sampler.plan import Plan
from sdb_sampler.runtime.files import write_bytes
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.store import Store
from sdb_sampler.runtime.threads import threaded_map
from sdb_sampler.sharing import Run, count_calls

from ..metrics.comparison import FEATURES
from ..metrics.scorer import Scorer, intensities

PREVIEW = "preview"
FILES = "files"
SAVE_EVERY = 20.0  # Seconds. Work is saved as soon as a run finishes a batch after that long.
Wanted = Mapping[Run, Sequence[str]]
"""What to keep of each run's samples: measurements by name, a `PREVIEW`, or the `FILES` themselves."""


class _Rows:
    """One measurement of one chunk, which grows from the chunk's start. Until it is whole it has a key of its own."""

    def __init__(self, store: Store, key: str, length: int) -> None:
        self._store = store
        self._key = key
        self._partial_key = store.key(key, "partial")
        self._length = length
        begun = store.get(self._partial_key)
        self._blocks = [] if begun is None else [begun]
        self.count = self._saved = sum(map(len, self._blocks))

    def lacks(self, stop: int) -> bool:
        """Whether any of the first `stop` rows is missing."""
        return self.count < min(stop, self._length)

    def add(self, start: int, rows: np.ndarray) -> None:
        """Takes those of `rows`, which begin at `start`, that are new."""
        self._blocks.append(rows[self.count - start : self._length - start].copy())
        self.count += len(self._blocks[-1])

    def save(self) -> None:
        if self.count == self._saved:
            return
        complete = self.count == self._length
        self._store[self._key if complete else self._partial_key] = np.concatenate(self._blocks)
        self._saved = self.count
        if complete:
            self._store.discard(self._partial_key)


class SampledRuns:
    """The runs of a sweep. `model_names` gives what the model is called in the keys of each plan's work."""

    def __init__(self, generator: Generator, scorer: Scorer, store: Store, model_names: Mapping[Plan, str]) -> None:
        self.data = generator.data
        self.folders: dict[Run, Path] = {}  # Where the samples go, for the runs that are to be saved.
        self.calls_made = 0
        self._seconds = 0.0
        self._first: tuple[float, int] | None = None  # The seconds and the calls of the first samples.
        self._generator = generator
        self._scorer = scorer
        self._store = store
        self._model_names = model_names
        self._contents = {chunk: self.data.content_of(chunk) for chunk in self.data.chunks}

    def _key(self, run: Run, name: str, chunk: range) -> str:
        maker = (self._model_names[run.plan], run.plan.fingerprint, run.seed, run.replicate)
        return self._scorer.key(name, self._contents[chunk], maker)

    def rows(self, run: Run, name: str, chunks: Sequence[range] | None = None) -> Iterator[np.ndarray]:
        """One measurement of a run's samples, a chunk at a time."""
        return (self._store[self._key(run, name, chunk)] for chunk in chunks or self.data.chunks)

    def samples_key(self, run: Run) -> str:
        """Changes with any of the run's samples, or their names."""
        return digest([[self._key(run, FILES, chunk) for chunk in self.data.chunks], self.data.file_names])

    def _missing_files(self, run: Run, indices: range) -> dict[int, Path]:
        paths = {index: self.folders[run] / self.data.file_names[index] for index in indices}
        return {index: path for index, path in paths.items() if not path.exists()}

    def lacking(self, wanted: Wanted, chunk: range) -> Wanted:
        """What of `wanted` is not yet whole for this chunk."""

        def lacks(run: Run, name: str) -> bool:
            if name == FILES:
                return bool(self._missing_files(run, chunk))
            return self._key(run, name, chunk) not in self._store

        missing = {run: [name for name in names if lacks(run, name)] for run, names in wanted.items()}
        return {run: names for run, names in missing.items() if names}

    def _write_files(self, made: Samples) -> None:
        pictures = dict(zip(made.batch.indices, made.pictures(), strict=True))

        def write(file: tuple[int, Path]) -> None:
            index, path = file
            write_bytes(path, encode(pictures[index].pixels, path.suffix, pictures[index].place))

        deque(threaded_map(write, self._missing_files(made.run, made.batch.indices).items()), maxlen=0)

    def _measure(self, made: Samples, names: Sequence[str]) -> dict[str, np.ndarray]:
        images = cache(partial(self._scorer.sample_intensities, made))
        targets = intensities(made.batch.targets, made.image_format) if self._scorer.distances else None
        measured = {PREVIEW: reduced(made.images, (-2, -1)).cpu().numpy()} if PREVIEW in names else {}
        for name in (name for name in names if name != PREVIEW):
            kind = name if name in self._scorer.extractors else FEATURES
            measured[name] = self._scorer.measure(name, images(kind), targets)
        return measured

    def _timed(self, samples: Iterator[Samples]) -> Iterator[Samples]:
        """Counts the time that they take to make. The first's includes the model's start-up, so it is kept apart."""
        start = time.perf_counter()
        for made in samples:
            self._seconds += time.perf_counter() - start
            self._first = self._first or (self._seconds, made.run.plan.nfe * len(made.images))
            yield made
            start = time.perf_counter()

    @property
    def seconds_per_call(self) -> float | None:
        """On one image, if this run made any call."""
        if self._first is None:
            return None
        seconds, calls = self._first
        return (self._seconds - seconds) / (self.calls_made - calls) if self.calls_made > calls else seconds / calls

    def complete(self, wanted: Wanted, chunk: range, meter: tqdm) -> None:
        """Makes what is `wanted` of one chunk, going on from whatever part of it was saved."""
        growing: dict[Run, dict[str, _Rows]] = {run: {} for run in wanted}
        for run, names in wanted.items():
            for name in (name for name in names if name != FILES):
                length = min(len(chunk), COLUMNS) if name == PREVIEW else len(chunk)
                growing[run][name] = _Rows(self._store, self._key(run, name, chunk), length)

        def unmeasured(run: Run, batch: range) -> list[str]:
            return [name for name, rows in growing[run].items() if rows.lacks(batch.stop - chunk.start)]

        def runs_for(batch: range) -> list[Run]:
            runs = [
                run
                for run, names in wanted.items()
                if unmeasured(run, batch) or (FILES in names and self._missing_files(run, batch))
            ]
            self.calls_made += len(batch) * count_calls(runs)
            return runs

        def save() -> None:
            for rows in (rows for measurements in growing.values() for rows in measurements.values()):
                rows.save()

        share = count_calls(list(wanted)) / sum(run.plan.nfe for run in wanted)
        saved_at = time.monotonic()
        try:
            for made in self._timed(self._generator(chunk, runs_for)):
                batch = made.batch.indices
                if FILES in wanted[made.run]:
                    self._write_files(made)
                for name, rows in self._measure(made, unmeasured(made.run, batch)).items():
                    growing[made.run][name].add(batch.start - chunk.start, rows)
                meter.update(min(share * made.run.plan.nfe * len(batch), meter.total - meter.n))
                if time.monotonic() - saved_at >= SAVE_EVERY:
                    save()
                    saved_at = time.monotonic()
        finally:
            save()
