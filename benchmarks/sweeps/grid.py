"""The cells of a sweep: each sampler, at each combination of the options it takes, at each NFE."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import ddbm_compat
from ddbm_compat.official import OFFICIAL
from sdb_sampler.bridges import Bridge
from sdb_sampler.denoisers import Model
from sdb_sampler.errors import InputError, require
from sdb_sampler.limits import MAX_CELLS
from sdb_sampler.plan import Plan
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.hashes import digest
from sdb_sampler.samplers.planning import make_plan
from sdb_sampler.samplers.registry import SAMPLERS, Sampler, SamplerFunction, find_sampler
from sdb_sampler.samplers.specs import split_spec, typed_options
from sdb_sampler.values import plain
from sdb_sampler.wrapping import model_of

from .rows import row_label

TABLE_2_SAMPLERS = ("ddbm", "dbim", "sdb")
TABLE_2_ETAS = (0.0, 0.3, 0.5, 0.8, 1.0)
TABLE_2_NFES = (5, 10, 20)
DDBM_CALLS = {10: 11, 118: 119}  # What its authors spend for the papers' round figures.
DIFFUSION_SAMPLERS = ("ddpm", "ddim", "edm")

SamplerSpec = str | SamplerFunction | Plan | tuple[str | SamplerFunction, Mapping[str, Any]]
"""A name such as `dbim:order=3`, a function, a plan, or a name or function with its fixed options."""


@dataclass(frozen=True)
class Cell:
    """One plan, with the row and the column that it fills."""

    sampler: str  # Or the name of a plan file.
    options: Mapping[str, Any]  # Those that the user chose.
    nfe: int
    plan: Plan

    def __repr__(self) -> str:
        return f"<{row_label(self.sampler, self.options)}, NFE {self.nfe}>"


class _Swept(NamedTuple):
    """A sampler, with the values of each option that makes its rows."""

    sampler: Sampler
    axes: dict[str, list[Any]]


def _parse(spec: SamplerSpec) -> tuple[Sampler, Mapping[str, Any]]:
    if isinstance(spec, str):
        name, assignments = split_spec(spec)
        sampler = find_sampler(name)
        return sampler, typed_options(sampler, assignments)
    assert not isinstance(spec, Plan)
    return (find_sampler(spec[0]), spec[1]) if isinstance(spec, tuple) else (find_sampler(spec), {})


def _listed(values: Any) -> list[Any]:
    """An axis as a list. One value stands for a list of it."""
    if values is None:
        return []
    return [values] if isinstance(values, str) or not isinstance(plain(values), Iterable) else list(plain(values))


def _with_axes(specs: Sequence[SamplerSpec], axes: Mapping[str, list[Any]]) -> list[_Swept]:
    parsed = [_parse(spec) for spec in specs]
    with_sdb = any(sampler == SAMPLERS["sdb"] for sampler, _ in parsed)
    swept = []
    for sampler, fixed in parsed:
        own = {name: values for name, values in axes.items() if name in sampler.options}
        if sampler == SAMPLERS["sdb"]:
            own = {"eta": list(TABLE_2_ETAS)} | own
        elif with_sdb:
            own.pop("eta", None)
        swept.append(_Swept(sampler, own | {name: [value] for name, value in fixed.items()}))
    names = ", ".join(each.sampler.name for each in swept)
    for name, values in axes.items():
        used = any(each.axes.get(name) is values for each in swept)
        require(used, f"no sampler in the sweep ({names}) is left to use {name}")
    return swept


def _sampler_cells(bridge: Bridge, swept: _Swept, nfes: Sequence[int], *, as_published: bool) -> Iterator[Cell]:
    """A sampler's own `nfe` takes the place of `nfes`. `as_published`, DDBM spends its authors' calls."""
    axes = dict(swept.axes)
    budgets = axes.pop("nfe", nfes)
    calls = DDBM_CALLS if as_published and swept.sampler == SAMPLERS["ddbm"] and "nfe" not in swept.axes else {}
    for values, nfe in product(product(*axes.values()), budgets):
        options = dict(zip(axes, values, strict=True))
        try:
            plan = make_plan(swept.sampler.function, bridge, calls.get(nfe, nfe), **options)
        except InputError as error:
            raise InputError(f"{row_label(swept.sampler.name, options)} at NFE {nfe}: {error}") from None
        yield Cell(plan.sampler, {name: plan.options.get(name, options[name]) for name in options}, nfe, plan)


def _family(plan: Plan) -> str:
    """Equal for plans that one sampler made with the same options."""
    return digest([plan.sampler, {name: value for name, value in plan.options.items() if not isinstance(value, dict)}])


def _file_cells(paths: Sequence[Path], taken: set[str]) -> Iterator[Cell]:
    """A plan's row is named after its file, unless plans of one name at several NFE can share a row of that name."""
    plans = {path: Plan.load(path) for path in paths}
    for path, plan in plans.items():
        namesakes = [each for each in plans.values() if each.sampler == plan.sampler]
        one_row = len({each.nfe for each in namesakes}) == len(namesakes) > 1 and len(set(map(_family, namesakes))) == 1
        if one_row and len({each.name for each in plans if plans[each] in namesakes}) > 1:
            name = f"{plan.sampler} (plans)" if plan.sampler in taken else plan.sampler
        else:
            twins = [each for each in plans if (each.name, plans[each].nfe) == (path.name, plan.nfe)]
            name = path.name if twins[0] == path else str(path)
        yield Cell(name, {}, plan.nfe, plan)


