"""Replays a function of CUDA tensors as a CUDA graph, which removes the cost of launching each kernel."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sdb_sampler.runtime.memory import HOARDS

_MOST_SHAPES = 4


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Graphed:
    """Captures one graph for each of the first few sets of input shapes; further shapes run eagerly."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}
        HOARDS.add(self)

    def release(self) -> None:
        """Drops every graph, and with the last of them their shared memory."""
        self._captures.clear()
        torch.cuda.empty_cache()

    def _capture(self, arguments: tuple[Tensor, ...]) -> _Capture:
        inputs = [argument.clone() for argument in arguments]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # Triton compiles and cuDNN plans on a first call, which cannot be captured.
            self._function(*inputs)
        torch.cuda.current_stream().wait_stream(side)
        # Graphs may share their memory because each output is copied out before another graph runs.
        pool = next((capture.graph.pool() for capture in self._captures.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            output = self._function(*inputs)
        return _Capture(graph, inputs, output)

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        with torch.cuda.device(arguments[0].device):
            if shapes not in self._captures:
                if len(self._captures) == _MOST_SHAPES:
                    return self._function(*arguments)
                self._captures[shapes] = self._capture(arguments)
            graph, inputs, output = self._captures[shapes]
            for held, argument in zip(inputs, arguments, strict=True):
                held.copy_(argument)
            graph.replay()
            return output.clone()
