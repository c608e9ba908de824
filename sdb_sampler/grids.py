"""Time grids."""

from collections.abc import Callable


def linear(count: int, first: float, last: float) -> list[float]:
    """`count` evenly spaced points. One point is `first`."""
    if count == 1:
        return [first]
    return [first + (last - first) * i / (count - 1) for i in range(count - 1)] + [last]


def karras(count: int, high: float, low: float, rho: float) -> list[float]:
    """`count` points from `high` down to `low`, evenly spaced in t^(1/ρ)."""
    return [high] + [high * root**rho for root in linear(count, 1.0, (low / high) ** (1 / rho))[1:]]


def solve(falling: Callable[[float], float], value: float, low: float, high: float) -> float:
    """The time in [low, high] at which a falling function comes nearest to `value`, by bisection."""
    for _ in range(80):
        middle = (low + high) / 2
        if falling(middle) > value:
            low = middle
        else:
            high = middle
    return low
