"""Bridges: x_t = α·x_0 + β·x_T + γ·z, from the target x_0 at t = 0 to the source x_T at t = T."""

import copy
import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Self

from .errors import require
from .grids import linear, solve
from .values import is_number, plain


class Training(NamedTuple):
    """What samplers must know of the model that a bridge came from."""

    boot_noise: float = 0.0
    ot_ode: bool = False  # Whether it was trained with no noise in x_t.
    sampler_options: Mapping[str, Mapping[str, Any]] = {}  # What each sampler's authors use on it.
    size: tuple[int, int] | None = None  # Of its images.
    tile: int | None = None  # The side of the tiles that it is given, if it never sees a whole image.


class Coefficients(NamedTuple):
    """The weights in x_t = α·x_0 + β·x_T + γ·z, or their rates of change."""

    alpha: float
    beta: float
    gamma: float


class Process(NamedTuple):
    """A diffusion x_t = a·(x_0 + ρ·z) at one time: a, ȧ/a, ρ² and dρ²/dt."""

    scale: float
    drift: float
    variance: float
    variance_rate: float


@dataclass(frozen=True, kw_only=True)
class Bridge(ABC):
    """The process that a model was trained on: how x_t mixes the target, the source and noise at each time.

    `t_min` is the smallest time that the network saw. A model's own bridge also has its `training`, which gives
    `make_plan` its defaults and plays no part in whether two bridges are equal.
    """

    kind: ClassVar[str]
    pinned: ClassVar[bool] = True  # False for plain diffusion, where β = 0.
    forgets: ClassVar[bool] = True  # Whether α/γ falls to 0 at T, so that x_T can stand for a state just below T.
    training: ClassVar[Training | None] = None
    T: float = 1.0
    t_min: float = 1e-4

    def __post_init__(self) -> None:
        for name, given in asdict(self).items():
            value = plain(given)
            require(is_number(value) and value > 0, f"the bridge's {name} must be a positive number, not {value!r}")
            object.__setattr__(self, name, float(value))
        require(self.t_min < self.T, f"the bridge's t_min ({self.t_min:g}) must be below its T ({self.T:g})")

    def trained(self, training: Training) -> Self:
        """An equal bridge that carries `training`."""
        bridge = copy.copy(self)
        object.__setattr__(bridge, "training", training)
        return bridge

    @abstractmethod
    def at(self, t: float) -> Coefficients:
        """α, β and γ."""

    @abstractmethod
    def rates(self, t: float) -> Coefficients:
        """Their derivatives in t, where γ > 0."""

    def posterior(self, s: float, t: float) -> tuple[float, float, float]:
        """The weights of x_0, x_s and fresh noise in a draw of x_t given x_0 and x_s, for t < s (Eq. 20)."""
        old = self.at(s)
        new = self.at(t)
        keep = new.beta / old.beta
        return new.alpha - keep * old.alpha, keep, math.sqrt(max(new.gamma**2 - (keep * old.gamma) ** 2, 0))

    def snap(self, times: Sequence[float]) -> list[float]:
        """The nearest times that the bridge was trained on, without repeats."""
        return list(times)

    def log_snr(self, t: float) -> float:
        """λ = log(α/γ), which rises as t falls."""
        alpha, _, gamma = self.at(t)
        return math.log(alpha / gamma)

    def time_at(self, log_snr: float) -> float:
        """The inverse of `log_snr`, held within [t_min, T)."""
        return solve(self.log_snr, log_snr, self.t_min, self.T * (1 - 1e-12))

    def to_dict(self) -> dict[str, Any]:
        """The arguments of `make_bridge`."""
        return {"kind": self.kind, **asdict(self)}

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{name}={value:g}' for name, value in asdict(self).items())})"


