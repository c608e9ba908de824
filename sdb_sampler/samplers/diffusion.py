"""Samplers for plain diffusion, the case β = 0. Their plans start from pure noise."""

import math
from dataclasses import replace
from itertools import pairwise

from ..bridges import DDPM, Bridge
from ..errors import require
from ..grids import karras
from ..plan import Row
from .budget import Budget
from .steps import NOISE, STATE, jump, residual


def _spread(bridge: Bridge, budget: Budget) -> list[float]:
    """Evenly spread steps; on the DDPM process, the ones diffusers takes by default."""
    if isinstance(bridge, DDPM) and budget.untouched:
        count = min(budget.nfe, int(bridge.T))
        return [1.0 + i * (bridge.T // count) for i in reversed(range(count))] + [0.0]
    return bridge.snap(budget.grid(budget.nfe, bridge.T, bridge.t_min, 1.0, then_zero=True))


def ddim(bridge: Bridge, budget: Budget, *, eta: float = 0.0) -> list[Row]:
    """DDIM (arXiv 2010.02502): Jump with η times the posterior's noise."""
    return [Row(s, jump(bridge, s, t, eta * bridge.posterior(s, t)[2])) for s, t in pairwise(_spread(bridge, budget))]


def ddpm(bridge: Bridge, budget: Budget, *, variance: str = "small") -> list[Row]:
    """DDPM (arXiv 2006.11239).

    The posterior's mean, plus noise of the posterior's variance ("small") or the forward step's ("large").
    """
    rows = []
    for s, t in pairwise(_spread(bridge, budget)):
        w = bridge.posterior(s, t)[2]
        old = bridge.at(s)
        new = bridge.at(t)
        forward = math.sqrt(old.gamma**2 - (old.alpha / new.alpha * new.gamma) ** 2) if t else 0.0
        rows.append(Row(s, jump(bridge, s, t, w, fresh=False) + (w if variance == "small" else forward) * NOISE))
    return rows


def edm(bridge: Bridge, budget: Budget, *, churn: float = 0.0) -> list[Row]:
    """EDM's sampler (arXiv 2206.00364).

    Heun's method on x/α in σ = γ/α. Before each step, fresh noise raises σ by the share min(`churn`, √2 − 1).
    """

    def sigma(time: float) -> float:
        alpha, _, gamma = bridge.at(time)
        return gamma / alpha

    count = (budget.nfe + 1) // 2
    if budget.untouched:
        levels = karras(count, min(80, sigma(bridge.T)), max(0.002, sigma(bridge.t_min)), 7.0)
        budget = replace(budget, times=[bridge.time_at(-math.log(level)) for level in levels] + [0.0])
    times = budget.grid(count, bridge.T, bridge.t_min, 7.0, then_zero=True)
    require(len(times) > 1, "edm needs at least two times")
    rows: list[Row] = []
    for s, t in pairwise(times):
        raised = max(bridge.time_at(-math.log(sigma(s) * (1 + min(churn, math.sqrt(2) - 1)))), s) if churn else s
        alpha = bridge.at(raised).alpha
        if rows and churn:
            added = alpha * math.sqrt(max(sigma(raised) ** 2 - sigma(s) ** 2, 0))
            rows[-1] = Row(rows[-1].time, alpha / bridge.at(s).alpha * rows[-1].weights + added * NOISE)
        rows.append(Row(raised, jump(bridge, raised, t)))
        if t != times[-1]:
            slopes = residual(bridge, raised).delayed() + residual(bridge, t)
            corrected = STATE.delayed() / alpha + (sigma(t) - sigma(raised)) / 2 * slopes
            rows.append(Row(t, bridge.at(t).alpha * corrected))
    return rows
