"""Scores, sweeps, tuning and timing for the samplers. Installed as `sdb_benchmarks`."""

from typing import TYPE_CHECKING

from sdb_sampler.runtime.lazy import exports

if TYPE_CHECKING:
    from .metrics.features import load_extractor
    from .metrics.paired import PairedMetric
    from .metrics.scorer import Scorer
    from .scoring import score
    from .sweeps.grid import make_grid
    from .sweeps.outside import Outside
    from .sweeps.results import Results
    from .sweeps.sweep import Sweep
    from .tuning.tune import tune
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "Outside": "sweeps.outside",
            "PairedMetric": "metrics.paired",
            "Results": "sweeps.results",
            "Scorer": "metrics.scorer",
            "Sweep": "sweeps.sweep",
            "load_extractor": "metrics.features",
            "make_grid": "sweeps.grid",
            "score": "scoring",
            "tune": "tuning.tune",
        },
    )

__all__ = ["Outside", "PairedMetric", "Results", "Scorer", "Sweep", "load_extractor", "make_grid", "score", "tune"]
