"""What a paper takes from a sweep: differences, restoration metrics, presets, tables and plots."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from sdb_benchmarks.reports.panels import Point, draw_panel, styles_for
from sdb_benchmarks.reports.text import with_margin
from tests.helpers import pixels_of, refuse, run, write_pairs

STORED = Path(__file__).parents[1] / "stored"


def test_cells_are_compared_in_pairs_and_marked():
    grid = "--sampler dbim,dbim:order=2,ddbm --nfe 2,5 --metrics afd --afd-samples 2"
    text = run(f"sdb-bench sweep --size 16 --limit 12 {grid} --out run")
    results = pd.read_csv("run/results.csv")
    assert ((results.score_low < results.score) & (results.score < results.score_high)).all()
    assert (results.reference_samples == 12).all()
    differences = pd.read_csv("run/differences.csv").query("column == 'score'")
    overall = differences.query("against == 'overall'")
    assert np.allclose(overall.difference, results.score - results.score.min(), atol=1e-3)
    assert overall.query("sampler == 'ddbm' and nfe == 5").different.all()
    twins = differences.query("against == 'same nfe' and nfe == 2 and sampler == 'dbim'")  # Two calls have no order.
    assert twins.difference_high.tolist() == [0, 0] and not twins.different.any()
    assert "> " in text and "~ " in text and "95% interval" in text
    latex = Path("run/table2.tex").read_text(encoding="ascii")
    assert all(part in latex for part in (r"\textbf", r"\underline", r"\label{tab:score}", r"\label{tab:metrics-1}"))
    plots = {path.name for path in Path("run").glob("score_vs_*")}
    assert plots == {f"score_vs_{axis}.{kind}" for axis in ("nfe", "afd") for kind in ("png", "pdf")}
    record = bench.Results.load("run").run
    assert record["command"].startswith("sdb-bench sweep --size 16")
    assert record["seconds_per_image"]["dbim, NFE 5"] > record["seconds_per_image"]["dbim, NFE 2"] > 0
    run(f"sdb-bench sweep --size 16 --limit 12 {grid} --out run")
    assert bench.Results.load("run").run == record


def ssim(a, b, span):
    def local(x):
        return gaussian_filter(x, 1.5, radius=5)[5:-5, 5:-5]

    c1, c2 = (0.01 * span) ** 2, (0.03 * span) ** 2
    mean_a, mean_b = local(a), local(b)
    spread = local(a * a) + local(b * b) - mean_a**2 - mean_b**2
    likeness = (2 * mean_a * mean_b + c1) * (2 * (local(a * b) - mean_a * mean_b) + c2)
    return (likeness / ((mean_a**2 + mean_b**2 + c1) * (spread + c2))).mean()


def test_restoration_metrics_are_on_the_datas_own_range_and_load_no_features(monkeypatch):
    monkeypatch.setattr("sdb_benchmarks.metrics.features.Inception.__init__", None)
    rng = np.random.default_rng(0)
    targets = gaussian_filter(rng.uniform(0, 4000, (3, 14, 18)), (0, 1, 1)).astype(np.uint16)
    sources = (targets + rng.normal(0, [[[20]], [[100]], [[300]]], targets.shape)).astype(np.uint16)
    for folder, images in (("low", sources), ("full", targets)):
        Path(folder).mkdir()
        for index, image in enumerate(images):
            tifffile.imwrite(f"{folder}/{index}.tif", image)
    Path("mine.py").write_text(
        "import sdb_sampler as sdb\nmodel = sdb.as_model(lambda x, t, source: source / 2, sdb.VP(), channels=1)"
    )
    metrics = "--value-range 0 4000 --headline psnr --metrics ssim,mae,mse"
    text = run(
        f"sdb-bench sweep --model mine.py:model --data low --targets full --sampler fast:nfe=1 {metrics} --out run"
    )
    errors = sources.astype(float) - targets
    expected = {
        "psnr": 10 * np.log10(4000**2 / np.square(errors).mean((1, 2))),
        "mae": np.abs(errors).mean((1, 2)),
        "mse": np.square(errors / 2000).mean((1, 2)),
        "ssim": [ssim(a.astype(float), b.astype(float), 4000) for a, b in zip(sources, targets, strict=True)],
    }
    run(f"sdb-bench score --samples low --reference full {metrics} --per-image alone.csv")
    row = pd.read_csv("run/results.csv").set_index("sampler").loc["source"]
    for each in (pd.read_csv("run/per_image.csv").query("sampler == 'source'"), pd.read_csv("alone.csv")):
        assert each.image.tolist() == [0, 1, 2]
        for name, values in expected.items():
            assert each[name].tolist() == pytest.approx(values, rel=1e-3)
            assert row[name] == pytest.approx(np.mean(values), rel=1e-3)
    assert (row.score, row.nfe, row.metric) == (row.psnr, 0, "PSNR")
    assert "PSNR: higher is better" in text and "FID" not in text
    assert (
        json.loads(run("sdb-bench score --samples full --reference full --value-range 0 4000 --headline psnr --json"))[
            "score"
        ]
        == 100
    )
    assert "11 pixels" in refuse("sdb-bench sweep --size 8 --limit 2 --metrics ssim")


def test_a_metric_of_ones_own_can_be_the_headline_and_a_changed_one_is_not_reused():
    model = ddbm_compat.load(precision="fp32")
    sweep = bench.Sweep(model, sdb.Sketches(3), bench.make_grid(model, ["fast"], [1, 2]))

    def scored(function):
        scorer = bench.Scorer(None, [bench.PairedMetric("closeness", function, higher_is_better=True), "mse"])
        return sweep.run(scorer, "run", form=sdb.ImageFormat(size=8))

    results = scored(lambda a, b: -(a - b).square().mean((1, 2, 3)))
    for row in results.rows:
        assert row["score"] == row["closeness"] == pytest.approx(-row["mse"] / 4, rel=1e-4)
    assert results.differences().query("column == 'score'").difference.max() == 0
    assert scored(lambda a, b: -(a - b).square().mean((1, 2, 3))).calls_made == 0
    assert scored(lambda a, b: (a - b).abs().mean((1, 2, 3))).rows[0]["score"] > 0
    with pytest.raises(sdb.InputError, match="a finite value for each image"):
        scored(lambda a, b: torch.ones(()))
    with pytest.raises(sdb.InputError, match="cannot name a metric"):
        bench.Scorer(None, [bench.PairedMetric("nfe", torch.dist)])


def test_the_preset_spends_each_samplers_own_calls_on_any_checkpoint():
    write_pairs("pairs", 2, 4)
    Path("mine.py").write_text("import sdb_sampler as sdb\nmodel = sdb.as_model(lambda x, t, s: s, sdb.VE())")
    line = "sdb-bench sweep --model mine.py:model --preset ddbm-vs-dbim --features random --out run"
    assert "Leaving out is, lpips, mse_ddbm" in run(f"{line} --data pairs --layout single --reference pairs")
    assert pd.read_csv("run/results.csv").nfe_used.tolist() == [119, 20, 100]
    cells = bench.make_grid(ddbm_compat.load(), ["ddbm:nfe=119", "dbim:nfe=20", "dbim:nfe=100", "markov"], [4])
    assert [(cell.sampler, cell.options, cell.plan.nfe) for cell in cells] == [
        ("ddbm", {}, 119),
        ("dbim", {}, 20),
        ("dbim", {}, 100),
        ("markov", {}, 4),
    ]


def test_old_results_open_with_ddbms_mse_under_its_own_name():
    shutil.copytree(STORED / "sweep", "old")
    stored = json.loads(Path("old/results.json").read_text())
    stored["about"]["metric"] = "FD-DINOv2"
    stored["rows"][0] |= {"mse": 0.25, "mse_std": 0.01}
    Path("old/results.json").write_text(json.dumps(stored))
    frame = bench.Results.load("old").to_frame()
    assert (frame.mse_ddbm[0], frame.mse_ddbm_std[0], frame.metric[0]) == (0.25, 0.01, "FD-DINOv2-S")
    assert "mse" not in frame
    assert "0.250 ± 0.010" in run("sdb-bench table old --out joined")


@pytest.mark.parametrize(("margin", "text"), [(0.263, "33.15 ± 0.26"), (4.1, "33.2 ± 4.1"), (120, "33 ± 120")])
def test_digits_follow_the_interval(margin, text):
    assert with_margin({"score": 33.151, "score_low": 33.151 - margin, "score_high": 33.151 + margin}, "score") == text


def test_a_collapse_is_written_at_the_edge_and_close_ticks_are_thinned():
    scores = {"ddbm": [3000, 900, 50], "dbim": [40, 35, 33], "sdb": [45, 38, 30]}
    points = [
        Point(name, name, x, y, 1, x) for name, ys in scores.items() for x, y in zip((5, 100, 101), ys, strict=True)
    ]
    axes = Figure().subplots()
    draw_panel(axes, points, styles_for(points), "nfe", higher_is_better=False)
    assert axes.get_ylim()[1] < 60
    assert [text.get_text() for text in axes.texts] == ["↑3000", "↑900"]
    assert axes.get_xticks().tolist() == [5, 100]
    assert styles_for(points[3:])["sdb"]["color"] == styles_for(points)["sdb"]["color"]


def test_the_mean_and_the_deviation_of_samples():
    line = "sdb-sample --size 8 --limit 2 --nfe 3 --out out"
    assert "--samples" in refuse(f"{line} --maps")
    run(f"{line} --samples 3 --maps")
    samples = np.array([pixels_of(f"out/sample_{number}/sketch_0001.png") for number in (1, 2, 3)], float)
    assert np.array_equal(pixels_of("out/_report/mean/sketch_0001.png"), samples.mean(0).round())
    assert np.allclose(tifffile.imread("out/_report/deviation/sketch_0001.tif"), samples.std(0, ddof=1), atol=1e-4)
    run(f"{line} --samples 3 --seed 1 --overwrite")
    assert not Path("out/_report/mean").exists()


def test_tables_are_joined_without_importing_pytorch():
    code = "import sys, sdb_benchmarks.reports.writing; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
