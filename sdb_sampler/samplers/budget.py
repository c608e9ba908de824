"""What the user asked of a sampler's time grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..bridges import Bridge
from ..errors import require
from ..grids import karras


@dataclass(frozen=True)
class Budget:
    """What a sampler function may spend: `nfe` calls at most, on its own grid unless the other fields change it."""

    bridge: Bridge
    nfe: int
    times: Sequence[float] | None = None
    rho: float | None = None
    t_min: float | None = None
    t_max: float | None = None

    def __post_init__(self) -> None:
        if self.times is not None:
            require(self.rho is self.t_min is self.t_max is None, "times replaces rho, t_min and t_max; give it alone")

    @property
    def untouched(self) -> bool:
        """Whether the grid is left wholly to the sampler."""
        return self.times is self.rho is self.t_min is self.t_max is None

    def at_least(self, calls: int) -> None:
        """Refuses an NFE below `calls`."""
        require(self.nfe >= calls, f"this sampler needs an NFE of at least {calls}, not {self.nfe}")

    def grid(self, count: int, high: float, low: float, rho: float = 1.0, *, then_zero: bool = False) -> list[float]:
        """The user's times, or `count` points from `high` to `low`, evenly spaced in t^(1/ρ), and `then_zero`."""
        if self.times is not None:
            times = [float(t) for t in self.times]
        else:
            high = high if self.t_max is None else self.t_max
            low = low if self.t_min is None else self.t_min
            require(low < high, f"t_min ({low:g}) must be below t_max ({high:g})")
            times = karras(count, high, low, self.rho or rho) + [0.0] * then_zero
        inside = times and times[0] <= self.bridge.T and times[-1] >= 0
        require(inside, f"times must lie between 0 and the bridge's T ({self.bridge.T:g})")
        require(all(s > t for s, t in pairwise(times)), "times must fall strictly")
        return times
