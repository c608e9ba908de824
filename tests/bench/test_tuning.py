import json
from pathlib import Path

import pandas as pd
import pytest

import sdb_benchmarks as bench
import sdb_sampler as sdb
from sdb_benchmarks.tuning import search
from sdb_benchmarks.tuning.space import Space
from sdb_benchmarks.tuning.trials import Trial, Trials
from sdb_benchmarks.tuning.verdict import Verdict
from sdb_sampler.pipeline.dataset import Dataset
from tests.helpers import refuse, run, save, sketch

TUNE = "sdb-bench tune --size 8 --limit 16 --nfe 2 --precision fp32"


def test_the_search_finds_the_best_recipe_that_keeps_its_diversity():
    def trial(recipe):  # Less noise always scores better, and always costs diversity.
        return Trial(recipe.boot_gain + (recipe.overshoot - 0.8) ** 2, 1.0, recipe.boot_gain)

    recipe, _, converged = search._search(Space(2), trial, Trial(0, 1, 0.9))
    assert converged
    assert recipe.boot_gain == pytest.approx(0.9 * search.LEAST_DIVERSITY, abs=0.01)
    assert recipe.overshoot == pytest.approx(0.8, abs=0.03)


def test_a_stopped_search_resumes_to_the_same_plan_and_the_plan_runs(monkeypatch):
    scored, call = [], Trials.__call__
    monkeypatch.setattr(Trials, "__call__", lambda self, plan: scored.append(plan) or call(self, plan))
    assert "the search converged" in run(f"{TUNE} --out whole.json")
    trials = len(scored)

    def stop_early(self, plan):
        if len(scored) == trials + 5:
            raise KeyboardInterrupt
        return scored.append(plan) or call(self, plan)

    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="Aborted"):
        patch.setattr(Trials, "__call__", stop_early)
        run(f"{TUNE} --out plan.json")
    assert "On 8 images kept aside" in run(f"{TUNE} --out plan.json")
    assert len(scored) == 2 * trials
    assert sdb.Plan.load("plan.json") == sdb.Plan.load("whole.json")
    assert sdb.Plan.load("plan.json").nfe == 2

    run("sdb-bench sweep --size 8 --limit 4 --sampler dbim --nfe 2 --plan plan.json --out run")
    assert pd.read_csv("run/table2.csv").sampler.tolist() == ["dbim", "plan.json"]
    assert "the plan is for the bridge vp" in refuse("sdb-bench sweep --bridge ve --plan plan.json")
    assert "holds another plan" in refuse(f"{TUNE} --out plan.json --seed 1")


def test_sources_alone_and_a_spent_budget(monkeypatch):
    for index in range(16):
        save(f"sources/{index}.png", sketch(index))
    searched, init = [], Trials.__init__
    monkeypatch.setattr(Trials, "__init__", lambda s, m, data, *a: searched.extend(data.keys) or init(s, m, data, *a))
    judged, judge = [], search.judge
    monkeypatch.setattr(search, "judge", lambda *a, **k: judged.append(a[3]) or judge(*a, **k))

    text = run(f"{TUNE} --data sources --minutes 1e-9")

    assert "many-call run" in text and "time ran out" in text
    assert "0 trials" in text and "NOT won" in text
    assert json.loads(Path("plan.json").read_text())["bridge"]["kind"] == "vp"
    with Dataset(judged[0], sdb.ImageFormat(size=(8, 8))) as aside:
        assert len(searched) == len(aside.keys) == 8 and not set(searched) & set(aside.keys)


@pytest.mark.parametrize(("score", "afd", "outcome"), [(1, 10, "plan beat"), (3, 10, "NOT won"), (1, 8, "NOT won")])
def test_the_verdict_says_when_tuning_has_not_won(score, afd, outcome):
    cells = [("tuned", 4, score, afd), ("fast", 4, 0, 9), ("markov", 4, 2, 9), ("dbim", 4, 5, 9), ("dbim", 20, 0, 10)]
    rows = [{"sampler": s, "options": {}, "nfe": n, "nfe_used": n, "score": v, "afd": a} for s, n, v, a in cells]
    verdict = Verdict(bench.Results({"metric": "FD-random", "samples": 8}, rows))
    assert verdict.rival["sampler"] == "markov"
    assert outcome in str(verdict)


def test_fast_beats_the_published_samplers_on_the_demo():
    run("sdb-bench sweep --limit 48 --sampler fast,dbim,sdb,markov,dbmsolver --eta 0.3,1 --nfe 4 --out run")
    fast, *published = pd.read_csv("run/results.csv").score
    assert fast < min(published)


def test_tuning_sees_the_diversity_that_noise_brings(monkeypatch):
    trials, call = [], Trials.__call__
    monkeypatch.setattr(Trials, "__call__", lambda self, plan: trials.append(call(self, plan)) or trials[-1])
    run(f"{TUNE} --minutes 1e-9")
    (yardstick,) = trials
    assert yardstick.afd > 0.1
    assert yardstick.pixel_afd > 10
