"""`sdb-bench inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sdb_sampler.cli import flags
from sdb_sampler.cli.command import Command, say
from sdb_sampler.errors import require

if TYPE_CHECKING:
    from sdb_sampler import ImageFormat
    from sdb_sampler.pipeline.dataset import Dataset

    from ..inspection.ranking import Ranking

_PAIRS = 8
_SHOWN = 6


def _pairs(data: Path, image_format: "ImageFormat", given: Mapping[str, Any]) -> "Dataset":
    from sdb_sampler.cli.opening import open_folder, with_flags
    from sdb_sampler.pipeline.dataset import Dataset

    images = open_folder({**given, "limit": given["limit"] or _PAIRS}, data)
    require(images.has_targets, "trying a model needs pairs; give --layout or --targets")
    pairs = Dataset(images, with_flags(image_format, given))
    say(f"Data: {pairs.description}")
    return pairs


def _say_ranking(ranking: "Ranking") -> None:
    from ..inspection.ranking import MARGIN
    from ..reports.text import Page, to_columns

    best = ranking.candidates[0]
    grid = [[f"The best of {len(ranking.candidates)} candidates", "error", "ratio"]]
    for values, error in ranking.candidates[:_SHOWN]:
        text = " ".join(f"{name}={str(value).replace(' ', '')}" for name, value in values.items())
        grid.append([text, f"{error:.3g}", f"{error / best.error:.2f}"])
    say("\n" + to_columns(Page(grid, 1)))
    require(not ranking.misfit, str(ranking.misfit))
    for name, margin in ranking.margins.items():
        known = ranking.known.known.get(name)
        standing = f", so {known.value} stands ({known.origin})" if known else ""
        verdict = f"too thin to call{standing}" if margin < MARGIN else f"{best.values[name]}"
        say(f"{name}: {verdict}; the next value gives {margin:.2f} times the error")


def _inspect_whole_model(data: Path | None, given: Mapping[str, Any]) -> None:
    """A model that states its own settings has nothing to rank."""
    from sdb_sampler.cli.opening import open_model

    from ..inspection.denoising import denoising_error

    model = open_model({**given, "precision": "auto", "fused": False})
    say(model)
    if data:
        with _pairs(data, model.image_format, given) as pairs:
            say(f"Denoising error: {denoising_error(model, pairs):.3g}")


def _inspect_checkpoint(data: Path | None, write: bool, given: Mapping[str, Any]) -> None:
    from ddbm_compat.checkpoint import read_checkpoint
    from ddbm_compat.evidence import resolve
    from ddbm_compat.loading import locate
    from ddbm_compat.settings import settings_path, write_settings
    from sdb_sampler import ImageFormat
    from sdb_sampler.cli.opening import given_settings
    from sdb_sampler.runtime.devices import pick_device

    from ..inspection.ranking import rank_settings

    checkpoint = read_checkpoint(locate(given["ckpt"] or "demo"))
    settings = resolve(checkpoint, given_settings(given), given["settings"])
    target = settings_path(checkpoint.path)
    require(not (write and target.exists()), f"{target} exists already; move it away to write another")
    parameters = sum(weight.numel() for weight in checkpoint.weights.values())
    say(f"{checkpoint.path}: {parameters:,} parameters\n  {checkpoint.architecture}\n{settings}")
    if not data:
        return

    origins = ("given", given["settings"].name) if given["settings"] else ("given",)
    fixed = {name: setting.value for name, setting in settings.known.items() if setting.origin in origins}
    usual = ImageFormat(checkpoint.architecture.outputs, settings.size, (0, 1), settings.values.get("value_range"))
    with _pairs(data, usual, given) as pairs:
        ranking = rank_settings(checkpoint, pairs, pick_device(given["device"]), fixed, progress=True)
        size = pairs.image_format.size
        value_range = pairs.image_format.value_range
    _say_ranking(ranking)
    if write:
        values = resolve(checkpoint, ranking.conclusion()).values
        values |= {"size": list(size)} if given["size"] and size else {}
        values |= {"value_range": list(value_range)} if value_range else {}
        write_settings(target, values)
        say(f"Wrote {target}")


@click.command(cls=Command)
@flags.checkpoint_flags
@click.option("--data", type=flags.PATH, help=f"Pairs of the model's own kind; the first {_PAIRS} rank the settings.")
@flags.data_flags
@click.option("--write", is_flag=True, help="Save the best settings beside the weights.")
def inspect(data: Path | None, write: bool, **given: Any) -> None:
    """Show a checkpoint's architecture and settings. With --data, find the settings by trying them."""
    require(data or not write, "--write needs pairs to rank the settings on; give --data")

    from ddbm_compat.loading import is_diffusers

    if given["model"] or is_diffusers(given["ckpt"] or "demo"):
        require(not write, "this model states its own settings, so there is nothing to write")
        _inspect_whole_model(data, given)
    else:
        _inspect_checkpoint(data, write, given)
