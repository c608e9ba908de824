"""From network to denoiser: D = c_skip·x_t + c_out·F(c_in·x_t, c_noise)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sdb_sampler.bridges import BBDM, DDPM, I2SB, Bridge
from sdb_sampler.errors import require

FORMULAS = ("ddbm", "ecsi", "simple", "i2sb", "noise", "bbdm")
OBJECTIVES = ("grad", "ysubx", "noise")  # What BBDM's network estimates: x_t − x_0, x_T − x_0, or z.


class Scales(NamedTuple):
    """The four scalings at one time."""

    c_in: float
    c_skip: float
    c_out: float
    c_noise: float


@dataclass(frozen=True)
class Scalings:
    """The formulas that a network was trained with (the SDB paper's Eqs. 93 and 94, or a variant).

    `sigma_data` is the targets' deviation and `cov` their covariance with the sources. Boot noise in training widens
    the source by b, as in ECSI. `objective` is for the `bbdm` formula.
    """

    bridge: Bridge
    formula: str = "ddbm"
    sigma_data: float = 0.5
    cov: float = 0.0
    boot_noise: float = 0.0
    objective: str = "grad"

    def __post_init__(self) -> None:
        require(self.formula in FORMULAS, f"unknown scalings {self.formula!r}; choose from {', '.join(FORMULAS)}")
        require(self.formula != "i2sb" or isinstance(self.bridge, I2SB), "the i2sb scalings need the i2sb bridge")
        require(self.formula != "noise" or isinstance(self.bridge, DDPM), "the noise scalings need the ddpm bridge")
        require(self.formula != "bbdm" or isinstance(self.bridge, BBDM), "the bbdm scalings need the bbdm bridge")
        require(
            self.objective in OBJECTIVES, f"unknown objective {self.objective!r}; choose from {', '.join(OBJECTIVES)}"
        )
        bound = self.sigma_data * (self.sigma_data + self.boot_noise)
        require(abs(self.cov) < bound, f"cov must be smaller than σ_0·σ_T = {bound:g}, not {self.cov:g}")

    def _bbdm(self, t: float) -> tuple[Scales, float]:
        """The scalings, and the source's weight in D. A call at T is made at the last step, as BBDM's first is."""
        assert isinstance(self.bridge, BBDM)
        alpha, beta, gamma = self.bridge.at(min(t, self.bridge.step_times[-1]))
        weights = {
            "grad": (1.0, -1.0, 0.0),
            "ysubx": (0.0, -1.0, 1.0),
            "noise": (1 / alpha, -gamma / alpha, -beta / alpha),
        }
        c_skip, c_out, c_source = weights[self.objective]
        return Scales(1.0, c_skip, c_out, float(self.bridge.step(t))), c_source

    def source_weight(self, t: float) -> float:
        """That of x_T in D, which only two of BBDM's objectives have."""
        return self._bbdm(t)[1] if self.formula == "bbdm" else 0.0

    def at(self, t: float) -> Scales:
        """The scalings of a call at time t."""
        bridge = self.bridge
        if self.formula == "bbdm":
            return self._bbdm(t)[0]
        if isinstance(bridge, I2SB) and self.formula == "i2sb":
            share = bridge.step(t) / bridge.last
            rho = math.sqrt(bridge.process(share * bridge.T).variance)
            return Scales(1.0, 1.0, -rho, 1000 * (1e-4 + (1 - 1e-4) * share))
        alpha, beta, gamma = bridge.at(t)
        if self.formula == "noise":
            return Scales(1.0, 1 / alpha, -gamma / alpha, t - 1)
        c_noise = 250 * math.log(t)
        if self.formula == "simple":
            return Scales(1.0, 0.0, 1.0, c_noise)
        target = self.sigma_data**2
        source = (self.sigma_data + self.boot_noise) ** 2
        cov = self.cov
        variance = alpha**2 * target + beta**2 * source + 2 * alpha * beta * cov + gamma**2  # Eq. 93
        c_skip = (alpha * target + beta * (cov**2 if self.formula == "ecsi" else cov)) / variance
        c_out = math.sqrt((beta**2 * (target * source - cov**2) + gamma**2 * target) / variance)  # Eq. 94
        return Scales(variance**-0.5, c_skip, c_out, c_noise)

    def denoise(
        self,
        network: Callable[[Tensor, float], Tensor],
        x: Tensor,
        t: float,
        source: Tensor | None,
        *,
        conditioned: bool = True,
    ) -> Tensor:
        """D, where `network(inputs, c_noise)` is F. If `conditioned`, any `source` follows x_t, unscaled."""
        c_in, c_skip, c_out, c_noise = self.at(float(t))
        inputs = torch.cat([c_in * x, source.to(x)], 1) if conditioned and source is not None else c_in * x
        estimate = torch.add(c_skip * x, network(inputs, c_noise), alpha=c_out)
        c_source = self.source_weight(float(t))
        return estimate.add(source.to(x), alpha=c_source) if c_source and source is not None else estimate
