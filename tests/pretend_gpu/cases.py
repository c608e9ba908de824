"""The commands' CUDA branches. `test_cuda.py` runs these in a process that has the pretend device."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pretend_cuda
import pretend_tensors
import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.seeded import seeded_weights
from tests.helpers import pixels_of, run, write_pairs
from tests.recipes import error

MODEL = "--ckpt tiny_vp.pt --set head_width=32 --size 8"
SAMPLE = f"sdb-sample {MODEL} --input pairs --nfe 3"


@pytest.fixture(autouse=True)
def tiny_model(in_scratch, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    torch.save(seeded_weights(Architecture(32, (32,), 1, ())), "tiny_vp.pt")
    write_pairs("pairs", 4, 8)
    pretend_cuda.replays.clear()


def pictures(folder):
    return np.stack([pixels_of(path) for path in sorted(Path(folder).glob("*.png"))]).astype(int)


def forbid_trials(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: pytest.fail("a second trial was started"))


def test_the_fused_path_is_checked_once_and_then_is_the_default(monkeypatch, caplog):
    run(f"{SAMPLE} --out plain --no-fused")
    assert not pretend_cuda.replays
    assert not Path("cache").exists()
    run(f"{SAMPLE} --out first")
    assert len(pretend_cuda.replays) == 3
    forbid_trials(monkeypatch)
    run(f"{SAMPLE} --out smaller --batch-size 2")
    assert len(pretend_cuda.replays) == 9
    (message,) = caplog.messages
    assert "Checking the fused kernels" in message
    run(f"{SAMPLE} --out cpu --device cpu --precision fp32")
    for folder in ("plain", "first", "smaller"):
        assert np.abs(pictures(folder) - pictures("cpu")).max() <= 2
    assert json.loads(Path("first/_report/settings.json").read_text())["model"]["device"] == "cuda"


@pytest.mark.parametrize(("kernels", "reason"), [("wrong", "differs by 0.02"), ("crash", "died of signal 6")])
def test_a_failed_check_is_told_once_remembered_and_survived(kernels, reason, monkeypatch, caplog):
    monkeypatch.setenv("PRETEND_KERNELS", kernels)
    run(f"{SAMPLE} --out first")
    _, message = caplog.messages
    assert reason in message
    forbid_trials(monkeypatch)
    run(f"{SAMPLE} --out second")
    assert "to check again" in caplog.messages[2]
    run(f"{SAMPLE} --out plain --no-fused")
    assert not pretend_cuda.replays
    assert np.array_equal(pictures("first"), pictures("plain"))


def test_graphs_are_freed_when_the_batch_halves(monkeypatch):
    model = ddbm_compat.load("tiny_vp.pt", head_width=32, fused=True)
    source = torch.zeros(4, 3, 8, 8, device="cuda")
    model(source[:1], 0.5, source[:1])
    monkeypatch.setitem(pretend_tensors.limits, "bytes", 30_000)
    assert len(sdb.translate(model, source.cpu(), nfe=2)) == 4
    assert [shapes[0][0] for shapes in model.network._forward._captures] == [2]


def test_a_batch_is_split_before_a_tensor_outgrows_its_index(monkeypatch):
    model = ddbm_compat.load("tiny_vp.pt", head_width=32, fused=True)
    x = torch.randn(5, 3, 8, 8, generator=torch.Generator().manual_seed(0)).cuda()
    whole = model(x, 0.5, x).cpu()
    monkeypatch.setattr("ddbm_compat.adm._MOST_ELEMENTS", 3 * 96 * 64)
    assert error(model(x, 0.5, x).cpu(), whole) < 1e-3
    assert len(pretend_cuda.replays) == 1 + 3


def test_a_sweep_and_a_score_agree_with_the_cpu():
    sweep = f"sdb-bench sweep {MODEL} --data pairs --features random --sampler dbim --nfe 3 --metrics mse,kid,afd"
    run(f"{sweep} --afd-samples 2 --out gpu --no-fused --save-samples")
    run(f"{sweep} --afd-samples 2 --out cpu --device cpu --precision fp32")
    gpu, cpu = (pd.read_csv(f"{folder}/results.csv")[["score", "mse", "afd"]] for folder in ("gpu", "cpu"))
    assert np.allclose(gpu, cpu, rtol=0.01)
    (samples,) = Path("gpu/samples").iterdir()
    scores = run(f"sdb-bench score --samples {samples} --reference pairs --features random --metrics mse --json")
    assert json.loads(scores)["score"] == pytest.approx(gpu["score"][0], rel=1e-4)


def test_tune_runs(monkeypatch):
    """By differences, because autograd's engine asks the real driver about every CUDA tensor."""
    monkeypatch.setattr("sdb_benchmarks.tuning.fitting.STEPS", 2)
    monkeypatch.setattr("sdb_benchmarks.tuning.verdict.PUBLISHED", ("dbim",))
    monkeypatch.setattr("sdb_benchmarks.tuning.fitting._gradient_bytes", lambda *args: None)
    write_pairs("more", 16, 8)
    assert "2 steps" in run(f"sdb-bench tune {MODEL} --data more --nfe 2 --features random --no-fused")


def test_inspect_ranks_settings_without_a_trial(monkeypatch):
    forbid_trials(monkeypatch)
    fixed = "--bridge vp --set beta_d=2 --set beta_min=0.1 --set sigma_data=0.5 --set boot_noise=0 --set cov=0"
    assert "scalings: ddbm" in run(f"sdb-bench inspect --data {write_pairs('bags', 1, 32)} --device cuda {fixed}")


def test_speed_records_a_variant_that_fails_and_goes_on(monkeypatch):
    monkeypatch.setenv("PRETEND_KERNELS", "crash")
    monkeypatch.setattr("sdb_benchmarks.speed.benchmark.matrix_rate", lambda *args: 1e12)  # Minutes, on a CPU.
    run("sdb-bench speed --layouts demo --variants fused --batches 1 --seconds 0.01 --images 0")
    rows = pd.read_csv("speed.csv").set_index("variant")
    assert rows.loc["fp32", "calls_per_s"] > 0
    assert "died" in rows.loc["fused", "failure"]
