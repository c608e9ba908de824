"""Finds a plan for one checkpoint: what `sdb-bench tune` does. The network's weights are never touched."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize

from ddbm_compat import Model
from sdb_sampler import Plan
from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.images.prepared import Prepared
from sdb_sampler.runtime.devices import Batcher
from sdb_sampler.runtime.files import digest, exclusive
from sdb_sampler.runtime.progress import bar
from sdb_sampler.runtime.team import Team
from sdb_sampler.samplers.fast import Recipe

from ..metrics.scorer import Scorer
from ..sweeps.store import Store
from .examples import Imitated, Subset
from .space import Space
from .trials import Trial, Trials
from .verdict import YARDSTICK_CALLS, Verdict, judge

LEAST_DIVERSITY = 0.95  # Of DBIM's AFD at 20 calls, on the search images; the promise on others is 0.9.
_LEAST_IMAGES, _MOST_NFE = 8, 50


class Tuned(NamedTuple):
    plan: Plan
    verdict: Verdict
    trials: int  # Counting those of earlier runs that were resumed.
    converged: bool  # If not, more time may find a better plan.


class _OutOfTime(Exception):
    pass


def _search(space: Space, trial: Callable[[Recipe], Trial], yardstick: Trial) -> tuple[Recipe, int, bool]:
    """COBYQA is deterministic, so a resumed search retraces its steps through the stored trials."""
    tried: dict[Recipe, Trial] = {}

    def diversity(each: Trial) -> np.ndarray:
        return (np.array(each[1:]) + 1e-9) / (np.array(yardstick[1:]) + 1e-9)

    def at(point: np.ndarray) -> Trial:
        if (recipe := space.recipe(point.tolist())) not in tried:
            tried[recipe] = trial(recipe)
        return tried[recipe]

    start, converged = np.zeros(len(space.knobs)), False
    with suppress(_OutOfTime):
        at(start)
        minimize(
            lambda point: math.log(at(point).score + 1e-9),
            start,
            method="COBYQA",
            bounds=space.bounds,
            constraints=NonlinearConstraint(lambda point: diversity(at(point)), LEAST_DIVERSITY, np.inf),
            options={"initial_tr_radius": 1.0, "final_tr_radius": 0.05},
        )
        converged = True
    # The optimiser nears a constraint from either side, so a hair's breadth counts as meeting it.
    ranks = {r: (max(LEAST_DIVERSITY - 0.005 - diversity(each).min(), 0), each.score) for r, each in tried.items()}
    return min(ranks, key=ranks.__getitem__, default=space.origin), len(tried), converged


def tune(
    model: Model,
    images: Collection,
    nfe: int,
    scorer: Scorer,
    out: str | PathLike[str],
    *,
    form: ImageFormat | None = None,
    minutes: float = 5,
    held_out: int | None = None,
    imitate: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Tuned:
    """Searches for `minutes` on some of `images`, writes the plan to `out`, and judges it on the `held_out` others.

    Without targets, or with `imitate`, a many-call run stands in for them. Trials are kept in a folder beside `out`,
    and the same call goes on from them.
    """
    out, form, batcher = Path(out), form or model.image_format, Batcher.of(model, batch_size)
    folder, held_out = out.with_name(f"{out.stem}.tuning"), held_out or len(images) // 2
    require(2 <= nfe <= _MOST_NFE, f"tuning takes an NFE from 2 to {_MOST_NFE}, not {nfe}")
    require(0 < minutes < math.inf, f"the time budget must be positive, not {minutes:g} minutes")
    require(
        min(held_out, len(images) - held_out) >= _LEAST_IMAGES,
        f"tuning needs {_LEAST_IMAGES} images to search on and {_LEAST_IMAGES} to hold out",
    )
    require(Team.join().size == 1, "tuning runs in one process; start it without torchrun")
    scorer.check(form, len(images), has_pairs=True)
    template, imitate = model.make_plan("fast", nfe), imitate or not images.has_targets
    order = np.random.RandomState(0).permutation(len(images)).tolist()
    searched: Collection = Subset(images, sorted(order[held_out:]))
    aside: Collection = Subset(images, sorted(order[:held_out]))
    with Prepared(images, form) as data:
        data.require_alike("tuning")
        contents = [summary.content for summary in data.summaries]
    causes = [model.record(), contents, asdict(form), held_out, scorer.extractor.identity, imitate, seed]
    identity = digest([*causes, nfe])
    if out.exists() and not overwrite:
        tuned_for = Plan.load(out).options.get("tuning", {}).get("identity")
        require(tuned_for == identity, f"{out} holds another plan; choose another --out, or add --overwrite")

    def plan_of(recipe: Recipe) -> Plan:
        rows = tuple(recipe.rows(model.bridge, recipe.times(model.bridge, nfe)))
        return replace(
            template, sampler="tuned", rows=rows, options={"recipe": asdict(recipe), "tuning": {"identity": identity}}
        )

    with exclusive(folder):
        if imitate:  # The search shares its teacher's noise, which steadies it; the verdict must not.
            searched, aside = (
                Imitated(searched, model, form, batcher, seed),
                Imitated(aside, model, form, batcher, seed + 1),
            )
        store = Store(folder / "trials")
        with Prepared(searched, form) as data, bar("Searching", progress, total=round(60 * minutes), unit="s") as meter:
            trials, started = Trials(model, data, scorer, batcher, seed), time.monotonic()

            def stored(plan: Plan, seconds: float = 60 * minutes) -> Trial:
                if (key := store.key(identity, plan.fingerprint)) not in store:
                    if time.monotonic() - started > seconds:
                        raise _OutOfTime
                    store[key] = np.array(trials(plan))
                    meter.update(min(round(time.monotonic() - started), meter.total) - meter.n)
                return Trial(*store[key].tolist())

            yardstick = stored(model.make_plan("dbim", YARDSTICK_CALLS), math.inf)
            recipe, count, converged = _search(Space(nfe), lambda recipe: stored(plan_of(recipe)), yardstick)
        plan = plan_of(recipe)
        plan.save(out)
        verdict = judge(
            plan, nfe, model, aside, scorer, folder, form=form, seed=seed, batch_size=batch_size, progress=progress
        )
    return Tuned(plan, verdict, count, converged)
