"""Tables of text as CSV, Markdown, LaTeX, HTML and terminal columns. In each, users' text stays text."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

Grid = Sequence[Sequence[str]]  # The first row is the header.
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"}


def to_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    frame = pd.DataFrame([{inert(key): inert(value) for key, value in row.items()} for row in rows], dtype=object)
    return frame.to_csv(index=False, lineterminator="\n").encode()


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def to_markdown(grid: Grid, labels: int, notes: Sequence[str] = ()) -> str:
    """The first `labels` columns are text; the rest are figures, aligned right."""
    rule = ["---" if column < labels else "--:" for column in range(len(grid[0]))]
    header, *body = ([escape_markdown(cell) for cell in row] for row in grid)
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
    return "\n\n".join([table, *map(escape_markdown, notes)]) + "\n"


def to_latex(grid: Grid, labels: int, notes: Sequence[str] = ()) -> str:
    """A booktabs table, with the notes as its caption."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in grid)
    columns = "l" * labels + "r" * (len(grid[0]) - labels)
    table = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(
        [r"\begin{table}", r"\centering", rf"\caption{{{escape(' '.join(notes))}}}", *table, "\\end{table}\n"]
    )


def to_html(grid: Grid, labels: int, notes: Sequence[str] = ()) -> str:
    """For a notebook. The span keeps its typesetter from reading a `$` as maths."""

    def escape(text: str) -> str:
        return html.escape(text).replace("$", "<span>$</span>")

    def line(row: Sequence[str], tag: str) -> str:
        sides = ["left" if column < labels else "right" for column in range(len(row))]
        cells = (
            f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>' for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    table = ["<table>", line(grid[0], "th"), *(line(row, "td") for row in grid[1:]), "</table>"]
    return "\n".join([*table, *(f"<p>{escape(note)}</p>" for note in notes)])


def to_columns(grid: Grid, labels: int, notes: Sequence[str] = ()) -> str:
    """For a terminal."""
    grid = [["".join(c if c.isprintable() else "?" for c in cell) for cell in row] for row in grid]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [
        "  ".join(cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in grid
    ]
    return "\n".join([*lines, *notes])


def figure(value: float) -> str:
    """Two decimals, or four for a value below 1."""
    return f"{value:.4f}" if 5e-5 <= abs(value) < 1 else f"{value:.2f}"
