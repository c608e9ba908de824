"""The flags that both commands share. Imports nothing heavy."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..bridges import BRIDGES
from ..images.layouts import LAYOUTS, SIDES
from ..runtime.precisions import PRECISIONS
from ..samplers.options import OPTIONS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)
COUNT = click.IntRange(1)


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


class PlanFile(click.Path):
    """A plan's file, or the name of a bundled plan."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(value)
        if path.suffix or path.exists():
            return path
        from ddbm_compat.official import bundled_plans

        return bundled_plans().get(value, path)


READING = ("clip", "bands", "nearest")  # The flags that `ImageFormat.changed` takes by name.


def group(*decorators: Decorator) -> Decorator:
    """Several flags as one decorator."""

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
own_model_flag = click.option("--model", metavar="FILE.py:NAME", help="Your own function that makes a model.")
batch_flag = click.option("--batch-size", type=COUNT, help="[default: fitted to the device]")
size_flags = group(
    click.option("--size", callback=_size, help="N, WIDTHxHEIGHT or native.  [default: the model's, else native]"),
    click.option("--value-range", type=(float, float), metavar="LOW HIGH", help="The span of 16-bit or float data."),
    click.option("--clip", is_flag=True, help="Take the value range as a window, and clip what lies outside."),
    click.option("--bands", type=ListOf(COUNT), help="The bands to read, counting from 1.  [default: all]"),
    click.option("--nearest", type=click.Choice(SIDES), help="Resize this side by nearest neighbour, for label maps."),
)
checkpoint_flags = group(
    click.option("--ckpt", help="A weights file, e2h, diode, a diffusers model, flowers, or demo (default)."),
    own_model_flag,
    click.option("--bridge", type=click.Choice(list(BRIDGES)), help="The bridge that the model was trained on."),
    click.option("--settings", type=PATH, help="A settings file.  [default: <weights>.sdb.json]"),
    click.option("--set", "overrides", multiple=True, metavar="NAME=VALUE", help="One model setting; repeatable."),
    device_flag,
)
model_flags = group(
    checkpoint_flags,
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        help="fp32 is exact.  [default: fp16 on CUDA, bf16 on a CPU that has it, else fp32]",
    ),
    click.option(
        "--fused/--no-fused", default=None, help="Triton kernels and CUDA graphs.  [default: if they pass a check]"
    ),
    click.option("--tile", type=COUNT, metavar="N", help="Keep each image's own size, and sample it in tiles of N px."),
    batch_flag,
)
layout_flag = click.option(
    "--layout", type=click.Choice(LAYOUTS), default="auto", help="How the files hold sources and targets."
)
data_flags = group(
    layout_flag,
    click.option("--targets", type=PATH, help="A folder or pattern of targets, matched to the sources by name."),
    click.option("--masks", type=PATH, help="Inpainting masks, white where to generate: one file, or a folder."),
    click.option("--labels", metavar="N|FILE", help="One class for all, or a JSON file from names to classes."),
    click.option("--limit", type=COUNT, help="Use only the first N inputs."),
    size_flags,
)
