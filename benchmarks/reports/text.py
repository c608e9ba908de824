"""Tables of text as CSV, Markdown, LaTeX, HTML and terminal columns. In each, users' text stays text."""

import html
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

Mark = Literal["best", "tied"]
_LEAST_MARGIN = 1e-7  # A smaller one is rounding error.
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"η": r"$\eta$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"}


class Marked(str):
    """A figure that is the best, or that cannot be told from it."""

    mark: Mark

    def __new__(cls, text: str, mark: Mark) -> "Marked":
        marked = super().__new__(cls, text)
        marked.mark = mark
        return marked


class Page(NamedTuple):
    """A table. The first row of `grid` is its header, and the first `labels` columns are text; the rest are figures."""

    grid: Sequence[Sequence[str]]
    labels: int
    notes: Sequence[str] = ()
    name: str = "table"  # Its label in LaTeX.

    def cells(self, escape: Callable[[str], str], best: str, tied: str) -> list[list[str]]:
        """The grid in one markup. In `best` and `tied`, @ stands for the figure."""
        styles = {"best": best, "tied": tied}

        def styled(cell: str) -> str:
            return styles[cell.mark].replace("@", escape(cell)) if isinstance(cell, Marked) else escape(cell)

        return [[styled(cell) for cell in row] for row in self.grid]

    def notes_with_key(self, best: str, tied: str) -> list[str]:
        """The notes and, if anything is marked, what the marks are called in one markup."""
        marked = any(isinstance(cell, Marked) for row in self.grid for cell in row)
        key = f"{best}: the best of its column. {tied}: cannot be told from it by a paired test at 95%."
        return [*self.notes, *[key] * marked]


def to_csv(rows: Sequence[Mapping[str, Any]], *, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    frame = pd.DataFrame([{inert(key): inert(value) for key, value in row.items()} for row in rows], dtype=object)
    return frame.to_csv(index=False, header=header, lineterminator="\n").encode()


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def to_markdown(page: Page) -> str:
    """A pipe table, with the notes below it."""
    rule = ["---" if column < page.labels else "--:" for column in range(len(page.grid[0]))]
    header, *body = page.cells(escape_markdown, "**@**", "*@*")
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
    return "\n\n".join([table, *map(escape_markdown, page.notes_with_key("Bold", "Italic"))]) + "\n"


def to_latex(page: Page) -> str:
    """A booktabs table, with the notes as its caption. It shrinks to the line's width if it must."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    header, *body = (" & ".join(row) + r" \\" for row in page.cells(escape, r"\textbf{@}", r"\underline{@}"))
    columns = "l" * page.labels + "r" * (len(page.grid[0]) - page.labels)
    caption = escape(" ".join(page.notes_with_key("Bold", "Underlined")))
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{page.name}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_html(page: Page) -> str:
    """For a notebook. The span keeps its typesetter from reading a `$` as maths."""

    def escape(text: str) -> str:
        return html.escape(text).replace("$", "<span>$</span>")

    def line(row: Sequence[str], tag: str) -> str:
        sides = ["left" if column < page.labels else "right" for column in range(len(row))]
        cells = (f'<{tag} style="text-align: {side}">{cell}</{tag}>' for cell, side in zip(row, sides, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    header, *body = page.cells(escape, "<b>@</b>", "<i>@</i>")
    table = ["<table>", line(header, "th"), *(line(row, "td") for row in body), "</table>"]
    return "\n".join([*table, *(f"<p>{escape(note)}</p>" for note in page.notes_with_key("Bold", "Italic"))])


def to_columns(page: Page) -> str:
    """For a terminal."""
    grid = page.cells(lambda cell: "".join(c if c.isprintable() else "?" for c in cell), "> @", "~ @")
    labels = page.labels
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [
        "  ".join(cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in grid
    ]
    return "\n".join([*lines, *page.notes_with_key(">", "~")])


def figure(value: float) -> str:
    """Two decimals, or four for a value below 1."""
    return f"{value:.4f}" if 5e-5 <= abs(value) < 1 else f"{value:.2f}"


def margin_of(row: Mapping[str, Any], column: str) -> float | None:
    """Half the width of a figure's interval or, in results that have none, its deviation over the seeds."""
    if f"{column}_high" in row:
        return (row[f"{column}_high"] - row[f"{column}_low"]) / 2
    return row.get(f"{column}_std")


def with_margin(row: Mapping[str, Any], column: str, usual_margin: float | None = None) -> str:
    """A figure ± its margin, to the decimal of the second digit of `usual_margin`, or else of its own."""
    margin = margin_of(row, column)
    scale = usual_margin or margin
    if margin is None or not scale or scale < _LEAST_MARGIN:
        return figure(row[column])
    decimals = max(1 - math.floor(math.log10(scale)), 0)
    return f"{row[column]:z.{decimals}f} ± {margin:.{decimals}f}"
