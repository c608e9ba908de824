"""`sdb-bench sweep`, `table` and `prepare-diode`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sdb_sampler.cli import flags
from sdb_sampler.cli.command import ARGUMENTS, Command, say
from sdb_sampler.cli.flags import COUNT, PATH, ListOf
from sdb_sampler.cli.user_code import find_named_sampler
from sdb_sampler.errors import InputError, require
from sdb_sampler.images.layouts import LAYOUTS
from sdb_sampler.samplers.options import OPTIONS
from sdb_sampler.samplers.specs import split_spec

from ..sweeps.presets import PRESETS
from .scoring_flags import feature_flags, features_name, metric_flags, open_scorer, uses_demo

if TYPE_CHECKING:
    from sdb_sampler import ImageFormat

    from ..sweeps.sweep import Sweep

DEMO_PAIRS = 48
OFFICIAL_NAMES = ("e2h", "diode")
NO_IMAGES = "give the images to work on with --data"


def has_images(given: dict[str, Any], data: Path | None) -> bool:
    """Whether the flags give images, or a model that the built-in ones may suit."""
    return bool(data or given["model"] or uses_demo(given))


def data_folder(given: dict[str, Any], data: Path | None) -> Path | None:
    """The papers score the official weights on the training split."""
    return data / "train" if data and given["ckpt"] in OFFICIAL_NAMES and (data / "train").is_dir() else data


def _outside(text: str) -> tuple[str, Path, int | None]:
    """The name, the place and the calls in `NAME=FOLDER:nfe=N`."""
    name, _, rest = text.partition("=")
    place, options = split_spec(rest)
    nfe = options.pop("nfe", None)
    valid = name and place and not options and (nfe is None or nfe.isdecimal())
    require(valid, f"--outside takes NAME=FOLDER or NAME=FOLDER:nfe=N, not {text!r}")
    return name, Path(place).expanduser(), None if nfe is None else int(nfe)


def _samplers(texts: list[str] | None) -> list[Any] | None:
    """None stands for the default grid, and the word `none` for no sampler."""
    return None if texts is None else [find_named_sampler(text) for text in texts if text != "none"]


def _with_implied(metrics: list[str], job: "Sweep", given: dict[str, Any]) -> list[str]:
    """With a preset's metrics and, on the official weights, FID under the protocol of the SDB rows too."""
    from ..sweeps.grid import is_official

    inception = features_name(given, metrics) == "inception"
    if preset := PRESETS.get(given["preset"]):
        channels = job.model.image_format.channels
        possible = preset.metrics_for(inception=inception, channels=channels, has_pairs=job.images.has_targets)
        if left_out := [metric for metric in preset.metrics if metric not in possible]:
            say(f"Leaving out {', '.join(left_out)}, which these features or images cannot have")
        metrics = [*metrics, *possible]
    with_sdb = any(cell.sampler == "sdb" for cell in job.cells)
    both = is_official(job.model) and with_sdb and inception and given["protocol"] == "ddbm" and not given["reference"]
    return metrics + ["fid_ecsi"] * both


def _say_forecast(job: "Sweep", out: Path, form: "ImageFormat", metrics: list[str], given: dict[str, Any]) -> None:
    try:
        scorer = open_scorer(given, metrics)
    except InputError as error:  # A cluster's login node may lack the features' weights.
        scorer = None
        say(f"Counting the sampling alone, and none of it as finished: {error}")
    options = {name: given[name] for name in ("batch_size", "save_samples")}
    say(f"Left to do: {job.forecast(scorer, out, form=form, **options)}")


def _say_written(out: Path, moved_to: Path | None) -> None:
    moved = f"; the different ones that were there are in {moved_to}" if moved_to else ""
    say(f"Wrote the tables and plots to {out}{moved}")


