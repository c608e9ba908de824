"""A plan whose weights, times, mean image and tints are tensors that can be fitted.

It works on y = x_0 + σ·z. Each y, and the sample, is a weighted sum of the last y (at first, the noise), the anchor,
the mean image and the last three estimates: all that a row of a plan can reach. The first also has the noise's coarse
parts, which stand in for the colours that the teacher decides above the plan's first noise level.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sdb_sampler.bridges import Bridge
from sdb_sampler.loop import coarse_parts, stretched
from sdb_sampler.plan import Plan, Row, Tint, Weights
from sdb_sampler.problem import Problem
from sdb_sampler.samplers.steps import ANCHOR, ESTIMATE, NOISE, PREVIOUS_ESTIMATE, STATE

from .teacher import Lesson

_MEAN_SIDE = 16
_TINT_CELLS = (1, 2, 4, 8)  # Along the longer side.
_SLOPE_STEP = 0.1  # In log σ, for the derivative of an estimate with respect to its time.
_LEVEL_UNIT = 0.7  # What one unit of a parameter does to log σ,
_SHADE_UNIT = 0.1  # and to a channel of the mean image.


def _least_squares(terms: Tensor, wanted: Tensor, slack: float) -> tuple[Tensor, Tensor]:
    """The weights that bring `terms` nearest to `wanted`, and axes along which one unit moves the sum by its error.

    The terms are much alike, so steps in the weights themselves would mostly cancel or mostly add.
    """
    rows = terms.flatten(1).cpu().double()
    goal = wanted.flatten().cpu().double()
    gram = rows @ rows.T / len(goal)
    cross = rows @ goal / len(goal)
    sizes = gram.diagonal().sqrt()
    units = torch.where(sizes > 0, 1 / sizes, 0)
    values, vectors = torch.linalg.eigh(units[:, None] * gram * units)
    directions = units[:, None] * vectors * (values > 1e-7)
    weights = directions @ (directions.T @ cross / values.clamp_min(1e-7))
    error = (goal.square().mean() - weights @ cross).clamp_min(0) + slack**2
    return weights.float(), (directions * (error / (values.clamp_min(0) + 1e-4)).sqrt()).float()


def _openness(lesson: Lesson) -> Tensor:
    """How much the source leaves open at each pixel, with a mean of 1."""
    change = (lesson.result - lesson.opening).square().mean(1, keepdim=True)
    smooth = F.avg_pool2d(change, 3, stride=1, padding=1, count_include_pad=False) + 1e-8
    return smooth / smooth.mean() + 1e-3


def _mean_image(lesson: Lesson) -> Tensor:
    """The usual first estimate, where it matters.

    A model reads from its state only what the source leaves open. A plain mean would mix a known background into that.
    """
    height, width = lesson.result.shape[2:]
    shrink = partial(F.adaptive_avg_pool2d, output_size=(min(height, _MEAN_SIDE), min(width, _MEAN_SIDE)))
    openness = _openness(lesson)
    return shrink((openness * lesson.opening).mean(0)) / shrink(openness.mean(0))


class Student:
    """`parameters` start at zero, where each sum is the least-squares fit to the teacher's own state.

    With `opens`, the first call is at T. Without, that call goes to a noise level, and the mean image stands in for it.
    """

    def __init__(
        self, bridge: Bridge, levels: Sequence[float], parts: Sequence[tuple[Problem, Lesson]], *, opens: bool
    ) -> None:
        self.recomputes = True  # Whether only one call's activations are held at a time.
        self._bridge = bridge
        self._opens = opens
        self._levels = torch.tensor(levels)
        whole = Lesson(*map(torch.cat, zip(*(lesson for _, lesson in parts), strict=True)))
        self._mean = None if opens or whole.result.dim() != 4 else _mean_image(whole)
        side = max(whole.noise.shape[2:]) if whole.noise.dim() == 4 and whole.noise.any() else 0
        self._tint_pixels = [side / cells for cells in _TINT_CELLS if cells < side]
        self._starts: list[Tensor] = []
        self._axes: list[Tensor] = []
        with torch.no_grad():
            self._imitate_states(parts, whole)
        self._sizes = [*map(len, self._starts), len(levels), 0 if self._mean is None else len(self._mean)]
        self.parameters = torch.zeros(sum(self._sizes), requires_grad=True)

    def _terms(self, y: Tensor, anchor: Tensor, mean: Tensor | None, estimates: Sequence[Tensor]) -> Tensor:
        picture = torch.zeros_like(y) if mean is None else stretched(mean, y).expand_as(y)
        terms = [y, anchor * self._bridge.pinned, picture, *estimates[:-4:-1]]
        if len(estimates) == self._opens:  # Then y is the noise.
            terms += [part for pixels in self._tint_pixels for part in coarse_parts(y, pixels)]
        return torch.stack(terms)

    def _tints(self, weights: Tensor) -> tuple[Tensor, tuple[Tint, ...]]:
        """The first sum's weights without those of the tints, and the tints."""
        count = len(self._tint_pixels)
        plain, gains = weights.split([len(weights) - 2 * count, 2 * count])
        pairs = (gains / plain[0]).view(count, 2).tolist()
        return plain, tuple(Tint(pixels, *pair) for pixels, pair in zip(self._tint_pixels, pairs, strict=True))

    def _imitate_states(self, parts: Sequence[tuple[Problem, Lesson]], whole: Lesson) -> None:
        counts = [len(lesson.noise) for _, lesson in parts]
        y = whole.noise
        estimates = [whole.opening] * self._opens
        for level, state in zip([*self._levels.tolist(), None], [*whole.states.unbind(1), whole.result], strict=True):
            terms = self._terms(y, whole.anchor, self._mean, estimates)
            weight = _openness(whole).sqrt() if self._mean is not None and not estimates else torch.ones(())
            start, axes = _least_squares(weight * terms, weight * state, 0 if level is None else 0.05 * math.exp(level))
            self._starts.append(start)
            self._axes.append(axes)
            if level is not None:
                y = torch.tensordot(start, terms, 1)
                pieces = zip(parts, y.split(counts), strict=True)
                estimates.append(
                    torch.cat([self._denoise(p, piece, lesson.anchor, level) for (p, lesson), piece in pieces])
                )

    def _time(self, level: float) -> float:
        bridge = self._bridge
        (time,) = bridge.snap([bridge.time_at(-level)])
        return time if 0 < time < bridge.T else bridge.time_at(-level)

    def _denoise(self, problem: Problem, y: Tensor, anchor: Tensor, level: float) -> Tensor:
        time = self._time(level)
        alpha, beta, _ = self._bridge.at(time)
        state = (alpha * y + beta * anchor).to(problem.source.device)
        return problem.denoise(state, time, problem.shown(anchor.to(state.device))).to(y.device)

    def _unpacked(self, parameters: Tensor) -> tuple[list[Tensor], Tensor, Tensor | None]:
        """Each sum's weights, each call's log σ, and the mean image."""
        *steps, shifts, shade = parameters.split(self._sizes)
        weights = [start + axes @ step for start, axes, step in zip(self._starts, self._axes, steps, strict=True)]
        mean = None if self._mean is None else self._mean + _SHADE_UNIT * shade[:, None, None]
        return weights, self._levels + _LEVEL_UNIT * shifts, mean

    def _estimate(self, problem: Problem, y: Tensor, anchor: Tensor, level: Tensor, nudge: float) -> Tensor:
        """A model takes its time as a float, so `level` gets its gradient from a difference over `nudge`."""
        at = level.item()
        if self.recomputes and y.requires_grad:
            estimate = checkpoint(self._denoise, problem, y, anchor, at, use_reentrant=True)
        else:
            estimate = self._denoise(problem, y, anchor, at)
        if not y.requires_grad:
            return estimate
        with torch.no_grad():
            slope = (self._denoise(problem, y, anchor, at + nudge) - estimate) / nudge
        return estimate + (level - level.detach()) * slope

    def sample(self, problem: Problem, lesson: Lesson, parameters: Tensor, step: int = 0) -> Tensor:
        """The last state for the lesson's images and noise. Times are differenced up on even steps, and down on odd."""
        (first, *later), levels, mean = self._unpacked(parameters)
        estimates = [lesson.opening] * self._opens
        y = torch.tensordot(first, self._terms(lesson.noise, lesson.anchor, mean, estimates), 1)
        for level, weights in zip(levels, later, strict=True):
            estimates.append(self._estimate(problem, y, lesson.anchor, level, (-1) ** step * _SLOPE_STEP))
            y = torch.tensordot(weights, self._terms(y, lesson.anchor, mean, estimates), 1)
        return y

    @torch.no_grad()
    def plan(self, boot_noise: float) -> Plan:
        """The same arithmetic as a plan."""
        bridge = self._bridge
        sums, levels, mean = self._unpacked(self.parameters)
        sums[0], tints = self._tints(sums[0])
        times = [self._time(level) for level in levels.tolist()]
        states = []
        for call, weights in enumerate(sums):
            y = NOISE
            if call:
                alpha, beta, _ = bridge.at(times[call - 1])
                y = (STATE - beta * ANCHOR) / alpha
            terms = [y, ANCHOR, Weights(mean=1), ESTIMATE, PREVIOUS_ESTIMATE, PREVIOUS_ESTIMATE.delayed()]
            total = sum((weight * term for weight, term in zip(weights.tolist(), terms, strict=False)), Weights())
            alpha, beta, _ = bridge.at(times[call]) if call < len(times) else (1, 0, 0)
            states.append(alpha * total + beta * ANCHOR)
        first, *later = states
        rows = [Row(bridge.T, first)] * self._opens + list(map(Row, times, later))
        mean_image: Any = None if mean is None else mean.double().round(decimals=4).tolist()
        start = ANCHOR if self._opens else first
        return Plan("tuned", bridge, tuple(rows), start, boot_noise, mean_image=mean_image, tints=tints)
