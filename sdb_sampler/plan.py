"""A plan: a sampler written out as a table, with one row for each denoiser call."""

import math
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from .bridges import Bridge, make_bridge
from .errors import MAX_NFE, InputError, require
from .runtime.files import check_format, digest, read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Weights:
    """A weighted sum of the tensors that the loop keeps. Sums of these are again such sums."""

    state: float = 0.0
    previous_state: float = 0.0
    estimate: float = 0.0
    previous_estimate: float = 0.0
    earlier_estimate: float = 0.0
    anchor: float = 0.0
    noise: float = 0.0

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __rmul__(self, factor: float) -> "Weights":
        return Weights(*(factor * weight for weight in vars(self).values()))

    def __sub__(self, other: "Weights") -> "Weights":
        return self + -1 * other

    def __truediv__(self, divisor: float) -> "Weights":
        return 1 / divisor * self

    def delayed(self) -> "Weights":
        """The same sum, as the next row must write it."""
        assert not (self.previous_state or self.earlier_estimate or self.noise), "the loop no longer holds that term"
        return Weights(0, self.state, 0, self.estimate, self.previous_estimate, self.anchor)

    def terms(self) -> dict[str, float]:
        return {name: float(weight) for name, weight in vars(self).items() if weight}


@dataclass(frozen=True)
class Row:
    """Call the denoiser at `time`; the next state is `weights` applied to what is then known."""

    time: float
    weights: Weights


@dataclass(frozen=True)
class Plan:
    """The anchor is the source plus `boot_noise`·z. `start` forms the first state from the anchor and the same z."""

    sampler: str
    bridge: Bridge
    rows: tuple[Row, ...]
    start: Weights
    boot_noise: float = 0.0
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        require(1 <= self.nfe <= MAX_NFE, f"a plan has 1 to {MAX_NFE:,} calls, not {self.nfe}")
        require(self.start.terms().keys() <= {"anchor", "noise"}, "a plan starts from the anchor and noise alone")
        require(all(map(math.isfinite, (*astuple(self.start), self.boot_noise))), "a plan's start must be finite")
        for call, row in enumerate(self.rows):
            where, weights = f"call {call + 1} of the plan", row.weights
            require(0 < row.time <= self.bridge.T, f"{where} is at t = {row.time:g}, outside (0, {self.bridge.T:g}]")
            require(all(map(math.isfinite, vars(weights).values())), f"{where} has a weight that is not finite")
            reach = 2 if weights.earlier_estimate else bool(weights.previous_state or weights.previous_estimate)
            require(reach <= call, f"{where} uses a call from before the first")

    @property
    def nfe(self) -> int:
        """The denoiser calls that the plan spends."""
        return len(self.rows)

    @property
    def times(self) -> list[float]:
        return [row.time for row in self.rows]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for plans that do the same, whatever they are called."""
        return digest({key: value for key, value in self.to_dict().items() if key not in ("sampler", "options")})

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def check_bridge(self, bridge: Bridge) -> None:
        require(self.bridge == bridge, f"the plan is for the bridge {self.bridge}, but the model has {bridge}")

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "sampler": self.sampler,
            "options": self.options,
            "bridge": self.bridge.to_dict(),
            "boot_noise": float(self.boot_noise),
            "start": self.start.terms(),
            "rows": [{"time": float(row.time), **row.weights.terms()} for row in self.rows],
        }

    def save(self, path: str | PathLike[str]) -> None:
        write_json(Path(path), self.to_dict())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Plan":
        data = read_json(Path(path))
        check_format(data, FORMAT, Path(path))

        def weights(terms: dict[str, Any]) -> Weights:
            return Weights(**{name: float(value) for name, value in terms.items() if name != "time"})

        try:
            rows = tuple(Row(float(row["time"]), weights(row)) for row in data["rows"])
            bridge, options = make_bridge(**data["bridge"]), dict(data.get("options", {}))
            return cls(str(data["sampler"]), bridge, rows, weights(data["start"]), float(data["boot_noise"]), options)
        except KeyError as error:
            raise InputError(f"{path} is not a plan: it lacks {error}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a valid plan: {error}") from None

    def __str__(self) -> str:
        names = [each.name for each in fields(Weights) if any(getattr(row.weights, each.name) for row in self.rows)]
        lines = [f"{self.sampler} on {self.bridge}, {self.nfe} calls", "".join(f"{n:>19}" for n in ("time", *names))]
        for row in self.rows:
            lines.append("".join(f"{v:>19.6g}" for v in (row.time, *(asdict(row.weights)[name] for name in names))))
        return "\n".join(lines)
