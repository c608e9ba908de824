"""Scores of sets of features. Sets arrive in blocks of rows, so that memory does not grow with them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.errors import require

Blocks = Iterable[np.ndarray]
KID_ROWS = 10_000
_KID_SUBSET = 1000
_IS_CHUNK = 5000


@dataclass
class Gaussian:
    """The mean and covariance of a set of features, in float64."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def fit(cls, blocks: Blocks) -> "Gaussian":
        """From rows that arrive in blocks."""
        count = 0
        origin = total = products = torch.zeros(())
        for block in blocks:
            rows = torch.from_numpy(block).double()
            if not count:  # Sums about a point near the mean lose no digits.
                origin = rows.mean(0)
                total = torch.zeros_like(origin)
                products = origin.new_zeros(len(origin), len(origin))
            rows = rows - origin
            count += len(rows)
            total += rows.sum(0)
            products.addmm_(rows.T, rows)
        require(count > 1, f"a score needs at least 2 images in each set, not {count}")
        return cls(origin + total / count, (products - torch.outer(total, total) / count) / (count - 1))

    @cached_property
    def root(self) -> Tensor:
        """R with R·Rᵀ the covariance, and no more columns than its rank."""
        values, vectors = torch.linalg.eigh(self.covariance)
        kept = values > values[-1] * 1e-13
        return vectors[:, kept] * values[kept].sqrt()

    def frechet(self, other: "Gaussian") -> float:
        """‖μ − μ′‖² + tr(Σ + Σ′ − 2√(ΣΣ′)). ΣΣ′ has the eigenvalues of the symmetric RᵀΣ′R, and R is found once."""
        overlap = torch.linalg.eigvalsh(self.root.T @ other.covariance @ self.root).clamp_min(0).sqrt().sum()
        spread = self.covariance.trace() + other.covariance.trace() - 2 * overlap
        return max(float((self.mean - other.mean).square().sum() + spread), 0.0)


def regroup(blocks: Blocks, size: int) -> Iterator[np.ndarray]:
    """The same rows in blocks of `size`, and then the rest."""
    held: list[np.ndarray] = []
    for block in blocks:
        held.append(block)
        while sum(map(len, held)) >= size:
            rows = np.concatenate(held)
            yield rows[:size]
            held = [rows[size:]]
    if sum(map(len, held)):
        yield np.concatenate(held)


def thin(blocks: Blocks, count: int, most: int = KID_ROWS) -> np.ndarray:
    """At most `most` of the `count` rows, evenly spread."""
    stride = math.ceil(count / most)
    kept = []
    seen = 0
    for block in blocks:
        kept.append(block[-seen % stride :: stride].copy())
        seen += len(block)
    return np.concatenate(kept)


def kernel_distance(samples: np.ndarray, reference: np.ndarray) -> float:
    """KID by torch-fidelity: the mean over 100 subsets of 1,000, or of the whole of two small sets."""
    from torch_fidelity.metric_kid import KEY_METRIC_KID_MEAN, kid_features_to_metric

    size = min(len(samples), len(reference), _KID_SUBSET)
    subsets = 1 if len(samples) == len(reference) == size else 100
    sets = (torch.from_numpy(rows).double() for rows in (samples, reference))
    return kid_features_to_metric(*sets, kid_subsets=subsets, kid_subset_size=size, verbose=False)[KEY_METRIC_KID_MEAN]


def paired_kernel_distance(samples: np.ndarray, targets: np.ndarray) -> float:
    """KID without the terms that join a sample to its own target. Those pull KID below zero on small paired sets."""
    from torch_fidelity.metric_kid import kernel_poly, mmd2

    def subset(rows: np.ndarray) -> float:
        x = samples[rows].astype(np.float64)
        y = targets[rows].astype(np.float64)
        return mmd2(kernel_poly(x, x), kernel_poly(x, y), kernel_poly(y, y), mmd_est="u-statistic")

    subsets = np.array_split(np.arange(len(samples)), math.ceil(len(samples) / _KID_SUBSET))
    return float(np.mean([subset(rows) for rows in subsets]))


def inception_score(blocks: Blocks, logits: Callable[[np.ndarray], Tensor]) -> float:
    """The mean over unshuffled chunks of 5,000, as DDBM takes it."""
    from torch_fidelity.metric_isc import KEY_METRIC_ISC_MEAN, isc_features_to_metric

    chunks = regroup(blocks, _IS_CHUNK)
    return float(np.mean([isc_features_to_metric(logits(rows), 1, False)[KEY_METRIC_ISC_MEAN] for rows in chunks]))


def average_feature_distance(replicates: Sequence[Blocks], sources: int | None = None) -> float:
    """AFD (Eq. 13) over the first `sources`. Each replicate holds one sample of every source, in equal blocks."""
    means = []
    for blocks in zip(*replicates, strict=True):
        by_source = torch.from_numpy(np.stack(blocks)).double().transpose(0, 1)
        distances = torch.cdist(by_source, by_source, compute_mode="donot_use_mm_for_euclid_dist")
        means.append((distances.sum((1, 2)) / (len(blocks) * (len(blocks) - 1))).numpy())
    return float(np.concatenate(means)[:sources].mean())
