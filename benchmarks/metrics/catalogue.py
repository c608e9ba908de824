"""Every metric, once. The commands, the scorer and the tables are built from this, so it imports nothing heavy."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .comparison import Comparison


class Metric(NamedTuple):
    """`compute` gives a figure for each of `columns`, or None where the samples cannot have it."""

    columns: tuple[str, ...]
    compute: Callable[["Comparison"], Sequence[float | None]]


METRICS = {
    "fd": Metric(("score",), lambda comparison: [comparison.frechet_distance()]),
    "kid": Metric(("kid", "kid_paired"), lambda comparison: comparison.kernel_distances()),
    "is": Metric(("is",), lambda comparison: [comparison.inception_score()]),
    "lpips": Metric(("lpips",), lambda comparison: [comparison.mean_distance("lpips")]),
    "mse": Metric(("mse",), lambda comparison: [comparison.mean_distance("mse")]),
    "afd": Metric(("afd",), lambda comparison: [comparison.diversity()]),
}
METRIC_COLUMNS = tuple(column for metric in METRICS.values() for column in metric.columns)
