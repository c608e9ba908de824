"""Anyone's model, sampler and samples in a sweep."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from tests.helpers import refuse, run, write_pairs

QUICK = "sdb-bench sweep --size 8 --precision fp32"
MINE = """
import sdb_sampler as sdb
from itertools import pairwise
from pathlib import Path

Path("ran").touch()

def factory():
    return sdb.as_model(lambda x, t, source: (0.5 * x).tanh(), sdb.VP(), size=8, name="mine")

def stepper(bridge, budget, *, gain=1.0, label="a"):
    times = budget.grid(budget.nfe - 1, 0.9, 0.01, then_zero=True)
    yield sdb.Row(bridge.T, sdb.boot(bridge, times[0], gain))
    yield from (sdb.Row(s, sdb.jump(bridge, s, t)) for s, t in pairwise(times))

def greedy(bridge, budget):
    return [sdb.Row(0.5, sdb.ESTIMATE)] * (budget.nfe + 1)

def nothing():
    pass
"""


@pytest.fixture(autouse=True)
def mine(in_scratch, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(MINE)


def frame(folder="run"):
    return bench.Results.load(folder).to_frame()


def test_a_model_runs_from_every_command():
    write_pairs("pairs", 16, 8)
    assert "Model: mine" in run("sdb-sample --model mine.py:factory --nfe 2")
    assert "runs/mine" in run("sdb-bench sweep --model mine.py:factory --data pairs --features random --nfe 2")
    assert "kept aside" in run("sdb-bench tune --model mine.py:factory --data pairs --features random --minutes 0.01")
    assert "Denoising error" in run("sdb-bench inspect --model mine.py:factory --data pairs")
    run("sdb-bench speed --model mine.py:factory --seconds 0.01")
    assert pd.read_csv("speed.csv").batch.tolist() == [1, 16]


def test_a_module_is_named_as_python_names_it():
    Path("mine.py").rename("own_models.py")
    assert "Model: mine" in run("sdb-sample --model own_models:factory --nfe 2")


def test_an_edited_model_reuses_nothing():
    line = "sdb-bench sweep --model mine.py:factory --limit 4 --features random --sampler dbim --nfe 2 --out run"
    run(line)
    before = frame()
    assert "made 0 calls" in run(line)
    Path("mine.py").write_text(MINE.replace("0.5 * x", "0.6 * x"))
    assert "Reused" not in run(line)
    assert frame().score[0] != before.score[0]


def test_no_file_can_make_code_run():
    plan = replace(sdb.make_plan("dbim", sdb.VP(), 2), sampler="mine.py:stepper")
    plan.save("plan.json")
    Path("settings.json").write_text('{"model": "mine.py:factory"}')
    run("sdb-sample --plan plan.json --limit 1")
    run(f"{QUICK} --limit 2 --sampler none --plan plan.json")
    assert "unknown setting" in refuse("sdb-sample --settings settings.json")
    assert "does not exist" in refuse("sdb-sample --ckpt mine.py:factory")
    assert not Path("ran").exists()


def test_a_sampler_has_its_own_options_and_row():
    run(f"{QUICK} --limit 3 --nfe 3,4 --sampler mine.py:stepper,mine.py:stepper:gain=0:label=7,dbim --out run")
    wide = pd.read_csv("run/table2.csv")
    assert wide.sampler.tolist() == ["stepper", "stepper", "dbim"]
    assert wide["NFE 4"][0] != wide["NFE 4"][1]
    assert bench.Results.load("run").rows[2]["options"] == {"gain": 0.0, "label": "7"}
    assert "stepper, gain 0.5" in run("sdb-sample --sampler mine.py:stepper:gain=0.5 --t-max 0.8 --nfe 3 --limit 1")
    assert sdb.Plan.load("samples/_report/plan.json").times[1] == 0.8


def test_functions_and_plans_make_a_grid():
    def once(bridge, budget, scale=1.0):
        return [sdb.Row(bridge.T, sdb.ESTIMATE * scale)]

    model = ddbm_compat.load()
    plans = [replace(model.make_plan("fast", nfe), sampler="mine") for nfe in (2, 3)]
    cells = bench.make_grid(model, [once, *plans], [5], scale=[0.5, 1])
    assert [repr(cell) for cell in cells] == [
        "<once scale=0.5, NFE 5>",
        "<once scale=1, NFE 5>",
        "<mine, NFE 2>",
        "<mine, NFE 3>",
    ]
    assert sdb.make_plan(plans[0], model.bridge) == plans[0]
    with pytest.raises(sdb.InputError, match="two different plans"):
        bench.make_grid(model, [plans[0], replace(model.make_plan("dbim", 2), sampler="mine")])


def test_plan_files_of_one_name_are_one_row():
    for nfe in (2, 3):
        replace(sdb.make_plan("fast", sdb.VP(), nfe), sampler="tuned").save(f"plan{nfe}.json")
    run(f"{QUICK} --limit 2 --sampler none --plan plan2.json --plan plan3.json --out run")
    assert pd.read_csv("run/table2.csv").sampler.tolist() == ["tuned"]
    assert "22 cells" in run(f"{QUICK} --plan plan2.json --dry-run")


def test_outside_samples_score_as_the_cell_that_made_them():
    write_pairs("pairs", 6, 8)
    run("sdb-sample --size 8 --precision fp32 --input pairs --sampler dbim --nfe 3 --npz --out made")
    Path("made/0_AB.png").rename("made/00_AB.png")
    np.savez("bare.npz", np.load("made/_report/samples.npz")["arr_0"])
    others = "--outside @gan=made --outside npz=made/_report/samples.npz:nfe=7 --outside bare=bare.npz:nfe=1"
    assert "NAME=FOLDER" in refuse(f"{QUICK} --data pairs --outside made")
    text = run(f"{QUICK} --data pairs --limit 4 --sampler dbim --nfe 3 --metrics mse {others} --out run")
    found = frame()
    assert found.sampler.tolist() == ["dbim", "@gan", "npz", "bare"]
    assert found.nfe.fillna(0).tolist() == [3, 0, 7, 1]
    assert found.score.tolist() == pytest.approx([found.score[0]] * 4, rel=1e-3)
    assert found.mse[:3].tolist() == pytest.approx([found.mse[0]] * 3, rel=1e-3)
    assert np.isnan(found.mse[3]) and "not matched by name" in text
    assert "NFE unknown" in text and "'@gan" in Path("run/results.csv").read_text()


def test_outside_samples_that_would_not_compare_are_refused():
    write_pairs("pairs", 4, 8)
    assert "one count" in refuse(f"{QUICK} --limit 6 --outside gan=pairs --out run")
    assert "side by side" in refuse(f"{QUICK} --data pairs --outside gan=pairs --out run")
    assert not Path("run").exists()


def test_runs_of_one_task_share_a_column_and_others_do_not():
    line = f"{QUICK} --limit 3 --nfe 2"
    run(f"{line} --sampler dbim --out a")
    run(f"{line} --sampler dbim,fast --metrics mse --out b")
    run(f"{line} --sampler dbim --limit 4 --out c")
    run("sdb-bench table a b --out ab")
    assert frame("ab").equals(frame("b"))
    run("sdb-bench table a c b --out abc")
    assert pd.read_csv("abc/table2.csv").columns[2:4].tolist() == ["demo (1) NFE 2", "demo (2) NFE 2"]


def test_results_display_as_their_table():
    text = run(f"{QUICK} --limit 2 --sampler dbim --nfe 2 --name '<b>' --out run")
    results = bench.Results.load("run")
    assert repr(results) in text
    assert "<table>" in results._repr_html_() and "<b>" not in results._repr_html_()
    assert results.to_frame().columns.tolist() == pd.read_csv("run/results.csv").columns.tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model mine.py", "FILE.py:NAME"),
        ("--model absent.py:factory", "does not exist"),
        ("--model absent:factory", "no module absent"),
        ("--model mine.py:absent", "defines no absent"),
        ("--model mine.py:nothing", "not a model"),
        ("--model mine.py:stepper", "must make the model"),
        ("--model mine.py:factory --ckpt demo", "drop one"),
        ("--sampler mine.py:greedy", "more than the NFE"),
        ("--sampler mine.py:factory", "a bridge and a budget"),
        ("--sampler mine.py:stepper:gian=1", "unknown option 'gian'"),
        ("--sampler mine.py:stepper:gain=high", "not a value of gain"),
    ],
)
def test_mistakes_get_one_line(arguments, cause):
    assert cause in refuse(f"sdb-sample {arguments}")
