"""The samplers against the recorded outputs of their authors' programs."""

import json
import math
from pathlib import Path

import pytest
import torch

import sdb_sampler as sdb

RECORD = json.loads((Path(__file__).parents[1] / "reference" / "samplers.json").read_text())


def exact(values):
    return torch.tensor(values, dtype=torch.float64)


def plan_of(case, drop=(), **more):
    bridge = sdb.make_bridge(**{k: v for k, v in case["bridge"].items() if k != "intervals"})
    options = {k: v for k, v in case["options"].items() if k not in ("steps", *drop)}
    return sdb.make_plan(case["sampler"], bridge, case["nfe"], **options, **more)


def test_all_runs_are_present():
    assert len(RECORD["cases"]) == 48


@pytest.mark.parametrize("case", RECORD["cases"], ids=lambda c: f"{c['sampler']}-{c['bridge']['kind']}-{c['nfe']}")
def test_run_matches_the_authors(case):
    plan = plan_of(case)

    def denoiser(x, t, source):
        return 1.2 * torch.tanh(0.9 * x / (1 + t) - 0.8 * source.flip(-1) + 0.3 * math.sin(3 * t / plan.bridge.T))

    source, noise = exact([RECORD["source"]]), exact(RECORD["noise"])
    frames = list(sdb.trajectory(plan, denoiser, source, noise=lambda k: noise[k : k + 1], clamp=(-1, 1)))

    assert plan.nfe == len(frames) == case["nfe"]
    assert plan.times == pytest.approx(case["times"], abs=1e-7, rel=0)
    torch.testing.assert_close(frames[-1].result[0], exact(case["output"]), atol=1e-7, rtol=0)
    if case["states"]:  # States reach 1e6 and are recorded to 12 digits.
        torch.testing.assert_close(torch.cat([f.state for f in frames]), exact(case["states"]), atol=1e-7, rtol=1e-9)


@pytest.mark.parametrize("case", [c for c in RECORD["cases"] if c["options"].get("rho") != 0.8])
def test_default_grid_is_the_authors(case):
    assert plan_of(case, drop=("rho", "t_min", "t_max"), grid="authors").times == pytest.approx(
        case["times"], abs=1e-7, rel=0
    )
