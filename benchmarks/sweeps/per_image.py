"""per_image.csv: every paired measurement of every sample."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..metrics.comparison import Measurements
from ..reports.text import to_csv
from .rows import Record


class Measured(NamedTuple):
    """One cell under one seed. `labels` are the columns that say which."""

    labels: Record
    measurements: Measurements


def per_image_csv(runs: Iterable[Measured], metrics: Sequence[str], names: Sequence[str]) -> Iterator[bytes]:
    """The file in pieces, so that memory does not grow with it."""
    header = True
    for labels, measurements in runs:
        if not all(metric in measurements.rows for metric in metrics):
            continue
        images = iter(names)
        for blocks in zip(*(measurements.rows[metric]() for metric in metrics), strict=True):
            values = (dict(zip(metrics, row, strict=True)) for row in zip(*blocks, strict=True))
            yield to_csv([labels | {"image": next(images)} | each for each in values], header=header)
            header = False
