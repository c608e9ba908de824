"""Finds a plan for one checkpoint: what `sdb-bench tune` does. The network's weights are never touched."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize

from sdb_sampler import Plan
from sdb_sampler.denoisers import Model
from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection, Selection
from sdb_sampler.images.in_memory import Images, as_collection
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.pipeline.generation import Generator, decoded_for, format_for
from sdb_sampler.pipeline.identity import Identity
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.runtime.locks import exclusive
from sdb_sampler.runtime.memory import needing_memory
from sdb_sampler.runtime.progress import Announce, bar, silent
from sdb_sampler.runtime.store import Store
from sdb_sampler.samplers.fast import Recipe
from sdb_sampler.values import whole
from sdb_sampler.wrapping import model_of

from ..metrics.scorer import Scorer
from .examples import Imitated
from .space import Space
from .trials import Trial, Trials
from .verdict import YARDSTICK_CALLS, Verdict, judge

LEAST_DIVERSITY = 0.95  # Of DBIM's AFD at 20 calls, on the search images; the promise on others is 0.9.
_LEAST_IMAGES = 8
_MOST_NFE = 50


class Tuned(NamedTuple):
    """What `tune` found."""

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

    start = np.zeros(len(space.knobs))
    converged = False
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


def _plan_of(recipe: Recipe, model: Model, nfe: int, identity: str) -> Plan:
    rows = tuple(recipe.rows(model.bridge, recipe.times(model.bridge, nfe)))
    template = model.make_plan("fast", nfe)
    options = {"recipe": asdict(recipe), "tuning": {"identity": identity}}
    return replace(template, sampler="tuned", rows=rows, boot_noise=float(template.boot_noise), options=options)


def _timed_search(
    model: Model, nfe: int, trials: Trials, store: Store, identity: str, seconds: float, progress: bool
) -> tuple[Recipe, int, bool]:
    """`_search`, with each trial kept in `store`, and no new one begun after `seconds`."""
    started = time.monotonic()
    with bar("Searching", progress, total=round(seconds), unit="s") as meter:

        def stored(plan: Plan, deadline: float) -> Trial:
            key = store.key(identity, plan.fingerprint)
            if key not in store:
                if time.monotonic() - started > deadline:
                    raise _OutOfTime
                store[key] = np.array(trials(plan))
                meter.update(min(round(time.monotonic() - started), meter.total) - meter.n)
            return Trial(*store[key].tolist())

        yardstick = stored(model.make_plan("dbim", YARDSTICK_CALLS), math.inf)
        return _search(Space(nfe), lambda recipe: stored(_plan_of(recipe, model, nfe, identity), seconds), yardstick)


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
    """Searches for `minutes` on some of `images`, writes the plan to `out`, and judges it on the `held_out` others.

    Without targets, or with `imitate`, a many-call run stands in for them. Trials are kept in a folder beside `out`,
    and the same call goes on from them.
    """
    model = model_of(model)
    form = format_for(model, form)
    images = as_collection(images, form.pixel_range)
    out = Path(out)
    folder = out.with_name(f"{out.stem}.tuning")
    nfe = whole(nfe, "the NFE")
    seed = whole(seed, "the seed")
    held_out = whole(held_out or len(images) // 2, "held_out")
    imitate = imitate or not images.has_targets
    require(2 <= nfe <= _MOST_NFE, f"tuning takes an NFE from 2 to {_MOST_NFE}, not {nfe}")
    require(0 < minutes < math.inf, f"the time budget must be positive, not {minutes:g} minutes")
    enough = min(held_out, len(images) - held_out) >= _LEAST_IMAGES
    require(enough, f"tuning needs {_LEAST_IMAGES} images to search on and {_LEAST_IMAGES} to hold out")
    scorer.check(form.channels, len(images), has_pairs=True)
    model.make_plan("fast", nfe)

    with decoded_for(model, images, form, progress=progress) as data, exclusive(folder), ExitStack() as stack:
        data.require_alike("tuning")
        announce(f"Data: {data.description}")
        store = Store(folder / "trials")
        known = Identity(model, data)
        record = known.record if model.as_recorded else known.name(known.fixed_times, store)
        contents = [summary.content for summary in data.summaries]
        identity = digest([record, contents, asdict(form), held_out, scorer.extractor.identity, imitate, seed, nfe])
        if out.exists() and not overwrite:
            tuned_for = Plan.load(out).options.get("tuning", {}).get("identity")
            require(tuned_for == identity, f"{out} holds another plan; choose another --out, or add --overwrite")
        store.take_over()

        def part(indices: Sequence[int], teacher_seed: int) -> Collection:
            chosen = Selection(data, sorted(indices))
            if not imitate:
                return chosen
            with Dataset(chosen, form) as sources:
                return Imitated(Generator(model, sources, batch_size), teacher_seed, store, identity)

        # The search shares its teacher's noise, which steadies it; the verdict must not.
        order = np.random.RandomState(0).permutation(len(images)).tolist()
        searched = stack.enter_context(Dataset(part(order[held_out:], seed), form))
        trials = Trials(model, searched, scorer, store, batch_size, seed)
        recipe, count, converged = _timed_search(model, nfe, trials, store, identity, 60 * minutes, progress)
        plan = _plan_of(recipe, model, nfe, identity)
        plan.save(out)
        aside = part(order[:held_out], seed + 1)
        verdict = judge(
            plan, nfe, model, aside, scorer, folder, form=form, seed=seed, batch_size=batch_size, progress=progress
        )
    return Tuned(plan, verdict, count, converged)
