"""Default grids suit the bridge, and `fast` suits the images' size."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ddbm_compat
import sdb_sampler as sdb
from tests.helpers import identity, run

DEVIATIONS = torch.tensor([0.1, 0.5, 2, 8, 16, 64], dtype=torch.float64)


def exact_denoiser(bridge):
    def denoise(x, t, source):
        alpha, beta, gamma = bridge.at(t)
        return alpha * DEVIATIONS**2 * (x - beta * source) / ((alpha * DEVIATIONS) ** 2 + gamma**2).clamp_min(1e-300)

    return denoise


def kept_spread(plan):
    """For Gaussian targets. A plan is linear, so one run for each draw, with only that draw 1, gives its variance."""
    zeros = torch.zeros_like(DEVIATIONS)[None]
    denoise = exact_denoiser(plan.bridge)
    parts = [sdb.sample(plan, denoise, zeros, noise=lambda k, j=j: zeros + (k == j)) for j in range(plan.nfe + 1)]
    return torch.cat(parts).norm(dim=0) / DEVIATIONS


@pytest.mark.parametrize("bridge", ["vp", "ve"])
def test_fast_keeps_the_overall_colour_of_a_256_px_image(bridge):
    kept = kept_spread(ddbm_compat.load(bridge=bridge, size=256).make_plan("fast", 6))
    assert kept[-1] >= 0.7
    assert kept.min() >= 0.6
    assert kept.max() <= 1.1


def test_fast_follows_the_images_that_it_meets():
    def first_time(plan, side):
        return list(sdb.trajectory(plan, identity, torch.zeros(1, 3, side, side)))[1].time

    plan = sdb.make_plan("fast", sdb.VE(), 4)
    fixed = sdb.make_plan("fast", sdb.VE(), 4, side=16)
    assert first_time(plan, 16) == first_time(fixed, 64) < 0.3 * first_time(plan, 64)
    run("sdb-sample --sampler fast --nfe 4 --size 48 --limit 1 --out out")
    assert sdb.Plan.load("out/_report/plan.json") == sdb.make_plan("fast", sdb.VP(), 4, side=48)
    line = "sdb-bench sweep --size 8 --limit 2 --nfe 4 --out run --sampler"
    run(f"{line} fast")
    assert "made 0 calls" in run(f"{line} fast:side=8")


CARRIED = [(sampler, sdb.VE()) for sampler in ("sdb", "dbim", "markov", "dbmsolver")]
CARRIED += [("dbim", sdb.VE(T=20)), ("ddbm", sdb.Linear()), ("dbim", sdb.Linear())]


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.sampled_from(CARRIED), st.integers(5, 20))
def test_an_unpublished_pairing_gives_what_it_gives_on_vp(pair, nfe):
    sampler, bridge = pair
    source = torch.linspace(-1, 1, 6, dtype=torch.float64)[None]
    plans = [sdb.make_plan(sampler, each, nfe) for each in (bridge, sdb.VP())]
    ours, home = (sdb.sample(plan, exact_denoiser(plan.bridge), source, keys=[0]) for plan in plans)
    levels = [[plan.bridge.log_snr(t) for t in plan.times if t < plan.bridge.T] for plan in plans]
    assert levels[0] == pytest.approx(levels[1], abs=1e-4)
    assert plans[0].options["grid"] == "vp"
    torch.testing.assert_close(ours, home, rtol=1e-4, atol=1e-5)


def test_published_pairings_and_grids_of_ones_own_stay_literal():
    for sampler, bridge in (("ddbm", sdb.VE()), ("sdb", sdb.Linear()), ("markov", sdb.I2SB()), ("sdb", sdb.I2SB())):
        assert sdb.make_plan(sampler, bridge) == sdb.make_plan(sampler, bridge, grid="authors")
    assert sdb.make_plan("dbim", sdb.VE(), 3, grid="authors").times == pytest.approx([80, 79.999, 40.0005])
    assert sdb.make_plan("dbim", sdb.VE(), 3, t_max=10).times == pytest.approx([80, 10, 5.001])
