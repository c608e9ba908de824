"""The figures in a row of results."""

from collections.abc import Mapping, Sequence
from statistics import stdev
from typing import Any

import numpy as np

from ..metrics.intervals import Estimate

Record = dict[str, Any]
SOURCE = "source"  # The row of the untouched sources. Its NFE is 0.


def row_label(sampler: str, options: Mapping[str, Any]) -> str:
    """What a table calls a row: `sdb eta=0.3`."""
    return " ".join([sampler, *(f"{name}={f'{v:g}' if isinstance(v, float) else v}" for name, v in options.items())])


def figures(seeds: Sequence[Mapping[str, Estimate]]) -> Record:
    """Each metric's mean over the seeds, its interval with the shares behind it, and any deviation over the seeds."""
    row: Record = {}
    shares = {}
    for name in seeds[0]:
        estimate = Estimate.over_seeds([each[name] for each in seeds])
        row |= {column: float(f"{value:.6g}") for column, value in estimate.columns(name).items()}
        if len(seeds) > 1:
            row[f"{name}_std"] = float(f"{stdev(each[name].value for each in seeds):.3g}")
        shares[name] = " ".join(f"{share:.5g}" for share in estimate.shares)
    return row | {"shares": shares}


def estimate_in(row: Record, column: str) -> Estimate | None:
    """A row's figure with its shares. Results of format 1 have none."""
    if column not in row.get("shares", {}):
        return None
    return Estimate(row[column], np.array(row["shares"][column].split(), float))


def difference(row: Record, other: Record, column: str = "score") -> Estimate | None:
    """`row` less `other`, which are of one sweep."""
    ours = estimate_in(row, column)
    theirs = estimate_in(other, column)
    return ours.minus(theirs) if ours and theirs and len(ours.shares) == len(theirs.shares) else None
