"""One panel of a plot: its lines, their intervals, its range and its ticks."""

import colorsys
import math
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import NullLocator

_COLOURS = {
    "ddbm": "tab:red",
    "dbim": "tab:blue",
    "sdb": "tab:green",
    "markov": "tab:purple",
    "dbmsolver": "tab:brown",
    "fast": "tab:orange",
    "tuned": "black",
    "ddim": "tab:blue",
    "ddpm": "tab:purple",
    "edm": "tab:red",
    "source": "tab:gray",
}
_OTHER_COLOURS = ("tab:pink", "tab:olive", "tab:cyan", "navy", "darkmagenta", "goldenrod", "teal", "slategray")
_MARKERS = "os^Dv<>PX*"
_DASHES = ("-", "--", "-.", ":")
_OFF_SCALE = 3.0  # Times the median score. A collapsed sampler would otherwise flatten the rest.
_LEAST_TICK_GAP = 0.07  # Of the axis.
Style = dict[str, Any]


class Point(NamedTuple):
    """One cell."""

    sampler: str
    line: str
    x: Any  # A number or a word. None stands for a level across the whole axis.
    score: float
    margin: float
    calls: int | None


def styles_for(points: Sequence[Point]) -> dict[str, Style]:
    """By line. A sampler has the same hue in every plot, and its lines differ in shade, marker and dashes."""
    styles: dict[str, Style] = {}
    for sampler in dict.fromkeys(point.sampler for point in points):
        colour = _COLOURS.get(sampler) or _OTHER_COLOURS[zlib.crc32(sampler.encode()) % len(_OTHER_COLOURS)]
        hue, lightness, saturation = colorsys.rgb_to_hls(*to_rgb(colour))
        lines = list(dict.fromkeys(point.line for point in points if point.sampler == sampler))
        for number, line in enumerate(lines):
            shade = 0.2 + 0.45 * number / (len(lines) - 1) if len(lines) > 1 else lightness
            marker = _MARKERS[len(styles) % len(_MARKERS)]
            dashes = _DASHES[number % len(_DASHES)]
            styles[line] = {"color": colorsys.hls_to_rgb(hue, shade, saturation), "marker": marker, "ls": dashes}
    return styles


def _spaced(ticks: Sequence[float], *, logarithmic: bool) -> list[float]:
    """Those of the rising `ticks` whose labels do not run into each other."""
    places = [math.log(tick) if logarithmic else tick for tick in ticks]
    kept = [0]
    for number, place in enumerate(places):
        if place - places[kept[-1]] > _LEAST_TICK_GAP * (places[-1] - places[0]):
            kept.append(number)
    return [ticks[number] for number in kept]


def _limit_range(axes: Axes, points: Sequence[Point], styles: Mapping[str, Style]) -> None:
    """Scores far above the rest are written at the top edge."""
    ceiling = _OFF_SCALE * median(point.score for point in points)
    within = [point for point in points if point.score <= ceiling]
    if ceiling <= 0 or len(within) == len(points):
        return
    low = min(point.score - point.margin for point in within)
    high = max(point.score + point.margin for point in within)
    axes.set_ylim(low - 0.05 * (high - low), high + 0.15 * (high - low) + 1e-9)
    stacked: Counter[Any] = Counter()
    for point in (point for point in points if point.score > ceiling):
        stacked[point.x] += 1
        text = f"↑{point.score:.{0 if point.score >= 100 else 2}f}"
        level = point.x is None
        axes.annotate(
            f"{point.line} {text}" if level else text,
            (0.7 if level else point.x, 1),
            (0, -10 * stacked[point.x]),
            xycoords="axes fraction" if level else ("data", "axes fraction"),
            textcoords="offset points",
            color=styles[point.line]["color"],
            ha="center",
            fontsize=8,
        )


def draw_panel(
    axes: Axes, points: Sequence[Point], styles: Mapping[str, Style], axis: str, *, higher_is_better: bool
) -> dict[str, Any]:
    """`axis` is `nfe`, `afd` or an option. Returns each line's handle for the legend."""
    handles: dict[str, Any] = {}
    for line, style in styles.items():
        own = [point for point in points if point.line == line]
        for point in (point for point in own if point.x is None):
            handles[line] = axes.axhline(point.score, color=style["color"], ls=":")
        placed = [point for point in own if point.x is not None]
        placed = placed if axis == "afd" else sorted(placed, key=lambda point: point.x)
        if placed:
            x, y, margins = zip(*((point.x, point.score, point.margin) for point in placed), strict=True)
            handles[line] = axes.errorbar(x, y, margins, ms=4, lw=1.3, elinewidth=0.6, capsize=2, **style)
    values = sorted({point.x for point in points if point.x is not None})
    if axis == "afd":
        for point in points:
            axes.annotate(str(point.calls), (point.x, point.score), (4, 3), textcoords="offset points", fontsize=6)
    elif not isinstance(values[0], str):
        axes.set_xscale("log" if axis == "nfe" else "linear")
        ticks = _spaced(values, logarithmic=axis == "nfe")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    if not higher_is_better:
        _limit_range(axes, points, styles)
    axes.grid(alpha=0.25)
    return handles
