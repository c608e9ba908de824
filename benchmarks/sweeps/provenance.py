"""run.json: how a sweep was run, and how long it took. It is apart from the scores, which are the same on every run."""

import shlex
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from sdb_sampler.errors import InputError
from sdb_sampler.runtime.devices import hardware_name

from .results import Results
from .rows import Record, row_label

if TYPE_CHECKING:
    from .sweep import Sweep


def _earlier_timing(results: Results, out: Path) -> Record:
    """That of the run which made the samples, if this one only reused them."""
    with suppress(InputError, KeyError):
        earlier = Results.load(out)
        if all(earlier.about[name] == results.about[name] for name in ("model", "data")):
            return {name: earlier.run[name] for name in ("hardware", "seconds_per_call")}
    return {"hardware": None, "seconds_per_call": None}


def provenance(sweep: "Sweep", results: Results, seconds_per_call: float | None, out: Path) -> Record:
    """A cell's seconds are its own calls at the sweep's mean rate, as if it ran alone."""
    hardware = hardware_name(sweep.model.device or torch.device("cpu"))
    timing: Record = {"hardware": hardware, "seconds_per_call": seconds_per_call}
    timing = timing if seconds_per_call else _earlier_timing(results, out)
    rate = timing["seconds_per_call"]
    cells = {f"{row_label(cell.sampler, cell.options)}, NFE {cell.nfe}": cell.plan.nfe for cell in sweep.cells}
    return {
        "format": 1,
        "version": version("sdb-sampler"),
        "torch": str(torch.__version__),
        "command": shlex.join(sweep.command) if sweep.command else None,
        **timing,
        "seconds_per_image": {label: float(f"{calls * rate:.3g}") for label, calls in cells.items() if rate},
    }
