"""Intervals and paired differences, by simulation. `-s` prints the rates."""

import numpy as np
import pytest
import torch

import sdb_benchmarks as bench
from sdb_benchmarks.metrics import statistics
from sdb_benchmarks.metrics.comparison import FEATURES, Measurements
from sdb_benchmarks.metrics.frechet import Frechet, Gaussian
from sdb_benchmarks.metrics.intervals import Estimate

TRIALS = 300
SIZES = [(24, 64), (200, 16)]  # Images and features.
EXTRACTOR = bench.load_extractor("random", device="cpu")


class World:
    """Features with a falling spectrum and heavy tails. A source decides part of its target, and noise the rest."""

    def __init__(self, count, width, metrics=()):
        self.rng = np.random.default_rng(0)
        self.shape = (count, width)
        self.scorer = bench.Scorer(EXTRACTOR, metrics)

    def draw(self):
        spectrum = np.arange(1, self.shape[1] + 1) ** -0.5
        return self.rng.standard_normal(self.shape) * spectrum * self.rng.lognormal(0, 0.3, (self.shape[0], 1))

    def new_images(self):
        self.sources = self.draw()
        self.reference = self.scorer.reference(self.measured(self.draw()), paired=True)

    def measured(self, open_part):
        return Measurements(self.shape[0], {FEATURES: lambda: [self.sources + 0.7 * open_part]})

    def scores(self, open_part):
        return self.scorer.score(self.measured(open_part), self.reference)


@pytest.mark.parametrize(("count", "width"), SIZES)
def test_intervals_cover_and_two_seeds_are_rarely_called_different(count, width):
    world = World(count, width)
    firsts = []
    called = 0
    for _ in range(TRIALS):
        world.new_images()
        first, second = (world.scores(0.8 * world.draw())["score"] for _ in range(2))
        firsts.append(first)
        called += first.minus(second).excludes_zero
    values = np.array([each.value for each in firsts])
    margins = np.array([each.margin for each in firsts])
    covered = np.mean(np.abs(values - values.mean()) <= margins)
    print(
        f"covered {covered:.3f}, called different {called / TRIALS:.3f}, width {margins.mean() / values.std() / 2:.2f}"
    )
    assert covered >= 0.92
    assert called <= TRIALS / 15
    assert margins.mean() < 3.3 * values.std()


def found(count, width, *, paired):
    """How often a sampler with a little too much spread is told from its twin, which has the same noise."""
    world = World(count, width)
    hits = 0
    for _ in range(60):
        world.new_images()
        noise = world.draw()
        worse, better = (world.scores(gain * noise + 0.05 * world.draw())["score"] for gain in (1.45, 1.4))
        gap = worse.minus(better)
        hits += abs(gap.value) > (gap.margin if paired else np.hypot(worse.margin, better.margin))
    return hits / 60


@pytest.mark.parametrize(("count", "width"), [(24, 128), (60, 16)])
def test_pairing_finds_a_difference_that_four_times_the_images_do_not_find_without_it(count, width):
    with_pairing = found(count, width, paired=True)
    without = found(4 * count, width, paired=False)
    print(f"found {with_pairing:.2f} paired; {without:.2f} unpaired on four times the images")
    assert with_pairing > 0.9
    assert without < 0.5


def test_kid_covers_too():
    world = World(60, 16, ["kid"])
    trials = [world.new_images() or world.scores(0.5 * world.draw() + 0.2) for _ in range(100)]
    for column in ("kid", "kid_paired"):
        values = np.array([each[column].value for each in trials])
        margins = np.array([each[column].margin for each in trials])
        assert np.mean(np.abs(values - values.mean()) <= margins) >= 0.9
        assert margins.mean() < 4 * values.std()


@pytest.mark.parametrize(("count", "width"), [(12, 30), (40, 5)])
def test_an_influence_is_the_derivative_with_respect_to_an_images_weight(count, width):
    samples, targets = np.random.default_rng(0).standard_normal((2, count, width))

    def gaussian(rows, weights):
        mean = np.average(rows, 0, weights)
        covariance = np.cov(rows.T, aweights=weights, ddof=0) * count / (count - 1)
        return Gaussian(torch.from_numpy(mean), torch.from_numpy(covariance))

    def distance(weights):
        root = gaussian(targets, weights).root
        ours, theirs = gaussian(samples, weights), gaussian(targets, weights)
        overlap = torch.linalg.svdvals(ours.root.T @ root).sum()
        return float(
            (ours.mean - theirs.mean).square().sum() + (ours.covariance + theirs.covariance).trace() - 2 * overlap
        )

    frechet = Frechet(Gaussian.fit([samples]), Gaussian.fit([targets]))
    shares = Estimate.of(0, [frechet.of_samples(samples) + frechet.of_reference(targets)], count).shares
    slopes = np.array([(distance(1 + 1e-3 * row) - distance(1 - 1e-3 * row)) / 2e-3 for row in np.eye(count)])
    assert np.linalg.norm(shares - slopes) < np.linalg.norm(slopes) / count


def test_a_mean_gets_students_interval_however_its_values_arrive():
    values = np.random.default_rng(0).standard_normal(1234)
    assert Estimate.of_mean(values[:10]).margin == pytest.approx(2.262 * values[:10].std(ddof=1) / 10**0.5, rel=0.12)
    whole = Estimate.of_mean(values)
    assert np.allclose(Estimate.of(0, statistics.regroup([values + 5], 77), 1234).shares, whole.shares)
    assert whole.margin == pytest.approx(1.96 / 1234**0.5, rel=0.15)


def test_the_inception_scores_interval_matches_its_spread():
    rng = np.random.default_rng(0)
    sets = [3 * rng.standard_normal((200, 10)) for _ in range(60)]
    values = [statistics.inception_score([each], torch.from_numpy) for each in sets]
    margins = [Estimate.of(0, statistics.inception_influences([each], torch.from_numpy), 200).margin for each in sets]
    assert np.mean(margins) == pytest.approx(1.98 * np.std(values), rel=0.25)
