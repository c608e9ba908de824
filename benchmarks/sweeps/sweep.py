"""A grid of cells on one model and one set of images: what `sdb-bench sweep` runs."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sdb_sampler.denoisers import Model
from sdb_sampler.errors import require
from sdb_sampler.images.collections import Selection
from sdb_sampler.images.in_memory import Images, as_collection
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.limits import MAX_REPLICATES
from sdb_sampler.pipeline.dataset import chunks_of
from sdb_sampler.pipeline.generation import Generator, decoded_for, format_for
from sdb_sampler.runtime.batching import Size
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.memory import needing_memory
from sdb_sampler.runtime.processes import ALONE, Processes
from sdb_sampler.runtime.progress import Announce, silent
from sdb_sampler.sharing import Run, count_calls
from sdb_sampler.values import whole
from sdb_sampler.wrapping import model_of

from ..metrics.scorer import Scorer
from .execution import Execution
from .forecast import Forecast, forecast
from .grid import Cell
from .outside import Outside
from .results import Results
from .rows import row_label

_LARGEST_BATCH = 256


class Cost(NamedTuple):
    """What a sweep spends, from an empty folder."""

    calls: int  # Of the denoiser, on one image each.
    unshared_calls: int  # If cells shared nothing.
    samples: int  # Each goes through the feature extractor once.


class Sweep:
    """Scores each of `cells` on `images`, once for each seed.

    `images` is a collection, a path, or tensors in the model's pixel range: sources, or (sources, targets). `cells`
    come from `make_grid`, with any `Outside` among them. AFD takes `afd_samples` samples of each of the first
    `afd_sources` images.
    """

    def __init__(
        self,
        model: Model,
        images: Images,
        cells: Sequence[Cell | Outside],
        seeds: Iterable[int] = (0,),
        afd_sources: int = 1000,
        afd_samples: int = 10,
    ) -> None:
        self.model = model_of(model, next((cell.plan.bridge for cell in cells if isinstance(cell, Cell)), None))
        self.images = self.model.examples(as_collection(images, self.model.image_format.pixel_range))
        self.cells = [replace(cell, plan=cell.plan.on(self.model.bridge)) for cell in cells if isinstance(cell, Cell)]
        self.outside = [cell for cell in cells if isinstance(cell, Outside)]
        self.seeds = list(dict.fromkeys(whole(seed, "a seed") for seed in seeds))
        self.afd_sources = whole(afd_sources, "afd_sources")
        self.afd_samples = whole(afd_samples, "afd_samples")
        self.command: Sequence[str] = ()  # The words of the command line that made it, for run.json.
        require(
            len(cells) == len(self.cells) + len(self.outside), "a sweep's cells come from make_grid, or are Outside"
        )
        require(cells and self.seeds, "a sweep needs at least one cell and one seed")
        require(self.afd_sources > 0 and self.afd_samples > 1, "AFD needs at least 1 source and 2 samples of each")
        repeats = len(self.seeds) * self.afd_samples
        require(repeats <= MAX_REPLICATES, f"seeds times AFD samples is {repeats:,}; the limit is {MAX_REPLICATES:,}")
        rows = {row_label(cell.sampler, cell.options) for cell in self.cells}
        for (name, _), count in Counter((each.name, each.nfe) for each in self.outside).items():
            require(count == 1 and name not in rows, f"two rows are called {name}; rename the outside one")

    def runs(self, chunk: range, *, afd: bool) -> list[Run]:
        """The runs that one chunk of the images goes through."""
        replicates = range(self.afd_samples if afd and chunk.start < self.afd_sources else 1)
        runs = (Run(cell.plan, seed, each) for seed in self.seeds for each in replicates for cell in self.cells)
        return list(dict.fromkeys(runs))

    def _for_size(self, size: Size) -> "Sweep":
        sized = copy.copy(self)
        sized.cells = [replace(cell, plan=cell.plan.for_size(size)) for cell in self.cells]
        return sized

    def _work(self, *, afd: bool) -> list[tuple[int, list[Run]]]:
        """Numbers of images, each with the runs that they go through."""
        chunks = chunks_of(len(self.images))
        varied = sum(len(chunk) for chunk in chunks if chunk.start < self.afd_sources)
        return [(varied, self.runs(chunks[0], afd=afd)), (len(self.images) - varied, self.runs(chunks[0], afd=False))]

    def cost(self, *, afd: bool = False) -> Cost:
        """Of the whole sweep, from an empty folder."""
        parts = self._work(afd=afd)
        return Cost(
            sum(count * count_calls(runs) for count, runs in parts),
            sum(count * run.plan.nfe for count, runs in parts for run in runs),
            sum(count * len(runs) for count, runs in parts),
        )

    @needing_memory("time this sweep")
    def forecast(
        self,
        scorer: Scorer | None,
        out: StrPath,
        *,
        form: ImageFormat | None = None,
        batch_size: int | None = None,
        save_samples: bool = False,
    ) -> Forecast:
        """What `run` has left to do in `out`, timed on one batch. It writes nothing.

        With no `scorer`, it counts the sampling alone, and all of it.
        """
        begun = scorer is not None and Path(out, "cache").is_dir()
        images = self.images if begun else Selection(self.images, range(min(len(self.images), _LARGEST_BATCH)))
        with decoded_for(self.model, images, form) as data, ExitStack() as stack:
            data.require_alike("a sweep")
            sized = self._for_size(data.summaries[0].size)
            work = sized._work(afd=scorer is not None and "afd" in scorer.metrics)
            if scorer and begun:
                execution = Execution(sized, data, scorer, Path(out), stack, progress=False, announce=silent)
                work = execution.remaining(save_samples)
            generator = Generator(self.model, data, batch_size)
            return forecast(generator, scorer and scorer.on(data), work, save_samples=save_samples)

    @needing_memory("run this sweep")
    def run(
        self,
        scorer: Scorer,
        out: StrPath,
        *,
        form: ImageFormat | None = None,
        reference: Images | None = None,
        reference_layout: str | None = None,
        name: str | None = None,
        batch_size: int | None = None,
        save_samples: bool = False,
        distributed: bool = False,
        progress: bool = False,
        announce: Announce = silent,
    ) -> Results:
        """Does what `out` does not already hold, and writes the reports there.

        Samples are scored against the images' targets, or against `reference`: a folder, an .npz file or a tensor.
        With `distributed`, the processes that torchrun started share the work, and all must make this call.
        `announce` is told how each set of images was read.
        """
        scorer.check(format_for(self.model, form).channels, len(self.images), has_pairs=self.images.has_targets)
        has_reference = self.images.has_targets or reference is not None
        require(has_reference, "the data has no targets; give --layout, --targets or --reference")
        processes = Processes.join() if distributed else ALONE
        progress = progress and processes.leads
        with decoded_for(self.model, self.images, form, processes, progress=progress) as data, ExitStack() as stack:
            data.require_alike("a sweep")
            announce(f"Data: {data.description}")
            execution = Execution(
                self._for_size(data.summaries[0].size),
                data,
                scorer,
                Path(out),
                stack,
                progress=progress,
                announce=announce,
            )
            execution.read_other_sets(reference, reference_layout)
            with processes.holding(Path(out, "cache")):
                return execution.run(name or self.model.name, batch_size, save_samples=save_samples)
