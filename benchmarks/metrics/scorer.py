"""Turns images into rows of measurements, and rows into scores. Sweeps, tuning and `score` all go through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.errors import require
from sdb_sampler.images.pixels import ImageFormat

from ..choices import METRICS
from .features import Extractor, Inception
from .paired import Lpips, Mse
from .statistics import Blocks, Gaussian, inception_score, kernel_distance, paired_kernel_distance, thin

FEATURES = "features"


@dataclass
class Reference:
    gaussian: Gaussian
    count: int | None  # None for stored statistics.
    rows: np.ndarray | None = None  # For KID.
    paired: bool = False  # Whether it is the samples' own targets, in their order.


class Scorer:
    """`metrics` are those wanted besides the Fréchet distance, which is always the `score`."""

    def __init__(
        self, extractor: Extractor, metrics: Sequence[str] = (), lpips_weights: str | PathLike[str] | None = None
    ) -> None:
        for metric in metrics:
            require(metric in METRICS, f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")
        require(
            "is" not in metrics or isinstance(extractor, Inception), "the Inception Score needs --features inception"
        )
        self.extractor, self.metrics = extractor, [metric for metric in METRICS if metric in metrics]
        self.paired: dict[str, Lpips | Mse] = {}
        if "lpips" in metrics:
            self.paired["lpips"] = Lpips(extractor.device, Path(lpips_weights) if lpips_weights else None)
        if "mse" in metrics:
            self.paired["mse"] = Mse()
        self.identities = {FEATURES: extractor.identity} | {name: each.identity for name, each in self.paired.items()}

    def check(self, form: ImageFormat, count: int, *, has_pairs: bool) -> None:
        self.extractor.check_channels(form.channels)
        require("lpips" not in self.paired or form.channels in (1, 3), "LPIPS needs 1 or 3 channels")
        require(count > 1, "a score needs at least 2 images")
        require(has_pairs or not self.paired, f"{' and '.join(self.paired)} need each sample's own target, by name")

    @staticmethod
    def levels(pixels: np.ndarray, form: ImageFormat) -> Tensor:
        """Stored (batch, height, width, channels) pixels as the floats from 0 to 255 that metrics take."""
        return ImageFormat(form.channels, None, (0, 255), form.value_range).to_tensor(pixels)

    def sample_levels(self, samples: Tensor, form: ImageFormat, dtype: np.dtype) -> Tensor:
        """A model's output as it would be saved or, under ECSI's protocol, unrounded."""
        if self.extractor.protocol == "ecsi":
            black, white = form.pixel_range
            return (samples.to("cpu", torch.float32) - black) * (255 / (white - black))
        return self.levels(form.to_pixels(samples, dtype), form)

    def measure(self, name: str, samples: Tensor, targets: Tensor | None = None) -> np.ndarray:
        """One row for each sample, of the features or of a paired distance."""
        if name == FEATURES:
            return self.extractor(samples)
        assert targets is not None
        return self.paired[name](samples, targets)

    def reference(self, features: Callable[[], Blocks], count: int, *, paired: bool = False) -> Reference:
        rows = thin(features(), count) if "kid" in self.metrics else None
        return Reference(Gaussian.fit(features()), count, rows, paired)

    def score(self, rows: Callable[[str], Blocks], count: int, reference: Reference) -> dict[str, float]:
        """`rows(name)` gives what `measure(name, …)` returned, afresh each time. AFD is the caller's to add."""
        scores = {"score": reference.gaussian.frechet(Gaussian.fit(rows(FEATURES)))}
        if reference.rows is not None:
            kept = thin(rows(FEATURES), count)
            scores["kid"] = kernel_distance(kept, reference.rows)
            if reference.paired:
                scores["kid_paired"] = paired_kernel_distance(kept, reference.rows)
        if "is" in self.metrics and isinstance(self.extractor, Inception):
            scores["is"] = inception_score(rows(FEATURES), self.extractor.logits)
        return scores | {
            name: sum(float(block.sum(dtype=np.float64)) for block in rows(name)) / count for name in self.paired
        }

    def too_few(self, count: int, reference: Reference) -> bool:
        """Whether either covariance is singular for want of images."""
        return min(count, reference.count or count) <= self.extractor.size
