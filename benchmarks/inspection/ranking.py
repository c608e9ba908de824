"""Ranks candidate settings, and says which of them the pairs settle."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

import ddbm_compat
from ddbm_compat.checkpoint import Checkpoint
from ddbm_compat.evidence import resolve
from ddbm_compat.loading import build
from ddbm_compat.model import Network
from ddbm_compat.precision import pick_precision
from ddbm_compat.settings import CONSTANTS, Settings
from sdb_sampler.errors import InputError, require
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.runtime.progress import bar

from .constants import free_constants, search_constants
from .denoising import denoising_error
from .recipes import Values, attentions, trainings

MARGIN = 1.1  # A setting is called when every other value gives at least this many times the error.
_CONSTANTS_MARGIN = 1.05  # Other constants that do this much better show the recipe's to be wrong.
_ATTENTION = ("attention_order", "head_width")


class Candidate(NamedTuple):
    """Settings that were tried, and their denoising error."""

    values: dict[str, Any]
    error: float


@dataclass
class Ranking:
    """`candidates`, best first, beside what was `known` from the evidence alone."""

    candidates: list[Candidate]
    known: Settings
    misfit: str | None = None  # Why even the best is not to be believed.

    @property
    def margins(self) -> dict[str, float]:
        """For each setting with a rival value, the rival's least error over the best one's."""
        best = self.candidates[0]
        margins: dict[str, float] = {}
        for name, value in best.values.items():
            for rival in self.candidates:
                comparable = name not in CONSTANTS or rival.values["bridge"] == best.values["bridge"]
                if comparable and rival.values.get(name, value) != value:
                    margins.setdefault(name, rival.error / best.error)
        return margins

    def conclusion(self) -> dict[str, Any]:
        """The best candidate. Where a margin is too thin the file's own evidence stands; with none, this fails."""
        require(not self.misfit, str(self.misfit))
        thin = [name for name, margin in self.margins.items() if margin < MARGIN]
        kept = {name: self.known[name] for name in thin if name in self.known.known}
        agreeing = [each for each in self.candidates if all(each.values.get(k, v) == v for k, v in kept.items())]
        unsettled = ", ".join(name for name in thin if name not in kept or not agreeing)
        require(not unsettled, f"the margin is too thin to call {unsettled}; add pairs with --limit, or use --set")
        require(agreeing[0].error < MARGIN * self.candidates[0].error, "the pairs contradict the file's own evidence")
        return agreeing[0].values


class _Silent(Network):
    """A network whose output is zero, which leaves only what the scalings do by themselves."""

    def __init__(self, like: Network) -> None:
        self.channels = like.channels
        self.stride = 1
        self.width = like.width
        self.classes = like.classes
        self.conditioned = like.conditioned

    def __call__(self, x: Tensor, c_noise: float, labels: Tensor | None) -> Tensor:
        return torch.zeros_like(x[:, : self.channels])


class _Tester:
    """Gives the error under any settings, and builds a network only when its attention changes."""

    def __init__(self, checkpoint: Checkpoint, data: Dataset, device: torch.device, meter: tqdm) -> None:
        self._checkpoint = checkpoint
        self._data = data
        self._device = device
        self._meter = meter
        self._model: ddbm_compat.Model | None = None
        self._errors: dict[str, float] = {}
        self.tried: dict[str, Candidate] = {}

    def model(self, values: Mapping[str, Any]) -> ddbm_compat.Model:
        settings = resolve(self._checkpoint, values)
        last = self._model
        if last and all(last.settings[name] == settings[name] for name in _ATTENTION):
            return ddbm_compat.Model(last.network, settings, last.origin, last.device, last.precision)
        self._model = last = None  # Frees one network before the next is built.
        self._model = build(self._checkpoint, settings, self._device, pick_precision("auto", self._device))
        return self._model

    def _key(self, values: Mapping[str, Any]) -> str:
        settings = resolve(self._checkpoint, values)
        return repr(
            [settings.scalings, *(settings[name] for name in _ATTENTION), [*map(float, settings["pixel_range"])]]
        )

    def error(self, values: Mapping[str, Any]) -> float:
        """Infinite for settings that cannot be."""
        try:
            key = self._key(values)
        except InputError:
            return math.inf
        if key not in self._errors:
            self._errors[key] = denoising_error(self.model(values), self._data)
            self._meter.update()
        return self._errors[key]

    def best_of(self, candidates: Iterable[Values]) -> Values:
        """Enters each into the ranking."""
        entered = [Candidate(values, error) for values in candidates if (error := self.error(values)) < math.inf]
        require(entered, "no candidate agrees with the given settings, or gives a finite error")
        for candidate in entered:
            self.tried.setdefault(self._key(candidate.values), candidate)
        return min(entered, key=lambda candidate: candidate.error).values

    def error_without_network(self, values: Mapping[str, Any]) -> float:
        model = self.model(values)
        silent = ddbm_compat.Model(_Silent(model.network), model.settings, model.origin, model.device, model.precision)
        return denoising_error(silent, self._data)


def _misfit(tester: _Tester, checkpoint: Checkpoint, best: Candidate, fixed: Mapping[str, Any]) -> str | None:
    """Why the best recipe is wrong, if the pairs show that it is."""
    advice = "give the constants that the model was trained with by --set"
    if tester.error_without_network(best.values) < MARGIN * best.error:
        return f"nothing fits: under no recipe does the network help to denoise these pairs; check them, or {advice}"
    settings = resolve(checkpoint, best.values).values
    names = free_constants(settings, fixed)
    found, error = search_constants(settings, names, tester.error)
    if best.error < _CONSTANTS_MARGIN * error:
        return None
    moved = ", ".join(f"{name} {found[name]:g}" for name in names if found[name] != settings[name])
    nearer = f"{settings['bridge']} with {moved}"
    return f"nothing fits: the best recipe has {best.error / error:.2f} times the error of {nearer}; {advice}"


def rank_settings(
    checkpoint: Checkpoint, data: Dataset, device: torch.device, fixed: Mapping[str, Any], *, progress: bool = False
) -> Ranking:
    """Tries the candidates on the pairs in `data`, at equal noise levels. Settings in `fixed` are not varied."""
    require(data.has_targets, "ranking settings needs pairs; give --layout or --targets")
    known = resolve(checkpoint, fixed)
    recipes = list(trainings(fixed, known))
    networks = list(attentions(checkpoint, fixed, known))
    with bar("Trying", progress, leave=False) as meter:
        tester = _Tester(checkpoint, data, device, meter)
        best = tester.best_of(recipe | networks[0] for recipe in recipes)
        best = tester.best_of(best | network for network in networks)
        if tester.error(best | networks[0]) >= MARGIN * tester.error(
            best
        ):  # The recipes were ranked on a wrong network.
            tester.best_of(recipe | {name: best[name] for name in _ATTENTION} for recipe in recipes)
        candidates = sorted(tester.tried.values(), key=lambda each: each.error)
        return Ranking(candidates, known, _misfit(tester, checkpoint, candidates[0], fixed))
