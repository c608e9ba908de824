"""The Python API refuses what the commands refuse, and takes what NumPy gives."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from sdb_benchmarks.cli import main as bench_main
from sdb_sampler.samplers.registry import samplers_for
from tests.helpers import identity, refuse, run, save, write_pairs

SOURCE = 2 * torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0)) - 1
PLAN = sdb.make_plan("sdb", sdb.VP(), 3)
MODEL = sdb.as_model(lambda x, t, source: torch.tanh(x), sdb.VP())


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (127.5 * (SOURCE + 1), {}, "far outside"),
        (2.5 * SOURCE, {}, "far outside"),
        (SOURCE / 0, {}, "not finite"),
        (SOURCE.numpy(), {}, "must be a tensor"),
        (SOURCE, {"mask": 255 * torch.ones(1, 1, 8, 8)}, "0/255"),
        (SOURCE, {"mask": torch.ones(3, 8, 8)}, "does not fit"),
        (SOURCE, {"mask": torch.ones(8)}, "does not fit"),
        (SOURCE, {"mask": torch.ones(2, 1, 8, 8)}, "does not fit"),
        (SOURCE, {"labels": torch.tensor([1, 2])}, "one label for each"),
        (SOURCE, {"seed": 1.5}, "whole number"),
    ],
)
def test_bad_tensors(source, options, cause):
    with pytest.raises(sdb.InputError, match=cause):
        sdb.sample(PLAN, MODEL, source, **options)


def test_a_source_with_noise_in_a_hole_is_in_range():
    holed = SOURCE.clone()
    holed[..., 2:6, 2:6] = torch.randn(3, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    assert sdb.sample(PLAN, MODEL, holed).abs().max() <= 1


@pytest.mark.parametrize("form", [sdb.ImageFormat(1), sdb.ImageFormat(pixel_range=(0, 1))])
def test_a_form_at_odds_with_the_model(form):
    model = ddbm_compat.load()
    with pytest.raises(sdb.InputError, match="but the model has"):
        sdb.sample_to_folder(PLAN, model, sdb.Sketches(2), "out", form=form)
    sweep = bench.Sweep(model, sdb.Sketches(2), bench.make_grid(model))
    with pytest.raises(sdb.InputError, match="but the model has"):
        sweep.run(bench.Scorer(bench.load_extractor("random")), "out", form=form)


def test_numpy_seeds_keys_and_grids():
    plan = sdb.make_plan("sdb", sdb.VP(beta_d=np.float32(2)), np.int64(3), times=np.linspace(0.9, 0, 4))
    expected = sdb.sample(plan, MODEL, SOURCE, seed=5, keys=[0, 1, 2])
    assert torch.equal(sdb.sample(plan, MODEL, SOURCE, seed=np.int64(5), keys=np.arange(3)), expected)
    sdb.sample_to_folder(plan, MODEL, sdb.Sketches(np.int64(2)), "out", seed=np.uint8(5), samples=np.int32(2))
    assert json.loads(Path("out/_report/settings.json").read_text())["seed"] == 5
    cells = bench.make_grid(MODEL, ["sdb"], np.array([3, 4]), eta=np.linspace(0, 1, 2, dtype=np.float32))
    bench.Sweep(MODEL, sdb.Sketches(2), cells, np.arange(2)).run(bench.Scorer(bench.load_extractor("random")), "run")
    assert bench.Results.load("run").to_frame()[["eta", "nfe"]].to_numpy().tolist() == [[0, 3], [0, 4], [1, 3], [1, 4]]


@pytest.mark.parametrize("bridge", [sdb.VP(), sdb.VE(), sdb.I2SB(), sdb.DDPM()], ids=str)
def test_kept_pixels_come_back_exactly_under_every_sampler(bridge):
    mask = torch.zeros(8, 8, dtype=torch.bool)
    mask[:, 4:] = True
    for sampler in samplers_for(bridge):
        out = sdb.sample(sdb.make_plan(sampler, bridge, 5), lambda x, t, source: torch.tanh(x), SOURCE, mask=mask)
        assert torch.equal(out[..., :4], SOURCE[..., :4]), sampler
        assert not torch.equal(out[..., 4:], SOURCE[..., 4:]), sampler


def test_kept_pixels_of_a_deep_file_come_back_exactly():
    pixels = np.random.default_rng(0).uniform(-1000, 3000, (8, 8))
    np.save("a.npy", pixels)
    images = sdb.find_images("a.npy", masks=save("mask.png", np.triu(np.ones((8, 8), np.uint8))))
    form = sdb.ImageFormat(1, value_range=(-1000, 3000))
    (file,) = sdb.sample_to_folder(PLAN, identity, images, "out", form=form)
    assert np.array_equal(np.tril(np.load(file), -1), np.tril(pixels, -1))


def test_samples_that_would_be_identical_are_refused():
    assert "identical" in refuse("sdb-sample --eta 0 --samples 3")
    assert not Path("samples").exists()


def test_json_of_absurd_depth_or_size():
    Path("deep.json").write_text("[" * 200_000)
    assert "nested too deeply" in refuse("sdb-sample --plan deep.json")
    Path("huge.json").write_text('{"cov": 1' + "0" * 400 + "}")
    assert "must be a number" in refuse("sdb-sample --settings huge.json")


@pytest.mark.parametrize(
    ("place", "line"),
    [
        ("torch.load", "sdb-sample"),
        ("ddbm_compat.adm.UNet", "sdb-sample"),
        ("ddbm_compat.model._mirror_pad", "sdb-sample"),
        ("torch.std_mean", "sdb-bench score --samples pairs --reference pairs --features random --layout single"),
    ],
)
def test_running_out_of_memory_is_one_line(place, line, monkeypatch):
    write_pairs("pairs", 2)
    monkeypatch.setattr(place, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    assert "memory" in refuse(line)


@pytest.mark.parametrize("line", ["sdb-sample", *(f"sdb-bench {name}" for name in ("", *bench_main.commands))])
def test_help_prints_on_any_terminal(line):
    assert run(f"{line} --help").isascii()
