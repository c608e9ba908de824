"""95% intervals over images and noise, and paired differences, by the infinitesimal jackknife.

To first order a figure's error is a sum of one influence for each image, with its noise. Images are dealt into at most
100 groups, and a group's influences are added into its share. Shares are independent, so their spread gives the
interval. Cells have the same images and noise in the same groups, so the shares of a difference are the differences of
their shares, and whatever the cells have in common cancels.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_MOST_GROUPS = 100
_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A figure, with each group's share of its error. The shares add up to 0."""

    value: float
    shares: np.ndarray

    @classmethod
    def of(cls, value: float, influences: Iterable[np.ndarray], count: int) -> "Estimate":
        """From the influences of `count` images, in blocks. Any constant may have been added to them all."""
        groups = min(count, _MOST_GROUPS)
        sums = np.zeros(groups)
        seen = 0
        for block in influences:
            sums += np.bincount(np.arange(seen, seen + len(block)) % groups, block, groups)
            seen += len(block)
        sizes = (count - np.arange(groups) - 1) // groups + 1
        return cls(value, (sums - sizes * sums.sum() / count) / max(count - 1, 1))

    @classmethod
    def of_mean(cls, values: np.ndarray) -> "Estimate":
        """The mean of one value for each image."""
        exact = values.astype(np.float64)
        return cls.of(float(exact.mean()), [exact], len(exact))

    @classmethod
    def over_seeds(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """The mean of one figure under several seeds."""
        values, shares = zip(*estimates, strict=True)
        return cls(float(np.mean(values)), np.mean(shares, 0))

    @property
    def margin(self) -> float | None:
        """Half the interval's width. One image gives none."""
        groups = len(self.shares)
        if groups < 2:
            return None
        error = math.sqrt(np.square(self.shares).sum() * groups / (groups - 1))
        return float(stdtrit(groups - 1, (1 + _CONFIDENCE) / 2)) * error

    @property
    def excludes_zero(self) -> bool:
        """For a difference: whether the two figures can be told apart."""
        return self.margin is not None and abs(self.value) > self.margin

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference from a figure on the same images, in the same order."""
        return Estimate(self.value - other.value, self.shares - other.shares)

    def columns(self, name: str) -> dict[str, float]:
        """The figure and the ends of its interval, as results name them."""
        if self.margin is None:
            return {name: self.value}
        return {name: self.value, f"{name}_low": self.value - self.margin, f"{name}_high": self.value + self.margin}
