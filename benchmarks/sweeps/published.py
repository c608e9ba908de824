"""The FID figures of the SDB paper (arXiv 2410.21553, Tables 2 and 3), and whether a cell may be set beside one."""

from typing import Any, NamedTuple

import ddbm_compat
from ddbm_compat.official import OFFICIAL, official_name
from sdb_sampler import VP
from sdb_sampler.denoisers import Model
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.folders import Folder
from sdb_sampler.scalings import Scalings

from ..metrics.features import Extractor, Inception
from .grid import Cell


class Task(NamedTuple):
    """One of the paper's data sets."""

    images: int
    layout: str
    figures: dict[tuple[str, float | None], dict[int, float]]  # By sampler and η, then by the paper's NFE.


def _row(*figures: float) -> dict[int, float]:
    return dict(zip((5, 10, 20, 118), figures, strict=False))


TASKS = {
    "e2h": Task(
        138_567,
        "paired",
        {
            ("ddbm", None): _row(317.22, 137.15, 46.74, 1.83),
            ("dbim", 0.0): _row(3.60, 2.46, 1.74),
            ("sdb", 0.0): _row(10.89, 11.45, 11.69),
            ("sdb", 0.3): _row(2.36, 2.25, 1.53),
            ("sdb", 0.5): _row(10.21, 7.17, 4.18),
            ("sdb", 0.8): _row(16.33, 14.29, 9.33),
            ("sdb", 1.0): _row(18.78, 17.61, 13.59),
        },
    ),
    "diode": Task(
        16_502,
        "diode",
        {
            ("ddbm", None): _row(328.33, 151.93, 41.03),
            ("dbim", 0.0): _row(14.25, 7.98, 4.99),
            ("sdb", 0.0): _row(77.31, 84.68, 87.34),
            ("sdb", 0.3): _row(10.87, 6.83, 4.12),
            ("sdb", 0.5): _row(18.94, 12.91, 8.07),
            ("sdb", 0.8): _row(25.90, 18.25, 11.74),
            ("sdb", 1.0): _row(30.62, 21.64, 14.08),
        },
    ),
}
_DDBM_CALLS = {10: 11, 118: 119}  # DDBM's sampler cannot spend the paper's round figures.


def compare(
    model: Model, images: Collection, size: tuple[int, int], cell: Cell, extractor: Extractor, reference: int | None
) -> dict[str, Any]:
    """The cell's published figure, if it has one, and what keeps the two from being comparable."""
    if not isinstance(model, ddbm_compat.Model) or (name := official_name(model.path)) is None:
        return {}
    plan = cell.plan
    task = TASKS[name]
    eta = plan.options.get("eta")
    figures = task.figures.get((cell.sampler, eta), {})
    calls = {nfe: _DDBM_CALLS.get(nfe, nfe) if cell.sampler == "ddbm" else nfe for nfe in figures}
    nfe = next((nfe for nfe in figures if cell.nfe == nfe or plan.nfe == calls[nfe]), None)
    if nfe is None or plan != model.make_plan(cell.sampler, cell.nfe, eta=eta):
        return {}
    trained = (model.scalings, model.pixel_range) == (Scalings(VP()), (-1, 1))
    attention = (model.settings["attention_order"], model.settings["head_width"]) == ("qkv-first", 64)
    official_features = isinstance(extractor, Inception) and extractor.official
    matches = {
        "weights": model.origin.preset == name and model.as_recorded and trained and attention,
        "precision": model.precision not in ("fp8", "int8"),
        "split": isinstance(images, Folder) and (images.root.resolve().name, images.layout) == ("train", task.layout),
        "size": size == (OFFICIAL[name].size,) * 2,
        "count": len(images) == task.images and reference in (task.images, None),
        "features": official_features,
        "protocol": not official_features or extractor.protocol == ("ecsi" if cell.sampler == "sdb" else "ddbm"),
        "calls": plan.nfe == calls[nfe],
    }
    differs = [what for what, same in matches.items() if not same]
    return {"published": figures[nfe], "comparable": not differs, "differs": " ".join(differs)}
