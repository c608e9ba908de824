"""What a state dict cannot say: the settings, their values, and the file that holds them."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sdb_sampler.bridges import BRIDGES, Bridge, constants_of, make_bridge
from sdb_sampler.errors import require
from sdb_sampler.runtime.json_files import check_format, read_json, write_json
from sdb_sampler.scalings import FORMULAS, OBJECTIVES, Scalings
from sdb_sampler.values import is_number

from .unet.network import ATTENTION_ORDERS

FORMAT = 1
CONSTANTS = sorted({name for kind in BRIDGES for name in constants_of(kind)})


def _count(value: Any) -> bool:
    return type(value) is int and value > 0


def _pair(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(test, value))


def _choice(choices: Iterable[str]) -> tuple[Callable[[Any], bool], str]:
    return lambda value: isinstance(value, str) and value in choices, f"one of {', '.join(choices)}"


_POSITIVE = (lambda value: is_number(value) and value > 0, "a positive number")
_RANGE = (lambda value: _pair(value, is_number) and value[0] < value[1], "[low, high]")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "bridge": _choice(BRIDGES),
    **dict.fromkeys(CONSTANTS, _POSITIVE),
    "scalings": _choice(FORMULAS),
    "objective": _choice(OBJECTIVES),
    "sigma_data": _POSITIVE,
    "cov": (is_number, "a number"),
    "boot_noise": (lambda value: is_number(value) and value >= 0, "a number of at least 0"),
    "ot_ode": (lambda value: isinstance(value, bool), "true or false"),
    "attention_order": _choice(ATTENTION_ORDERS),
    "head_width": (_count, "a positive whole number"),
    "pixel_range": _RANGE,
    "value_range": _RANGE,
    "size": (lambda value: _count(value) or _pair(value, _count), "a whole number, or [width, height]"),
    "source": (lambda value: isinstance(value, str), "a word such as edges"),
}


def checked(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """`values`, if each is a setting with a valid value. `where` is what an error calls them."""
    for name, value in values.items():
        require(name in _RULES, f"unknown setting {name!r} in {where}; the settings are {', '.join(_RULES)}")
        test, wanted = _RULES[name]
        require(test(value), f"{name} in {where} must be {wanted}, not {value!r}")
    return dict(values)


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Reads NAME=VALUE texts, where a value is a number, numbers joined by commas, true, false or a word."""
    values: dict[str, Any] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        require(equals, f"--set takes NAME=VALUE, not {text!r}")
        try:
            numbers = [int(v) if re.fullmatch(r"\s*[0-9]+", v) else float(v) for v in value.strip("[]").split(",")]
            values[name] = numbers if len(numbers) > 1 else numbers[0]
        except ValueError:
            values[name] = {"true": True, "false": False}.get(value.lower(), value)
    return values


def settings_path(weights: Path) -> Path:
    """The settings file that belongs beside a weights file."""
    return weights.with_suffix(".sdb.json")


def read_settings(path: Path) -> dict[str, Any]:
    data = read_json(path)
    check_format(data, FORMAT, path)
    return checked({name: value for name, value in data.items() if name != "format"}, str(path))


def write_settings(path: Path, values: Mapping[str, Any]) -> None:
    write_json(path, {"format": FORMAT, **checked(values, str(path))})


class Setting(NamedTuple):
    """A value, and the evidence that it came from."""

    value: Any
    origin: str


@dataclass(frozen=True)
class Settings:
    """Each setting with where it came from. `open` says, for each that nothing settles, why and how to settle it."""

    known: Mapping[str, Setting]
    open: Mapping[str, str]

    def __getitem__(self, name: str) -> Any:
        if name in self.open:
            self.require_settled()
        return self.known[name].value

    def require_settled(self) -> None:
        """Names every open setting at once."""
        reasons = "; ".join(self.open.values())
        require(not self.open, f"{reasons}. `sdb-bench inspect --ckpt FILE --data PAIRS --write` can find these")

    @property
    def values(self) -> dict[str, Any]:
        return {name: setting.value for name, setting in self.known.items()}

    @property
    def bridge(self) -> Bridge:
        return make_bridge(self["bridge"], **{name: self[name] for name in constants_of(self["bridge"])})

    @property
    def scalings(self) -> Scalings:
        statistics = {
            name: self[name] for name in ("sigma_data", "cov", "boot_noise", "objective") if name in self.known
        }
        return Scalings(self.bridge, self["scalings"], **statistics)

    @property
    def size(self) -> tuple[int, int] | None:
        size = self.values.get("size")
        return (size, size) if isinstance(size, int) else size and (size[0], size[1])

    def __str__(self) -> str:
        """One line for each origin."""
        origins: dict[str, list[str]] = {}
        for name, (value, origin) in self.known.items():
            origins.setdefault(origin, []).append(f"{name} {value if isinstance(value, str) else json.dumps(value)}")
        lines = [f"  {', '.join(items)}  <- {origin}" for origin, items in origins.items()]
        return "\n".join(lines + [f"  {name}: open" for name in self.open])
