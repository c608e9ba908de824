"""The processes that share one run under torchrun. They share a file system, and exchange only small objects."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InputError, require
from .locks import exclusive

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """One process, `rank`, of `size`."""

    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> "Processes":
        """This process's place among those that torchrun started, without contacting the others."""
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @classmethod
    def join(cls) -> "Processes":
        """The same, connected to the others. It returns only once every process has called it."""
        processes = cls.launched()
        if processes.size > 1:
            import torch.distributed as dist

            if not dist.is_initialized():
                dist.init_process_group("gloo", timeout=timedelta(days=7))  # One process may wait long for another.
                atexit.register(dist.destroy_process_group)
        return processes

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, once all have reached this call."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            import torch.distributed as dist

            dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        """Returns once all have reached this call."""
        self.gather(None)

    def require_same(self, setup: object) -> None:
        """Refuses processes that would not compute alike, as on a mix of CPUs."""
        differ = any(other != setup for other in self.gather(setup))
        require(not differ, "the processes differ in weights, settings or precision; give --precision")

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
        """Holds `folder` against other runs, for all the processes."""
        with ExitStack() as stack:
            self.lead(lambda: stack.enter_context(exclusive(folder)))
            yield


ALONE = Processes()
