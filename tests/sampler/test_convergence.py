"""Each sampler on an exact Gaussian denoiser.

That denoiser is linear, so a sample is an affine function of the noise. Feeding in one unit draw at a time gives the
samples' mean and variance exactly, with no Monte Carlo error.
"""

import math

import numpy as np
import pytest
import torch

import sdb_sampler as sdb

MEAN, DEVIATION, SOURCE = 0.3, 0.5, -0.7
BRIDGES = [sdb.VP(), sdb.VE(T=2), sdb.Linear(gamma_max=0.5)]


def moments(plan):
    def denoiser(x, t, source):
        alpha, beta, gamma = plan.bridge.at(t)
        if alpha == 0:
            return torch.full_like(x, MEAN)
        gain = alpha * DEVIATION**2 / (alpha**2 * DEVIATION**2 + gamma**2)
        return MEAN + gain * (x - alpha * MEAN - beta * source)

    draws = torch.eye(plan.nfe + 2, dtype=torch.float64)
    out = sdb.sample(plan, denoiser, torch.full_like(draws[0], SOURCE), noise=lambda call: draws[call])
    return float(out[-1]), float((out[:-1] - out[-1]).norm())


def distance(plan):
    """The Wasserstein distance from the true distribution."""
    mean, deviation = moments(plan)
    return math.hypot(mean - MEAN, deviation - DEVIATION)


def grid(bridge, steps, lead=()):
    """Even in log(α/γ), over a span so wide that what lies outside it does not matter.

    DBIM's first steps are of lower order, so `lead` makes them short, by these powers of the step.
    """
    h = 1 / steps
    shares = [0, *np.cumsum([h**power for power in lead])]
    shares += np.linspace(shares[-1], 1, steps + 1)[1:].tolist()
    return [bridge.time_at(-7 + 15 * share) for share in shares]


def assert_order(coarse, fine, order):
    """Halving the step cuts the error by at least 2^order. Leading terms can cancel, so it may be more."""
    assert math.log2(coarse / fine) > order - 0.2
    assert fine < 0.03


CASES = [
    ("sdb", {"eta": 0.3}, 1),
    ("sdb", {"eta": 1.0}, 1),
    ("dbim", {}, 1),
    ("dbim", {"eta": 0.5}, 1),
    ("dbim", {"order": 2}, 2),
    ("dbim", {"order": 3}, 3),
    ("markov", {}, 1),
    ("ddbm", {}, 1),
    ("dbmsolver", {"midpoint": "log-snr"}, 2),
]


@pytest.mark.parametrize("bridge", BRIDGES, ids=str)
@pytest.mark.parametrize(("sampler", "options", "order"), CASES, ids=str)
def test_bridge_samplers_converge_at_their_order(bridge, sampler, options, order):
    bridge = sdb.make_bridge(**bridge.to_dict() | {"t_min": 1e-9})
    steps = (80, 160)
    grids = [grid(bridge, n, lead=(3, 2) if order == 3 else ()) for n in steps]
    coarse, fine = (distance(sdb.make_plan(sampler, bridge, times=times, **options)) for times in grids)
    assert_order(coarse, fine, order)


@pytest.mark.parametrize("bridge", [sdb.EDM(T=2000, t_min=1e-5), sdb.DDPM(t_min=1e-6, beta_end=0.04)], ids=str)
@pytest.mark.parametrize(("sampler", "order"), [("ddim", 1), ("ddpm", 1), ("edm", 2)])
def test_diffusion_samplers_converge_at_their_order(bridge, sampler, order):
    grids = [grid(bridge, n) for n in (80, 160)]
    snapped = sampler != "edm" and bridge.kind == "ddpm"  # Whole steps put a floor under the error.
    grids = [np.linspace(1000, 0, n + 1) for n in (100, 200)] if snapped else grids
    coarse, fine = (distance(sdb.make_plan(sampler, bridge, times=times)) for times in grids)
    assert_order(coarse, fine, order)


def test_churn_keeps_the_distribution():
    assert distance(sdb.make_plan("edm", sdb.EDM(), 399, churn=0.05)) < 0.005


def test_dbmsolver_with_its_midpoint_in_time_is_second_order():
    bridge = sdb.VP(t_min=1e-9)
    plans = (sdb.make_plan("dbmsolver", bridge, times=grid(bridge, n)) for n in (160, 320))
    assert_order(*map(distance, plans), 2)


@pytest.mark.parametrize("sampler", ["sdb", "dbim", "markov", "ddbm", "dbmsolver"])
def test_the_discrete_bridge_is_near_the_truth_with_many_calls(sampler):
    # sdb starts without the bridge's noise, and only η = 1 puts all of it back on a grid that starts where γ = 0.01.
    eta = 1 if sampler == "sdb" else None
    assert distance(sdb.make_plan(sampler, sdb.I2SB(beta_max=1), 600, rho=2, eta=eta)) < 0.02


@pytest.mark.parametrize("sampler", ["sdb", "dbim", "markov", "ddbm"])
def test_the_trigonometric_bridge_is_near_the_truth_with_many_calls(sampler):
    """Its α/γ is ½ at T, not 0, so Boot leaves out a little of the variance however many calls follow."""
    assert distance(sdb.make_plan(sampler, sdb.Trigonometric(), 600, rho=2)) < 0.02


@pytest.mark.parametrize("nfe", [10, 100, 1000])
def test_sdb_at_eta_0_collapses_to_one_point(nfe):
    assert moments(sdb.make_plan("sdb", sdb.VP(), nfe, eta=0))[1] == 0
