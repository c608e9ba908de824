"""The published bridge samplers. Each returns the rows of its plan."""

import math
from array import array
from itertools import accumulate, pairwise

from ..bridges import BBDM, I2SB, VE, Bridge, ProcessBridge
from ..errors import InputError, require
from ..grids import solve
from ..plan import Row, Weights
from .budget import Budget
from .steps import ANCHOR, ESTIMATE, PREVIOUS_ESTIMATE, STATE, boot, drift, euler, heun, jump, multistep


def sdb(bridge: Bridge, budget: Budget, *, eta: float = 0.3, quiet_steps: int = 2) -> list[Row]:
    """SDB, later called ECSI (arXiv 2410.21553).

    Euler steps on the SDE with ε = η(γγ̇ − γ²α̇/α) (Eq. 17), then `quiet_steps` of Jump(0) (Eq. 19).
    """
    times = budget.grid(budget.nfe, 0.9999 * bridge.T, 0.0101 * bridge.T, 0.6, then_zero=True)
    noisy = len(times) - 1 - quiet_steps
    steps = enumerate(pairwise(times))
    rows = [Row(s, euler(bridge, s, t, eta) if i < noisy else jump(bridge, s, t)) for i, (s, t) in steps]
    if rows and not bridge.forgets:
        rows[0] = Row(times[0], boot(bridge, times[1], gain=float(eta > 0)))
    return rows


def dbim(bridge: Bridge, budget: Budget, *, eta: float = 0.0, order: int = 1) -> list[Row]:
    """Diffusion bridge implicit models (arXiv 2405.15885).

    Boot, then Jump with η times the Markovian bridge's noise. Orders 2 and 3 extrapolate D in log(α/γ).
    """
    require(order == 1 or eta == 0, "dbim's orders 2 and 3 solve the ODE, so they take only eta 0")
    budget.at_least(2)
    times = bridge.snap(budget.grid(budget.nfe, bridge.T - 1e-3, bridge.t_min, 1.0))
    rows = [Row(bridge.T, boot(bridge, times[0]))]
    for i, (s, t) in enumerate(pairwise(times)):
        last = t == times[-1]
        weights = jump(bridge, s, t, eta * bridge.posterior(s, t)[2], fresh=not last)
        if order > 1 and i > 0 and not last:
            weights += multistep(bridge, times[max(i + 1 - order, 0) : i + 1], t)
        rows.append(Row(s, weights))
    return rows


