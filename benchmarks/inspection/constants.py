"""Checks a recipe's constants, by looking for others nearby that denoise better."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from sdb_sampler.bridges import constants_of

_FACTORS = ("beta_d", "beta_min", "T", "gamma_max", "beta_max", "sigma_data")  # These move in octaves,
_OFFSETS = {"cov": 0.125, "boot_noise": 0.4}  # and these by so much a step.
_MOST_STEPS = 5
_MOST_TRIALS = 80


def free_constants(values: Mapping[str, Any], fixed: Mapping[str, Any]) -> list[str]:
    """The constants that matter under these settings, and that the user has not given."""
    if values["scalings"] == "bbdm":  # They were read from the file.
        return []
    names = [name for name in _FACTORS if name in constants_of(values["bridge"])]
    if values["bridge"] != "ve":  # Elsewhere T only rescales the time.
        names.remove("T")
    if values["scalings"] in ("ddbm", "ecsi"):
        names += ["sigma_data", *_OFFSETS]
    return [name for name in names if name not in fixed]


def search_constants(
    values: Mapping[str, Any], names: Sequence[str], error_of: Callable[[Mapping[str, Any]], float]
) -> tuple[dict[str, Any], float]:
    """The best settings found near `values`, with their error.

    One constant can make up for another, so they are moved together, along a quadratic model of the error.
    """
    tried = [(dict(values), error_of(values))]

    def log_error(steps: np.ndarray) -> float:
        moved = dict(values)
        for name, step in zip(names, steps, strict=True):
            value = values[name] * 2**step if name in _FACTORS else values[name] + step * _OFFSETS[name]
            moved[name] = float(f"{round(value, 6):.3g}")
        tried.append((moved, error_of(moved)))
        return math.log(min(tried[-1][1], 30 * tried[0][1]))  # Impossible settings must not swamp the model.

    if names:
        lowest = [-_MOST_STEPS if name in _FACTORS else min(-values[name] / _OFFSETS[name], 0) for name in names]
        options = {"maxfev": _MOST_TRIALS, "initial_tr_radius": 0.5, "final_tr_radius": 0.03}
        bounds = [(low, _MOST_STEPS) for low in lowest]
        minimize(log_error, np.zeros(len(names)), method="COBYQA", bounds=bounds, options=options)
    return min(tried, key=lambda trial: trial[1])
