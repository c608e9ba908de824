"""The steps that samplers are made of, as weights. A step goes from time s down to t."""

import math
from collections.abc import Sequence

from ..bridges import Bridge
from ..errors import require
from ..plan import Weights

STATE = Weights(state=1)
ESTIMATE = Weights(estimate=1)
ANCHOR = Weights(anchor=1)
NOISE = Weights(noise=1)
PREVIOUS_ESTIMATE = ESTIMATE.delayed()


def residual(bridge: Bridge, s: float) -> Weights:
    """The noise that the estimate implies: ẑ = (x_s − α·D − β·x_T)/γ."""
    alpha, beta, gamma = bridge.at(s)
    require(alpha > 0 and gamma > 0, f"this sampler cannot step from t = {s:g}, where γ = 0; start the grid below T")
    return (STATE - alpha * ESTIMATE - beta * ANCHOR) / gamma


def boot(bridge: Bridge, t: float, gain: float = 1.0) -> Weights:
    """Boot: a fresh draw of the bridge round the estimate, x_t = α·D + β·x_T + gain·γ·z."""
    alpha, beta, gamma = bridge.at(t)
    return alpha * ESTIMATE + beta * ANCHOR + gain * gamma * NOISE


def jump(bridge: Bridge, s: float, t: float, w: float = 0.0, *, fresh: bool = True) -> Weights:
    """Jump(w): x_t = α·D + β·x_T + √(γ² − w²)·ẑ_s + w·z (Eq. 19), less its last term unless `fresh`."""
    kept = math.sqrt(max(bridge.at(t).gamma ** 2 - w * w, 0))
    return boot(bridge, t, 0) + kept * residual(bridge, s) + fresh * w * NOISE


def diffusion(bridge: Bridge, s: float) -> float:
    """γγ̇ − γ²α̇/α, which is ε at η = 1 and half of g²."""
    alpha, _, gamma = bridge.at(s)
    d_alpha, _, d_gamma = bridge.rates(s)
    return max(gamma * d_gamma - gamma**2 * d_alpha / alpha, 0)


def drift(bridge: Bridge, s: float, eta: float = 0.0) -> Weights:
    """The SDE's drift at s: d = α̇·D + β̇·x_T + (γ̇ + ε/γ)·ẑ (Eq. 16)."""
    noise = residual(bridge, s)
    d_alpha, d_beta, d_gamma = bridge.rates(s)
    return d_alpha * ESTIMATE + d_beta * ANCHOR + (d_gamma + eta * diffusion(bridge, s) / bridge.at(s).gamma) * noise


def euler(bridge: Bridge, s: float, t: float, eta: float = 0.0) -> Weights:
    """Euler(η): x_t = x_s + d·(t − s) + √(2ε(s − t))·z (Eq. 17)."""
    return STATE + (t - s) * drift(bridge, s, eta) + math.sqrt(2 * eta * diffusion(bridge, s) * (s - t)) * NOISE


def heun(first: Weights, second: Weights, step: float) -> Weights:
    """The correcting row of Heun's method, from the slopes at the previous call and at this one."""
    return (STATE + step / 2 * first).delayed() + step / 2 * second


def multistep(bridge: Bridge, calls: Sequence[float], t: float) -> Weights:
    """What to add to Jump(0) for D's slope in λ = log(α/γ), and its curvature, given the last 2 or 3 call times."""
    *past, now = (bridge.log_snr(time) for time in calls)
    h = bridge.log_snr(t) - now
    h1 = now - past[-1]
    slope = (ESTIMATE - PREVIOUS_ESTIMATE) / h1
    curvature = Weights()
    if len(past) == 2:
        h2 = past[1] - past[0]
        older = (ESTIMATE - PREVIOUS_ESTIMATE).delayed() / h2
        curvature = 2 * (slope - older) / (h1 + h2)
        slope = ((2 * h1 + h2) * slope - h1 * older) / (h1 + h2)
    first = h + math.expm1(-h)
    return bridge.at(t).alpha * (first * slope + (h * h / 2 - first) * curvature)
