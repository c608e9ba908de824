"""`sdb-bench inspect`, `prepare-diode` and `speed`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.official import DEMO, OFFICIAL
from ddbm_compat.settings import Settings
from sdb_benchmarks.inspection.ranking import Candidate, Ranking
from sdb_benchmarks.speed.networks import operations
from tests.helpers import bag, pixels_of, refuse, run, save, write_pairs
from tests.recipes import weights_of


def test_inspect_finds_the_settings_of_a_nameless_file():
    shutil.copy(DEMO, "weights.pt")
    assert "bridge: open" in run("sdb-bench inspect --ckpt weights.pt")
    line = f"sdb-bench inspect --ckpt weights.pt --data {write_pairs('pairs', 3, 32)} --write"
    run(line)
    written = json.loads(Path("weights.sdb.json").read_text())
    assert (written["bridge"], written["cov"], written["pixel_range"]) == ("vp", 0, [-1, 1])
    assert ddbm_compat.load("weights.pt").scalings == ddbm_compat.load().scalings
    assert "exists already" in refuse(line)


def test_a_thin_margin_is_not_called():
    orders = [{"bridge": "vp", "attention_order": order} for order in ("heads-first", "qkv-first")]
    candidates = [Candidate(orders[0], 1.0), Candidate(orders[1], 1.02), Candidate(orders[0] | {"bridge": "ve"}, 5)]
    ranking = Ranking(candidates, Settings({}, {}))
    assert ranking.margins == {"bridge": 5, "attention_order": 1.02}
    with pytest.raises(sdb.InputError, match="too thin to call attention_order"):
        ranking.conclusion()
    assert Ranking(candidates, ddbm_compat.load().settings).conclusion() == orders[1]


def test_raw_diode_becomes_ddbms_folder():
    normals = np.zeros((768, 1024, 3), np.float32)
    normals[:384, :512], normals[:384, 512:] = (0, 0, -1), (0.6, 0.8, 0)
    for name in ("outdoor/scan/1_outdoor_0", "indoors/scan/2_indoors_0"):
        save(f"raw/{name}.png", bag(size=(1024, 768)))
        np.save(f"raw/{name}_normal.npy", normals)
    save("raw/outdoor/scan/3_outdoor_0.png", bag())  # Some scenes have no normals.
    for _ in range(2):
        assert "1 scenes" in run("sdb-bench prepare-diode --raw raw --out out")
    picture = pixels_of("out/1_outdoor_0_normal.png")
    assert picture[[127, 127, 128], [127, 128, 0]].tolist() == [[127, 127, 0], [204, 229, 127], [0, 0, 0]]
    assert sdb.find_images("out").read(0, sdb.ImageFormat()).target.shape == (256, 256, 3)


@pytest.mark.parametrize(("name", "gflop"), [("e2h", 219.4), ("diode", 2239.7)])
def test_operation_counts(name, gflop):
    assert operations(OFFICIAL[name].architecture, OFFICIAL[name].size) / 1e9 == pytest.approx(gflop, rel=2e-3)


def test_speed_writes_a_checked_table():
    run("sdb-bench speed --layouts demo --variants dbim --batches 1,2 --seconds 0.01 --device cpu")
    rows = pd.read_csv("speed.csv")
    assert rows[["variant", "batch"]].to_numpy().tolist() == [["dbim", 1], ["dbim", 2], ["fp32", 1], ["fp32", 2]]
    assert rows.best.sum() == 2 and rows.error.max() < 1e-4
    assert rows.vs_dbim.tolist() == pytest.approx((rows.calls_per_s / np.tile(rows.calls_per_s[:2], 2)).tolist())


def test_inspect_keeps_what_it_was_given_and_varies_the_head_width():
    shutil.copy(DEMO, "weights.pt")
    Path("given.json").write_text('{"bridge": "vp", "source": "outlines", "t_min": 0.001}')
    options = "--settings given.json --set size=32 --set sigma_data=0.5"
    assert "head_width=32" in run(
        f"sdb-bench inspect --ckpt weights.pt --data {write_pairs('pairs', 2, 32)} {options} --write"
    )
    written = json.loads(Path("weights.sdb.json").read_text())
    assert {
        "source": "outlines",
        "t_min": 0.001,
        "size": 32,
        "sigma_data": 0.5,
        "head_width": 64,
    }.items() <= written.items()


def test_inspect_names_no_recipe_whose_constants_are_wrong(monkeypatch):
    shutil.copy(DEMO, "weights.pt")
    monkeypatch.setattr(
        "sdb_benchmarks.inspection.recipes._TRAINING", [{"bridge": "vp", "beta_d": 4.0, "scalings": "ddbm"}]
    )
    message = refuse(f"sdb-bench inspect --ckpt weights.pt --data {write_pairs('pairs', 2, 32)} --write")
    assert "nothing fits" in message
    assert float(re.search(r"beta_d ([0-9.]+)", message)[1]) == pytest.approx(2, abs=0.5)
    assert not Path("weights.sdb.json").exists()


def test_inspect_says_that_nothing_fits_an_untrained_network():
    torch.save(weights_of("tiny"), "weights.pt")
    assert "nothing fits" in refuse(f"sdb-bench inspect --ckpt weights.pt --data {write_pairs('pairs', 2, 8)}")