def is_official(model: object) -> bool:
    """Whether it is `e2h` or `diode`, the weights that the papers measured."""
    return isinstance(model, ddbm_compat.Model) and model.origin.preset in OFFICIAL


def make_grid(
    model: Model,
    samplers: Sequence[SamplerSpec] | None = None,
    nfes: Iterable[int] | None = None,
    plans: Sequence[StrPath | Plan] = (),
    **axes: Iterable[Any] | None,
) -> list[Cell]:
    """The cells of a sweep: the SDB paper's Table 2, unless told otherwise.

    `samplers` are names such as `dbim:order=3` or `ddbm:nfe=119`, functions or plans; an empty list leaves only
    `plans`, which are plans or their files.

    Each of `axes`, such as `eta=[0, 1]`, applies to every sampler that takes the option. η means one
    thing in sdb and another elsewhere, so when sdb is swept the `eta` axis applies to it alone.
    """
    bridge = model_of(model).bridge
    if samplers is None:
        samplers = TABLE_2_SAMPLERS if bridge.pinned else DIFFUSION_SAMPLERS
    specs = [*_listed(samplers), *(plan for plan in _listed(plans) if isinstance(plan, Plan))]
    files = [Path(plan) for plan in _listed(plans) if not isinstance(plan, Plan)]
    given = {name: _listed(values) for name, values in axes.items() if _listed(values)}
    swept = _with_axes([spec for spec in specs if not isinstance(spec, Plan)], given)
    budgets = sorted(set(_listed(nfes) or TABLE_2_NFES))
    count = len(budgets) * sum(math.prod(map(len, each.axes.values())) for each in swept) + len(files)
    require(count <= MAX_CELLS, f"the grid has {count:,} cells; the limit is {MAX_CELLS:,}")

    as_published = is_official(model) and not _listed(nfes)
    made = [cell for each in swept for cell in _sampler_cells(bridge, each, budgets, as_published=as_published)]
    made += [Cell(spec.sampler, {}, spec.nfe, spec) for spec in specs if isinstance(spec, Plan)]
    made += _file_cells(files, {cell.sampler for cell in made})
    cells: dict[tuple[str, int], Cell] = {}
    for cell in made:
        label = row_label(cell.sampler, cell.options)
        cell = replace(cell, plan=cell.plan.on(bridge))
        same = cells.setdefault((label, cell.nfe), cell).plan == cell.plan
        require(same, f"two different plans are called {label} at NFE {cell.nfe}; rename one")
    return list(cells.values())
