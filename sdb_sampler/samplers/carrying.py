"""Carries a plan from one bridge to another.

In terms of y = (x − β·x_T)/α = x_0 + σ·z, with σ = γ/α, every bridge is the same process. So a plan can make the same
calls at the same noise levels on any bridge that reaches them.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..bridges import VP, Bridge
from ..plan import Row, Weights
from .steps import ANCHOR, STATE

HOME = VP()


def reaches_every_level(bridge: Bridge) -> bool:
    """Whether σ runs smoothly from 0 to infinity. I2SB's steps and the trigonometric bridge stop short of that.

    BBDM's lowest level, 0.045, is near enough: a call meant for a lower one is made there.
    """
    return bridge.kind in ("ve", "linear", "bbdm")


def _matching_time(bridge: Bridge, time: float) -> float:
    return bridge.T if time == HOME.T else bridge.time_at(HOME.log_snr(time))


def _conversion(source: Bridge, old: float, target: Bridge, new: float) -> tuple[float, float]:
    """The weights of a state at `old` on one bridge, and of the anchor, in the same state at `new` on the other."""
    before = source.at(old)
    after = target.at(new)
    scale = after.alpha / before.alpha if before.alpha else 1.0  # At T, both states are the anchor.
    return scale, after.beta - scale * before.beta


def carry(rows: Sequence[Row], bridge: Bridge) -> tuple[Weights, list[Row]]:
    """The start and the rows on `bridge` of a plan that starts from the anchor on `HOME`."""
    times = [_matching_time(bridge, row.time) for row in rows]

    def arriving(call: int, weights: Weights) -> Weights:
        """A sum that forms the state of `call` at home, as it forms that state on `bridge`."""
        if call == len(rows):
            return weights
        scale, anchor = _conversion(HOME, rows[call].time, bridge, times[call])
        return scale * weights + anchor * ANCHOR

    def home_state(call: int) -> Weights:
        scale, anchor = _conversion(bridge, times[call], HOME, rows[call].time)
        return scale * STATE + anchor * ANCHOR

    carried = []
    for call, row in enumerate(rows):
        weights = replace(row.weights, state=0.0, previous_state=0.0) + row.weights.state * home_state(call)
        if row.weights.previous_state:
            weights += row.weights.previous_state * home_state(call - 1).delayed()
        carried.append(Row(times[call], arriving(call + 1, weights)))
    return arriving(0, ANCHOR), carried
