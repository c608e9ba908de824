"""Runs the user's own Python. Only a word on the command line leads here; no file's content does."""

import importlib
import sys
import zlib
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError, require
from ..samplers.registry import SAMPLERS, SamplerFunction, find_sampler
from ..samplers.specs import split_spec, typed_options


@cache
def _run_file(path: Path, content: bytes) -> ModuleType:
    """Compiles the text itself, since Python's cache can miss an edit made within the same second."""
    module = ModuleType(f"sdb_user_{path.stem}_{zlib.crc32(bytes(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))  # As when it is run as a script, it can import its neighbours.
    exec(compile(content, path, "exec"), vars(module))
    return module


def _import(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"there is no module {name}; the name of a file must end in .py") from None
        raise


def find_object(reference: str, flag: str) -> Any:
    """What `mine.py:name` or `package.module:name` stands for."""
    place, _, name = reference.rpartition(":")
    is_file = place.lower().endswith(".py")
    valid = name.isidentifier() and (is_file or all(part.isidentifier() for part in place.split(".")))
    require(valid, f"{flag} takes FILE.py:NAME or MODULE:NAME, not {reference!r}")
    if is_file:
        path = Path(place).expanduser()
        require(path.is_file(), f"{path} does not exist")
        module = _run_file(path.resolve(), path.read_bytes())
    else:
        module = _import(place)
    require(hasattr(module, name), f"{place} defines no {name}")
    return getattr(module, name)


def find_named_sampler(text: str) -> tuple[SamplerFunction, dict[str, Any]]:
    """The function and the fixed options in `dbim:order=3` or `mine.py:function:steps=2`."""
    name, assignments = split_spec(text)
    own = (":" in name or name.endswith(".py")) and name.partition(":")[0] not in SAMPLERS
    function = find_object(name, "--sampler") if own else name
    require(not own or callable(function), f"{name} is not a function")
    sampler = find_sampler(function)
    return sampler.function, typed_options(sampler, assignments)
