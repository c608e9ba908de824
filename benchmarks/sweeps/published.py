"""Published FID figures, and whether a cell may be set beside one.

They are from the SDB paper (arXiv 2410.21553, Tables 2 and 3), apart from DBIM's at 50 and 100 calls, which are a third
party's transcription of its own paper's.
"""

from typing import Any, NamedTuple

import ddbm_compat
from ddbm_compat.official import OFFICIAL, official_name
from sdb_sampler import VP
from sdb_sampler.denoisers import Model
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.folders import Folder
from sdb_sampler.scalings import Scalings

from ..metrics.features import Inception
from ..metrics.scorer import Scorer
from .grid import DDBM_CALLS, Cell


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
            ("dbim", 0.0): _row(3.60, 2.46, 1.74) | {50: 1.14, 100: 0.89},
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
            ("dbim", 0.0): _row(14.25, 7.98, 4.99) | {50: 3.20, 100: 2.57},
            ("sdb", 0.0): _row(77.31, 84.68, 87.34),
            ("sdb", 0.3): _row(10.87, 6.83, 4.12),
            ("sdb", 0.5): _row(18.94, 12.91, 8.07),
            ("sdb", 0.8): _row(25.90, 18.25, 11.74),
            ("sdb", 1.0): _row(30.62, 21.64, 14.08),
        },
    ),
}


def compare(
    model: Model, images: Collection, size: tuple[int, int], cell: Cell, scorer: Scorer, reference: int | None
) -> dict[str, Any]:
    """The cell's published figure, if it has one, the column that is its like, and how the two differ."""
    if not isinstance(model, ddbm_compat.Model) or (name := official_name(model.path)) is None:
        return {}
    plan = cell.plan
    task = TASKS[name]
    eta = plan.options.get("eta")
    figures = task.figures.get((cell.sampler, eta), {})
    calls = {nfe: DDBM_CALLS.get(nfe, nfe) if cell.sampler == "ddbm" else nfe for nfe in figures}
    nfe = next((nfe for nfe in figures if cell.nfe == nfe or plan.nfe == calls[nfe]), None)
    if nfe is None or "fd" not in scorer.metrics or plan != model.make_plan(cell.sampler, plan.nfe, eta=eta):
        return {}
    extractor = scorer.extractor
    protocol = "ecsi" if cell.sampler == "sdb" else "ddbm"
    column = "fid_ecsi" if protocol == "ecsi" and "fid_ecsi" in scorer.metrics else "fd"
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
        "protocol": not official_features or extractor.protocol == protocol or column == "fid_ecsi",
        "calls": plan.nfe == calls[nfe],
    }
    differs = [what for what, same in matches.items() if not same]
    beside = {} if column == scorer.headline else {"published_beside": column}
    return {"published": figures[nfe], **beside, "comparable": not differs, "differs": " ".join(differs)}
