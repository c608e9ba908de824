"""Numbers as callers give them: Python's, NumPy's or PyTorch's."""

import sys
from typing import Any

from .errors import require


def plain(value: Any) -> Any:
    """`value` with every array, tensor and NumPy scalar in it as Python's own lists and numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value


def is_number(value: Any) -> bool:
    """Whether it is an int or a float, and finite as a float."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def whole(value: Any, name: str) -> int:
    """`value` as an int. `name` is what an error calls it."""
    value = plain(value)
    require(type(value) is int, f"{name} must be a whole number, not {value!r}")
    return value
