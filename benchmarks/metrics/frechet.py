"""The Fréchet distance between two sets of features, and each image's influence on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.errors import require

from .statistics import Blocks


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


class Frechet:
    """‖μ − μ′‖² + tr(Σ + Σ′ − 2√(ΣΣ′)). ΣΣ′ has the eigenvalues of the symmetric RᵀΣR, where Σ′ = R·Rᵀ is found once.

    An image's influence is the distance's derivative with respect to its weight in its set, up to a constant.
    """

    def __init__(self, samples: Gaussian, reference: Gaussian) -> None:
        self._samples = samples
        self._reference = reference
        self._shift = samples.mean - reference.mean
        root = reference.root
        values, vectors = torch.linalg.eigh(root.T @ samples.covariance @ root)
        spread = samples.covariance.trace() + reference.covariance.trace() - 2 * values.clamp_min(0).sqrt().sum()
        self.distance = max(float(self._shift.square().sum() + spread), 0.0)
        kept = values > 1e-13 * values[-1:]
        self._vectors = vectors[:, kept]
        self._scales = values[kept] ** 0.25

    @cached_property
    def _sample_axes(self) -> Tensor:
        return self._reference.root @ self._vectors / self._scales

    @cached_property
    def _reference_axes(self) -> Tensor:
        root = self._reference.root
        return root / root.square().sum(0) @ self._vectors * self._scales

    @staticmethod
    def _influences(rows: np.ndarray, mean: Tensor, shift: Tensor, axes: Tensor) -> np.ndarray:
        centred = torch.from_numpy(rows).double() - mean
        return (2 * centred @ shift + centred.square().sum(1) - (centred @ axes).square().sum(1)).numpy()

    def of_samples(self, rows: np.ndarray) -> np.ndarray:
        """The influences of some of the samples."""
        return self._influences(rows, self._samples.mean, self._shift, self._sample_axes)

    def of_reference(self, rows: np.ndarray) -> np.ndarray:
        """The influences of some of the reference's images."""
        return self._influences(rows, self._reference.mean, -self._shift, self._reference_axes)
