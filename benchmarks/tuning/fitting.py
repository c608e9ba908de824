"""Fits a plan to its teacher by gradient. The model's own weights are never touched."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from sdb_sampler.errors import InputError
from sdb_sampler.pipeline.generation import Generator
from sdb_sampler.plan import Plan
from sdb_sampler.problem import Problem
from sdb_sampler.runtime.memory import is_out_of_memory
from sdb_sampler.runtime.progress import bar
from sdb_sampler.runtime.store import Store

from .loss import perceptual_loss
from .student import Student
from .teacher import Lesson, Teacher, teacher_plan

STEPS = 100
_RECIPE = 2  # Raise it when a saved fit's parameters would mean something else.
_BATCH = 8
_RATE = 0.06
_STARTING_BATCHES = 6  # For the least-squares start.
_MOST_HELD_BYTES = 2 * 2**30  # Beyond this, each call is made again for its gradient.
_DIRECTIONS = 4  # For a model that passes no gradients.
_NUDGE = 0.05


class Fitted(NamedTuple):
    """The plan so far, which is None before the first step."""

    plan: Plan | None
    steps: int


def _gradient_bytes(problem: Problem, time: float) -> int | None:
    """What one call on one image holds for its gradient, or None if the model passes no gradients."""
    state = problem.source.detach().clone().requires_grad_()
    sizes = []
    try:  # No gradient is taken, so the tensors are only counted.
        with torch.enable_grad(), saved_tensors_hooks(lambda saved: sizes.append(saved.nbytes), torch.as_tensor):
            passes = problem.picture(problem.denoise(state, time, problem.source)).requires_grad
    except (InputError, RuntimeError) as error:  # An int8 model refuses, and one that calls NumPy fails.
        if is_out_of_memory(error):
            raise
        return None
    return sum(sizes) // len(state) if passes else None


class _Objective:
    """The loss on one batch, and its gradient."""

    def __init__(self, teacher: Teacher, batch_size: int | None) -> None:
        generator = teacher.generator
        self._teacher = teacher
        width, height = generator.data.summaries[0].size
        self._piece = min(batch_size or generator.model.batch_size(height, width), _BATCH)

    def parts(self, indices: range) -> list[tuple[Problem, Lesson]]:
        """A batch in pieces that fit on the device."""
        generator = self._teacher.generator
        lesson = self._teacher.lesson(indices)
        pieces = [slice(start, start + self._piece) for start in range(0, len(indices), self._piece)]
        problems = [generator.problem(generator.data.batch(indices[piece]), gradients=True) for piece in pieces]
        return [(problem, lesson.part(piece)) for problem, piece in zip(problems, pieces, strict=True)]

    def _loss(self, student: Student, parts: Sequence[tuple[Problem, Lesson]], parameters: Tensor, step: int) -> Tensor:
        black, white = self._teacher.generator.data.image_format.pixel_range

        def picture(problem: Problem, state: Tensor) -> Tensor:
            images = problem.picture(problem.with_kept_pixels(state.to(problem.source.device)))
            return (images - black) * (2 / (white - black)) - 1

        ours = [picture(problem, student.sample(problem, lesson, parameters, step)) for problem, lesson in parts]
        theirs = [picture(problem, lesson.result).detach() for problem, lesson in parts]
        return perceptual_loss(torch.cat(ours).clamp(-1, 1), torch.cat(theirs).clamp(-1, 1))

    def _exact(self, student: Student, indices: range, step: int) -> Tensor:
        student.parameters.grad = None
        with torch.enable_grad():
            self._loss(student, self.parts(indices), student.parameters, step).backward()
        assert student.parameters.grad is not None
        return student.parameters.grad

    @torch.no_grad()
    def _estimated(self, student: Student, indices: range, step: int) -> Tensor:
        """From differences along a few random directions."""
        parts = self.parts(indices)
        signs = np.random.RandomState(step).choice([-1.0, 1.0], (_DIRECTIONS, len(student.parameters)))
        gradient = torch.zeros_like(student.parameters)
        for direction in torch.from_numpy(signs).to(gradient):
            above, below = (
                self._loss(student, parts, student.parameters + d * direction, step) for d in (_NUDGE, -_NUDGE)
            )
            gradient += float(above - below) / (2 * _NUDGE * _DIRECTIONS) * direction
        return gradient

    def gradient(self, student: Student, indices: range, step: int, *, exact: bool) -> Tensor:
        """The pieces are halved if memory runs out."""
        while True:
            try:
                return (self._exact if exact else self._estimated)(student, indices, step)
            except Exception as error:
                if not is_out_of_memory(error) or self._piece == 1:
                    raise
                self._piece //= 2


class _Progress:
    """Adam's state, kept in a store after each step."""

    def __init__(self, parameters: Tensor, store: Store, key: str) -> None:
        self._parameters = parameters
        self._store = store
        self._key = key
        self._optimiser = torch.optim.Adam([parameters], _RATE, betas=(0.8, 0.95))
        self.steps = 0
        if (saved := store.get(key)) is not None:
            steps, values, first, second = torch.from_numpy(saved)
            self.steps = int(steps[0])
            parameters.data.copy_(values)
            self._optimiser.state[parameters] = {"step": steps[0].clone(), "exp_avg": first, "exp_avg_sq": second}

    def step(self, gradient: Tensor) -> None:
        self._parameters.grad = gradient.nan_to_num(0, 0, 0)
        self._optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - self.steps / STEPS))
        self._optimiser.step()
        self.steps += 1
        state = self._optimiser.state[self._parameters]
        values = self._parameters.detach()
        rows = [torch.full_like(values, self.steps), values, state["exp_avg"], state["exp_avg_sq"]]
        self._store[self._key] = torch.stack(rows).numpy()


def fit(
    generator: Generator,
    nfe: int,
    store: Store,
    key: str,
    *,
    seed: int = 0,
    seconds: float = math.inf,
    batch_size: int | None = None,
    progress: bool = False,
) -> Fitted:
    """Takes up to `STEPS` steps on the generator's images, going on from those that `store` holds under `key`.

    No new work is begun after `seconds`.
    """
    deadline = time.monotonic() + seconds
    model = generator.model
    plan = teacher_plan(model, nfe, generator.data.summaries[0].size)
    # A plan starts from the draw that its boot noise uses, so with boot noise its own draw must follow a call.
    opens = model.bridge.pinned and (bool(plan.boot_noise) or model.noisy_holes)
    teacher = Teacher(generator, plan, nfe - opens, seed, store, key)
    objective = _Objective(teacher, batch_size)
    everything = range(len(generator.data))
    batches = [everything[start : start + _BATCH] for start in everything[: len(everything) - _BATCH + 1 : _BATCH]]
    state_key = store.key(key, "fit", _RECIPE, plan.fingerprint, opens, STEPS)

    parts = []
    for batch in batches[:_STARTING_BATCHES]:
        if time.monotonic() > deadline and state_key not in store:
            return Fitted(None, 0)
        parts += objective.parts(batch)
    student = Student(model.bridge, teacher.levels, parts, opens=opens)
    held = _gradient_bytes(parts[0][0], plan.times[-1])
    student.recomputes = held is None or held * _BATCH * nfe > _MOST_HELD_BYTES
    del parts

    state = _Progress(student.parameters, store, state_key)
    for step in bar("Fitting", progress, range(state.steps, STEPS), unit="step"):
        if time.monotonic() > deadline:
            break
        state.step(objective.gradient(student, batches[step % len(batches)], step, exact=held is not None))
    return Fitted(student.plan(float(plan.boot_noise)) if state.steps else None, state.steps)