def _bbdm_steps(last: int, count: int) -> list[int]:
    """All but two of the calls spread evenly down from the last step, and then steps 1 and 0.

    The authors truncate `torch.arange`, whose float32 decides the ties. It counts on from every eighth value, in as
    many whole blocks of 16 as there are.
    """
    if count < 3:
        return [last, 0][:count]
    stride = last / (count - 2)
    spread = range(math.ceil((last - 1) / stride))
    offsets = [i % 8 if i < len(spread) // 16 * 16 else 0 for i in spread]
    starts = array("f", (last - stride * (i - offsets[i]) for i in spread))
    return [*map(int, array("f", (starts[i] - stride * offsets[i] for i in spread))), 1, 0]


def markov(bridge: Bridge, budget: Budget, *, ot_ode: bool = False) -> list[Row]:
    """I2SB's sampler (arXiv 2302.05872), which is also BBDM's (arXiv 2205.07680).

    Draws x_t given x_s and x_0 = D (SDB's Eq. 20). The last step, or with `ot_ode` every step, adds no noise.
    """
    if isinstance(bridge, I2SB) and budget.untouched:  # The authors' running sum decides which way ties round.
        steps = [0, *map(round, accumulate([bridge.last / budget.nfe] * budget.nfe))]
        times = [bridge.T * step / bridge.last for step in reversed(steps)]
    elif isinstance(bridge, BBDM) and budget.untouched:
        times = [*(bridge.step_times[step] for step in _bbdm_steps(int(bridge.steps) - 1, budget.nfe)), 0.0]
    else:
        times = budget.grid(budget.nfe + 1, bridge.T, 0.0, 1.0)
    times = bridge.snap(times)
    rows = []
    for s, t in pairwise(times):
        estimate, state, noise = bridge.posterior(s, t)
        quiet = ot_ode or t == times[-1]
        rows.append(Row(s, Weights(estimate=estimate, state=state, noise=0.0 if quiet else noise)))
    return rows


def _guidance(bridge: Bridge, s: float, guidance: float, *, stochastic: bool) -> Weights:
    """g²(w′ − 1)·h, which guidance w adds to the drift; h is the score of the endpoint."""
    if guidance == 1:
        return Weights()
    if not isinstance(bridge, ProcessBridge):
        raise InputError(f"guidance needs a bridge that pins a diffusion, which the {bridge.kind} bridge does not")
    if isinstance(bridge, VE):
        guidance = 1 if stochastic else (1 + guidance) / 2
    now = bridge.process(s)
    end = bridge.process(bridge.T)
    require(now.variance < end.variance, "guidance is not defined at t = T; start the grid below T")
    pull = now.variance_rate / (end.variance - now.variance)
    return (guidance - 1) * pull * (now.scale / end.scale * ANCHOR - STATE)


def ddbm(bridge: Bridge, budget: Budget, *, churn: float = 0.33, guidance: float = 1.0) -> list[Row]:
    """DDBM's hybrid sampler (arXiv 2309.16948).

    In each interval, Euler on the SDE over the first `churn` of it, then Heun on the ODE (Euler into the end).
    """
    calls = 3 if churn else 2
    budget.at_least(calls - 1)
    times = budget.grid((budget.nfe + 1) // calls, bridge.T - 1e-4, bridge.t_min, 7.0, then_zero=True)

    def slope(time: float) -> Weights:
        return drift(bridge, time) + _guidance(bridge, time, guidance, stochastic=False)

    rows = []
    for s, t in pairwise(times):
        m = s + churn * (t - s)
        if churn:
            rows.append(Row(s, euler(bridge, s, m, 1) + (m - s) * _guidance(bridge, s, guidance, stochastic=True)))
        rows.append(Row(m, STATE + (t - m) * slope(m)))
        if t != times[-1]:
            rows.append(Row(t, heun(slope(m), slope(t), t - m)))
    if rows and not bridge.forgets:
        require(churn, f"on the {bridge.kind} bridge ddbm needs churn, since its first step must be Boot")
        rows[0] = Row(times[0], boot(bridge, rows[1].time))
    return rows


def dbmsolver(bridge: Bridge, budget: Budget, *, midpoint: str = "time") -> list[Row]:
    """DBMSolver (arXiv 2605.05889).

    Boot, then a two-call exponential integrator in l = −log ρ, and Euler on the ODE into the end.
    """
    if not isinstance(bridge, ProcessBridge):
        raise InputError(f"dbmsolver needs a bridge that pins a diffusion, which the {bridge.kind} bridge does not")
    budget.at_least(2)
    times = budget.grid(budget.nfe // 2, bridge.T - 1e-4, bridge.t_min, 7.0, then_zero=True)
    require(len(times) > 1 and times[0] < bridge.T, "dbmsolver needs at least two times, the first below T")

    def level(time: float) -> float:
        return -math.log(bridge.process(time).variance) / 2

    def ratio(time: float) -> float:
        return math.sqrt(math.expm1(2 * (level(time) - level(bridge.T))))

    rows = [Row(bridge.T, boot(bridge, times[0]))]
    for s, t in pairwise(times[:-1]):
        m = (s + t) / 2 if midpoint == "time" else solve(level, (level(s) + level(t)) / 2, t, s)
        integral = level(t) - level(s) - 1 + (ratio(s) + math.atan(ratio(t)) - math.atan(ratio(s))) / ratio(t)
        correction = bridge.at(t).alpha * integral / (level(m) - level(s)) * (ESTIMATE - PREVIOUS_ESTIMATE)
        rows += [Row(s, jump(bridge, s, m)), Row(m, jump(bridge, s, t).delayed() + correction)]
    return [*rows, Row(times[-2], euler(bridge, times[-2], times[-1]))]
