"""Plans that waste no call: the family that `sdb-bench tune` searches, and the `fast` member of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..bridges import Bridge
from ..errors import require
from ..grids import linear
from ..plan import Row
from .budget import Budget
from .steps import ESTIMATE, PREVIOUS_ESTIMATE, boot, jump, multistep, residual


@dataclass(frozen=True)
class Recipe:
    """Noise levels are σ = γ/α, which means the same on every bridge."""

    first_sigma: float  # Where Boot lands.
    last_sigma: float  # The last call.
    bend: float = 0.0  # 0 spaces the calls evenly in log σ; above 0 crowds them towards the last.
    boot_gain: float = 1.0  # On Boot's noise.
    kept_gain: float = 1.0  # On the noise that the steps carry over, all steps together.
    first_eta: float = 0.0  # Fresh noise, as in DBIM, in the first step
    last_eta: float = 0.0  # and in the last; the steps between go evenly from one to the other.
    push: float = 0.0  # The first step takes D + push·(D − D₋₁), which restores the variance that Boot leaves out.
    slope: float = 1.0  # On the second-order term: 0 is order 1, and 1 is order 2.
    overshoot: float = 0.0  # The result is D + overshoot·(D − D₋₁) at the last call.

    def times(self, bridge: Bridge, nfe: int) -> list[float]:
        """The times of the calls after the first, which is at T."""
        first = -math.log(self.first_sigma)
        last = -math.log(self.last_sigma)
        shares = [share ** math.exp(-self.bend) for share in linear(nfe - 1, 0.0, 1.0)] if nfe > 1 else []
        times = bridge.snap([bridge.time_at(first + (last - first) * share) for share in shares])
        return sorted({t for t in times if 0 < t < bridge.T}, reverse=True)

    def rows(self, bridge: Bridge, times: Sequence[float]) -> list[Row]:
        """One call at T, and one at each of `times`."""
        if not times:
            return [Row(bridge.T, ESTIMATE)]
        rows = [Row(bridge.T, boot(bridge, times[0], self.boot_gain))]
        etas = linear(len(times) - 1, self.first_eta, self.last_eta)
        for i, (s, t) in enumerate(pairwise(times)):
            w = etas[i] * bridge.posterior(s, t)[2]
            kept = math.sqrt(max(bridge.at(t).gamma ** 2 - w * w, 0))
            gain = self.kept_gain ** (1 / (len(times) - 1))
            weights = jump(bridge, s, t, w) + (gain - 1) * kept * residual(bridge, s)
            if i:
                weights += self.slope * multistep(bridge, times[i - 1 : i + 1], t)
            else:
                weights += self.push * bridge.at(t).alpha * (ESTIMATE - PREVIOUS_ESTIMATE)
            rows.append(Row(s, weights))
        return [*rows, Row(times[-1], ESTIMATE + self.overshoot * (ESTIMATE - PREVIOUS_ESTIMATE))]


def fast_recipe(nfe: int) -> Recipe:
    """Chosen on two 32 px VP checkpoints, from their tuned plans; docs/tuning.md has the method."""
    if nfe <= 2:
        return Recipe(first_sigma=2.0, last_sigma=2.0, overshoot=0.3)
    if nfe == 3:
        return Recipe(first_sigma=3.0, last_sigma=0.11, kept_gain=0.9, push=0.55)
    return Recipe(first_sigma=4.5, last_sigma=0.045, bend=0.1, kept_gain=0.94, push=0.6, slope=0.6)


def fast(bridge: Bridge, budget: Budget) -> list[Row]:
    """Boot straight to where colours are decided, take second-order steps, and return the last estimate."""
    require(budget.untouched, "the fast sampler chooses its own times; `sdb-bench tune` searches for others")
    recipe = fast_recipe(budget.nfe)
    return recipe.rows(bridge, recipe.times(bridge, budget.nfe))
