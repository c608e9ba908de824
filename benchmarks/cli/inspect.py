"""`sdb-bench inspect`."""

from pathlib import Path
from typing import Any

import click

from sdb_sampler import flags
from sdb_sampler.errors import require
from sdb_sampler.flags import PATH, say

_PAIRS, _SHOWN = 8, 6


@click.command(cls=flags.Command)
@flags.checkpoint_flags
@click.option("--data", type=PATH, help=f"Pairs of the model's own kind; the first {_PAIRS} rank the settings.")
@flags.data_flags
@click.option("--write", is_flag=True, help="Save the best settings beside the weights.")
def inspect(data: Path | None, write: bool, **given: Any) -> None:
    """Show a checkpoint's architecture and settings. With --data, find the settings by trying them."""
    require(data or not write, "--write needs pairs to rank the settings on; give --data")

    from ddbm_compat import load
    from ddbm_compat.checkpoint import read_checkpoint
    from ddbm_compat.evidence import resolve
    from ddbm_compat.from_flags import given_settings, open_folder, sized
    from ddbm_compat.loading import is_diffusers, locate
    from ddbm_compat.settings import settings_path, write_settings
    from sdb_sampler import ImageFormat
    from sdb_sampler.runtime.devices import pick_device

    from ..inspection import MARGIN, rank_settings
    from ..text import to_columns

    fixed = given_settings(given)
    if is_diffusers(given["ckpt"]):
        require(not data, "a diffusers model states its own settings, so there is nothing to rank")
        say(load(given["ckpt"], device=given["device"], settings_file=given["settings"], **fixed))
        return
    checkpoint = read_checkpoint(locate(given["ckpt"]))
    settings, target = resolve(checkpoint, fixed, given["settings"]), settings_path(checkpoint.path)
    require(not (write and target.exists()), f"{target} exists already; move it away to write another")
    parameters = sum(weight.numel() for weight in checkpoint.weights.values())
    say(f"{checkpoint.path}: {parameters:,} parameters\n  {checkpoint.architecture}\n{settings}")
    if not data:
        return

    images = open_folder(given | {"limit": given["limit"] or _PAIRS}, data)
    form = sized(ImageFormat(checkpoint.architecture.outputs, settings.size), given)
    device = pick_device(given["device"])
    ranking = rank_settings(checkpoint, images, form, device, fixed, settings_file=given["settings"], progress=True)
    best = ranking.candidates[0]
    grid = [[f"The best of {len(ranking.candidates)} candidates, on {ranking.pairs} pairs", "error", "ratio"]]
    for values, error in ranking.candidates[:_SHOWN]:
        text = " ".join(f"{k}={str(v).replace(' ', '')}" for k, v in values.items())
        grid.append([text, f"{error:.3g}", f"{error / best.error:.2f}"])
    say("\n" + to_columns(grid, 1))
    for name, margin in ranking.margins.items():
        verdict = "too thin to call" if margin < MARGIN else f"{best.values[name]}"
        say(f"{name}: {verdict} (the next value gives {margin:.2f} times the error)")
    if write:
        write_settings(target, ranking.conclusion() | ({"size": list(form.size)} if form.size else {}))
        say(f"Wrote {target}")
