"""Finds the settings that a state dict leaves open, by how well each candidate denoises a few pairs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ddbm_compat import Model
from ddbm_compat.checkpoint import Checkpoint
from ddbm_compat.evidence import resolve
from ddbm_compat.loading import build
from ddbm_compat.precision import pick_precision
from ddbm_compat.settings import CONSTANTS, Settings
from ddbm_compat.unet.network import ATTENTION_ORDERS
from sdb_sampler.bridges import constants_of
from sdb_sampler.denoisers import constrained
from sdb_sampler.errors import require
from sdb_sampler.grids import solve
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.images.prepared import Batch, Prepared
from sdb_sampler.noise import Noise
from sdb_sampler.runtime.devices import Batcher
from sdb_sampler.runtime.progress import bar

MARGIN = 1.1  # A setting is called when every other value gives at least this many times the error.
_SIGMAS = (0.05, 0.15, 0.5, 1.5)  # The noise levels, relative to the target, at which each candidate is tried.
_NETWORK = ("attention_order", "head_width")
_TRAINING: tuple[dict[str, Any], ...] = (
    {"bridge": "vp", "scalings": "ddbm"},
    {"bridge": "vp", "scalings": "simple"},
    {"bridge": "ve", "T": 80.0, "t_min": 0.002, "scalings": "ddbm"},
    {"bridge": "ve", "T": 20.0, "t_min": 0.0005, "scalings": "ddbm"},
    {"bridge": "ve", "T": 80.0, "t_min": 0.002, "scalings": "simple"},
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ecsi"},
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ecsi", "boot_noise": 0.5},
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ddbm", "cov": 0.125},  # As the SDB paper prints it.
    {"bridge": "linear", "gamma_max": 0.125, "scalings": "ddbm", "cov": 0.125, "boot_noise": 0.5},
    {"bridge": "linear", "gamma_max": 0.5, "scalings": "ecsi"},
    {"bridge": "linear", "gamma_max": 1.0, "scalings": "ecsi"},
    {"bridge": "i2sb", "beta_max": 0.3, "scalings": "i2sb"},
    {"bridge": "i2sb", "beta_max": 1.0, "scalings": "i2sb"},
)


class Candidate(NamedTuple):
    values: dict[str, Any]  # Of the settings that were tried.
    error: float  # Mean squared, with pixels from 0 to 1; the geometric mean over noise levels.


@dataclass
class Ranking:
    candidates: list[Candidate]  # Best first.
    pairs: int
    known: Settings  # From the evidence alone.

    @property
    def margins(self) -> dict[str, float]:
        """For each setting with a rival value, the rival's least error over the best one's."""
        best, margins = self.candidates[0], dict[str, float]()
        for name, value in best.values.items():
            for rival in self.candidates:
                comparable = name not in CONSTANTS or rival.values["bridge"] == best.values["bridge"]
                if comparable and rival.values.get(name, value) != value:
                    margins.setdefault(name, rival.error / best.error)
        return margins

    def conclusion(self) -> dict[str, Any]:
        """The best candidate. Where a margin is too thin the file's own evidence stands; with none, this fails."""
        thin = [name for name, margin in self.margins.items() if margin < MARGIN]
        kept = {name: self.known[name] for name in thin if name in self.known.known}
        agreeing = [each for each in self.candidates if all(each.values.get(k) == v for k, v in kept.items())]
        unsettled = ", ".join(name for name in thin if name not in kept or not agreeing)
        require(not unsettled, f"the margin is too thin to call {unsettled}; add pairs with --limit, or use --set")
        require(agreeing[0].error < MARGIN * self.candidates[0].error, "the pairs contradict the file's own evidence")
        return agreeing[0].values


