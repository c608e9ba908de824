"""BBDM's files, against the recorded outputs of its program."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.unet.architecture import Architecture
from tests.helpers import refuse, run, write_pairs
from tests.recipes import REFERENCE, error, seeded, uniform
from training.train import read_pairs, train

RECORD = json.loads((REFERENCE / "bbdm.json").read_text())
OUTPUTS = np.load(REFERENCE / "bbdm.npz")


def image(key):
    return torch.from_numpy(uniform(key, (1, 3, 8, 8))).float()


def bbdm_file(name="grad", weights=None, **extra):
    """As its trainer saves it. Only the average holds the right weights."""
    weights = weights or seeded(RECORD["networks"][RECORD["cases"][name]["network"]])
    average = {f"denoise_fn.{key}": value for key, value in weights.items()}
    buffers = dict.fromkeys(RECORD["buffers"], torch.zeros(1))
    buffers |= {key: torch.from_numpy(OUTPUTS[f"{name}/{key}"]) for key in ("m_t", "variance_t")}
    model = buffers | {key: value / 2 for key, value in average.items()} | extra
    torch.save({"step": 1, "epoch": 1, "model": model, "ema": average}, "last_model.pth")
    return "last_model.pth"


@pytest.mark.parametrize("name", RECORD["cases"])
def test_estimates_and_a_whole_run_match(name):
    case = RECORD["cases"][name]
    model = ddbm_compat.load(bbdm_file(name), precision="fp32", objective=case["objective"])
    for step, expected in zip(case["steps"], OUTPUTS[f"{name}/estimates"], strict=True):
        assert error(model(image("x"), model.bridge.step_times[step], image("source"))[0], expected) < 1e-4
    plan = model.make_plan("markov", case["calls"])
    sample = sdb.sample(plan, model, image("source"), noise=lambda call: image(f"noise {call}"))
    assert error(sample, OUTPUTS[f"{name}/sample"]) < 1e-4


@pytest.mark.parametrize("calls", RECORD["grids"])
def test_markov_takes_its_steps(calls):
    bridge = sdb.BBDM()
    assert [bridge.step(time) for time in sdb.make_plan("markov", bridge, int(calls)).times] == RECORD["grids"][calls]


def test_what_cannot_be_loaded_says_why():
    assert "--set objective=grad" in refuse(f"sdb-sample --ckpt {bbdm_file()}")
    assert "as_model" in refuse(f"sdb-sample --ckpt {bbdm_file(**{'vqgan.encoder.weight': torch.ones(1)})}")
    assert "neither of BBDM's schedules" in refuse(f"sdb-sample --ckpt {bbdm_file(m_t=torch.rand(1000).sort()[0])}")
    assert "BBDM's models only" in refuse("sdb-sample --set objective=grad")


def test_inspect_finds_the_objective_and_then_every_command_runs(monkeypatch):
    monkeypatch.setattr("sdb_benchmarks.tuning.fitting.STEPS", 2)
    torch.manual_seed(0)
    pairs = write_pairs("pairs", 16, 8)
    scalings = sdb.Scalings(sdb.BBDM(), "bbdm")
    weights = train(scalings, Architecture(32, (64,), 1, ()), read_pairs(pairs, 8, None), 80, 8, compiled=False)
    model = f"--ckpt {bbdm_file(weights=weights)} --data pairs"
    run(f"sdb-bench inspect {model} --set head_width=64 --set pixel_range=-1,1 --write")
    assert json.loads(Path("last_model.sdb.json").read_text())["objective"] == "grad"
    run(f"sdb-bench sweep {model} --features random --sampler ddbm,dbim,sdb,markov,dbmsolver,fast --eta 0.3 --nfe 4")
    assert "2 steps" in run(f"sdb-bench tune {model} --features random --nfe 2")
