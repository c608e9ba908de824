"""The samplers by name, and the options that any sampler function takes."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from ..bridges import Bridge
from ..errors import require
from ..plan import Plan, Row
from . import diffusion, fast, published
from .options import GRID_OPTIONS

SamplerFunction = Callable[..., Iterable[Row] | Plan]
"""`function(bridge, budget, **options)` gives the rows of a plan. Its further arguments are its options."""

REQUIRED = inspect.Parameter.empty


class Sampler(NamedTuple):
    """A sampler function, and the processes that it is defined on."""

    function: SamplerFunction
    on_bridges: bool = True
    on_diffusion: bool = True
    takes_grid: bool = True  # Whether the user may change its times.
    published_on: tuple[str, ...] | None = None  # The bridges that its authors' grid was made for, if not all.

    @property
    def name(self) -> str:
        """What plans and tables call it."""
        function = self.function.func if isinstance(self.function, partial) else self.function
        return getattr(function, "__name__", type(function).__name__)

    @property
    def built_in(self) -> bool:
        """Whether it is one of this package's."""
        return self in SAMPLERS.values()

    @property
    def follows_size(self) -> bool:
        """Whether its plan depends on the images' size, which it takes as the option `side`."""
        return "side" in self.own_options

    @property
    def own_options(self) -> dict[str, Any]:
        """The function's arguments after the bridge and the budget, with their defaults."""
        parameters = list(inspect.signature(self.function).parameters.values())
        require(len(parameters) >= 2, f"the sampler {self.name} must take a bridge and a budget")
        named = [each for each in parameters[2:] if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        return {each.name: each.default for each in named}

    @property
    def options(self) -> dict[str, Any]:
        """Those, then the options that `make_plan` applies round any sampler."""
        shared = ["boot_noise"] if self.on_bridges else []
        shared += GRID_OPTIONS if self.takes_grid else ()
        shared += ["grid"] if self.published_on else []
        own = self.own_options
        return own | {name: None for name in shared if name not in own}

    def applies_to(self, bridge: Bridge) -> bool:
        """Whether it is made for this kind of process: a bridge, or plain diffusion."""
        return self.on_bridges if bridge.pinned else self.on_diffusion


SAMPLERS = {
    sampler.name: sampler
    for sampler in (
        Sampler(published.sdb, published_on=("vp", "linear")),
        Sampler(published.dbim, on_diffusion=False, published_on=("vp", "i2sb")),
        Sampler(published.markov, on_diffusion=False, published_on=("i2sb", "bbdm")),
        Sampler(published.ddbm, on_diffusion=False, published_on=("vp", "ve")),
        Sampler(published.dbmsolver, on_diffusion=False, published_on=("vp", "i2sb")),
        Sampler(fast.fast, takes_grid=False),
        Sampler(diffusion.ddim, on_bridges=False),
        Sampler(diffusion.ddpm, on_bridges=False),
        Sampler(diffusion.edm, on_bridges=False),
    )
}


def find_sampler(sampler: str | SamplerFunction) -> Sampler:
    """The sampler with this name, or a user's function as one."""
    if callable(sampler):
        return next((each for each in SAMPLERS.values() if each.function is sampler), Sampler(sampler))
    known = isinstance(sampler, str) and sampler in SAMPLERS
    require(known, f"unknown sampler {sampler!r}; choose from {', '.join(SAMPLERS)}")
    return SAMPLERS[sampler]


def samplers_for(bridge: Bridge) -> list[str]:
    """The names of the samplers that apply."""
    return [name for name, sampler in SAMPLERS.items() if sampler.applies_to(bridge)]


def default_sampler(bridge: Bridge) -> str:
    """`sdb`; `markov` for a model that never saw noise, and `ddim` for plain diffusion."""
    if bridge.training and bridge.training.ot_ode:
        return "markov"
    return "sdb" if bridge.pinned else "ddim"
