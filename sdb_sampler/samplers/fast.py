"""`fast`: one recipe for few calls, which follows the size of the images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..bridges import Bridge
from ..grids import linear
from ..plan import Row
from .budget import Budget
from .steps import ESTIMATE, PREVIOUS_ESTIMATE, boot, jump, multistep, residual

# An image's overall colour is one direction, whose deviation is about a quarter of the image's side. A first call far
# below that noise level cannot vary it.
_FIRST_SIGMA_PER_PIXEL = 0.14
_USUAL_SIDE = 64.0  # For a plan that is made before any size is known.


@dataclass(frozen=True)
class Recipe:
    """Noise levels are σ = γ/α, which means the same on every bridge."""

    first_sigma: float  # Where Boot lands.
    last_sigma: float  # The last call.
    bend: float = 0.0  # 0 spaces the calls evenly in log σ; above 0 crowds them towards the last.
    kept_gain: float = 1.0  # On the noise that the steps carry over, all steps together.
    push: float = 0.0  # The first step takes D + push·(D − D₋₁), which restores the variance that Boot leaves out.
    slope: float = 1.0  # On the second-order term: 0 is order 1, and 1 is order 2.
    overshoot: float = 0.0  # The result is D + overshoot·(D − D₋₁) at the last call.

    def times(self, bridge: Bridge, count: int) -> list[float]:
        """At most `count` times below T, from the first noise level to the last."""
        first = -math.log(self.first_sigma)
        last = -math.log(self.last_sigma)
        shares = [share ** math.exp(-self.bend) for share in linear(count, 0.0, 1.0)] if count else []
        times = bridge.snap([bridge.time_at(first + (last - first) * share) for share in shares])
        return sorted({t for t in times if 0 < t < bridge.T}, reverse=True)

    def rows(self, bridge: Bridge, times: Sequence[float]) -> list[Row]:
        """One call at each of `times` and, on a bridge, one at T before them."""
        if not times:
            return [Row(bridge.T, ESTIMATE)]
        rows = [Row(bridge.T, boot(bridge, times[0]))] if bridge.pinned else []
        for i, (s, t) in enumerate(pairwise(times)):
            gain = self.kept_gain ** (1 / (len(times) - 1))
            weights = jump(bridge, s, t) + (gain - 1) * bridge.at(t).gamma * residual(bridge, s)
            if i:
                weights += self.slope * multistep(bridge, times[i - 1 : i + 1], t)
            elif rows:
                weights += self.push * bridge.at(t).alpha * (ESTIMATE - PREVIOUS_ESTIMATE)
            rows.append(Row(s, weights))
        overshoot = self.overshoot if rows else 0.0
        return [*rows, Row(times[-1], ESTIMATE + overshoot * (ESTIMATE - PREVIOUS_ESTIMATE))]


def fast_recipe(nfe: int, side: float) -> Recipe:
    """The fewer the calls, the less of the way up to the overall colour's noise level they can afford to go."""
    colour = _FIRST_SIGMA_PER_PIXEL * side
    if nfe <= 2:
        sigma = 1.2 * colour ** (1 / 3)
        return Recipe(first_sigma=sigma, last_sigma=sigma, overshoot=0.3)
    if nfe == 3:
        return Recipe(first_sigma=1.1 * colour ** (2 / 3), last_sigma=0.11, kept_gain=0.9, push=0.55)
    return Recipe(first_sigma=colour, last_sigma=0.045, bend=0.1, kept_gain=0.94, push=0.6, slope=0.6)


def fast(bridge: Bridge, budget: Budget, *, side: float = _USUAL_SIDE) -> list[Row]:
    """Boot straight to where colours are decided, take second-order steps, and return the last estimate."""
    if bridge.pinned:
        recipe = fast_recipe(budget.nfe, side)
        return recipe.rows(bridge, recipe.times(bridge, budget.nfe - 1))
    # Plain diffusion has no mean image to Boot round and push away from, so it starts well above the colour's level.
    recipe = Recipe(first_sigma=6 * _FIRST_SIGMA_PER_PIXEL * side, last_sigma=0.5 / budget.nfe, bend=0.1)
    return recipe.rows(bridge, recipe.times(bridge, budget.nfe))
