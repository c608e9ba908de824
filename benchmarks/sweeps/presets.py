"""The comparisons of the papers, by name. It imports nothing heavy."""

from typing import NamedTuple


class Preset(NamedTuple):
    """A grid, and the metrics that go with it."""

    samplers: tuple[str, ...]
    metrics: tuple[str, ...]

    def metrics_for(self, *, inception: bool, channels: int, has_pairs: bool) -> list[str]:
        """Those that the features and the images allow."""
        possible = {"is": inception, "lpips": has_pairs and channels in (1, 3), "mse_ddbm": has_pairs}
        return [metric for metric in self.metrics if possible[metric]]


PRESETS = {"ddbm-vs-dbim": Preset(("ddbm:nfe=119", "dbim:nfe=20", "dbim:nfe=100"), ("is", "lpips", "mse_ddbm"))}
