"""`sdb-bench speed`."""

from pathlib import Path
from typing import Any

import click

from sdb_sampler.cli import flags
from sdb_sampler.cli.command import Command, say
from sdb_sampler.cli.flags import COUNT, PATH, ListOf
from sdb_sampler.errors import require
from sdb_sampler.runtime.files import unused, write_bytes


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.{3 if value < 1000 else 6}g}" if isinstance(value, float) else str(value)


@click.command(cls=Command)
@click.option("--layouts", type=ListOf(click.Choice(["e2h", "diode", "demo"])), default="e2h,diode", show_default=True)
@click.option("--variants", type=ListOf(str), help="[default: all that the device can run]")
@click.option("--batches", type=ListOf(COUNT), help="[default: 1, 16 and the likely best]")
@click.option("--nfe", type=COUNT, default=10, show_default=True, help="The calls that one image takes.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=3.0, help="To time each row for.")
@click.option("--images", type=click.IntRange(0), help="Also time sdb-sample on N files.  [default: 10000 on CUDA]")
@flags.own_model_flag
@flags.device_flag
@click.option("--out", type=PATH, help="The CSV to write.  [default: speed.csv, or speed-2.csv, ...]")
def speed(
    layouts: list[str], device: str, images: int | None, model: str | None, out: Path | None, **given: Any
) -> None:
    """Check and time the network in each precision, beside baselines set up as DDBM's and DBIM's programs are."""
    out = out or unused(Path("speed.csv"))
    require(not out.exists(), f"{out} exists already; choose another --out")

    import torch

    from sdb_sampler.cli.opening import open_own_model
    from sdb_sampler.runtime.devices import hardware_name, pick_device

    from ..reports.text import Page, to_columns, to_csv
    from ..speed.benchmark import benchmark
    from ..speed.own_model import time_model

    target = pick_device(device)
    cuda = target.type == "cuda"
    hardware = hardware_name(target)
    say(f"Timing on {hardware}, torch {torch.__version__}")
    if model:
        require(not (given.pop("variants") or images), "--variants and --images are for the built-in layouts")
        tables = [time_model(open_own_model({"model": model, "device": device}), **given)]
    else:
        count = 10_000 * cuda if images is None else images
        tables = [benchmark(name, target, images=count, **given) for name in layouts]
    rows: list[dict[str, Any]] = []
    for found in map(list, tables):
        keys = [key for key in dict.fromkeys(key for row in found for key in row) if key not in ("best", "correct")]
        say(to_columns(Page([keys, *([_text(row.get(key)) for key in keys] for row in found)], 2)) + "\n")
        rows += [row | {"hardware": hardware, "torch": str(torch.__version__)} for row in found]
        write_bytes(out, to_csv(rows))
    say(f"Wrote {out}")
    wrong = dict.fromkeys(f"{row['variant']} on {row['layout']}" for row in rows if not row.get("correct", True))
    require(not wrong, f"too far from float32: {', '.join(wrong)}")
