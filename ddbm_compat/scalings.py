"""From network to denoiser: D = c_skip·x_t + c_out·F(c_in·x_t, c_noise)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sdb_sampler.bridges import DDPM, I2SB, Bridge
from sdb_sampler.errors import require

FORMULAS = ("ddbm", "ecsi", "simple", "i2sb", "noise")


class Scales(NamedTuple):
    c_in: float
    c_skip: float
    c_out: float
    c_noise: float


@dataclass(frozen=True)
class Scalings:
    """The formulas a network was trained with. Boot noise in training widens the source by b, as in ECSI."""

    bridge: Bridge
    formula: str = "ddbm"
    sigma_data: float = 0.5
    cov: float = 0.0
    boot_noise: float = 0.0

    def __post_init__(self) -> None:
        require(self.formula != "i2sb" or isinstance(self.bridge, I2SB), "the i2sb scalings need the i2sb bridge")
        require(self.formula != "noise" or isinstance(self.bridge, DDPM), "the noise scalings need the ddpm bridge")
        bound = self.sigma_data * (self.sigma_data + self.boot_noise)
        require(abs(self.cov) < bound, f"cov must be smaller than σ_0·σ_T = {bound:g}, not {self.cov:g}")

    def at(self, t: float) -> Scales:
        bridge = self.bridge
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
        target, source, cov = self.sigma_data**2, (self.sigma_data + self.boot_noise) ** 2, self.cov
        variance = alpha**2 * target + beta**2 * source + 2 * alpha * beta * cov + gamma**2  # Eq. 93
        c_skip = (alpha * target + beta * (cov**2 if self.formula == "ecsi" else cov)) / variance
        c_out = math.sqrt((beta**2 * (target * source - cov**2) + gamma**2 * target) / variance)  # Eq. 94
        return Scales(variance**-0.5, c_skip, c_out, c_noise)
