import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sdb_sampler as sdb
from sdb_sampler.noise import Distinct, Noise, content_key
from sdb_sampler.problem import Problem
from sdb_sampler.runtime.batching import Batcher
from sdb_sampler.sharing import Run, count_calls, sample_all

SOURCE = torch.rand(6, 3, 4, 4, generator=torch.Generator().manual_seed(0))
PLAN = sdb.make_plan("sdb", sdb.VP(), 6)


def model(x, t, source):
    return 0.5 * x - 0.2 * source


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.integers(0, 5), min_size=1, unique=True), st.integers(-(2**70), 2**70))
def test_an_image_gets_the_same_sample_in_any_batch(picks, seed):
    whole = sdb.sample(PLAN, model, SOURCE, seed=seed)
    torch.testing.assert_close(sdb.sample(PLAN, model, SOURCE[picks], seed=seed), whole[picks], atol=1e-6, rtol=0)


def test_seeds_images_replicates_and_calls_share_no_noise():
    like = torch.zeros(2, 50_000)
    draws = torch.cat([Noise(like, [0, 1], s, r)(call) for s in (0, 1) for r in (0, 1) for call in (0, 1)])
    assert (draws @ draws.T / 50_000 - torch.eye(16)).abs().max() < 0.03


def test_copies_of_one_image_get_different_samples():
    first, second = sdb.sample(PLAN, model, SOURCE[[0, 0]])
    assert (first - second).abs().max() > 0.01


def test_the_network_sees_the_clean_source_under_boot_noise():
    seen = []
    plan = sdb.make_plan("sdb", sdb.Linear(), 3, boot_noise=0.5)
    sdb.sample(plan, lambda x, t, source: seen.append((x, source)) or x, SOURCE)
    assert all(torch.equal(source, SOURCE) for _, source in seen)
    assert (seen[0][0] - SOURCE).std() == pytest.approx(0.5, abs=0.06)


def test_a_half_precision_source_is_sampled_in_float32():
    half = SOURCE.half()
    exact = sdb.sample(PLAN, model, half.double())
    torch.testing.assert_close(sdb.sample(PLAN, model, half), exact.float(), atol=1e-5, rtol=0)


def test_a_mask_keeps_the_source():
    mask = torch.zeros(1, 1, 4, 4, dtype=torch.bool)
    mask[..., 2:] = True
    out = sdb.sample(PLAN, model, SOURCE, mask=mask)
    torch.testing.assert_close(out[..., :2], SOURCE[..., :2])
    assert (out - SOURCE)[..., 2:].abs().mean() > 0.1


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_output_that_is_not_finite_is_an_error_even_when_clamped(value):
    with pytest.raises(sdb.InputError, match="not finite"):
        sdb.sample(PLAN, lambda x, t, source: torch.full_like(x, value), SOURCE, clamp=(-1, 1))


def test_a_noise_predictor_becomes_a_denoiser():
    bridge, z = sdb.DDPM(), torch.randn(SOURCE.shape, generator=torch.Generator().manual_seed(1))
    alpha, _, gamma = bridge.at(300)
    denoise = sdb.from_noise_predictor(lambda x, t, source: z, bridge)
    torch.testing.assert_close(denoise(alpha * SOURCE + gamma * z, 300, SOURCE), SOURCE)


def test_shared_calls_are_made_once_and_change_nothing():
    plans = [sdb.make_plan(name, sdb.VP(), nfe) for name in ("sdb", "dbim", "ddbm") for nfe in (5, 8)]
    plans += [sdb.make_plan("sdb", sdb.VP(), 5, **options) for options in ({"eta": 0}, {"boot_noise": 0.1})]
    runs, calls = [Run(plan, seed) for seed in (0, 1) for plan in plans], []

    def counted(x, t, source):
        calls.append((t, x.numpy().tobytes()))
        return model(x, t, source)

    problem = Problem(sdb.as_model(counted, sdb.VP()), SOURCE)
    for run, shared in zip(
        runs, sample_all(runs, problem, list(map(Distinct(), map(content_key, SOURCE)))), strict=True
    ):
        assert torch.equal(shared, sdb.sample(run.plan, model, SOURCE, seed=run.seed, clamp=(-1, 1)))
    assert len(calls) == len(set(calls)) == count_calls(runs) < sum(run.plan.nfe for run in runs)


def test_batches_halve_when_memory_runs_out():
    def work(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return list(batch)

    batcher = Batcher(8)
    assert list(batcher.map(work, range(9), (4, 4))) == [[0, 1], [2, 3], [4, 5], [6, 7], [8]]
    with pytest.raises(sdb.InputError, match="does not fit"):
        list(batcher.map(lambda batch: work(range(9)), range(9), (4, 4)))


def test_tints_add_coarse_noise_and_keep_plans_apart():
    rows = [sdb.Row(0.5, sdb.ESTIMATE)]
    plain = sdb.Plan("plain", sdb.VP(), rows, sdb.NOISE)
    plans = [plain, replace(plain, tints=[(8, 2, 0)]), replace(plain, tints=[(8, 0, 2)])]
    draw = torch.tensor([0.1, 0.2, 0.0]).view(1, 3, 1, 1) + 0.1 * torch.tensor([1, -1, -1, 1]).repeat(8, 2)
    added = [sdb.sample(plan, lambda x, t, _: x, 0 * draw, noise=lambda _: draw) - draw for plan in plans]
    for change, expected in zip(added, ([0, 0, 0], [0.2, 0.2, 0.2], [0, 0.2, -0.2]), strict=True):
        torch.testing.assert_close(change, torch.tensor(expected).view(1, 3, 1, 1).expand_as(draw), check_dtype=False)
    assert count_calls([Run(plan) for plan in plans]) == len({plan.fingerprint for plan in plans}) == 3
