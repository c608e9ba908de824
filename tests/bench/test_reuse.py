"""A sweep reuses finished work only where it would come out the same."""

from pathlib import Path

import numpy as np
import pytest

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
