import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdb_sampler as sdb
from sdb_sampler.bridges import BRIDGES
from sdb_sampler.samplers.registry import samplers_for

ALL = [sdb.make_bridge(kind) for kind in BRIDGES]
PAIRS = [
    (sampler, bridge)
    for bridge in ALL
    for sampler in samplers_for(bridge)
    if (sampler, bridge.kind) != ("dbmsolver", "trigonometric")
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.sampled_from(PAIRS), st.integers(2, 60))
def test_nfe_is_a_ceiling_and_plans_survive_json(pair, nfe):
    plan = sdb.make_plan(*pair, nfe)
    assert 1 <= plan.nfe <= nfe
    plan.save("plan.json")
    assert sdb.Plan.load("plan.json") == plan


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(ALL), st.floats(0.05, 0.95))
def test_rates_are_the_derivatives(bridge, share):
    t, h = share * bridge.T, 1e-7 * bridge.T
    slopes = [(after - before) / (2 * h) for before, after in zip(bridge.at(t - h), bridge.at(t + h), strict=True)]
    assert list(bridge.rates(t)) == pytest.approx(slopes, rel=1e-2, abs=1e-2 if bridge.kind == "i2sb" else 1e-6)


@pytest.mark.parametrize("bridge", [sdb.VP(), sdb.VE(), sdb.Linear(), sdb.Trigonometric()], ids=str)
def test_bridges_run_from_target_to_source(bridge):
    assert bridge.at(0) == pytest.approx((1, 0, 0), abs=1e-12)
    assert bridge.at(bridge.T) == pytest.approx((0, 1, 0), abs=1e-12)


@pytest.mark.parametrize("bridge", [sdb.VP(), sdb.VE()], ids=str)
def test_markov_is_dbim_at_eta_1(bridge):
    times = [share * bridge.T for share in (0.9, 0.6, 0.3, 0.1)]
    dbim = sdb.make_plan("dbim", bridge, times=times, eta=1)
    markov = sdb.make_plan("markov", bridge, times=times)
    for ours, theirs in zip(markov.rows, dbim.rows[1:], strict=True):
        assert vars(ours.weights) == pytest.approx(vars(theirs.weights), abs=1e-9)


@pytest.mark.parametrize(
    ("sampler", "nfe", "spent"), [("ddbm", 10, 8), ("ddbm", 118, 116), ("ddbm", 119, 119), ("dbmsolver", 5, 4)]
)
def test_calls_really_spent(sampler, nfe, spent):
    assert sdb.make_plan(sampler, sdb.VP(), nfe).nfe == spent


@pytest.mark.parametrize(
    ("sampler", "bridge", "options", "cause"),
    [
        ("sdb", sdb.VP(), {"nfe": 0}, "NFE must be a whole number from 1 to 10000"),
        ("sdb", sdb.VP(), {"nfe": 10**9}, "NFE must be"),
        ("sdb", sdb.VP(), {"eta": -0.1}, "eta must be a number from 0 to 1"),
        ("sdb", sdb.VP(), {"eta": float("nan")}, "eta must be"),
        ("sdb", sdb.VP(), {"order": 2}, "does not use order"),
        ("sdb", sdb.VP(), {"t_max": 1.0}, "start the grid below T"),
        ("sdb", sdb.VP(), {"times": [0.2, 0.5, 0]}, "fall strictly"),
        ("sdb", sdb.VP(), {"times": [0.5]}, "at least two"),
        ("sdb", sdb.VP(), {"times": [0.9, 0.5, 0.1, 0], "nfe": 2}, "need 3 calls"),
        ("dbim", sdb.VP(), {"order": 3, "eta": 0.5}, "only eta 0"),
        ("dbim", sdb.VP(), {"nfe": 1}, "at least 2"),
        ("ddbm", sdb.Trigonometric(), {"guidance": 0.5}, "pins a diffusion"),
        ("dbmsolver", sdb.Trigonometric(), {}, "pins a diffusion"),
        ("dbim", sdb.DDPM(), {}, "plain diffusion"),
        ("ddim", sdb.VP(), {}, "is a bridge"),
        ("euler", sdb.VP(), {}, "unknown sampler"),
    ],
)
def test_refusals_say_why(sampler, bridge, options, cause):
    with pytest.raises(sdb.InputError, match=cause):
        sdb.make_plan(sampler, bridge, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_reads_the_same_however_it_is_saved(encoding):
    plan = sdb.make_plan("dbim", sdb.VE(), 6, order=3)
    text = json.dumps(plan.to_dict(), indent="\t", sort_keys=True).replace("\n", "\r\n").replace("80.0", "80")
    Path("plan.json").write_bytes(f"\r\n{text}\r\n\r\n".encode(encoding))
    assert sdb.Plan.load("plan.json").fingerprint == plan.fingerprint


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 4}, "format 4"),
        ({"tints": [{"pixels": 0, "brightness": 1, "colour": 1}]}, "a tint is"),
        ({"tints": [{"pixels": 8, "color": 1}]}, "color"),
        ({"start": {"mean": 1}}, "no mean image"),
        ({"mean_image": [[[1], [1, 2]]]}, "a mean image is"),
        ({"rows": [{"time": 2.0, "estimate": 1}]}, "outside"),
        ({"rows": [{"time": 0.5, "previous_estimate": 1}]}, "before the first"),
        ({"rows": [{"time": 0.5, "estimat": 1}]}, "estimat"),
        ({"rows": [{"estimate": 1}]}, "lacks 'time'"),
    ],
)
def test_a_broken_plan_is_refused(change, cause):
    Path("plan.json").write_text(json.dumps(sdb.make_plan("sdb", sdb.VP()).to_dict() | change))
    with pytest.raises(sdb.InputError, match=cause):
        sdb.Plan.load("plan.json")


def test_format_1_still_opens():
    Path("plan.json").write_text(
        '{"format": 1, "sampler": "mine", "bridge": {"kind": "vp"}, "boot_noise": 0, "start": {"anchor": 1},'
        ' "rows": [{"time": 1, "estimate": 0.5, "anchor": 0.25, "noise": 2}, {"time": 0.5, "estimate": 1}]}'
    )
    plan = sdb.Plan.load("plan.json")
    assert (plan.bridge, plan.times, plan.rows[0].weights.noise) == (sdb.VP(), [1, 0.5], 2)
