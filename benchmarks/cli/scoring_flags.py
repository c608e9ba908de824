"""The flags that choose a feature extractor and metrics."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from sdb_sampler.cli import flags
from sdb_sampler.errors import require

from ..choices import EXTRACTORS, PROTOCOLS
from ..metrics.catalogue import METRICS

if TYPE_CHECKING:
    from ..metrics.scorer import Scorer

feature_flags = flags.group(
    click.option(
        "--features", type=click.Choice(EXTRACTORS), help="[default: inception, for FID; random for the demo]"
    ),
    click.option("--feature-weights", type=flags.PATH, help="Inception's weights file, or DINOv2's folder."),
    click.option("--protocol", type=click.Choice(PROTOCOLS), default="ddbm", help="How FID rounds and resizes."),
)
metric_flags = flags.group(
    click.option(
        "--metrics",
        type=flags.ListOf(click.Choice([*METRICS, "fid"], case_sensitive=False)),
        metavar="NAME,...",
        help=f"Beside the score: {', '.join(list(METRICS)[1:])}.",
    ),
    click.option("--headline", type=click.Choice(list(METRICS)), help="The metric that is the score.  [default: fd]"),
    click.option("--lpips-weights", type=flags.PATH, help="VGG-16's weights.  [default: from Hugging Face]"),
)


def uses_demo(given: Mapping[str, Any]) -> bool:
    """Whether the flags choose a bundled model."""
    return not given["model"] and given["ckpt"] in (None, "demo", "flowers")


def features_name(given: Mapping[str, Any], metrics: Sequence[str] = ()) -> str:
    """The extractor that the flags ask for or, failing that, that the metrics need."""
    wanted = [given.get("headline") or "fd", *metrics]
    if not any(metric == "fid" or METRICS[metric].on_features for metric in wanted):
        return given["features"] or "none"
    return given["features"] or ("random" if "ckpt" in given and uses_demo(given) else "inception")


def open_scorer(given: Mapping[str, Any], metrics: Sequence[str] | None = None) -> "Scorer":
    """The scorer that the flags describe."""
    from ..metrics.features import load_extractor
    from ..metrics.scorer import Scorer

    metrics = metrics or ()
    name = features_name(given, metrics)
    require(name == "inception" or "fid" not in metrics, "FID needs --features inception")
    options = {"weights": given["feature_weights"], "protocol": given["protocol"], "device": given["device"]}
    extractor = load_extractor(name, exact=given["precision"] == "fp32", **options)
    named = [metric for metric in metrics if metric != "fid"]
    return Scorer(extractor, named, given.get("lpips_weights"), headline=given.get("headline"))
