"""Every sampler option, once: its type, its bounds and its meaning. The commands build their flags from this."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..errors import require
from ..values import is_number, plain


@dataclass(frozen=True)
class Option:
    """What values an option takes, and its line in `--help`."""

    type: type
    help: str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()

    def check(self, name: str, value: Any) -> Any:
        """`value` as the option's type, if it is allowed."""
        value = plain(value)
        if self.choices:
            require(value in self.choices, f"{name} must be one of {', '.join(self.choices)}, not {value!r}")
        elif self.type is bool:
            require(isinstance(value, bool), f"{name} must be true or false, not {value!r}")
        else:
            noun = "a whole number" if self.type is int else "a number"
            bounds = f"from {self.low:g} to {self.high:g}" if self.high < math.inf else f"of at least {self.low:g}"
            valid = is_number(value) and type(value) in (int, self.type) and self.low <= value <= self.high
            require(valid, f"{name} must be {noun} {bounds}, not {value!r}")
        return self.type(value)


OPTIONS = {
    "eta": Option(float, "The noise in each step: a variance in sdb (0.3), a deviation in dbim and ddim (0).", 0, 1),
    "order": Option(int, "dbim: the solver's order (1).", 1, 3),
    "quiet_steps": Option(int, "sdb: how many last steps have no noise (2)."),
    "churn": Option(float, "ddbm: the SDE's share of each interval (0.33). edm: the rise in sigma (0).", 0, 0.99),
    "guidance": Option(float, "ddbm: the guidance w (1)."),
    "midpoint": Option(str, "dbmsolver: where the second call falls (time).", choices=("time", "log-snr")),
    "ot_ode": Option(bool, "markov: add no noise (false)."),
    "variance": Option(str, "ddpm: the variance of each step's noise.", choices=("small", "large")),
    "boot_noise": Option(float, "b, the noise added to the bridge's endpoint (what the model was trained with)."),
    "grid": Option(
        str, "The authors' literal times, or the noise levels that they give on vp.", choices=("authors", "vp")
    ),
    "side": Option(float, "fast: the side in pixels that it is made for (the images' own).", 1, 100_000),
    "rho": Option(float, "The exponent of the Karras time grid; 1 is uniform.", 0.01, 100),
    "t_min": Option(float, "The grid's lowest time."),
    "t_max": Option(float, "The grid's highest time."),
}
GRID_OPTIONS = ("times", "rho", "t_min", "t_max")


def check_times(times: Any) -> list[float]:
    """A grid of the user's own, as floats."""
    require(isinstance(times, Iterable), "times must be a list of numbers")
    values = [plain(time) for time in times]
    require(all(map(is_number, values)), "times must be a list of numbers")
    return [float(time) for time in values]
