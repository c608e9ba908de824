"""Samples a collection of images into a folder: what `sdb-sample` does."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from .denoisers import Denoiser
from .errors import MAX_REPLICATES, require, some
from .images.archives import write_archive
from .images.codec import encode, read_image
from .images.collections import Blanks, Collection
from .images.listing import REPORT_FOLDER
from .images.pixels import ImageFormat
from .images.prepared import Batch, Prepared
from .images.sheets import COLUMNS, sheet, shown_calls, trajectory_sheet
from .loop import check_model, trajectory
from .plan import Plan
from .runtime.devices import Batcher
from .runtime.files import write_bytes, write_json
from .runtime.progress import bar
from .runtime.team import Team
from .runtime.threads import ahead
from .sharing import Run, sample_all

RECORD_FORMAT = 1
_SHEET_SAMPLES, _TRAJECTORIES = 8, 4
_REPORTS = ("settings.json", "plan.json", "contact_sheet.png", "trajectory.png", "samples.npz")


def format_of(model: object) -> ImageFormat:
    """The model's own `image_format`, or RGB in [−1, 1] at each image's size."""
    return getattr(model, "image_format", ImageFormat())


def describe(model: object) -> dict[str, Any]:
    """The model's own `record()`: what identifies its results."""
    record = getattr(model, "record", None)
    return record() if record else {}


def input_rows(data: Prepared) -> dict[str, list[Tensor]]:
    """The sources and targets that a contact sheet shows."""
    batches = [data.batch([index]) for index in data.chunks[0][:COLUMNS]]
    targets = [batch.examples[0].target for batch in batches]
    rows = {
        "source": [] if isinstance(data.images, Blanks) else [batch.source[0] for batch in batches],
        "target": [data.form.to_tensor(target) for target in targets if target is not None],
    }
    return {label: images for label, images in rows.items() if images}


def _claim(out: Path, files: list[Path], images: Collection, overwrite: bool) -> None:
    """Stops before anything is lost. With `overwrite`, clears the reports, which would describe other samples."""
    reports = [out / REPORT_FOLDER / name for name in _REPORTS]
    present = [file for file in (*files, *reports) if file.exists()]
    inputs = {file.resolve() for file in images.files} if present else set()
    clashes = [str(file) for file in present if file.resolve() in inputs]
    require(not clashes, f"the samples would replace their own inputs ({some(clashes)}); choose another --out")
    names = some([str(file.relative_to(out)) for file in present])
    require(overwrite or not present, f"{out} already holds {names}; choose another --out, or add --overwrite")
    for report in reports:
        report.unlink(missing_ok=True)


def _trajectories(run: Run, model: Denoiser, data: Prepared) -> bytes:
    alike = [i for i in data.chunks[0] if data.summaries[i].size == data.summaries[0].size]
    batch, shown = data.batch(alike[:_TRAJECTORIES]), shown_calls(run.plan.nfe)
    frames = trajectory(run.plan, model, batch.source, seed=run.seed, **batch.options)
    return trajectory_sheet([frame for call, frame in enumerate(frames) if call in shown], data.form)


def sample_to_folder(
    plan: Plan,
    model: Denoiser,
    images: Collection,
    out: str | PathLike[str],
    *,
    form: ImageFormat | None = None,
    seed: int = 0,
    samples: int = 1,
    batch_size: int | None = None,
    draw_trajectory: bool = False,
    npz: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> list[Path]:
    """Writes `samples` images for each input, and reports under `out/_report`. Returns the images' paths."""
    out, form, team, batcher = Path(out), form or format_of(model), Team.join(), Batcher.of(model, batch_size)
    require(1 <= samples <= MAX_REPLICATES, f"samples must be from 1 to {MAX_REPLICATES:,}, not {samples}")
    check_model(plan, model)
    runs = [Run(plan, seed, replicate) for replicate in range(samples)]
    folders = [out / f"sample_{i + 1}" for i in range(samples)] if samples > 1 else [out]
    shown: dict[str, list[Tensor]] = defaultdict(list)
    report = out / REPORT_FOLDER

    with Prepared(images, form, team, progress=progress) as data:
        if npz:
            data.require_alike("an .npz file")
        names = data.file_names
        files = [folder / name for folder in folders for name in names]

        def generate(batch: Batch) -> list[tuple[Path, np.ndarray]]:
            finished, previews = [], []
            for folder, results in zip(folders, sample_all(runs, model, batch), strict=True):
                pixels = form.to_pixels(results, data.summaries[batch.indices[0]].dtype)
                finished += [(folder / names[index], image) for index, image in zip(batch.indices, pixels, strict=True)]
                previews.append(results[: max(COLUMNS - batch.indices[0], 0)].cpu().clone())
            for replicate, preview in enumerate(previews[:_SHEET_SAMPLES]):
                shown[f"sample {replicate + 1}" if samples > 1 else "sample"] += list(preview)
            return finished

        def generated() -> Iterator[tuple[Path, np.ndarray]]:
            total = sum(map(len, data.own_chunks)) * samples
            with bar("Sampling", progress and team.leads, total=total, unit="image") as meter:
                for chunk in data.own_chunks:
                    for finished in data.map(generate, chunk, batcher):
                        meter.update(len(finished))
                        yield from finished

        def write(item: tuple[Path, np.ndarray]) -> None:
            write_bytes(item[0], encode(item[1], item[0].suffix), durable=False)

        def write_reports() -> None:
            rows = input_rows(data)
            target = {"target": rows.pop("target")} if "target" in rows else {}
            write_bytes(report / "contact_sheet.png", sheet(rows | shown | target, form))
            if draw_trajectory:
                write_bytes(report / "trajectory.png", _trajectories(runs[0], model, data))
            if npz:
                stored = [file.relative_to(out).with_suffix("").as_posix() for file in files]
                write_archive(report / "samples.npz", ahead(lambda file: read_image(file).pixels, files), stored)
            plan.save(report / "plan.json")
            record = {"format": RECORD_FORMAT, "version": version("sdb-sampler"), "sampler": plan.sampler}
            record |= {"options": plan.options, "nfe_used": plan.nfe, "seed": seed, "samples": samples}
            record |= {"model": describe(model), "input": images.description, "image_format": asdict(form)}
            write_json(report / "settings.json", record)

        with team.holding(report):
            team.lead(lambda: _claim(out, files, images, overwrite))
            for _ in ahead(write, generated(), depth=256):
                pass
            team.gather(None)
            team.lead(write_reports)
    return files
