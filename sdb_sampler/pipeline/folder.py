"""Samples a collection of images into a folder: what `sdb-sample` does."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version
from itertools import chain, starmap, takewhile
from pathlib import Path
from typing import Any

from ..denoisers import Denoiser
from ..errors import require
from ..images.archives import write_archive
from ..images.codec import read_image
from ..images.decoded import Decoded
from ..images.in_memory import Images, as_collection
from ..images.outputs import RECORD_FILE, REPORT_FOLDER
from ..images.pixels import ImageFormat
from ..limits import MAX_REPLICATES
from ..loop import Frame
from ..noise import Noise
from ..plan import Plan
from ..runtime.batching import pieces
from ..runtime.files import StrPath, alternatives, unused, write_bytes
from ..runtime.hashes import digest
from ..runtime.json_files import write_json
from ..runtime.memory import needing_memory
from ..runtime.processes import ALONE, Processes
from ..runtime.progress import Announce, bar, silent
from ..runtime.store import Store
from ..runtime.threads import threaded_map
from ..sharing import Run
from ..values import whole
from ..wrapping import model_of
from .generation import Generator, decoded_for, format_for
from .identity import Identity
from .maps import write_maps
from .output import ARCHIVE_FILE, PLAN_FILE, SHEET_FILE, TRAJECTORY_FILE, OutputFolder, held_names
from .sheets import COLUMNS, input_rows, reduced, sheet, shown_calls, trajectory_sheet

RECORD_FORMAT = 1
_DEFAULT_OUT = Path("samples")
_SHEET_SAMPLES = 8
_TRAJECTORIES = 4
_WAITING_PIXELS = 256 * 64 * 64  # Of samples that wait to be written while the next are made.
_WAITING_GROUPS = 2  # A thread writes a group, because handing over a small sample costs as much as writing it.
_Named = tuple[str, Decoded]


class _Job:
    """The runs of one plan over a data set, and the files that they make."""

    def __init__(self, generator: Generator, plan: Plan, seed: int, samples: int) -> None:
        self.generator = generator
        self.data = generator.data
        self._plan_for = cache(plan.for_size)
        self.plan = self._plan_for(self.data.summaries[0].size)
        self.runs = [Run(plan, seed, replicate) for replicate in range(samples)]
        self.identity = Identity(generator.model, self.data)

    def file(self, run: Run, index: int) -> str:
        """A sample's path below the output folder."""
        return f"sample_{run.replicate + 1}/" * (len(self.runs) > 1) + self.data.file_names[index]

    def model_name(self, out: Path, *, keep: bool = False) -> str:
        return self.identity.name(self.plan.times, Store(out / REPORT_FOLDER / "probe"), keep=keep)

    def files(self) -> list[str]:
        """Every sample's path, one run after another."""
        return [self.file(run, index) for run in self.runs for index in range(len(self.data))]

    def _keys(self, model_name: str, indices: range) -> dict[str, str]:
        """For each of these images' samples, a hash of all that decides it."""
        ranges = (self.data.image_format.pixel_range, self.data.image_format.value_range)
        makers = {run: digest([model_name, ranges, run.seed, run.replicate])[:16] for run in self.runs}
        keys: dict[str, str] = {}
        for index in indices:
            summary = self.data.summaries[index]
            image = digest([self._plan_for(summary.size).fingerprint, summary.given, self.data.keys[index]])[:16]
            keys |= {self.file(run, index): maker + image for run, maker in makers.items()}
        return keys

    def _images_at_stake(self, out: Path, overwrite: bool) -> int:
        """How many of the images must be known before `out` can be judged: up to the last with a file there."""
        held = held_names(out)
        if held and (overwrite or (out / RECORD_FILE).exists()):
            return len(self.data)
        stems = {name.rpartition(".")[0] for name in held}
        stems |= {stem.partition("/")[2] for stem in stems}  # Below sample_1/, and so on.
        return max((count for count, name in enumerate(self.data.names, 1) if name in stems), default=1)

    def folder(self, out: Path, model_name: str, *, overwrite: bool = False) -> OutputFolder:
        """It has the keys of the images that are known. No later one's sample has a file in its way."""
        self.data.wait_for(self._images_at_stake(out, overwrite))
        return OutputFolder(out, self._keys(model_name, range(len(self.data.summaries))))

    def default_out(self) -> Path:
        """Where this job was stopped, or else a folder that does not exist yet."""
        for out in takewhile(Path.exists, alternatives(_DEFAULT_OUT)):
            if not (out / RECORD_FILE).exists() and self.folder(out, self.model_name(out)).holds_this_job():
                return out
        return unused(_DEFAULT_OUT)

    def _missing(self, folder: OutputFolder, model_name: str, finished: set[str]) -> Iterator[list[_Named]]:
        """The samples that are not `finished`, a batch at a time, as they are made."""

        def unfinished(indices: range) -> list[Run]:
            return [run for run in self.runs if any(self.file(run, index) not in finished for index in indices)]

        for chunk in self.data.own_chunks:
            self.data.wait_for(chunk.stop)
            if self.file(self.runs[0], chunk[-1]) not in folder.keys:
                folder.keys |= self._keys(model_name, chunk)
            for made in self.generator(chunk, unfinished):
                names = [self.file(made.run, index) for index in made.batch.indices]
                yield [each for each in zip(names, made.pictures(), strict=True) if each[0] not in finished]

    def write_samples(self, folder: OutputFolder, model_name: str, finished: set[str], progress: bool) -> None:
        data = self.data
        own = [index for chunk in data.own_chunks for index in chunk]
        known = (self.file(run, index) for index in own if index < len(data.summaries) for run in self.runs)
        total = len(own) * len(self.runs) - len(finished.intersection(known))
        waiting = max(_WAITING_PIXELS // math.prod(data.summaries[0].size), 1)
        group_size = math.ceil(waiting / _WAITING_GROUPS)
        with folder.writing(data.processes.rank) as write:
            missing = self._missing(folder, model_name, finished)
            groups = (group for batch in missing for group in pieces(batch, group_size))
            written = threaded_map(lambda group: list(starmap(write, group)), groups, waiting // group_size)
            deque(bar("Sampling", progress, chain.from_iterable(written), total, unit="image"), maxlen=0)

    def contact_sheet(self, out: Path) -> bytes:
        """Made from the files, since an earlier run may have written some."""
        image_format = self.data.image_format
        inputs = input_rows(self.data)
        rows = {"source": inputs.pop("source")} if "source" in inputs else {}
        for run in self.runs[:_SHEET_SAMPLES]:
            label = f"sample {run.replicate + 1}" if len(self.runs) > 1 else "sample"
            files = [out / self.file(run, index) for index in self.data.chunks[0][:COLUMNS]]
            rows[label] = [image_format.to_tensor(reduced(read_image(file).pixels)) for file in files]
        return sheet(rows | inputs, image_format)

    def trajectories(self) -> bytes:
        first, _ = next(self.data.alike(self.data.chunks[0]))
        batch = self.data.batch(first[:_TRAJECTORIES])
        problem = self.generator.problem(batch)
        frames = problem.frames(self.plan, Noise(problem.source, batch.keys, self.runs[0].seed))
        shown = shown_calls(self.plan.nfe)
        pictures = [
            Frame(frame.time, *map(problem.picture, frame[1:])) for call, frame in enumerate(frames) if call in shown
        ]
        return trajectory_sheet(pictures, self.data.image_format)

    def record(self) -> dict[str, Any]:
        return {
            "format": RECORD_FORMAT,
            "version": version("sdb-sampler"),
            "sampler": self.plan.sampler,
            "options": self.plan.options,
            "nfe_used": self.plan.nfe,
            "seed": self.runs[0].seed,
            "samples": len(self.runs),
            "same_noise": self.data.same_noise,
            "model": self.identity.record,
            "input": self.data.description,
            "image_format": asdict(self.data.image_format),
        }

    def _write_maps(self, out: Path, index: int) -> None:
        write_maps([out / self.file(run, index) for run in self.runs], out, self.data.file_names[index])

    def write_reports(self, folder: OutputFolder, *, trajectories: bool, archive: bool, maps: bool) -> None:
        out = folder.path
        folder.tidy_journal()
        write_bytes(out / SHEET_FILE, self.contact_sheet(out))
        if trajectories:
            write_bytes(out / TRAJECTORY_FILE, self.trajectories())
        if maps:
            deque(threaded_map(partial(self._write_maps, out), range(len(self.data))), maxlen=0)
        if archive:
            images = threaded_map(lambda name: read_image(out / name).pixels, self.files())
            write_archive(out / ARCHIVE_FILE, images, [name.rpartition(".")[0] for name in self.files()])
        self.plan.save(out / PLAN_FILE)
        write_json(out / RECORD_FILE, self.record())  # Last, as it marks the job as finished.


@needing_memory("sample these images")
def sample_to_folder(
    plan: Plan,
    model: Denoiser,
    images: Images,
    out: StrPath | None,
    *,
    form: ImageFormat | None = None,
    seed: int = 0,
    samples: int = 1,
    batch_size: int | None = None,
    draw_trajectory: bool = False,
    npz: bool = False,
    maps: bool = False,
    same_noise: bool = False,
    overwrite: bool = False,
    distributed: bool = False,
    progress: bool = False,
    announce: Announce = silent,
) -> list[Path]:
    """Writes `samples` images for each input, and reports under `out/_report`. Returns the images' paths.

    The same call after a stop finishes the rest. With no `out` it goes on in, or starts, `samples`, `samples-2`, …
    `form` gives a size or a value range other than the model's. With `distributed`, the processes that torchrun
    started share the work, and all must make this call. `announce` is told how the images were read. `maps` adds
    the mean of each input's samples, and their deviation. `same_noise` gives every input one field of noise.
    """
    model = model_of(model, plan.bridge)
    plan = plan.on(model.bridge)
    seed = whole(seed, "the seed")
    samples = whole(samples, "samples")
    require(1 <= samples <= MAX_REPLICATES, f"samples must be from 1 to {MAX_REPLICATES:,}, not {samples}")
    require(samples > 1 or not maps, "a mean and a deviation need several samples of each input; give --samples")
    identical = f"this {plan.sampler} plan adds no noise, so the {samples} samples of an input would be identical"
    images = model.examples(as_collection(images, format_for(model, form).pixel_range))
    images = images.needing_targets(COLUMNS)
    processes = Processes.join() if distributed else ALONE

    with decoded_for(
        model, images, form, processes, progress=progress, in_background=True, same_noise=same_noise
    ) as data:
        require(samples == 1 or plan.is_random or (model.noisy_holes and data.summaries[0].masked), identical)
        if npz:
            data.require_alike("an .npz file")
        first_account = data.description
        announce(f"Input: {first_account}")
        job = _Job(Generator(model, data, batch_size), plan, seed, samples)
        chosen = "".join(f", {name} {value}" for name, value in job.plan.options.items() if not isinstance(value, dict))
        announce(f"Sampler: {plan.sampler}{chosen}; {job.plan.nfe} calls an image")
        processes.require_same(job.identity.record)
        path = processes.lead(job.default_out) if out is None else Path(out)
        with processes.holding(path / REPORT_FOLDER):
            model_name = processes.lead(lambda: job.model_name(path))
            folder = job.folder(path, model_name, overwrite=overwrite)
            finished = processes.lead(lambda: folder.claim(job.plan, images.files, overwrite))
            processes.lead(lambda: job.model_name(path, keep=True))
            job.write_samples(folder, model_name, finished, progress and processes.leads)
            processes.wait()
            processes.lead(lambda: job.write_reports(folder, trajectories=draw_trajectory, archive=npz, maps=maps))
    if data.description != first_account:
        announce(f"Input, in all: {data.description}")
    reused = f" ({len(finished):,} were finished already)" * bool(finished)
    announce(f"Wrote {len(folder.keys):,} samples to {path}{reused}, and their reports to {path / REPORT_FOLDER}")
    return [path / name for name in job.files()]
