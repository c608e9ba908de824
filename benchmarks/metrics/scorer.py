"""Turns images into rows of measurements, and rows into scores. Sweeps, tuning and `score` all go through it."""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.errors import require
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Samples
from sdb_sampler.runtime.devices import exact_and_repeatable
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.store import Store
from sdb_sampler.samplers.options import OPTIONS

from .catalogue import METRICS, TITLES, paired_metric
from .comparison import ECSI_FEATURES, FEATURES, Comparison, Measurements, Reference
from .features import Extractor, Inception, NoFeatures, load_extractor
from .frechet import Gaussian
from .intervals import Estimate
from .lpips import Lpips
from .paired import PLAIN, SSIM_WINDOW, PairedMetric, Pairwise
from .statistics import thin

# The other columns of results.csv and per_image.csv.
_TAKEN = re.compile(
    r"score|sampler|options|nfe|nfe_used|shares|outside|published.*|comparable|differs|features|metric|samples|too_few"
    r"|seeds?|precision|task|reference_samples|image|.*_(std|low|high)"
)


def intensities(pixels: np.ndarray, image_format: ImageFormat) -> Tensor:
    """Stored (batch, height, width, channels) pixels as the floats from 0 to 255 that metrics take."""
    return replace(image_format, pixel_range=(0, 255)).to_tensor(pixels)


