"""`sdb-bench score`."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from sdb_sampler.cli import flags
from sdb_sampler.cli.command import Command, say
from sdb_sampler.cli.flags import COUNT, PATH
from sdb_sampler.errors import require

from .scoring_flags import feature_flags, metric_flags, open_scorer


@click.command(cls=Command)
@click.option(
    "--samples", type=PATH, multiple=True, required=True, help="A folder, pattern or .npz; for AFD, repeat it."
)
@click.option("--reference", "--data", type=PATH, required=True, help="A folder of targets or pairs, or an .npz.")
@flags.layout_flag
@flags.size_flags
@click.option("--limit", type=COUNT, help="Use only the first N images of each set.")
@feature_flags
@metric_flags
@flags.device_flag
@click.option("--precision", type=click.Choice(["auto", "fp32"]), default="auto", help="Of DINOv2.")
@click.option("--per-image", type=PATH, help="A CSV to write, with each sample's paired metrics.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def score(samples: tuple[Path, ...], reference: Path, metrics: list[str] | None, as_json: bool, **given: Any) -> None:
    """Score samples made by any program. The reference is resized to the samples' size."""
    for path in (*samples, reference):
        require(path.exists() or set(str(path)) & set("*?["), f"{path} does not exist")

    from .. import scoring
    from ..reports.text import with_margin

    passed = {name: given[name] for name in ("layout", "size", "value_range", "limit", *flags.READING)}
    announce = partial(click.echo, err=True) if as_json else say
    scorer = open_scorer(given, metrics)
    found = scoring.score(
        samples, reference, scorer, per_image=given["per_image"], progress=True, announce=announce, **passed
    )
    if as_json:
        say(json.dumps(found, indent=2))
        return
    others = {column: title for column, title in scorer.titles.items() if column != scorer.headline}
    for column, title in ({"score": scorer.label} | others).items():
        if column in found:
            say(f"{title}: {with_margin(found, column)}")
    against = f"{found['reference_samples']:,}" if found["reference_samples"] else "stored statistics"
    few = "; too few for a full covariance, so compare only at these counts" if found["too_few"] else ""
    say(f"{found['samples']:,} samples against {against}, with 95% intervals{few}")
