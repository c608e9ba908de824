"""Fitting a plan by gradient, and the verdict on it."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from sdb_benchmarks.tuning import fitting
from sdb_benchmarks.tuning.fitting import fit
from sdb_benchmarks.tuning.loss import perceptual_loss
from sdb_benchmarks.tuning.student import Student
from sdb_benchmarks.tuning.teacher import Teacher, teacher_plan
from sdb_benchmarks.tuning.verdict import Verdict
from sdb_sampler.images.in_memory import InMemory
from sdb_sampler.noise import Noise
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Generator, decoded_for
from sdb_sampler.runtime.store import Store
from tests.helpers import bag, refuse, run, save, sketch, write_pairs

TUNE = "sdb-bench tune --size 8 --limit 16 --nfe 2 --precision fp32"


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    for module in ("fitting", "tune"):
        monkeypatch.setattr(f"sdb_benchmarks.tuning.{module}.STEPS", 6)


def gaussian_model(bridge, channels=3, through=lambda x: x, **options):
    """Exact where a target is half its source, plus an overall tone of deviation 0.3 and a grain of 0.05."""

    def denoise(x, t, source):
        alpha, beta, gamma = bridge.at(t)
        rest = through(x) - (0.5 * alpha + beta) * source
        tone = rest.mean((2, 3), keepdim=True)
        variances = (0.3**2 * rest[0, 0].numel(), 0.05**2)
        coarse, fine = (alpha * variance / max(alpha**2 * variance + gamma**2, 1e-30) for variance in variances)
        return 0.5 * source + coarse * tone + fine * (rest - tone)

    return sdb.as_model(denoise, bridge, channels=channels, **options)


def sources(channels=3):
    return torch.rand(16, channels, 8, 8, generator=torch.Generator().manual_seed(0)) - 0.5


@contextmanager
def teacher_of(model, count, channels=3):
    with decoded_for(model, InMemory(sources(channels), pixel_range=(-1, 1)), None) as data:
        yield Teacher(Generator(model, data), teacher_plan(model, count, (8, 8)), count, 0, Store(Path("store")), "key")


@pytest.mark.parametrize(
    ("bridge", "opens", "boot_noise"),
    [
        (sdb.VP(), False, 0),
        (sdb.VE(), True, 0),
        (sdb.Linear(), True, 0.5),
        (sdb.I2SB(), False, 0),
        (sdb.DDPM(), False, 0),
    ],
    ids=str,
)
def test_the_written_plan_does_what_was_fitted(bridge, opens, boot_noise):
    model = gaussian_model(bridge, boot_noise=boot_noise)
    with teacher_of(model, 5) as teacher:
        ((problem, lesson),) = parts = fitting._Objective(teacher, None).parts(range(8))
        keys = teacher.generator.data.keys[:8]
    student = Student(bridge, teacher.levels, parts, opens=opens)
    student.parameters.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    student.plan(float(boot_noise)).save("plan.json")
    plan = sdb.Plan.load("plan.json")
    noise = Noise(problem.source, keys, 0)
    ours = sdb.sample(plan, model, problem.source, noise=noise if opens else lambda _: lesson.noise)
    with torch.no_grad():
        torch.testing.assert_close(
            ours, student.sample(problem, lesson, student.parameters).clamp(-1, 1), atol=2e-3, rtol=0
        )
    assert plan.nfe == 5 + opens
    assert (plan.mean_image is None) == opens
    assert bool(plan.tints) == bool(lesson.noise.any())
    assert plan.to_dict()["format"] == (3 if plan.tints else 1 if opens else 2)


@pytest.mark.parametrize("through", [lambda x: x, lambda x: torch.from_numpy(x.numpy())], ids=["gradients", "numpy"])
@pytest.mark.parametrize("channels", [1, 5])
def test_the_fit_comes_nearer_its_teacher_than_fast_on_any_model(through, channels, monkeypatch):
    monkeypatch.setattr(fitting, "STEPS", 25)
    model = gaussian_model(sdb.VE(), channels, through)
    with teacher_of(model, 2, channels) as teacher:
        fitted = fit(teacher.generator, 2, Store(Path("store")), "key").plan
    noise = torch.randn(16, channels, 8, 8, generator=torch.Generator().manual_seed(1))
    wanted, ours, fast = (
        sdb.sample(plan, model, sources(channels), noise=lambda _: noise)
        for plan in (teacher.plan, fitted, model.make_plan("fast", 2))
    )
    assert perceptual_loss(ours, wanted) < 0.5 * perceptual_loss(fast, wanted)


def test_the_loss_counts_blur_and_greyness_above_a_pixel_error_of_their_size():
    wanted = sdb.ImageFormat().to_tensor(np.array([bag(index, (32, 32)) for index in range(8)]))
    blurred = F.avg_pool2d(F.pad(wanted, (1, 1, 1, 1), "replicate"), 3, 1)
    greyer = torch.lerp(wanted, wanted.mean(1, keepdim=True), 0.5)
    assert perceptual_loss(wanted, wanted) == 0
    for worse in (blurred, greyer):
        signs = torch.tensor([1.0, -1.0]).repeat(4)[:, None, None, None]
        shifted = wanted + signs * (worse - wanted).square().mean().sqrt()
        assert perceptual_loss(worse, wanted) > 3 * perceptual_loss(shifted, wanted)


def test_a_stopped_fit_resumes_to_the_same_plan_and_the_plan_runs(monkeypatch):
    monkeypatch.setattr("sdb_benchmarks.tuning.tune._better_of", lambda plan, _, judge: (plan, judge(plan)))
    steps, step = [], fitting._Progress.step

    def counted(self, gradient):
        steps.append(self.steps)
        if len(steps) == 6 + 4:
            raise KeyboardInterrupt
        step(self, gradient)

    monkeypatch.setattr(fitting._Progress, "step", counted)
    assert "6 steps; the fit is finished" in run(f"{TUNE} --out whole.json")
    with pytest.raises(AssertionError, match="Aborted"):
        run(f"{TUNE} --out plan.json")
    assert "On 8 images kept aside" in run(f"{TUNE} --out plan.json")
    assert steps[6:] == [0, 1, 2, 3, 3, 4, 5]
    assert sdb.Plan.load("plan.json") == sdb.Plan.load("whole.json")
    assert sdb.Plan.load("plan.json").nfe == 2

    run("sdb-bench sweep --size 12 --limit 4 --sampler dbim --nfe 2 --plan plan.json --out run")
    assert pd.read_csv("run/table2.csv").sampler.tolist() == ["dbim", "plan.json"]
    assert "the plan is for the bridge vp" in refuse("sdb-bench sweep --bridge ve --plan plan.json")
    assert "holds another plan" in refuse(f"{TUNE} --out plan.json --seed 1")


def test_a_fit_that_loses_to_fast_is_not_written(monkeypatch):
    blank = sdb.Plan("tuned", sdb.VP(), [sdb.Row(0.5, sdb.NOISE)] * 2)
    monkeypatch.setattr(Student, "plan", lambda *_: blank)
    assert "NOT won: the fitted plan scored" in run(TUNE)
    assert sdb.Plan.load("plan.json").rows == sdb.make_plan("fast", sdb.VP(), 2, side=8).rows


def test_sources_alone_and_a_spent_budget():
    for index in range(16):
        save(f"sources/{index}.png", sketch(index))
    text = run(f"{TUNE} --data sources --minutes 1e-9")
    assert "many-call run" in text and "0 steps; time ran out" in text and "NOT won" in text
    assert "6 steps" in run(f"{TUNE} --data sources")


def test_the_fit_never_sees_the_images_that_judge_it(monkeypatch):
    seen, read = [], Dataset.batch
    monkeypatch.setattr(Dataset, "batch", lambda self, indices: seen.append(self) or read(self, indices))
    run(TUNE)
    fitted, judged = seen[0].names, seen[-1].names
    assert len(fitted) == len(judged) == 8 and not set(fitted) & set(judged)


def test_latent_masked_and_unconditional_models_tune():
    scorer = bench.Scorer(bench.load_extractor("random"))
    latent = {
        "encode": partial(F.pixel_unshuffle, downscale_factor=2),
        "decode": partial(F.pixel_shuffle, upscale_factor=2),
    }
    masked = sdb.find_images(write_pairs("pairs", 16, 8), masks=save("mask.png", np.triu(np.ones((8, 8), np.uint8))))
    cases = [
        (gaussian_model(sdb.VP(), **latent), sources()),
        (gaussian_model(sdb.VP()), masked),
        (gaussian_model(sdb.DDPM(), size=8), sdb.Blanks(16)),
    ]
    for number, (model, images) in enumerate(cases):
        tuned = bench.tune(model, images, 3, scorer, f"{number}.json")
        assert tuned.finished and tuned.plan == sdb.Plan.load(f"{number}.json")
        assert tuned.verdict.tuned["score"] <= tuned.verdict.fast["score"]
        assert tuned.verdict.yardstick["afd"] > 0.1


@pytest.mark.parametrize(
    ("score", "afd", "outcome"),
    [(1, 10, "plan beat"), (3, 10, "as well or better"), (1, 8, "less diversity"), (1.9, 10, "could be chance")],
)
def test_the_verdict_says_when_tuning_has_not_won(score, afd, outcome):
    cells = [("tuned", 4, score, afd), ("fast", 4, 0, 9), ("markov", 4, 2, 9), ("dbim", 4, 5, 9), ("dbim", 20, 0, 10)]
    rows = [{"sampler": s, "options": {}, "nfe": n, "nfe_used": n, "score": v, "afd": a} for s, n, v, a in cells]
    for row in rows:
        row["shares"] = {"score": "0.05 -0.05 " * 4 if row["sampler"] == "tuned" else "0 " * 8}
    verdict = Verdict(bench.Results({"metric": "FD-random", "samples": 8}, rows))
    assert verdict.rival["sampler"] == "markov"
    assert outcome in str(verdict)


def test_fast_beats_the_published_samplers_on_the_demo():
    run("sdb-bench sweep --limit 48 --sampler fast,dbim,sdb,markov,dbmsolver --eta 0.3,1 --nfe 4 --out run")
    fast, *published = pd.read_csv("run/results.csv").score
    assert fast < min(published)


def test_a_bridge_of_ones_own_needs_data():
    for ckpt in ("e2h", ddbm_compat.load("demo").path):
        assert "with --data" in refuse(f"sdb-bench tune --ckpt {ckpt}")
