"""Choosing a device, and keeping its arithmetic exact."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..errors import InputError, require


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or the best one present. Under torchrun, each process takes its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"unknown device {name!r}; use cpu, cuda, cuda:N or mps") from None
    if device.type == "cuda":
        count = torch.cuda.device_count()
        require((device.index or 0) < count, f"device {name} is not available: PyTorch sees {count} CUDA devices")
        return torch.device(
            "cuda", int(os.environ.get("LOCAL_RANK", 0)) % count if device.index is None else device.index
        )
    require(device.type == "cpu" or (device.type == "mps" and torch.backends.mps.is_available()), f"no device {name}")
    return device


def hardware_name(device: torch.device) -> str:
    """What a timing ran on."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type}, {torch.get_num_threads()} threads"


@contextmanager
def _holding(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _full_float32(operation: Any) -> Iterator[None]:
    """Sets one operation's `fp32_precision`. Afterwards it follows the global setting again, if it did before."""
    before = operation.fp32_precision
    operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        operation.fp32_precision = "none"
        if operation.fp32_precision != before:
            operation.fp32_precision = before


@contextmanager
def exact_and_repeatable(device: torch.device) -> Iterator[None]:
    """Suspends whatever the caller has set that narrows float32, or that lets sums vary between runs."""
    backends: Any = torch.backends
    operations = [backends.mkldnn.conv, backends.mkldnn.matmul]
    with ExitStack() as stack:
        if device.type == "cuda":
            operations = [backends.cudnn.conv, backends.cuda.matmul]
            for name, value in {"enabled": True, "benchmark": False, "deterministic": True}.items():
                stack.enter_context(_holding(backends.cudnn, name, value))
        for operation in operations:
            if operation.fp32_precision not in ("ieee", "none"):
                stack.enter_context(_full_float32(operation))
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
