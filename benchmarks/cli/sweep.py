"""`sdb-bench sweep`, `table` and `prepare-diode`."""

from pathlib import Path
from typing import Any

import click

from sdb_sampler import flags
from sdb_sampler.errors import require
from sdb_sampler.flags import COUNT, PATH, ListOf, say
from sdb_sampler.samplers.options import OPTIONS

from .scoring_flags import feature_flags, metric_flags, open_scorer

DEMO_PAIRS = 256


def data_folder(given: dict[str, Any], data: Path | None) -> Path | None:
    """The papers score the official weights on the training split."""
    require(data or given["ckpt"] == "demo" or given.get("reference"), "give the images to work on with --data")
    return data / "train" if data and given["ckpt"] in ("e2h", "diode") and (data / "train").is_dir() else data


def _say_written(out: Path, moved_to: Path | None) -> None:
    say(
        f"Wrote the tables and plots to {out}"
        + (f"; the different ones that were there are in {moved_to}" if moved_to else "")
    )


@click.command(cls=flags.Command)
@click.option("--data", type=PATH, help="A folder of pairs.  [default: drawn bags, for the demo]")
@click.option("--out", type=PATH, help="The run's folder; run again to resume.  [default: runs/<checkpoint>]")
@flags.model_flags
@flags.data_flags
@click.option("--sampler", type=ListOf(str), metavar="NAME[:OPTION=VALUE],...", help="[default: ddbm,dbim,sdb]")
@click.option("--nfe", type=ListOf(int), help="[default: 5,10,20]")
@flags.sampler_flags(lists=True)
@click.option("--plan", "plans", type=PATH, multiple=True, help="A saved plan, as one more row; repeatable.")
@click.option("--seeds", "--seed", type=ListOf(int), default="0", help="Several give a mean and a spread.")
@feature_flags
@metric_flags
@click.option("--afd-sources", type=COUNT, default=1000, show_default=True)
@click.option("--afd-samples", type=click.IntRange(2), default=10, show_default=True)
@click.option("--reference", type=PATH, help="An .npz file or folder to score against.  [default: the targets]")
@click.option("--name", help="What tables call this run.  [default: the checkpoint's name]")
@click.option("--save-samples", is_flag=True, help="Also keep every sample as an image.")
@click.option("--dry-run", is_flag=True, help="Show the cost, and stop.")
def sweep(data: Path | None, out: Path | None, metrics: list[str] | None, **given: Any) -> None:
    """Score a grid of samplers, by default that of the SDB paper's Table 2.

    Every sampler option takes a list, and becomes an axis. sdb's eta defaults to 0,0.3,0.5,0.8,1.
    """
    data = data_folder(given, data)

    from ddbm_compat.from_flags import open_model_and_images

    from ..sweeps.grid import make_grid
    from ..sweeps.sweep import Sweep
    from ..sweeps.tables import Table
    from ..text import to_columns

    model, images, form = open_model_and_images(given, data, built_in=DEMO_PAIRS)
    cells = make_grid(model, given["sampler"], given["nfe"], given["plans"], **{name: given[name] for name in OPTIONS})
    job = Sweep(model, images, cells, given["seeds"], given["afd_sources"], given["afd_samples"])
    scorer = None if given["dry_run"] else open_scorer(given, metrics)
    cost = job.cost(afd="afd" in (metrics or ()))
    say(f"{model}\nData: {images.description}, {form}")
    calls = f"{cost.calls:,} network calls ({cost.unshared_calls:,} if cells shared none)"
    say(f"Cost: {len(cells)} cells, {cost.samples:,} samples, {calls}")
    if scorer:
        out = out or Path("runs", model.name)
        passed = {name: given[name] for name in ("reference", "name", "batch_size", "save_samples")}
        results = job.run(scorer, out, form=form, progress=True, **passed)
        if results.calls_made < cost.calls:
            say(f"Reused finished work: made {results.calls_made:,} calls")
        say("\n" + Table([results]).render(to_columns))
        _say_written(out, results.moved_to)


@click.command(cls=flags.Command)
@click.argument("runs", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
def table(runs: tuple[Path, ...], out: Path) -> None:
    """Join finished sweeps into one table."""
    from ..sweeps.reports import join
    from ..text import to_columns

    joined, moved_to = join(runs, out)
    say(joined.render(to_columns))
    _say_written(out, moved_to)


@click.command("prepare-diode", cls=flags.Command)
@click.option("--raw", type=PATH, required=True, help="One split of DIODE's download, with its normals.")
@click.option("--out", type=PATH, required=True, help="The folder to write, such as diode-256/train.")
def prepare_diode(raw: Path, out: Path) -> None:
    """Make DDBM's 256 px DIODE folder from the raw download."""
    from .. import diode

    say(f"{diode.prepare_diode(raw, out, progress=True):,} scenes are in {out}")
