"""One set of measured samples beside its reference: what each metric is computed from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .features import Extractor, Inception
from .statistics import (
    Blocks,
    Gaussian,
    average_feature_distance,
    inception_score,
    kernel_distance,
    paired_kernel_distance,
    thin,
)

FEATURES = "features"


@dataclass
class Reference:
    """The features that samples are compared with."""

    gaussian: Gaussian
    count: int | None  # None for stored statistics.
    rows: np.ndarray | None = None  # For KID.
    paired: bool = False  # Whether it is the samples' own targets, in their order.


class Measurements(NamedTuple):
    """A row for each of `size` samples, under `FEATURES` and under the name of each paired distance."""

    size: int
    rows: Mapping[str, Callable[[], Blocks]]
    replicates: Sequence[Callable[[], Blocks]] = ()  # The features of each sample of the same sources, for AFD.
    varied_sources: int | None = None  # How many of those sources AFD takes.


@dataclass
class Comparison:
    """The methods are the metrics. Each reads its rows afresh, so that memory does not grow with them."""

    samples: Measurements
    reference: Reference
    extractor: Extractor

    def frechet_distance(self) -> float:
        """Between Gaussians fitted to the two sets of features."""
        return self.reference.gaussian.frechet(Gaussian.fit(self.samples.rows[FEATURES]()))

    def kernel_distances(self) -> tuple[float, float | None]:
        """KID and, against the samples' own targets, its paired form."""
        ours = thin(self.samples.rows[FEATURES](), self.samples.size)
        theirs = self.reference.rows
        assert theirs is not None
        return kernel_distance(ours, theirs), paired_kernel_distance(ours, theirs) if self.reference.paired else None

    def inception_score(self) -> float:
        """Of the samples alone."""
        assert isinstance(self.extractor, Inception)
        return inception_score(self.samples.rows[FEATURES](), self.extractor.logits)

    def mean_distance(self, name: str) -> float | None:
        """From each sample to its own target."""
        if name not in self.samples.rows:
            return None
        return sum(float(block.sum(dtype=np.float64)) for block in self.samples.rows[name]()) / self.samples.size

    def diversity(self) -> float | None:
        """AFD."""
        replicates = [features() for features in self.samples.replicates]
        return average_feature_distance(replicates, self.samples.varied_sources) if replicates else None
