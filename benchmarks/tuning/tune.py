"""Fits a plan to one model, and judges it: what `sdb-bench tune` does."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sdb_sampler.denoisers import Model
from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection, Selection
from sdb_sampler.images.in_memory import Images, as_collection
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Generator, decoded_for, format_for
from sdb_sampler.pipeline.identity import Identity
from sdb_sampler.plan import Plan
from sdb_sampler.runtime.files import StrPath, unused, write_bytes
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.json_files import to_json
from sdb_sampler.runtime.locks import exclusive
from sdb_sampler.runtime.memory import needing_memory
from sdb_sampler.runtime.progress import Announce, silent
from sdb_sampler.runtime.store import Store
from sdb_sampler.sharing import Run
from sdb_sampler.values import whole
from sdb_sampler.wrapping import model_of

from ..metrics.scorer import Scorer
from ..reports.text import figure
from ..sweeps.grid import Cell
from ..sweeps.sweep import Sweep
from .examples import Imitated
from .fitting import STEPS, fit
from .teacher import teacher_plan
from .verdict import Verdict, rival_cells

_LEAST_IMAGES = 8
_MOST_NFE = 50
_AFD_SOURCES = 64


class Tuned(NamedTuple):
    """What `tune` wrote, and how it did."""

    plan: Plan
    verdict: Verdict
    steps: int  # Counting those of earlier runs that were resumed.
    finished: bool  # If not, the same call goes on.


def _identity(model: Model, data: Dataset, store: Store, *choices: object) -> str:
    """A hash of the model, the images and `choices`."""
    known = Identity(model, data)
    record = known.record if model.as_recorded else known.name(known.fixed_times, store)
    return digest([record, [summary.content for summary in data.summaries], *choices])


def _require_own(out: Path, identity: str) -> None:
    """Refuses to replace a plan that another command made."""
    if out.exists():
        tuning = Plan.load(out).options.get("tuning")
        ours = isinstance(tuning, dict) and tuning.get("identity") == identity
        require(ours, f"{out} holds another plan; choose another --out, or add --overwrite")


def _better_of(fitted: Plan | None, fast: Plan, judge: Callable[[Plan], Verdict]) -> tuple[Plan, Verdict]:
    """The fitted plan, unless `fast` scores better."""
    setback = "time ran out before the first step"
    if fitted:
        verdict = judge(fitted)
        if verdict.tuned["score"] <= verdict.fast["score"]:
            return fitted, verdict
        setback = f"the fitted plan scored {figure(verdict.tuned['score'])}"
    return fast, replace(judge(fast), setback=setback)


@needing_memory("tune on these images")
def tune(
    model: Model,
    images: Images,
    nfe: int,
    scorer: Scorer,
    out: StrPath,
    *,
    form: ImageFormat | None = None,
    minutes: float = 5,
    held_out: int | None = None,
    imitate: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    announce: Announce = silent,
) -> Tuned:
    """Fits a plan of `nfe` calls to a many-call run on some of `images`, for at most `minutes`, and writes it to `out`.

    The fit uses neither targets nor `scorer`. They judge it on the `held_out` other images, and if `fast` does better
    there, its plan is written instead. Without targets, or with `imitate`, a many-call run stands in for them. Work is
    kept in a folder beside `out`, and the same call goes on from it.
    """
    model = model_of(model)
    form = format_for(model, form)
    images = model.examples(as_collection(images, form.pixel_range))
    out = Path(out)
    folder = out.with_name(f"{out.stem}.tuning")
    nfe = whole(nfe, "the NFE")
    seed = whole(seed, "the seed")
    held_out = whole(held_out or len(images) // 2, "held_out")
    imitate = imitate or not images.has_targets
    require(2 <= nfe <= _MOST_NFE, f"tuning takes an NFE from 2 to {_MOST_NFE}, not {nfe}")
    require(0 < minutes < math.inf, f"the time budget must be positive, not {minutes:g} minutes")
    enough = min(held_out, len(images) - held_out) >= _LEAST_IMAGES
    require(enough, f"tuning needs {_LEAST_IMAGES} images to fit on and {_LEAST_IMAGES} to hold out")
    require(scorer.extractors, "tuning is judged on features; give --features")
    scorer.check(form.channels, len(images), has_pairs=True)
    rivals = rival_cells(model, nfe)
    order = np.random.RandomState(0).permutation(len(images)).tolist()

    with decoded_for(model, images, form, progress=progress) as data, exclusive(folder):
        data.require_alike("tuning")
        announce(f"Data: {data.description}")
        size = data.summaries[0].size
        store = Store(folder / "trials")
        identity = _identity(model, data, store, asdict(form), held_out, scorer.extractor.identity, imitate, seed, nfe)
        if not overwrite:
            _require_own(out, identity)
        store.take_over()

        with Dataset(Selection(data, order[held_out:]), form) as sources:
            options: dict[str, Any] = {"batch_size": batch_size, "progress": progress}
            fitted = fit(
                Generator(model, sources, batch_size), nfe, store, identity, seed=seed, seconds=60 * minutes, **options
            )
        aside: Collection = Selection(data, sorted(order[:held_out]))
        if imitate:
            with Dataset(aside, form) as sources:  # With other noise than the plans', which must not copy it to win.
                teacher = Run(teacher_plan(model, nfe, size), seed + 1)
                aside = Imitated(Generator(model, sources, batch_size), teacher, store, identity)

        def judge(plan: Plan) -> Verdict:
            cells = [Cell("tuned", {}, nfe, plan), *rivals]
            seeds = [seed + 2]  # Not the fit's: in plain diffusion the noise is all that tells two images apart.
            sweep = Sweep(model, aside, cells, seeds, _AFD_SOURCES, afd_samples=2)
            return Verdict(sweep.run(Scorer(scorer.extractor, ["afd"]), folder, form=form, **options), imitated=imitate)

        plan, verdict = _better_of(fitted.plan, rivals[0].plan.for_size(size), judge)
        notes = {"tuning": {"identity": identity, "steps": fitted.steps, "size": size}}
        plan = replace(plan, sampler="tuned", boot_noise=float(plan.boot_noise), options=notes)
        if out.exists() and out.read_bytes() != to_json(plan.to_dict()):
            write_bytes(unused(folder / "replaced.json"), out.read_bytes())
        plan.save(out)
    return Tuned(plan, verdict, fitted.steps, fitted.steps == STEPS)
