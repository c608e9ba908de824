"""What both commands share: their flags, and how they report an error. Imports nothing heavy."""

import errno
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .bridges import BRIDGES
from .errors import InputError
from .images.layouts import LAYOUTS
from .runtime.memory import keep_freed_memory
from .samplers.options import OPTIONS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)
COUNT = click.IntRange(1)
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 120}


class Command(click.Command):
    """Turns bad input into one line and a non-zero exit."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.UsageError(error.format_message()) from None

    def invoke(self, ctx: click.Context) -> Any:
        keep_freed_memory()
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}") from None


def leads() -> bool:
    return os.environ.get("LOCAL_RANK") is None or os.environ.get("RANK", "0") == "0"


def say(text: object) -> None:
    """Prints once, however many processes there are."""
    if leads():
        click.echo(str(text).encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8"))


class ListOf(click.ParamType):
    """Comma-separated values."""

    def __init__(self, item: Any) -> None:
        self.item = click.types.convert_type(item)
        self.name = f"{self.item.name.split()[0]},..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        return [self.item.convert(part.strip(), param, ctx) for part in value.split(",")]


def _size(ctx: click.Context, param: click.Parameter, value: str | None) -> tuple[int, int] | str | None:
    if value is None or value == "native":
        return value
    if not (found := re.fullmatch(r"([0-9]+)(?:[xX×]([0-9]+))?", value)):
        raise click.BadParameter(f"{value!r} is not N, WIDTHxHEIGHT or native")
    return int(found[1]), int(found[2] or found[1])


def group(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def sampler_flags(*, lists: bool) -> Decorator:
    """A flag for each sampler option; with `lists`, each takes several values."""
    flags = []
    for name, option in OPTIONS.items():
        kind: Any = click.Choice(option.choices) if option.choices else option.type
        style = {"type": ListOf(kind)} if lists else {"is_flag": True} if kind is bool else {"type": kind}
        flags.append(click.option(f"--{name.replace('_', '-')}", default=None, help=option.help, **style))
    return group(*flags)


device_flag = click.option("--device", default="auto", help="cpu, cuda, cuda:N or mps.  [default: the best present]")
batch_flag = click.option("--batch-size", type=COUNT, help="[default: fitted to the device]")
size_flags = group(
    click.option("--size", callback=_size, help="N, WIDTHxHEIGHT or native.  [default: the model's, else native]"),
    click.option("--value-range", type=(float, float), metavar="LOW HIGH", help="The span of 16-bit or float data."),
)
checkpoint_flags = group(
    click.option("--ckpt", default="demo", help="A weights file, e2h, diode, a diffusers model, or demo (default)."),
    click.option("--bridge", type=click.Choice(list(BRIDGES)), help="The bridge that the model was trained on."),
    click.option("--settings", type=PATH, help="A settings file.  [default: <weights>.sdb.json]"),
    click.option("--set", "overrides", multiple=True, metavar="NAME=VALUE", help="One model setting; repeatable."),
    device_flag,
)
model_flags = group(
    checkpoint_flags,
    click.option(
        "--precision",
        type=click.Choice(["auto", "fp32", "fp16", "bf16", "fp8", "int8"]),
        default="auto",
        help="fp32 is exact.  [default: fp16 on CUDA, bf16 on a CPU that has it, else fp32]",
    ),
    click.option("--fused", is_flag=True, help="Use the Triton kernels and CUDA graphs (not yet run on a GPU)."),
    batch_flag,
)
layout_flag = click.option(
    "--layout", type=click.Choice(LAYOUTS), default="auto", help="How the files hold sources and targets."
)
data_flags = group(
    layout_flag,
    click.option("--targets", type=PATH, help="A folder of targets, matched to the sources by name."),
    click.option("--masks", type=PATH, help="Inpainting masks, white where to generate: one file, or a folder."),
    click.option("--labels", metavar="N|FILE", help="One class for all, or a JSON file from names to classes."),
    click.option("--limit", type=COUNT, help="Use only the first N inputs."),
    size_flags,
)