def candidates(checkpoint: Checkpoint, fixed: Mapping[str, Any], known: Settings) -> Iterator[dict[str, Any]]:
    """The published recipes that agree with `fixed`, and whatever the evidence says."""
    widths = checkpoint.architecture.attention_widths
    heads = (
        [known["head_width"]]
        if "head_width" in known.known
        else [h for h in (32, 16) if all(w % h == 0 for w in widths)]
    )
    trainings: list[dict[str, Any]] = [
        each for each in _TRAINING if fixed.get("bridge", each["bridge"]) == each["bridge"]
    ]
    if "bridge" in known.known:
        names = ["bridge", *constants_of(known["bridge"]), "scalings", "cov", "boot_noise", "sigma_data"]
        trainings.append({name: known[name] for name in names if name in known.known})
    for training, cov, pixel_range, order, head in product(
        trainings, (0.0, 0.125), ([-1, 1], [0, 1]), ATTENTION_ORDERS, heads
    ):
        covariance = {"cov": cov} if training["scalings"] in ("ddbm", "ecsi") else {}
        rest = {
            "pixel_range": pixel_range,
            "attention_order": "qkv-first" if widths == {head} else order,
            "head_width": head,
        }
        values = {"bridge": training["bridge"], "boot_noise": 0.0} | covariance | training | rest | dict(fixed)
        if all(name in constants_of(values["bridge"]) for name in values.keys() & set(CONSTANTS)):
            yield values


def _error(model: Model, data: Prepared) -> float:
    """Corrupts each target as the model's own bridge would, and sees how near the estimate comes back."""
    bridge, (black, white) = model.bridge, model.pixel_range

    def signal(t: float) -> float:
        """The target's weight over all the noise that hides it."""
        alpha, beta, gamma = bridge.at(t)
        return alpha / math.hypot(gamma, beta * model.scalings.boot_noise)

    def errors(batch: Batch) -> np.ndarray:
        pair = batch.source, data.form.to_tensor(batch.targets)
        source, target = (black + (white - black) * x.to(model.device) for x in pair)
        noise, denoise = Noise(source, batch.keys, 0), constrained(model, None, batch.mask, batch.labels)
        anchor, found = source + model.scalings.boot_noise * noise(0), []
        for call, sigma in enumerate(_SIGMAS, 1):
            t = solve(signal, 2 / (sigma * (white - black)), bridge.t_min, bridge.T)
            alpha, beta, gamma = bridge.at(t)
            estimate = denoise(alpha * target + beta * anchor + gamma * noise(call), t, source)
            found.append(((estimate - target) / (white - black)).square().mean((1, 2, 3)))
        return torch.stack(found, 1).cpu().numpy()

    by_level = np.concatenate(list(data.map(errors, range(len(data.images)), Batcher.of(model)))).mean(0)
    return float(np.nan_to_num(np.exp(np.log(by_level).mean()), nan=np.inf))


def rank_settings(
    checkpoint: Checkpoint,
    images: Collection,
    form: ImageFormat,
    device: torch.device,
    fixed: Mapping[str, Any] | None = None,
    *,
    settings_file: Path | None = None,
    progress: bool = False,
) -> Ranking:
    """Tries each candidate on the pairs in `images`, at equal noise levels. Settings in `fixed` are not varied."""
    require(images.has_targets, "ranking settings needs pairs; give --layout or --targets")
    known = resolve(checkpoint, fixed or {}, settings_file)
    tried: dict[str, tuple[dict[str, Any], Settings]] = {}
    for values in candidates(checkpoint, fixed or {}, known):
        settings = resolve(checkpoint, values, settings_file)
        if not settings.open:
            tried.setdefault(
                repr((settings.scalings, *map(settings.values.get, _NETWORK), values["pixel_range"])),
                (values, settings),
            )
    require(tried, next(iter(known.open.values()), "no candidate agrees with the given settings"))
    found, model = [], None
    ordered = sorted(tried.values(), key=lambda each: [each[0][name] for name in _NETWORK])
    with Prepared(images, replace(form, pixel_range=(0, 1))) as data:
        for values, settings in bar("Trying", progress, ordered, leave=False):
            if model and all(model.settings[name] == settings[name] for name in _NETWORK):
                model = Model(model.network, settings, checkpoint.path, device, model.precision)
            else:
                model = build(checkpoint, settings, device, pick_precision("auto", device))
            found.append(Candidate(values, _error(model, data)))
    return Ranking(sorted(found, key=lambda each: each.error), len(images), known)