@click.command(cls=Command)
@click.option("--data", type=PATH, help="A folder of pairs.  [default: drawn bags, for the demo]")
@click.option("--out", type=PATH, help="The run's folder; run again to resume.  [default: runs/<checkpoint>]")
@flags.model_flags
@flags.data_flags
@click.option(
    "--sampler",
    type=ListOf(str),
    metavar="NAME[:OPTION=VALUE],...",
    help="Names, FILE.py:FUNCTION, or none.  [default: ddbm,dbim,sdb]",
)
@click.option("--preset", type=click.Choice(list(PRESETS)), help="A paper's samplers, calls and metrics.")
@click.option("--nfe", type=ListOf(int), help="[default: 5,10,20]")
@flags.sampler_flags(lists=True)
@click.option("--plan", "plans", type=flags.PlanFile(), multiple=True, help="A saved plan, as a row; repeatable.")
@click.option("--outside", multiple=True, metavar="NAME=FOLDER[:nfe=N]", help="Another program's samples, as a row.")
@click.option("--seeds", "--seed", type=ListOf(int), default="0", help="Several give a mean and a spread.")
@feature_flags
@metric_flags
@click.option("--afd-sources", type=COUNT, default=1000, show_default=True)
@click.option("--afd-samples", type=click.IntRange(2), default=10, show_default=True)
@click.option("--reference", type=PATH, help="An .npz file or folder to score against.  [default: the targets]")
@click.option("--reference-layout", type=click.Choice(LAYOUTS), help="[default: --layout, if the files look alike]")
@click.option("--name", help="What tables call this run.  [default: the checkpoint's name]")
@click.option("--save-samples", is_flag=True, help="Also keep every sample as an image.")
@click.option("--dry-run", is_flag=True, help="Estimate the time and the disk that are left, and stop.")
def sweep(data: Path | None, out: Path | None, metrics: list[str] | None, **given: Any) -> None:
    """Score a grid of samplers, by default that of the SDB paper's Table 2.

    Every sampler option takes a list, and becomes an axis. sdb's eta defaults to 0,0.3,0.5,0.8,1.
    """
    require(has_images(given, data) or given["reference"], NO_IMAGES)
    data = data_folder(given, data)
    outside = [_outside(text) for text in given["outside"]]
    preset = PRESETS.get(given["preset"])
    samplers = _samplers([*preset.samplers, *(given["sampler"] or ())] if preset else given["sampler"])
    require(not (preset and given["nfe"]) or given["sampler"], "the preset has its own calls; --nfe is for a --sampler")

    from sdb_sampler.cli.opening import open_model_and_images

    from .. import Outside, Sweep, make_grid

    model, images, image_format = open_model_and_images(given, data, built_in=DEMO_PAIRS)
    grid = make_grid(model, samplers, given["nfe"], given["plans"], **{name: given[name] for name in OPTIONS})
    cells: list[Any] = [*grid, *(Outside(*each) for each in outside)]
    job = Sweep(model, images, cells, given["seeds"], given["afd_sources"], given["afd_samples"])
    job.command = ["sdb-bench", "sweep", *click.get_current_context().meta[ARGUMENTS]]
    metrics = _with_implied(metrics or [], job, given)
    scorer = None if given["dry_run"] else open_scorer(given, metrics)
    cost = job.cost(afd="afd" in (*metrics, given["headline"]))
    calls = f"{cost.calls:,} network calls ({cost.unshared_calls:,} if cells shared none)"
    say(f"{model}\nCost: {len(cells)} cells, {cost.samples:,} samples, {calls}")
    out = out or Path("runs", model.name)
    if scorer is None:
        say(f"Data: {images.description}; {image_format}")
        _say_forecast(job, out, image_format, metrics, given)
        return
    passed = {name: given[name] for name in ("reference", "reference_layout", "name", "batch_size", "save_samples")}
    results = job.run(scorer, out, form=image_format, distributed=True, progress=True, announce=say, **passed)
    if results.calls_made < cost.calls:
        say(f"Reused finished work: made {results.calls_made:,} calls")
    say(f"\n{results}")
    _say_written(out, results.moved_to)


@click.command(cls=Command)
@click.argument("runs", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
def table(runs: tuple[Path, ...], out: Path) -> None:
    """Join finished sweeps into one table. Runs of one name, model and data share their columns."""
    from ..reports.text import to_columns
    from ..reports.writing import join

    joined, moved_to = join(runs, out)
    say(joined.render(to_columns))
    _say_written(out, moved_to)


@click.command("prepare-diode", cls=Command)
@click.option("--raw", type=PATH, required=True, help="One split of DIODE's download, with its normals.")
@click.option("--out", type=PATH, required=True, help="The folder to write, such as diode-256/train.")
def prepare_diode(raw: Path, out: Path) -> None:
    """Make DDBM's 256 px DIODE folder from the raw download."""
    from .. import diode

    say(f"{diode.prepare_diode(raw, out, progress=True):,} scenes are in {out}")
