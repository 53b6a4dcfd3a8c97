"""A diff as Markdown, for a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from flagprof.analysis.diff.compare import Diff
from flagprof.errors import printable
from flagprof.output.diff import headline, metric_rows, scope, sections
from flagprof.output.text import shorten


def diff(result: Diff, top: int) -> str:
    blocks = [f"**{_escaped(headline(result))}**", _table(*metric_rows(result))]
    blocks += [_escaped(" ".join([scope(result), *result.notes]))]
    blocks += [f"> {_escaped(warning)}" for warning in result.warnings]
    for title, header, rows in sections(result, top, shared=True):
        blocks.append(f"<details><summary>{title}</summary>\n\n{_table(header, rows, names=True)}\n\n</details>")
    return "\n\n".join(blocks)


def _table(header: Sequence[str], rows: list[list[str]], names: bool = False) -> str:
    write = _code if names else _escaped
    lines = [list(header), ["---"] * len(header), *([write(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|$&~@#]|(?<!\w)_|_(?!\w))", r"\\\1", printable(text))


def _code(text: str) -> str:
    """In a code span, a name is no link, mention or markup."""
    if re.fullmatch(r"[-+\d.,> ]*", text):
        return text
    text = shorten(printable(text), 120).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}"
