"""Checks and times every variant that a device can run: what `sdb-bench speed` does."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from ddbm_compat.precision import DTYPES, pick_ops, pick_precision
from sdb_sampler.errors import InputError, first_line, require

from ..sweeps.rows import Record
from .baselines import BASELINES
from .command import time_command
from .networks import operations, timed_network
from .timing import Timing, matrix_rate, time_variant

# The most that a variant's output may differ from float32's, relative to its size.
TOLERANCES = {"fp32": 1e-4, "fp16": 3e-3, "fused": 3e-3, "bf16": 3e-2, "fp8": 0.1, "int8": 0.1}
_CPU_OPERATIONS = 4e12  # In one timed call; more would take minutes.


def available_variants(device: torch.device) -> list[str]:
    variants = ["dbim", "ddbm", "compiled"] if device.type == "cuda" else ["dbim"]
    variants += dict.fromkeys(["fp32", pick_precision("auto", device)])
    for name, precision in (("fused", "fp16"), ("fp8", "fp8"), ("int8", "int8")):
        with suppress(InputError):
            pick_ops(precision, device, fused=name == "fused")
            variants.append(name)
    return variants


def _batches(device: torch.device, size: int, work: int) -> list[int]:
    if device.type == "cuda":
        return [1, 16, 64, 256] if size < 256 else [1, 16, 32]
    return [batch for batch in (1, 4, 16) if batch == 1 or batch * work <= _CPU_OPERATIONS]


def _isolated(*arguments: Any) -> list[Timing] | str:
    """The timings of a process of its own, or why there are none."""
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(time_variant, *arguments).result() or "it does not fit in the device's memory"
    except BrokenProcessPool:
        return "its process died"
    except Exception as error:
        return first_line(error)


def _command_rows(
    name: str, device: torch.device, best: Mapping[str, float], images: int, nfe: int
) -> Iterator[Record]:
    for variant in (pick_precision("auto", device), "fused"):
        if variant not in best:
            continue
        row: Record = {"layout": name, "variant": f"sdb-sample {variant}"}
        options = ["--device", str(device), "--fused" if variant == "fused" else "--no-fused"]
        try:
            whole, one = time_command(name, images, nfe, options)
        except InputError as error:
            yield row | {"failure": str(error)}
            continue
        calls = images * nfe / whole
        row |= {"calls_per_s": calls, "images_per_s": images / whole}
        yield row | {"vs_network": calls / best[variant], "first_image_s": one}


def benchmark(
    name: str,
    device: torch.device,
    *,
    variants: Sequence[str] | None = None,
    batches: Sequence[int] | None = None,
    nfe: int = 10,
    seconds: float = 3,
    images: int = 0,
) -> Iterator[Record]:
    """A row for each variant and batch of the layout `name`; then, with `images`, one for the whole command.

    `fp32` always runs, since errors are measured against it. Ratios are to a baseline's rate at the same batch, and
    `best_vs_*` to its best rate. A variant that cannot run gets one row, which says why under `failure`.
    """
    possible = available_variants(device)
    for variant in variants or ():
        require(variant in possible, f"{variant} is not among this device's variants: {', '.join(possible)}")
    architecture, size = timed_network(name)
    work = operations(architecture, size)
    chosen = [variant for variant in possible if variant in (variants or possible) or variant == "fp32"]
    outcomes = {v: _isolated(name, v, batches or _batches(device, size, work), device, seconds) for v in chosen}
    timings = {variant: found for variant, found in outcomes.items() if not isinstance(found, str)}
    exact = timings["fp32"][0].output if "fp32" in timings else None
    narrow = DTYPES[pick_precision("auto", device)]
    dtypes = {v: torch.float32 if v in ("dbim", "fp32") and device.type != "cuda" else narrow for v in timings}
    rates = {dtype: matrix_rate(dtype, device, seconds) for dtype in set(dtypes.values())}
    best = {variant: max(each.calls_per_s for each in found) for variant, found in timings.items()}

    for variant, found in timings.items():
        for batch, calls, first, memory, output in found:
            error = None if exact is None else float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
            row = {"layout": name, "variant": variant, "batch": batch, "best": calls == best[variant]}
            row |= {"calls_per_s": calls, "images_per_s": calls / nfe}
            for peer in (peer for peer in BASELINES if peer in best):
                row |= {f"vs_{peer}": calls / each.calls_per_s for each in timings[peer] if each.batch == batch}
                row |= {f"best_vs_{peer}": calls / best[peer]} if row["best"] else {}
            row |= {
                "matrix_share": calls * work / rates[dtypes[variant]],
                "matrix_gflop_per_s": rates[dtypes[variant]] / 1e9,
            }
            correct = variant in BASELINES or error is None or error <= TOLERANCES[variant]
            yield row | {"peak_memory_mb": memory, "first_call_s": first, "error": error, "correct": correct}

    for variant, outcome in outcomes.items():
        if isinstance(outcome, str):
            yield {"layout": name, "variant": variant, "failure": outcome}
    if images:
        yield from _command_rows(name, device, best, images, nfe)
