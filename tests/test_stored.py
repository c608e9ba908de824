"""What earlier releases wrote still opens whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sdb_benchmarks as bench
import sdb_sampler as sdb
from tests.helpers import pixels_of, refuse, run

STORED = Path(__file__).parent / "stored"
COMMON = "--size 8 --precision fp32 --device cpu"


@pytest.fixture(autouse=True)
def copied(in_scratch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def test_a_sweep_loads_joins_and_resumes_without_sampling():
    before = bench.Results.load("sweep")
    assert f"{before.rows[0]['score']:.2f}" in run("sdb-bench table sweep --out joined")
    assert "made 0 calls" in run(f"sdb-bench sweep --data pairs {COMMON} --sampler dbim --nfe 2 --out sweep")
    after = bench.Results.load("sweep")
    assert after.about.items() >= before.about.items()
    assert after.rows[0]["score"] == pytest.approx(before.rows[0]["score"], rel=1e-4)


def test_a_plan_gives_the_pictures_that_it_gave():
    run(f"sdb-sample --input pairs {COMMON} --plan sampled/_report/plan.json --out again")
    for path in Path("sampled").glob("*.png"):
        assert np.abs(pixels_of(path).astype(int) - pixels_of(Path("again", path.name))).max() <= 1


def test_unlisted_samples_are_neither_removed_nor_left_among_new_ones():
    line = f"sdb-sample --input pairs {COMMON} --nfe 2 --out sampled --overwrite"
    assert "2_AB.png" in refuse(f"{line} --limit 2")
    assert Path("sampled/2_AB.png").read_bytes() == (STORED / "sampled/2_AB.png").read_bytes()
    assert "Wrote 3 samples" in run(line)


def test_old_output_is_not_read_as_input():
    assert sdb.find_images(".").names == [f"pairs/{index}_AB" for index in range(3)]


def test_a_tuned_plan_of_format_2_gives_the_picture_that_it_gave():
    run("sdb-sample --ckpt flowers --limit 1 --precision fp32 --device cpu --plan tuned/_report/plan.json --out again")
    before, after = (pixels_of(f"{folder}/01_sunflower.png").astype(int) for folder in ("tuned", "again"))
    assert np.abs(before - after).max() <= 1
    assert sdb.Plan.load("again/_report/plan.json").to_dict()["format"] == 2
