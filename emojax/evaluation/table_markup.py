"""Renders tables as Markdown, LaTeX or plain text. The text of a cell is never interpreted as markup."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Markdown's special characters. An underscore between two letters or digits starts no emphasis.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "]": "{]}",
        "±": r"$\pm$",
    }
)
_UNLIMITED_CONSOLE_WIDTH = 1_000_000
"""Wider than any table, so that rich neither wraps nor truncates a cell."""


class Bold(NamedTuple):
    """A cell whose `text` is set in bold."""

    text: str


Cell = str | Bold
TableRows = Sequence[Sequence[Cell]]
"""The rows of a table, starting with its header."""


def escape_markdown(text: str) -> str:
    """Returns `text` on one line, with Markdown's special characters escaped."""
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _collapse_whitespace(text))


def escape_latex(text: str) -> str:
    """Returns `text` on one line, with LaTeX's special characters escaped."""
    return _collapse_whitespace(text).translate(_LATEX_ESCAPES)


def render_markdown(rows: TableRows) -> str:
    """Returns `rows` as a Markdown table."""
    header, *body = ([_render_markdown_cell(cell) for cell in row] for row in rows)
    separator = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, separator, *body])


def render_latex(rows: TableRows) -> str:
    """Returns `rows` as a LaTeX `tabular`, with all columns but the first aligned right."""
    header, *body = (" & ".join(map(_render_latex_cell, row)) + r" \\" for row in rows)
    alignments = "l" + "r" * (len(rows[0]) - 1)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join(lines)


def render_plain_text(rows: Sequence[Sequence[str]], justify: Literal["left", "right"] = "left") -> str:
    """Returns `rows` in columns that are aligned as `justify` says, whatever the terminal's width."""
    table = Table(box=None, show_header=False, pad_edge=False)
    for _ in rows[0]:
        table.add_column(justify=justify, no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))  # rich would parse a `str` for markup and emoji codes
    buffer = io.StringIO()
    console = Console(
        file=buffer, width=_UNLIMITED_CONSOLE_WIDTH, color_system=None, force_terminal=False, force_jupyter=False
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


class TableFormat(NamedTuple):
    """A markup language for tables.

    Attributes:
        render_table: Returns the markup of a table.
        comment_prefix: What precedes a line of prose beside a table.
    """

    render_table: Callable[[TableRows], str]
    comment_prefix: str


TABLE_FORMATS = {"markdown": TableFormat(render_markdown, ""), "latex": TableFormat(render_latex, "% ")}


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _render_markdown_cell(cell: Cell) -> str:
    return f"**{escape_markdown(cell.text)}**" if isinstance(cell, Bold) else escape_markdown(cell)


def _render_latex_cell(cell: Cell) -> str:
    return rf"\textbf{{{escape_latex(cell.text)}}}" if isinstance(cell, Bold) else escape_latex(cell)
