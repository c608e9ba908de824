"""One set of measured samples beside its reference: what each metric is computed from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from . import statistics
from .features import Extractor, Inception
from .frechet import Frechet, Gaussian
from .intervals import Estimate
from .statistics import Blocks

FEATURES = "features"
ECSI_FEATURES = "ecsi features"  # Inception's under the other protocol, when both are measured.


class Measurements(NamedTuple):
    """A row for each of `size` images, under the name of each kind of features and of each paired measurement."""

    size: int
    rows: Mapping[str, Callable[[], Blocks]]
    replicates: Sequence[Callable[[], Blocks]] = ()  # The features of each sample of the same sources, for AFD.
    varied_sources: int | None = None  # How many of those sources AFD takes.


@dataclass
class Reference:
    """The features that samples are compared with."""

    gaussians: Mapping[str, Gaussian]  # For each kind of features.
    count: int | None  # None for stored statistics.
    rows: np.ndarray | None = None  # For KID.
    paired: bool = False  # Whether it is the samples' own targets, in their order.
    # The features, if other images would bring another reference. Otherwise intervals take it as fixed.
    drawn: Mapping[str, Callable[[], Blocks]] = field(default_factory=dict)


@dataclass
class Comparison:
    """The methods are the metrics. Each reads its rows afresh, so that memory does not grow with them."""

    samples: Measurements
    reference: Reference
    extractor: Extractor

    def frechet_distance(self, kind: str = FEATURES) -> Estimate:
        """Between Gaussians fitted to the two sets of features."""
        rows = self.samples.rows[kind]
        frechet = Frechet(Gaussian.fit(rows()), self.reference.gaussians[kind])
        influences = map(frechet.of_samples, rows())
        if targets := self.reference.drawn.get(kind):
            influences = map(np.add, influences, map(frechet.of_reference, targets()))
        return Estimate.of(frechet.distance, influences, self.samples.size)

    def ecsi_distance(self) -> Estimate:
        """FID under ECSI's protocol, beside a score under DDBM's."""
        return self.frechet_distance(ECSI_FEATURES)

    def kernel_distances(self) -> tuple[Estimate, Estimate | None]:
        """KID and, against the samples' own targets, its paired form."""
        ours = statistics.thin(self.samples.rows[FEATURES](), self.samples.size)
        theirs = self.reference.rows
        assert theirs is not None

        def estimate(value: float, *, paired: bool) -> Estimate:
            influences = statistics.kernel_influences(ours, theirs, paired=paired)
            if self.reference.drawn:
                influences += statistics.kernel_influences(theirs, ours, paired=paired)
            return Estimate.of(value, [influences], len(ours))

        plain = estimate(statistics.kernel_distance(ours, theirs), paired=False)
        if not self.reference.paired:
            return plain, None
        return plain, estimate(statistics.paired_kernel_distance(ours, theirs), paired=True)

    def inception_score(self) -> Estimate:
        """Of the samples alone."""
        assert isinstance(self.extractor, Inception)
        rows = self.samples.rows[FEATURES]
        influences = statistics.inception_influences(rows(), self.extractor.logits)
        return Estimate.of(statistics.inception_score(rows(), self.extractor.logits), influences, self.samples.size)

    def mean(self, name: str) -> Estimate | None:
        """Of a measurement between each sample and its own target."""
        if name not in self.samples.rows:
            return None
        return Estimate.of_mean(np.concatenate(list(self.samples.rows[name]())))

    def diversity(self) -> Estimate | None:
        """AFD."""
        if not self.samples.replicates:
            return None
        distances = statistics.feature_distances([features() for features in self.samples.replicates])
        return Estimate.of_mean(distances[: self.samples.varied_sources])
