"""What tuning may vary, as coordinates in which one unit is a bold but sensible change."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sdb_sampler.samplers.fast import Recipe, fast_recipe


class Knob(NamedTuple):
    name: str
    unit: float
    low: float
    high: float
    least_nfe: int  # With fewer calls it changes nothing.
    logarithmic: bool = False


KNOBS = (
    Knob("first_sigma", 0.5, 0.05, 80, 2, logarithmic=True),
    Knob("last_sigma", 0.6, 0.003, 2, 3, logarithmic=True),
    Knob("push", 0.2, 0, 3, 3),
    Knob("boot_gain", 0.05, 0.6, 1.3, 2),
    Knob("kept_gain", 0.06, 0.6, 1.4, 3),
    Knob("overshoot", 0.15, -0.5, 2, 2),
    Knob("bend", 0.4, -1.5, 1.5, 4),
    Knob("slope", 0.5, 0, 3, 4),
    Knob("first_eta", 0.3, 0, 1, 3),
    Knob("last_eta", 0.3, 0, 1, 4),
)


class Space:
    """The origin is the `fast` recipe."""

    def __init__(self, nfe: int) -> None:
        self.origin, self.knobs = fast_recipe(nfe), [knob for knob in KNOBS if knob.least_nfe <= nfe]

    def _coordinate(self, knob: Knob, value: float) -> float:
        start = getattr(self.origin, knob.name)
        return (math.log(value / start) if knob.logarithmic else value - start) / knob.unit

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(self._coordinate(knob, knob.low), self._coordinate(knob, knob.high)) for knob in self.knobs]

    def recipe(self, point: Sequence[float]) -> Recipe:
        values = {}
        for knob, x in zip(self.knobs, point, strict=True):
            start = getattr(self.origin, knob.name)
            value = start * math.exp(x * knob.unit) if knob.logarithmic else start + x * knob.unit
            values[knob.name] = round(min(max(float(value), knob.low), knob.high), 4)
        return replace(self.origin, **values)
