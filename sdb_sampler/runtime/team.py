"""The processes that share one run under torchrun. They share a file system, and exchange only small objects."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist

from ..errors import InputError
from .files import exclusive

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Team":
        """The team that torchrun started, or a team of one."""
        if not dist.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
            return cls()
        if not dist.is_initialized():
            dist.init_process_group("gloo", timeout=timedelta(days=7))  # One process may wait long for another.
            atexit.register(dist.destroy_process_group)
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, once all have reached this call."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def lead(self, work: Callable[[], T]) -> T:
        """Runs `work` in the first process; all get its result, or its InputError."""
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except InputError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    @contextmanager
    def holding(self, folder: Path) -> Iterator[None]:
        """Holds `folder` against other runs, for the whole team."""
        with ExitStack() as stack:
            self.lead(lambda: stack.enter_context(exclusive(folder)))
            yield


ALONE = Team()
