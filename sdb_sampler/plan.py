"""A plan: a sampler written out as a table, with one row for each denoiser call."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from .bridges import Bridge, make_bridge
from .errors import InputError, require
from .limits import MAX_NFE
from .runtime.files import StrPath
from .runtime.hashes import digest
from .runtime.json_files import check_format, read_json, write_json

FORMAT = 3  # 2 adds the mean image, and 3 the tints. A plan is written in the lowest format that holds it.
Planes = tuple[tuple[tuple[float, ...], ...], ...]  # (channels, height, width)
_FROM_MODEL = "boot_noise_from_model"


class Unchosen(float):
    """A boot noise that nobody asked for. When the plan runs, the model's own takes its place."""


class Tint(NamedTuple):
    """Gains on a draw's average over about `pixels` a side: on its mean over the channels, and on what remains."""

    pixels: float
    brightness: float
    colour: float


@dataclass(frozen=True)
class Weights:
    """A weighted sum of the tensors that the loop keeps. These add, subtract and scale like vectors.

    `state` is what this call saw and `estimate` what it returned; `previous_` and `earlier_` reach one and two calls
    back. `anchor` is the source plus any boot noise, and `noise` is a fresh standard normal draw. `mean` is the
    plan's mean image.
    """

    state: float = 0.0
    previous_state: float = 0.0
    estimate: float = 0.0
    previous_estimate: float = 0.0
    earlier_estimate: float = 0.0
    anchor: float = 0.0
    noise: float = 0.0
    mean: float = 0.0

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __rmul__(self, factor: float) -> "Weights":
        return Weights(*(factor * weight for weight in vars(self).values()))

    __mul__ = __rmul__

    def __neg__(self) -> "Weights":
        return -1 * self

    def __sub__(self, other: "Weights") -> "Weights":
        return self + -1 * other

    def __truediv__(self, divisor: float) -> "Weights":
        return 1 / divisor * self

    def delayed(self) -> "Weights":
        """The same sum, as the next row must write it."""
        lost = self.previous_state or self.earlier_estimate or self.noise
        require(not lost, "a sum with previous_state, earlier_estimate or noise in it cannot be delayed")
        return Weights(
            previous_state=self.state,
            previous_estimate=self.estimate,
            earlier_estimate=self.previous_estimate,
            anchor=self.anchor,
            mean=self.mean,
        )

    def terms(self) -> dict[str, float]:
        """The weights that are not zero, by name."""
        return {name: float(weight) for name, weight in vars(self).items() if weight}


@dataclass(frozen=True)
class Row:
    """Call the denoiser at `time`; the next state is `weights` applied to what is then known."""

    time: float
    weights: Weights