@dataclass(frozen=True, kw_only=True)
class ProcessBridge(Bridge):
    """A diffusion pinned at x_T. With q = ρ²/ρ_T²: α = a(1−q), β = (a/a_T)q and γ = aρ√(1−q).

    Plain diffusion is the case q = 0.
    """

    @abstractmethod
    def process(self, t: float) -> Process:
        """The diffusion that is pinned."""

    def _shares(self, t: float) -> tuple[float, float, float]:
        """q, 1 − q and dq/dt."""
        if not self.pinned:
            return 0.0, 1.0, 0.0
        now = self.process(t)
        end = self.process(self.T)
        q = now.variance / end.variance
        return q, max(1 - q, 0), now.variance_rate / end.variance

    def at(self, t: float) -> Coefficients:
        a, _, variance, _ = self.process(t)
        q, rest, _ = self._shares(t)
        return Coefficients(a * rest, a / self.process(self.T).scale * q, a * math.sqrt(variance * rest))

    def rates(self, t: float) -> Coefficients:
        a, drift, variance, variance_rate = self.process(t)
        alpha, beta, gamma = self.at(t)
        _, rest, dq = self._shares(t)
        return Coefficients(
            drift * alpha - a * dq,
            drift * beta + a / self.process(self.T).scale * dq,
            gamma * (drift + variance_rate / (2 * variance) - dq / (2 * rest)),
        )

    def posterior(self, s: float, t: float) -> tuple[float, float, float]:
        """Eq. 20 in terms of the process, which also holds where β = 0."""
        old = self.process(s)
        new = self.process(t)
        share = new.variance / old.variance
        return new.scale * (1 - share), new.scale / old.scale * share, new.scale * math.sqrt(new.variance * (1 - share))


def _preserving(exponent: float, rate: float) -> Process:
    """The variance-preserving process with 1 + ρ² = exp(exponent)."""
    require(exponent < 500, "the bridge's β constants are so large that its noise level overflows")
    return Process(math.exp(-exponent / 2), -rate / 2, math.expm1(exponent), rate * math.exp(exponent))


def _interpolate(table: Sequence[float], position: float) -> tuple[float, float]:
    """The value and slope of a table joined by straight lines."""
    index = min(max(math.ceil(position) - 1, 0), len(table) - 2)
    slope = table[index + 1] - table[index]
    return table[index] + slope * (position - index), slope


@dataclass(frozen=True, kw_only=True)
class VP(ProcessBridge):
    """DDBM's variance-preserving bridge: ρ² = exp(β_d·t²/2 + β_min·t) − 1 and a = 1/√(1 + ρ²)."""

    kind: ClassVar[str] = "vp"
    beta_d: float = 2.0
    beta_min: float = 0.1

    def process(self, t: float) -> Process:
        return _preserving(self.beta_d * t * t / 2 + self.beta_min * t, self.beta_d * t + self.beta_min)


@dataclass(frozen=True, kw_only=True)
class VE(ProcessBridge):
    """DDBM's variance-exploding bridge: ρ = t and a = 1."""

    kind: ClassVar[str] = "ve"
    T: float = 80.0
    t_min: float = 0.002

    def process(self, t: float) -> Process:
        return Process(1.0, 0.0, t * t, 2 * t)


@dataclass(frozen=True, kw_only=True)
class Linear(ProcessBridge):
    """SDB's linear bridge. With u = t/T: α = 1 − u, β = u and γ = 2·γ_max·√(u(1 − u))."""

    kind: ClassVar[str] = "linear"
    gamma_max: float = 0.125

    def process(self, t: float) -> Process:
        rate = 4 * self.gamma_max**2 / self.T
        return Process(1.0, 0.0, rate * t, rate)


@dataclass(frozen=True, kw_only=True)
class BBDM(Linear):
    """BBDM's bridge: the linear one at t = m, with γ_max = √(max_var/2), which a network knows at `steps` values of m.

    Those run evenly from 0.001 to 0.999 or, with a `growth` above 1, as growth^(k − steps) and then 0.999.
    """

    kind: ClassVar[str] = "bbdm"
    t_min: float = 0.001
    gamma_max: float = math.sqrt(0.5)
    steps: float = 1000.0
    growth: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        whole = self.steps.is_integer() and 3 <= self.steps <= 100_000
        require(whole and self.T == 1, "the bbdm bridge has T = 1, and a whole number of steps from 3 to 100,000")
        require(0 < self.step_times[0] < self.step_times[-2] < 0.999, "the bbdm bridge's growth gives no rising times")

    @cached_property
    def step_times(self) -> list[float]:
        """m at each step."""
        if self.growth <= 1:
            return linear(int(self.steps), 0.001, 0.999)
        return [*(self.growth**power for power in linear(int(self.steps), -self.steps, 0)[:-1]), 0.999]

    def step(self, t: float) -> int:
        """The nearest step."""
        above = min(max(bisect_left(self.step_times, t), 1), len(self.step_times) - 1)
        return min((above - 1, above), key=lambda step: abs(self.step_times[step] - t))

    def snap(self, times: Sequence[float]) -> list[float]:
        return list(dict.fromkeys(self.step_times[self.step(t)] if 0 < t < self.T else t for t in times))


