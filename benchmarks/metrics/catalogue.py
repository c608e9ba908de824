"""Every metric, once. The commands, the scorer and the tables are built from this, so it imports nothing heavy."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .comparison import Comparison
    from .intervals import Estimate


class Metric(NamedTuple):
    """`compute` gives a figure for each of `columns`, or None where the samples cannot have it."""

    columns: Mapping[str, str]  # With what a table calls each. The first is the metric's own name.
    compute: Callable[["Comparison"], Sequence["Estimate | None"]]
    higher_is_better: bool = False
    on_features: bool = True  # Otherwise it compares each sample with its own target.


def paired_metric(name: str, title: str, *, higher_is_better: bool = False) -> Metric:
    """The mean of the measurement `name` over the samples."""
    return Metric({name: title}, lambda comparison: [comparison.mean(name)], higher_is_better, on_features=False)


METRICS = {
    "fd": Metric({"fd": "FD"}, lambda comparison: [comparison.frechet_distance()]),
    "fid_ecsi": Metric({"fid_ecsi": "FID (ecsi protocol)"}, lambda comparison: [comparison.ecsi_distance()]),
    "kid": Metric({"kid": "KID", "kid_paired": "KID, paired"}, lambda comparison: comparison.kernel_distances()),
    "is": Metric({"is": "IS"}, lambda comparison: [comparison.inception_score()], higher_is_better=True),
    "lpips": paired_metric("lpips", "LPIPS"),
    "mse": paired_metric("mse", "MSE"),
    "mse_ddbm": paired_metric("mse_ddbm", "MSE (DDBM's)"),
    "psnr": paired_metric("psnr", "PSNR", higher_is_better=True),
    "ssim": paired_metric("ssim", "SSIM", higher_is_better=True),
    "mae": paired_metric("mae", "MAE"),
    "afd": Metric({"afd": "AFD"}, lambda comparison: [comparison.diversity()], higher_is_better=True),
}
TITLES = {column: title for metric in METRICS.values() for column, title in metric.columns.items()}
RESTORATION_METRICS = ("psnr", "ssim", "mae")  # With any of these, a sweep also scores the untouched source.
