"""`sdb-bench tune`."""

from pathlib import Path
from typing import Any

import click

from sdb_sampler.cli import flags
from sdb_sampler.cli.command import Command, say
from sdb_sampler.cli.flags import COUNT, PATH
from sdb_sampler.errors import require
from sdb_sampler.runtime.processes import Processes

from .scoring_flags import feature_flags, open_scorer
from .sweep import NO_IMAGES, OFFICIAL_NAMES, data_folder, has_images

_IMAGES = 192


@click.command(cls=Command)
@click.option("--data", type=PATH, help=f"Pairs, or sources alone; the first {_IMAGES}, unless --limit says otherwise.")
@click.option("--nfe", type=int, default=4, show_default=True, help="The calls that the plan may spend.")
@click.option("--out", type=PATH, default="plan.json", show_default=True, help="Run again to resume.")
@click.option(
    "--minutes", default=5.0, show_default=True, help="The most to spend on the fit; judging the plan comes after."
)
@click.option("--held-out", type=COUNT, help="Images kept aside to judge the plan on.  [default: half]")
@click.option("--imitate", is_flag=True, help="Judge against a many-call run even though there are targets.")
@click.option("--seed", default=0, show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace another plan at --out.")
@flags.model_flags
@flags.data_flags
@feature_flags
def tune(data: Path | None, nfe: int, out: Path, **given: Any) -> None:
    """Fit a plan of few calls to a model, and judge it beside the published samplers."""
    require(Processes.launched().size == 1, "tuning runs in one process; start it without torchrun")
    require(data or given["ckpt"] not in OFFICIAL_NAMES, NO_IMAGES)  # Before their download.
    data = data_folder(given, data)
    given["limit"] = given["limit"] or _IMAGES

    from sdb_sampler.cli.opening import open_model_and_images
    from sdb_sampler.images.collections import Blanks

    from ..tuning.tune import tune as tune_plan

    model, images, image_format = open_model_and_images(given, data, built_in=_IMAGES)
    require(has_images(given, data) or isinstance(images, Blanks), NO_IMAGES)  # Plain diffusion needs none.
    scorer = open_scorer(given)
    say(model)
    if given["imitate"] or not images.has_targets:
        say("Judging against the samples of a many-call run, in place of targets")
    passed = {name: given[name] for name in ("minutes", "held_out", "imitate", "seed", "batch_size", "overwrite")}
    tuned = tune_plan(model, images, nfe, scorer, out, form=image_format, progress=True, announce=say, **passed)
    state = "the fit is finished" if tuned.finished else "time ran out; the same command goes on from here"
    say(f"{tuned.steps} steps; {state}\n{tuned.verdict}\nWrote {out}")