@dataclass(frozen=True)
class Plan:
    """A sampler written out for one bridge: a table with a row for each denoiser call, which `sample` runs.

    The anchor is the source plus `boot_noise`·z, and `start` forms the first state from the anchor and the same z.
    A tuned plan may have a `mean_image`, a small picture that is stretched to the source's size, and `tints`, which
    are added to the draw of each `noise` term.
    `sampler` and `options` say where the table came from, and do not change what it does.
    """

    sampler: str
    bridge: Bridge
    rows: tuple[Row, ...]
    start: Weights = field(default=Weights(anchor=1))
    boot_noise: float = field(default=Unchosen(0))
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    mean_image: Planes | None = field(default=None, repr=False)
    tints: tuple[Tint, ...] = field(default=(), repr=False)
    _remake: Callable[[tuple[int, int]], "Plan"] | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(self.rows))
        require(all(isinstance(row, Row) for row in self.rows), "a plan's rows must each be an sdb_sampler.Row")
        require(1 <= self.nfe <= MAX_NFE, f"a plan has 1 to {MAX_NFE:,} calls, not {self.nfe}")
        require(
            self.start.terms().keys() <= {"anchor", "noise", "mean"}, "a plan cannot start from a state or an estimate"
        )
        self._check_mean_image()
        object.__setattr__(self, "tints", tuple(Tint(*map(float, tint)) for tint in self.tints))
        for tint in self.tints:
            require(all(map(math.isfinite, tint)) and tint.pixels >= 1, "a tint is finite, and 1 pixel wide or more")
        require(all(map(math.isfinite, (*astuple(self.start), self.boot_noise))), "a plan's start must be finite")
        for call, row in enumerate(self.rows):
            where = f"call {call + 1} of the plan"
            weights = row.weights
            require(0 < row.time <= self.bridge.T, f"{where} is at t = {row.time:g}, outside (0, {self.bridge.T:g}]")
            require(all(map(math.isfinite, vars(weights).values())), f"{where} has a weight that is not finite")
            reach = 2 if weights.earlier_estimate else bool(weights.previous_state or weights.previous_estimate)
            require(reach <= call, f"{where} uses a call from before the first")

    def _check_mean_image(self) -> None:
        if self.mean_image is None:
            require(not (self.start.mean or any(row.weights.mean for row in self.rows)), "the plan has no mean image")
            return
        planes = tuple(tuple(tuple(map(float, line)) for line in plane) for plane in self.mean_image)
        lines = [line for plane in planes for line in plane]
        even = len(set(map(len, planes))) == len(set(map(len, lines))) == 1 and lines[0]
        require(even and all(map(math.isfinite, chain(*lines))), "a mean image is (channels, height, width) numbers")
        object.__setattr__(self, "mean_image", planes)

    @property
    def nfe(self) -> int:
        """The denoiser calls that the plan spends."""
        return len(self.rows)

    @property
    def times(self) -> list[float]:
        """The time of each call."""
        return [float(row.time) for row in self.rows]

    @property
    def is_random(self) -> bool:
        """Whether any noise enters, so that seeds differ."""
        return bool(self.boot_noise or self.start.noise or any(row.weights.noise for row in self.rows))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for plans that do the same, whatever they are called."""
        stored = self.to_dict()
        return digest({key: value for key, value in stored.items() if key not in ("sampler", "options", _FROM_MODEL)})

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def on(self, bridge: Bridge) -> "Plan":
        """The plan as it runs on the model that `bridge` came from: with its boot noise, unless another was chosen."""
        require(self.bridge == bridge, f"the plan is for the bridge {self.bridge}, but the model has {bridge}")
        training = bridge.training
        if training is None:
            return self
        require(
            not (training.ot_ode and self.is_random) or self.bridge.training == training,
            "the plan adds noise, which this ot_ode model never saw; make the plan from the model's own bridge",
        )
        if training.tile and self._remake:
            return self.for_size((training.tile, training.tile)).on(bridge)
        if not isinstance(self.boot_noise, Unchosen) or self.boot_noise == training.boot_noise:
            return self
        options = self.options | {"boot_noise": training.boot_noise}
        return replace(self, boot_noise=Unchosen(training.boot_noise), options=options).remade_by(self._remake)

    def remade_by(self, remake: Callable[[tuple[int, int]], "Plan"] | None) -> "Plan":
        """An equal plan, which `for_size` replaces with what `remake` makes."""
        plan = copy.copy(self)
        object.__setattr__(plan, "_remake", remake)
        return plan

    def for_size(self, size: tuple[int, int]) -> "Plan":
        """The plan as it runs on images of this (width, height). Most plans, and any from a file, stay as they are."""
        if self._remake is None:
            return self
        remade = self._remake(size)
        boot_noise = {name: value for name, value in self.options.items() if name == "boot_noise"}
        return replace(remade, boot_noise=self.boot_noise, options=remade.options | boot_noise)

    def to_dict(self) -> dict[str, Any]:
        """The content of a plan file."""
        return {
            "format": 3 if self.tints else 2 if self.mean_image else 1,
            "sampler": self.sampler,
            "options": self.options,
            "bridge": self.bridge.to_dict(),
            "boot_noise": float(self.boot_noise),
            **({_FROM_MODEL: True} if isinstance(self.boot_noise, Unchosen) else {}),
            "start": self.start.terms(),
            "rows": [{"time": float(row.time), **row.weights.terms()} for row in self.rows],
            **({"mean_image": self.mean_image} if self.mean_image else {}),
            **({"tints": [tint._asdict() for tint in self.tints]} if self.tints else {}),
        }

    def save(self, path: StrPath) -> None:
        """Writes the plan as JSON."""
        write_json(Path(path), self.to_dict())

    @classmethod
    def load(cls, path: StrPath) -> "Plan":
        """Reads what `save` wrote."""
        data = read_json(Path(path))
        check_format(data, FORMAT, Path(path))

        def weights(terms: dict[str, Any]) -> Weights:
            return Weights(**{name: float(value) for name, value in terms.items() if name != "time"})

        try:
            rows = tuple(Row(float(row["time"]), weights(row)) for row in data["rows"])
            bridge = make_bridge(**data["bridge"])
            boot_noise = (Unchosen if data.get(_FROM_MODEL) else float)(data["boot_noise"])
            options = dict(data.get("options", {}))
            start = weights(data["start"])
            tints = tuple(Tint(**tint) for tint in data.get("tints", ()))
            return cls(str(data["sampler"]), bridge, rows, start, boot_noise, options, data.get("mean_image"), tints)
        except KeyError as error:
            raise InputError(f"{path} is not a plan: it lacks {error}") from None
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a valid plan: {error}") from None

    def __str__(self) -> str:
        names = [each.name for each in fields(Weights) if any(getattr(row.weights, each.name) for row in self.rows)]
        lines = [f"{self.sampler} on {self.bridge}, {self.nfe} calls", "".join(f"{n:>19}" for n in ("time", *names))]
        for row in self.rows:
            lines.append("".join(f"{v:>19.6g}" for v in (row.time, *(asdict(row.weights)[name] for name in names))))
        return "\n".join(lines)
