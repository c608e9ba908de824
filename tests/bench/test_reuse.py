"""A sweep reuses finished work only where it would come out the same."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from tests.helpers import bag, run, save, sketch, write_pairs

QUICK = "sdb-bench sweep --size 8 --sampler dbim --nfe 2 --precision fp32"


def rows(folder):
    return bench.Results.load(folder).rows


def test_another_extractor_measures_afresh():
    model = ddbm_compat.load()
    sweep = bench.Sweep(model, sdb.Sketches(4), bench.make_grid(model, ["dbim"], [2]))
    plain = bench.load_extractor("random")

    class Doubled(type(plain)):
        identity = "doubled"

        def __call__(self, images):
            return 2 * super().__call__(images)

    first = sweep.run(bench.Scorer(plain), "run").rows[0]["score"]
    second = sweep.run(bench.Scorer(Doubled(plain.device)), "run").rows[0]["score"]
    assert second == pytest.approx(4 * first, rel=1e-4)


def test_another_value_range_measures_afresh():
    Path("targets").mkdir()
    for index in range(3):
        save(f"sources/{index}.png", sketch(index))
        np.save(f"targets/{index}.npy", bag(index).astype(np.float32))
    line = f"{QUICK} --size 16 --data sources --targets targets --value-range 0"
    run(f"{line} 255 --out run")
    narrow = rows("run")
    run(f"{line} 510 --out run")
    run(f"{line} 510 --out fresh")
    assert rows("run") == rows("fresh") != narrow


def test_an_outside_reference_is_not_taken_for_the_samples_own_targets():
    write_pairs("pairs", 4)
    for index in range(4):
        save(f"others/{index}.png", bag(index + 4))
    run(f"{QUICK} --data pairs --metrics kid --out own")
    run(f"{QUICK} --data pairs --metrics kid --reference others --out other")
    assert "kid_paired" in rows("own")[0]
    assert "kid_paired" not in rows("other")[0]


def test_large_chunks_score_every_image_once_and_are_reused():
    write_pairs("pairs", 800, 4)
    line = f"{QUICK} --size 4 --data pairs --metrics mse --out run"
    run(f"{line} --limit 768")
    assert f"made {2 * 32} calls" in run(line)
    run("sdb-sample --size 4 --sampler dbim --nfe 2 --precision fp32 --input pairs --out alone")
    scores = bench.score("alone", "pairs", bench.Scorer(bench.load_extractor("random"), ["mse"]))
    (row,) = rows("run")
    assert (row["score"], row["mse"]) == pytest.approx((scores["score"], scores["mse"]), rel=1e-4)


def test_an_array_with_damaged_contents_is_made_again():
    run(f"{QUICK} --limit 4 --out run")
    before = rows("run")
    for path in Path("run/cache").rglob("*.npy"):
        content = bytearray(path.read_bytes())
        content[200:600] = bytes(400)
        path.write_bytes(content)
    assert "Reused" not in run(f"{QUICK} --limit 4 --out run")
    assert rows("run") == before


def swept(model, out):
    sweep = bench.Sweep(model, sdb.Sketches(4), bench.make_grid(model, ["dbim"], [3]))
    return sweep.run(bench.Scorer(bench.load_extractor("random")), out, form=sdb.ImageFormat(size=(8, 8)))


class Scaled:
    """Passes for its base in everything but its answers, and only at one time."""

    def __init__(self, base, factor):
        self.base = base
        self.factor = factor

    def __getattr__(self, name):
        return getattr(self.base, name)

    def __call__(self, x, t, source):
        return (self.factor if 0.45 < t < 0.4999 else 1) * self.base(x, t, source)


def test_a_wrapped_model_gets_its_own_scores_and_reuses_only_its_own():
    base = ddbm_compat.load(precision="fp32")
    first = swept(base, "run")
    wrapped = swept(Scaled(base, 0.9), "run")
    assert wrapped.rows == swept(Scaled(base, 0.9), "fresh").rows != first.rows
    assert swept(Scaled(base, 0.8), "run").calls_made > 0
    assert swept(Scaled(base, 0.9), "run").calls_made == swept(base, "run").calls_made == 0


def test_a_module_trained_on_or_a_loaded_model_altered_reuses_nothing():
    layer = torch.nn.Conv2d(3, 3, 1)
    model = sdb.as_model(lambda x, t, source: layer(x), sdb.VP())
    swept(model, "run")
    assert swept(model, "run").calls_made == 0
    layer.bias.data += 0.001
    assert swept(model, "run").calls_made > 0

    loaded = ddbm_compat.load()
    before = swept(loaded, "run")
    loaded.scalings = sdb.Scalings(loaded.bridge, cov=0.1)
    assert swept(loaded, "run").rows != before.rows


def test_work_is_saved_within_a_chunk(monkeypatch):
    line = f"{QUICK} --limit 30 --batch-size 4 --nfe 2,3 --metrics mse"
    monkeypatch.setattr("sdb_benchmarks.sweeps.sampled.SAVE_EVERY", 0)
    calls, call = [], ddbm_compat.Model.__call__

    def copy_as_a_kill_would_leave_it(self, x, *others):
        calls.append(len(x))
        if len(calls) == 11:
            shutil.copytree("whole", "killed")
        return call(self, x, *others)

    monkeypatch.setattr(ddbm_compat.Model, "__call__", copy_as_a_kill_would_leave_it)
    run(f"{line} --out whole")
    made = sum(calls)
    assert "Reused finished work" in run(f"{line} --out killed")
    assert sum(calls) - made <= made - 8 * 4
    assert rows("killed") == rows("whole")
    assert len(list(Path("killed").rglob("*.npy"))) == len(list(Path("whole").rglob("*.npy")))
