"""The samplers by name, and `make_plan`."""

from collections.abc import Callable
from typing import Any

from ..bridges import Bridge
from ..errors import MAX_NFE, require
from ..plan import Plan, Row
from . import diffusion, fast, published
from .budget import Budget
from .options import GRID_OPTIONS, OPTIONS, Option
from .steps import ANCHOR, NOISE

Sampler = Callable[..., list[Row]]

FOR_BRIDGES: dict[str, Sampler] = {
    "sdb": published.sdb,
    "dbim": published.dbim,
    "markov": published.markov,
    "ddbm": published.ddbm,
    "dbmsolver": published.dbmsolver,
    "fast": fast.fast,
}
FOR_DIFFUSION: dict[str, Sampler] = {
    "sdb": published.sdb,
    "ddim": diffusion.ddim,
    "ddpm": diffusion.ddpm,
    "edm": diffusion.edm,
}
SAMPLERS = FOR_BRIDGES | FOR_DIFFUSION
DEFAULT_NFE = 10


def options_of(sampler: str) -> dict[str, Any]:
    """The options that a sampler takes, with their defaults."""
    require(sampler in SAMPLERS, f"unknown sampler {sampler!r}; choose from {', '.join(SAMPLERS)}")
    grid = {} if sampler == "fast" else dict.fromkeys(GRID_OPTIONS)
    return (SAMPLERS[sampler].__kwdefaults__ or {}) | ({"boot_noise": 0.0} if sampler in FOR_BRIDGES else {}) | grid


def make_plan(sampler: str, bridge: Bridge, nfe: int | None = None, **options: Any) -> Plan:
    """The plan of a named sampler, with at most `nfe` calls: 10 by default, or as many as `times` asks for."""
    defaults = options_of(sampler)
    usable, family = (FOR_BRIDGES, "a bridge") if bridge.pinned else (FOR_DIFFUSION, "plain diffusion, with β = 0")
    require(sampler in usable, f"{sampler} does not apply: {bridge.kind} is {family}; use {', '.join(usable)}")
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        require(name in defaults, f"the {sampler} sampler does not use {name}; it takes {', '.join(defaults)}")
        given[name] = [float(t) for t in value] if name == "times" else OPTIONS[name].check(name, value)
    if nfe is None:
        nfe = MAX_NFE if "times" in given else DEFAULT_NFE
    nfe = Option(int, "", 1, MAX_NFE).check("NFE", nfe)

    chosen = {name: value for name, value in (defaults | given).items() if value is not None}
    own = dict(chosen)
    boot_noise = own.pop("boot_noise", 0.0)
    require(bridge.pinned or not boot_noise, "plain diffusion has no endpoint to add boot noise to")
    budget = Budget(bridge, nfe, **{name: own.pop(name) for name in GRID_OPTIONS if name in own})
    rows = SAMPLERS[sampler](bridge, budget, **own)
    require(rows, "times must hold at least two values")
    require(len(rows) <= nfe, f"these times need {len(rows)} calls, more than the NFE of {nfe}")
    if bridge.pinned:
        start = ANCHOR
    else:  # A variance-preserving process (α < 1) has unit variance at every time.
        alpha, _, gamma = bridge.at(rows[0].time)
        start = (gamma if alpha == 1 else 1.0) * NOISE
    return Plan(sampler, bridge, tuple(rows), start, boot_noise, chosen)