@dataclass(frozen=True, kw_only=True)
class Trigonometric(Bridge):
    """SDB's trigonometric bridge. With u = t/T: α = cos(πu/2), β = sin(πu/2) and γ = sin(πu)."""

    kind: ClassVar[str] = "trigonometric"
    forgets: ClassVar[bool] = False

    def at(self, t: float) -> Coefficients:
        alpha = math.sin(math.pi / 2 * (1 - t / self.T))
        beta = math.sin(math.pi / 2 * t / self.T)
        return Coefficients(alpha, beta, 2 * alpha * beta)

    def rates(self, t: float) -> Coefficients:
        alpha, beta, _ = self.at(t)
        speed = math.pi / (2 * self.T)
        return Coefficients(-speed * beta, speed * alpha, 2 * speed * (alpha**2 - beta**2))


@dataclass(frozen=True, kw_only=True)
class I2SB(ProcessBridge):
    """I2SB's bridge: a = 1 and ρ²[n] = b[0] + … + b[n] at n = 999·t/T, joined by straight lines between steps.

    As in the authors' programs, 1 − q is (b[n] + … + b[999])/ρ_T², one term more than in the general formula.
    """

    kind: ClassVar[str] = "i2sb"
    last: ClassVar[int] = 999
    beta_max: float = 0.3

    @cached_property
    def _variances(self) -> list[float]:
        half = [root**2 for root in linear(1000, math.sqrt(1e-4), math.sqrt(self.beta_max / 1000))[:500]]
        return list(accumulate(half + half[::-1]))

    def step(self, t: float) -> int:
        """The nearest of the 1,000 steps."""
        return round(self.last * t / self.T)

    def process(self, t: float) -> Process:
        variance, slope = _interpolate(self._variances, self.last * t / self.T)
        return Process(1.0, 0.0, variance, slope * self.last / self.T)

    def _shares(self, t: float) -> tuple[float, float, float]:
        q, _, dq = super()._shares(t)
        return q, super()._shares(self.T - t)[0], dq  # b is symmetric, so its tail sums mirror its head sums.

    def snap(self, times: Sequence[float]) -> list[float]:
        return list(dict.fromkeys(self.T * self.step(t) / self.last for t in times))


@dataclass(frozen=True, kw_only=True)
class EDM(VE):
    """Plain diffusion with α = 1 and γ = t."""

    kind: ClassVar[str] = "edm"
    pinned: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class DDPM(ProcessBridge):
    """Plain diffusion with α = √ᾱ_t and γ = √(1 − ᾱ_t), for steps t = 1 … T with linearly rising variances.

    log ᾱ is joined by straight lines between steps.
    """

    kind: ClassVar[str] = "ddpm"
    pinned: ClassVar[bool] = False
    T: float = 1000.0
    t_min: float = 1.0
    beta_start: float = 1e-4
    beta_end: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.T.is_integer() and self.T <= 100_000, "the ddpm bridge's T is a whole number of steps")
        require(max(self.beta_start, self.beta_end) < 1, "the ddpm bridge's beta_start and beta_end must be below 1")

    @cached_property
    def _exponents(self) -> list[float]:
        return [0.0, *accumulate(-math.log1p(-b) for b in linear(int(self.T), self.beta_start, self.beta_end))]

    def process(self, t: float) -> Process:
        return _preserving(*_interpolate(self._exponents, t))

    def snap(self, times: Sequence[float]) -> list[float]:
        return list(dict.fromkeys(float(round(t)) for t in times))


BRIDGES: dict[str, type[Bridge]] = {cls.kind: cls for cls in (VP, VE, Linear, BBDM, Trigonometric, I2SB, EDM, DDPM)}


def constants_of(kind: str) -> list[str]:
    """The names of a bridge's constants."""
    require(isinstance(kind, str) and kind in BRIDGES, f"unknown bridge {kind!r}; choose from {', '.join(BRIDGES)}")
    return [field.name for field in fields(BRIDGES[kind])]


def make_bridge(kind: str, **constants: float) -> Bridge:
    """The bridge called `kind`, with its usual constants unless others are given."""
    known = constants_of(kind)
    for name in constants:
        require(name in known, f"the {kind} bridge has no constant {name!r}; it has {', '.join(known)}")
    return BRIDGES[kind](**constants)
