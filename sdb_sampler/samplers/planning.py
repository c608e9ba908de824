"""From a sampler and its options to a plan."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..bridges import Bridge, Training
from ..errors import require
from ..limits import MAX_NFE
from ..plan import Plan, Row, Unchosen, Weights
from ..values import plain
from .budget import Budget
from .carrying import HOME, carry, reaches_every_level
from .options import GRID_OPTIONS, OPTIONS, Option, check_times
from .registry import REQUIRED, Sampler, SamplerFunction, find_sampler, samplers_for
from .steps import ANCHOR, NOISE

DEFAULT_NFE = 10
_NFE = Option(int, "", 1, MAX_NFE)


def side_of(size: tuple[int, int]) -> float:
    """The side of a square with as many pixels."""
    return round(math.sqrt(math.prod(size)), 1)


def _checked(sampler: Sampler, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given. A user's function judges its own."""
    known = sampler.options
    given = {}
    for name, value in options.items():
        if value is None:
            continue
        require(name in known, f"the {sampler.name} sampler does not use {name}; it takes {', '.join(known)}")
        if not sampler.built_in and name in sampler.own_options:
            given[name] = value
        elif name == "times":
            given[name] = check_times(value)
        else:
            given[name] = OPTIONS[name].check(name, value)
    return given


def _model_defaults(sampler: Sampler, training: Training, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that follow from how the model was trained, and from its authors' scripts."""
    defaults = dict(training.sampler_options.get(sampler.name, {})) if sampler.built_in else {}
    if "times" in given:
        defaults = {name: value for name, value in defaults.items() if name not in GRID_OPTIONS}
    if sampler.follows_size and training.size:
        defaults["side"] = side_of(training.size)
    if sampler.on_bridges:
        defaults["boot_noise"] = training.boot_noise
    if training.ot_ode and "ot_ode" in sampler.options:
        defaults["ot_ode"] = True
    return defaults


def _start(bridge: Bridge, time: float) -> Weights:
    """The first state: the anchor on a bridge, and pure noise in plain diffusion."""
    if bridge.pinned:
        return ANCHOR
    alpha, _, gamma = bridge.at(time)
    return (gamma if alpha == 1 else 1.0) * NOISE  # Where α < 1 the process keeps unit variance.


def _storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as JSON holds them; an object of the user's is known by its type."""
    return json.loads(json.dumps({name: plain(value) for name, value in options.items()}, default=_type_name))


def _type_name(value: object) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _is_carried(sampler: Sampler, bridge: Bridge, options: Mapping[str, Any]) -> bool:
    """Whether the plan is made on VP. It is by default where the authors' grid was never meant for the bridge."""
    if not sampler.published_on or options["grid"] == "authors" or bridge.kind == "vp":
        return False
    own_times = any(options[name] is not None for name in GRID_OPTIONS)
    if options["grid"] is None:
        return reaches_every_level(bridge) and bridge.kind not in sampler.published_on and not own_times
    require(reaches_every_level(bridge), f"the {bridge.kind} bridge does not reach the noise levels of grid vp")
    require(not own_times, f"grid vp chooses the times itself; drop {', '.join(GRID_OPTIONS)}")
    return True


def _write_out(sampler: Sampler, bridge: Bridge, nfe: int, given: Mapping[str, Any]) -> Plan:
    training = bridge.training or Training()
    options = sampler.options | _model_defaults(sampler, training, given) | dict(given)
    missing = [name for name, value in options.items() if value is REQUIRED]
    require(not missing, f"the {sampler.name} sampler needs a value for {', '.join(missing)}")
    own = {name: options[name] for name in sampler.own_options}
    grid = {name: options.get(name) for name in GRID_OPTIONS if name not in own}

    carried = _is_carried(sampler, bridge, options)
    home = HOME if carried else bridge

    made = sampler.function(home, Budget(home, nfe, **grid), **own)
    if isinstance(made, Plan):
        return replace(made.on(bridge), sampler=sampler.name)
    rows = list(made) if isinstance(made, Iterable) else [made]
    require(all(isinstance(row, Row) for row in rows), f"the sampler {sampler.name} must return rows, each an sdb.Row")
    require(rows, "times must hold at least two values" if "times" in given else f"{sampler.name} made no rows")
    start = _start(home, rows[0].time)
    if carried:
        options["grid"] = "vp"
        start, rows = carry(rows, bridge)
    if training.ot_ode and "ot_ode" not in own:
        rows = [Row(row.time, replace(row.weights, noise=0.0)) for row in rows]
    boot_noise = given.get("boot_noise", Unchosen(training.boot_noise))
    require(bridge.pinned or not boot_noise, "plain diffusion has no endpoint to add boot noise to")
    used = _storable({name: value for name, value in options.items() if value is not None})
    return Plan(sampler.name, bridge, tuple(rows), start, boot_noise, used)


class _ForSize:
    """Writes a sampler out for a size of image. Each batch asks again, so the last plan is kept."""

    def __init__(self, sampler: Sampler, bridge: Bridge, nfe: int, given: Mapping[str, Any]) -> None:
        self._write_out = partial(_write_out, sampler, bridge, nfe)
        self._given = given
        self._last: tuple[float, Plan] | None = None

    def __call__(self, size: tuple[int, int]) -> Plan:
        side = side_of(size)
        last = self._last
        if last is None or last[0] != side:
            last = self._last = (side, self._write_out({**self._given, "side": side}))
        return last[1]


def make_plan(sampler: str | SamplerFunction | Plan, bridge: Bridge, nfe: int | None = None, **options: Any) -> Plan:
    """The plan of a sampler on `bridge`, with at most `nfe` calls: 10 by default, or as many as `times` asks for.

    `sampler` is a name, a function `(bridge, budget, **options)` that returns rows, or a plan, which is checked and
    passed through. `options` are the sampler's own (`eta`, `order`, …), `boot_noise`, and the grid's `times`, `rho`,
    `t_min` and `t_max`. A model's own bridge supplies its boot noise and its authors' grid as defaults.
    """
    require(isinstance(bridge, Bridge), f"make_plan takes a bridge, such as model.bridge, not {type(bridge).__name__}")
    if isinstance(sampler, Plan):
        require(all(value is None for value in options.values()), "a plan is finished, and takes no options")
        plan = sampler.on(bridge)
        ceiling = _NFE.check("NFE", MAX_NFE if nfe is None else nfe)
    else:
        found = find_sampler(sampler)
        family = "a bridge" if bridge.pinned else "plain diffusion, with β = 0"
        usable = ", ".join(samplers_for(bridge))
        require(found.applies_to(bridge), f"{found.name} does not apply: {bridge.kind} is {family}; use {usable}")
        given = _checked(found, options)
        default_nfe = MAX_NFE if "times" in given else DEFAULT_NFE
        ceiling = _NFE.check("NFE", default_nfe if nfe is None else nfe)
        plan = _write_out(found, bridge, ceiling, given)
        if found.follows_size and "side" not in given:
            plan = plan.remade_by(_ForSize(found, bridge, ceiling, given))
    require(plan.nfe <= ceiling, f"{plan.sampler} would need {plan.nfe} calls, more than the NFE of {ceiling}")
    return plan
