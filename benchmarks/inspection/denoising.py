"""How well a model denoises pairs of its own kind."""

import math

import torch
from torch import Tensor

from sdb_sampler.bridges import Training
from sdb_sampler.denoisers import Model
from sdb_sampler.grids import solve
from sdb_sampler.noise import Noise
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.problem import Problem
from sdb_sampler.runtime.batching import Batcher

_SIGMAS = (0.05, 0.15, 0.5, 1.5)  # The noise levels, relative to the target, at which it is tried.


def denoising_error(model: Model, data: Dataset) -> float:
    """Corrupts each target as the model's own bridge would, and sees how near the estimate comes back.

    It is the mean squared error, with pixels from 0 to 1, and the geometric mean of that over the noise levels.
    """
    bridge = model.bridge
    training = bridge.training or Training()
    black, white = model.image_format.pixel_range
    low, high = data.image_format.pixel_range

    def signal(t: float) -> float:
        """The target's weight over all the noise that hides it."""
        alpha, beta, gamma = bridge.at(t)
        return alpha / math.hypot(gamma, beta * training.boot_noise)

    times = [solve(signal, 2 / (sigma * (white - black)), bridge.t_min, bridge.T) for sigma in _SIGMAS]

    @torch.no_grad()
    def errors(indices: range) -> Tensor:
        batch = data.batch(indices)
        pair = batch.source, data.image_format.to_tensor(batch.targets)
        source, target = (black + (white - black) / (high - low) * (images - low) for images in pair)
        problem = Problem(model, source, clamp=(-math.inf, math.inf), mask=batch.mask, labels=batch.labels)
        start = Problem(model, target, labels=batch.labels).source
        noise = Noise(problem.source, batch.keys, 0)
        anchor = problem.anchor(training.boot_noise, noise)
        found = []
        for call, t in enumerate(times, 1):
            alpha, beta, gamma = bridge.at(t)
            state = alpha * start + beta * anchor + (0 if training.ot_ode else gamma) * noise(call)
            estimate = problem.picture(problem.denoise(state, t, problem.shown(anchor))).cpu()
            found.append(((estimate - target) / (white - black)).square().mean((1, 2, 3)))
        return torch.stack(found, 1)

    batcher = Batcher(model.batch_size)
    parts = [part for stretch, size in data.alike(range(len(data))) for part in batcher.map(errors, stretch, size)]
    return float(torch.cat(parts).mean(0).log().mean().exp().nan_to_num(math.inf, math.inf))
