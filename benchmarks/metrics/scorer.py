"""Turns images into rows of measurements, and rows into scores. Sweeps, tuning and `score` all go through it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.errors import require
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.generation import Samples
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.store import Store

from .catalogue import METRICS
from .comparison import FEATURES, Comparison, Measurements, Reference
from .features import Extractor, Inception
from .paired import Lpips, Mse
from .statistics import Blocks, Gaussian, thin


def intensities(pixels: np.ndarray, image_format: ImageFormat) -> Tensor:
    """Stored (batch, height, width, channels) pixels as the floats from 0 to 255 that metrics take."""
    return replace(image_format, pixel_range=(0, 255)).to_tensor(pixels)


class Scorer:
    """A feature extractor, and the `metrics` wanted besides the Fréchet distance, which is always the `score`."""

    def __init__(self, extractor: Extractor, metrics: Sequence[str] = (), lpips_weights: StrPath | None = None) -> None:
        for metric in metrics:
            require(metric in METRICS, f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")
        has_logits = isinstance(extractor, Inception)
        require(has_logits or "is" not in metrics, "the Inception Score needs --features inception")
        self.extractor = extractor
        self.metrics = [metric for metric in METRICS if metric in ("fd", *metrics)]
        self.distances: dict[str, Lpips | Mse] = {}
        if "lpips" in metrics:
            self.distances["lpips"] = Lpips(extractor.device, Path(lpips_weights) if lpips_weights else None)
        if "mse" in metrics:
            self.distances["mse"] = Mse(extractor.device)
        self.identities = {FEATURES: extractor.identity} | {
            name: each.identity for name, each in self.distances.items()
        }

    def check(self, channels: int, count: int, *, has_pairs: bool) -> None:
        """Refuses images that the metrics cannot take, before any work is done."""
        self.extractor.check_channels(channels)
        require("lpips" not in self.distances or channels in (1, 3), "LPIPS needs 1 or 3 channels")
        require(count > 1, "a score needs at least 2 images")
        paired = " and ".join(self.distances)
        require(has_pairs or not paired, f"{paired} need each sample's own target, by name")

    def sample_intensities(self, samples: Samples) -> Tensor:
        """A model's output as it would be saved or, under ECSI's protocol, unrounded."""
        if self.extractor.protocol == "ecsi":
            black, white = samples.image_format.pixel_range
            return (samples.images.to("cpu", torch.float32) - black) * (255 / (white - black))
        return intensities(samples.pixels(), samples.image_format)

    def measure(self, name: str, images: Tensor, targets: Tensor | None = None) -> np.ndarray:
        """One row for each image, of the features or of a paired distance."""
        if name == FEATURES:
            return self.extractor(images)
        assert targets is not None
        return self.distances[name](images, targets)

    def key(self, name: str, content: str, maker: object = None) -> str:
        """The name in a store of one measurement of the images `content`, or of what `maker` made from them."""
        protocol = self.extractor.protocol if name in self.distances else None
        return Store.key(content, maker, self.identities.get(name, name), protocol)

    def reference(self, features: Callable[[], Blocks], count: int, *, paired: bool = False) -> Reference:
        """`count` rows of features, as something to score against."""
        rows = thin(features(), count) if "kid" in self.metrics else None
        return Reference(Gaussian.fit(features()), count, rows, paired)

    def score(self, samples: Measurements, reference: Reference) -> dict[str, float]:
        """Every wanted figure that these samples can have, by its column."""
        comparison = Comparison(samples, reference, self.extractor)
        scores: dict[str, float] = {}
        for metric in map(METRICS.__getitem__, self.metrics):
            figures = zip(metric.columns, metric.compute(comparison), strict=True)
            scores |= {column: figure for column, figure in figures if figure is not None}
        return scores

    def too_few(self, count: int, reference: Reference) -> bool:
        """Whether either covariance is singular for want of images."""
        return min(count, reference.count or count) <= self.extractor.size

    def __repr__(self) -> str:
        return f"<Scorer: {', '.join([self.extractor.label, *self.metrics[1:]])}>"