class Scorer:
    """A feature extractor, or None, and the `metrics` wanted: names such as `psnr`, or `PairedMetric`s of your own.

    The `headline` metric is the `score`. By default that is the Fréchet distance or, with no extractor, the first.
    """

    def __init__(
        self,
        extractor: Extractor | None,
        metrics: Sequence[str | PairedMetric] = (),
        lpips_weights: StrPath | None = None,
        *,
        headline: str | None = None,
    ) -> None:
        self.extractor = extractor or load_extractor("none")
        self._own = {metric.name: metric for metric in metrics if isinstance(metric, PairedMetric)}
        names = [metric.name if isinstance(metric, PairedMetric) else metric for metric in metrics]
        has_features = not isinstance(self.extractor, NoFeatures)
        self.headline = headline or next(iter(() if has_features else names), "fd")
        self._choose({*names, self.headline, *["fd"] * has_features}, has_features)

        self.extractors = {FEATURES: self.extractor} if has_features else {}
        if "fid_ecsi" in self.metrics:
            assert isinstance(self.extractor, Inception)
            self.extractors[ECSI_FEATURES] = self.extractor.under("ecsi")
        self.identities = {name: each.identity for name, each in self.extractors.items()}
        self.distances: dict[str, Pairwise] = {}
        for name in (name for name, metric in self.metrics.items() if not metric.on_features):
            if name == "lpips":
                lpips = Lpips(self.extractor.device, Path(lpips_weights) if lpips_weights else None)
                self.distances[name], self.identities[name] = lpips, lpips.identity
            else:
                self.distances[name], self.identities[name] = PLAIN.get(name) or (self._own[name], name)
        self._unit = 1.0  # One of 255 levels, in the data's own values.

    def _choose(self, names: set[str], has_features: bool) -> None:
        known = dict(METRICS)
        for name, own in self._own.items():
            free = name.isidentifier() and name not in {*TITLES, *OPTIONS} and not _TAKEN.fullmatch(name)
            require(free, f"{name!r} cannot name a metric; choose a plain word that results do not use yet")
            known[name] = paired_metric(name, name, higher_is_better=own.higher_is_better)
        for name in sorted(names):
            require(name in known, f"unknown metric {name!r}; choose from {', '.join(known)}")
            require(has_features or not known[name].on_features, f"the metric {name} needs features; give --features")
        is_inception = isinstance(self.extractor, Inception)
        require(is_inception or "is" not in names, "the Inception Score needs --features inception")
        both = is_inception and self.extractor.protocol == "ddbm"
        require(both or "fid_ecsi" not in names, "fid_ecsi needs --features inception, with --protocol ddbm")
        self.metrics = {name: metric for name, metric in known.items() if name in names}

    @property
    def titles(self) -> dict[str, str]:
        """What a table calls each column. A Fréchet distance is FID only on the official weights."""
        titles = {column: title for metric in self.metrics.values() for column, title in metric.columns.items()}
        labels = {"fd": FEATURES, "fid_ecsi": ECSI_FEATURES}
        return titles | {column: self.extractors[kind].label for column, kind in labels.items() if column in titles}

    @property
    def label(self) -> str:
        """What the score is called."""
        return self.titles[self.headline]

    @property
    def higher_is_better(self) -> list[str]:
        """The columns of which that holds."""
        higher = [name for name, metric in self.metrics.items() if metric.higher_is_better]
        return ["score"] * (self.headline in higher) + higher

    def check(self, channels: int, count: int, *, has_pairs: bool) -> None:
        """Refuses images that the metrics cannot take, before any work is done."""
        self.extractor.check_channels(channels)
        require("lpips" not in self.distances or channels in (1, 3), "LPIPS needs 1 or 3 channels")
        require(count > 1, "a score needs at least 2 images")
        paired = " and ".join(self.distances)
        require(has_pairs or not paired, f"{paired} need each sample's own target, by name")

    def on(self, targets: Dataset) -> "Scorer":
        """This scorer for these images. A metric of the user's is known by its answer to a fixed pair of their size."""
        bound = copy.copy(self)
        first = targets.summaries[0]
        low, high = targets.image_format.span(first.dtype)
        bound._unit = (high - low) / 255
        smallest = min(min(summary.size) for summary in targets.summaries)
        require("ssim" not in self.metrics or smallest >= SSIM_WINDOW, f"SSIM needs {SSIM_WINDOW} pixels a side")
        shape = (2, 2, targets.image_format.channels, *first.size[::-1])
        bound.identities = dict(self.identities)
        for name in self._own:
            samples, noise = torch.from_numpy(np.random.RandomState(0).uniform(0, 255, shape)).float()
            answers = self.measure(
                name, samples, torch.lerp(samples, noise, torch.tensor([0.1, 1.0])[:, None, None, None])
            )
            bound.identities[name] = digest([name, [f"{answer:.4e}" for answer in answers]])
        return bound

    def sample_intensities(self, samples: Samples, name: str = FEATURES) -> Tensor:
        """A model's output, for the measurement `name`: as it would be saved or, under ECSI's protocol, unrounded."""
        if self.extractors.get(name, self.extractor).protocol == "ecsi":
            black, white = samples.image_format.pixel_range
            return (samples.images.float() - black) * (255 / (white - black))
        return intensities(samples.pixels(), samples.image_format)

    @torch.no_grad()
    def measure(self, name: str, images: Tensor, targets: Tensor | None = None) -> np.ndarray:
        """One row for each image, of the features or of a paired measurement."""
        if name in self.extractors:
            return self.extractors[name](images)
        assert targets is not None
        device = self.extractor.device
        count = 8 if device.type == "cpu" else 32
        with exact_and_repeatable(device):
            pairs = zip(images.to(device).split(count), targets.to(device).split(count), strict=True)
            values = torch.cat([self.distances[name](*pair).flatten() for pair in pairs]).float().cpu()
        require(
            len(values) == len(images) and values.isfinite().all(), f"{name} must give a finite value for each image"
        )
        return values.numpy() * np.float32(self._unit if name == "mae" else 1)

    def key(self, name: str, content: str, maker: object = None) -> str:
        """The name in a store of one measurement of the images `content`, or of what `maker` made from them."""
        protocol = self.extractor.protocol if name in self.distances else None
        return Store.key(content, maker, self.identities.get(name, name), protocol)

    def reference(self, images: Measurements, *, paired: bool = False) -> Reference:
        """Measured images, as something to score against."""
        features = {kind: images.rows[kind] for kind in self.extractors}
        gaussians = {kind: Gaussian.fit(rows()) for kind, rows in features.items()}
        thinned = thin(features[FEATURES](), images.size) if "kid" in self.metrics else None
        return Reference(gaussians, images.size, thinned, paired, features if paired else {})

    def score(self, samples: Measurements, reference: Reference) -> dict[str, Estimate]:
        """Every wanted figure that these samples can have, by its column. The headline is also the `score`."""
        comparison = Comparison(samples, reference, self.extractor)
        scores: dict[str, Estimate] = {}
        for metric in self.metrics.values():
            figures = zip(metric.columns, metric.compute(comparison), strict=True)
            scores |= {column: figure for column, figure in figures if figure is not None}
        if self.headline == "fd":
            return {"score": scores.pop("fd"), **scores}
        return {"score": scores[self.headline], **scores} if self.headline in scores else scores

    def too_few(self, count: int, reference: Reference) -> bool:
        """Whether either covariance is singular for want of images."""
        return min(count, reference.count or count) <= self.extractor.size

    def __repr__(self) -> str:
        return f"<Scorer: {', '.join(dict.fromkeys([self.label, *self.titles.values()]))}>"
