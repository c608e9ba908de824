"""A sampler with options fixed, as one word: `dbim:order=3`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..errors import require
from .options import OPTIONS
from .registry import Sampler


def split_spec(text: str) -> tuple[str, dict[str, str]]:
    """What comes before the `:NAME=VALUE` parts at the end of `text`, and those parts."""
    head, *parts = text.split(":")
    assignments: dict[str, str] = {}
    while parts and (found := re.fullmatch(r"([A-Za-z_][\w-]*)=(.*)", parts[-1])):
        assignments = {found[1].replace("-", "_"): found[2]} | assignments
        parts.pop()
    return ":".join([head, *parts]), assignments


def _literal(text: str) -> Any:
    """A number, true or false, or else the text itself."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def typed_options(sampler: Sampler, assignments: Mapping[str, str]) -> dict[str, Any]:
    """The values, each read as its option's type. That of a user's own option is its default's."""
    options = {}
    for name, text in assignments.items():
        known = [*(each for each in sampler.options if each != "times"), "nfe"]
        require(name in known, f"unknown option {name!r} of {sampler.name}; choose from {', '.join(known)}")
        own = not sampler.built_in and name in sampler.own_options
        kind = type(sampler.options[name]) if own else int if name == "nfe" else OPTIONS[name].type
        value = text if kind is str else _literal(text)
        if kind is float and type(value) is int:
            value = float(value)
        fits = type(value) is kind or kind not in (bool, int, float) or (own and kind is int and type(value) is float)
        require(fits, f"{text!r} is not a value of {name}, an option of {sampler.name}")
        options[name] = value
    return options
