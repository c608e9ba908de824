"""Every sampler option, once: its type, its bounds and its meaning. The commands build their flags from this."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..errors import require


@dataclass(frozen=True)
class Option:
    type: type
    help: str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()

    def check(self, name: str, value: Any) -> Any:
        if self.choices:
            require(value in self.choices, f"{name} must be one of {', '.join(self.choices)}, not {value!r}")
        elif self.type is bool:
            require(isinstance(value, bool), f"{name} must be true or false, not {value!r}")
        else:
            kind, noun = (Integral, "a whole number") if self.type is int else (Real, "a number")
            bounds = f"from {self.low:g} to {self.high:g}" if self.high < math.inf else f"of at least {self.low:g}"
            valid = isinstance(value, kind) and self.low <= float(value) <= self.high and math.isfinite(float(value))
            require(valid, f"{name} must be {noun} {bounds}, not {value!r}")
        return self.type(value)


OPTIONS = {
    "eta": Option(float, "η, the noise in each step: a variance in sdb (0.3), a deviation in dbim and ddim (0).", 0, 1),
    "order": Option(int, "dbim: the solver's order (1).", 1, 3),
    "quiet_steps": Option(int, "sdb: how many last steps have ε = 0 (2)."),
    "churn": Option(float, "ddbm: the SDE's share of each interval (0.33). edm: the rise in σ (0).", 0, 0.99),
    "guidance": Option(float, "ddbm: the guidance w (1)."),
    "midpoint": Option(str, "dbmsolver: where the second call falls (time).", choices=("time", "log-snr")),
    "ot_ode": Option(bool, "markov: add no noise (false)."),
    "variance": Option(str, "ddpm: the variance of each step's noise.", choices=("small", "large")),
    "boot_noise": Option(float, "b, the noise added to the bridge's endpoint (what the model was trained with)."),
    "rho": Option(float, "ρ of the Karras time grid; 1 is uniform.", 0.01, 100),
    "t_min": Option(float, "The grid's lowest time."),
    "t_max": Option(float, "The grid's highest time."),
}
GRID_OPTIONS = ("times", "rho", "t_min", "t_max")
