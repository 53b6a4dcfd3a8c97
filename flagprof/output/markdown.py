"""A diff as Markdown, for a pull request."""

from __future__ import annotations

import re
from collections.abc import Callable

from flagprof.analysis.diff.compare import Diff
from flagprof.errors import printable
from flagprof.output.diff import answer, metric_table, scope, sections
from flagprof.output.text import Table, shorten

_MARKUP = re.compile(r"[\\`*\[\]<>|$&~@#]|(?<!\w)_|_(?!\w)")
"""The characters that can begin markup, a mention or a reference. An underscore inside a word cannot."""
_FIGURES = re.compile(r"[-+\d.,> ]*")
_LONGEST_NAME = 120


def diff(result: Diff, top: int) -> str:
    opening, *others = map(_escaped, answer(result))
    blocks = [
        f"**{_escaped(result.verdict)}: {opening}**",
        *others,
        _table(metric_table(result), _escaped),
        _escaped(" ".join([scope(result), *result.notes])),
    ]
    for warning in result.warnings:
        blocks.append(f"> {_escaped(warning)}")
    for section in sections(result, top, shared=True):
        table = _table(section.table, _as_code)
        blocks.append(f"<details><summary>{section.title}</summary>\n\n{table}\n\n</details>")
    return "\n\n".join(blocks)


def _table(table: Table, write_cell: Callable[[str], str]) -> str:
    lines = [table.header, ["---"] * len(table.header)]
    for row in table.rows:
        lines.append([write_cell(cell) for cell in row])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _as_code(text: str) -> str:
    """Put a name in a code span, where it is no link, mention or markup. Figures are left as they are."""
    if _FIGURES.fullmatch(text):
        return text
    text = shorten(printable(text), _LONGEST_NAME).replace("|", "\\|")
    most_backticks = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    fence = "`" * (most_backticks + 1)
    return f"{fence} {text} {fence}"
