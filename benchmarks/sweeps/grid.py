"""The cells of a sweep: each sampler, at each combination of the options it takes, at each NFE."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from ddbm_compat import Model
from sdb_sampler import Plan
from sdb_sampler.errors import MAX_CELLS, InputError, require
from sdb_sampler.samplers import options_of
from sdb_sampler.samplers.options import OPTIONS

TABLE_2_SAMPLERS = ("ddbm", "dbim", "sdb")
TABLE_2_ETAS = (0.0, 0.3, 0.5, 0.8, 1.0)
TABLE_2_NFES = (5, 10, 20)
DIFFUSION_SAMPLERS = ("ddpm", "ddim", "edm")


@dataclass(frozen=True)
class Cell:
    sampler: str  # Or the name of a plan file.
    options: Mapping[str, Any]  # Those that the user chose.
    nfe: int
    plan: Plan


def describe(sampler: str, options: Mapping[str, Any]) -> str:
    return " ".join([sampler, *(f"{name}={f'{v:g}' if isinstance(v, float) else v}" for name, v in options.items())])


def _parse(spec: str) -> tuple[str, dict[str, Any]]:
    """`dbim:order=3` is dbim with its order fixed."""
    sampler, *assignments = spec.split(":")
    fixed = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        name = name.replace("-", "_")
        require(name in OPTIONS, f"unknown option {name!r} in {spec!r}; choose from {', '.join(OPTIONS)}")
        kind = OPTIONS[name].type
        try:
            fixed[name] = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise InputError(f"{text!r} is not a value of {name}, in {spec!r}") from None
    return sampler, fixed


def make_grid(
    model: Model,
    samplers: Sequence[str] | None = None,
    nfes: Sequence[int] | None = None,
    plans: Sequence[str | PathLike[str]] = (),
    **axes: Sequence[Any] | None,
) -> list[Cell]:
    """Table 2's grid, unless told otherwise. An axis applies to each sampler that takes the option.

    η means one thing in sdb and another elsewhere, so when sdb is swept the `eta` axis applies to it alone.
    """
    specs = [_parse(spec) for spec in samplers or (TABLE_2_SAMPLERS if model.bridge.pinned else DIFFUSION_SAMPLERS)]
    given = {name: list(dict.fromkeys(values)) for name, values in axes.items() if values}
    with_sdb = any(sampler == "sdb" for sampler, _ in specs)
    nfes = sorted(set(nfes or TABLE_2_NFES))
    rows = []
    for sampler, fixed in specs:
        own = {name: values for name, values in given.items() if name in options_of(sampler)}
        if sampler == "sdb":
            own = {"eta": list(TABLE_2_ETAS)} | own
        elif with_sdb:
            own.pop("eta", None)
        rows.append((sampler, own | {name: [value] for name, value in fixed.items()}))
    for name, values in given.items():
        used = any(own.get(name) is values for _, own in rows)
        require(used, f"no sampler in the sweep ({', '.join(samplers or dict(specs))}) is left to use {name}")
    count = len(nfes) * sum(math.prod(map(len, own.values())) for _, own in rows) + len(plans)
    require(count <= MAX_CELLS, f"the grid has {count:,} cells; the limit is {MAX_CELLS:,}")

    cells = {}
    for sampler, own in rows:
        for values, nfe in product(product(*own.values()), nfes):
            options = dict(zip(own, values, strict=True))
            try:
                plan = model.make_plan(sampler, nfe, **options)
            except InputError as error:
                raise InputError(f"{describe(sampler, options)} at NFE {nfe}: {error}") from None
            cells[describe(sampler, options), nfe] = Cell(
                sampler, {name: plan.options[name] for name in own}, nfe, plan
            )
    for path in map(Path, plans):
        plan = Plan.load(path)
        plan.check_bridge(model.bridge)
        name = path.name if (path.name, plan.nfe) not in cells else str(path)
        cells[name, plan.nfe] = Cell(name, {}, plan.nfe, plan)
    return list(cells.values())
