"""JSON files, and the format number that each carries."""

import json
from pathlib import Path
from typing import Any

from ..errors import InputError, require
from .files import write_bytes


def to_json(data: Any) -> bytes:
    return (json.dumps(data, indent=2) + "\n").encode()


def write_json(path: Path, data: Any) -> None:
    write_bytes(path, to_json(data))


def read_json(path: Path) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            require(key not in found, f"{key!r} is given twice")
            found[key] = value
        return found

    require(path.is_file(), f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=unique)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be one of this package's files") from None
    require(isinstance(data, dict), f"{path} must hold a JSON object")
    return data


def check_format(data: dict[str, Any], newest: int, path: Path) -> None:
    version = data.get("format", 1)
    require(type(version) in (int, float), f"the format in {path} must be a number without quotes, not {version!r}")
    require(version in range(1, newest + 1), f"{path} has format {version!r}; this release reads up to {newest}")
