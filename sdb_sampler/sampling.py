"""One plan on one batch of tensors."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from .denoisers import Denoiser, Model, Range
from .errors import require
from .loop import Frame
from .noise import Distinct, Noise, content_key
from .plan import Plan
from .problem import Problem
from .values import plain, whole
from .wrapping import model_of


def _model(plan: Plan, model: Denoiser) -> Model:
    require(isinstance(plan, Plan), f"the first argument must be a plan, from make_plan, not {type(plan).__name__}")
    return model_of(model, plan.bridge)


def _keyed_noise(problem: Problem, source: Tensor, keys: Sequence[object] | None, seed: int, replicate: int) -> Noise:
    keys = list(map(Distinct(), map(content_key, source))) if keys is None else [plain(key) for key in keys]
    require(len(keys) == len(source), "there must be one key for each image")
    return Noise(problem.source, keys, whole(seed, "the seed"), whole(replicate, "the replicate"))


def sample(
    plan: Plan,
    model: Denoiser,
    source: Tensor,
    *,
    seed: int = 0,
    replicate: int = 0,
    keys: Sequence[object] | None = None,
    noise: Callable[[int], Tensor] | None = None,
    clamp: Range | None = None,
    mask: Tensor | None = None,
    labels: Tensor | None = None,
    gradients: bool = False,
) -> Tensor:
    """One sample for each source, on the model's device. Both are (batch, channels, height, width) in the pixel range.

    An image's noise follows from `seed`, `replicate` and its key, which is its content unless `keys` are given.
    `noise(k)`, the draw that follows call k, replaces it. Estimates and samples are clamped to `clamp`, or else to the
    model's `pixel_range` if it has one. `mask` is 1 where to generate and 0 where to keep the source. `labels` holds a
    class for each image. With `gradients`, the result can be differentiated.
    """
    problem = Problem(_model(plan, model), source, clamp=clamp, mask=mask, labels=labels, gradients=gradients)
    noise = noise or _keyed_noise(problem, source, keys, seed, replicate)
    return problem.samples(problem.frames(plan, noise))


def trajectory(
    plan: Plan,
    model: Denoiser,
    source: Tensor,
    *,
    seed: int = 0,
    replicate: int = 0,
    keys: Sequence[object] | None = None,
    noise: Callable[[int], Tensor] | None = None,
    clamp: Range | None = None,
    mask: Tensor | None = None,
    labels: Tensor | None = None,
    gradients: bool = False,
) -> Iterator[Frame]:
    """What `sample` does, as a frame for each call. A latent model's frames hold codes."""
    problem = Problem(_model(plan, model), source, clamp=clamp, mask=mask, labels=labels, gradients=gradients)
    noise = noise or _keyed_noise(problem, source, keys, seed, replicate)
    return problem.frames(plan, noise)
