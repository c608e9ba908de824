"""Checks a recipe's constants, by looking for others nearby that denoise better."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from sdb_sampler.bridges import constants_of

_FACTORS = ("beta_d", "beta_min", "T", "gamma_max", "beta_max", "sigma_data")  # These move by multiples.
_OFFSETS = {"cov": 0.1, "boot_noise": 0.4}  # These move by at most so much at a time.
_STEPS = (1, 0.5, 0.25, 0.125)
_MOST_TRIALS = 120


def free_constants(values: Mapping[str, Any], fixed: Mapping[str, Any]) -> list[str]:
    """The constants that matter under these settings, and that the user has not given."""
    names = [name for name in _FACTORS if name in constants_of(values["bridge"])]
    if values["bridge"] != "ve":  # Elsewhere T only rescales the time.
        names.remove("T")
    if values["scalings"] in ("ddbm", "ecsi"):
        names += ["sigma_data", *_OFFSETS]
    return [name for name in names if name not in fixed]


def _moved(values: Mapping[str, Any], name: str, step: float) -> dict[str, Any]:
    value = values[name] * 2**step if name in _FACTORS else max(values[name] + step * _OFFSETS[name], 0)
    return {**values, name: float(f"{value:.3g}")}


def search_constants(
    values: Mapping[str, Any], names: Sequence[str], error_of: Callable[[Mapping[str, Any]], float]
) -> tuple[dict[str, Any], float]:
    """The best settings found by moving one constant at a time, in ever smaller steps, with their error."""
    best = dict(values)
    least = error_of(best)
    trials = 0
    for size in _STEPS:
        improved = True
        while improved and trials < _MOST_TRIALS:
            improved = False
            for name, step in product(names, (size, -size)):
                moved = _moved(best, name, step)
                trials += 1
                if (error := error_of(moved)) < 0.995 * least:
                    best = moved
                    least = error
                    improved = True
    return best, least
