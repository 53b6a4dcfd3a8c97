"""The pieces that terminal output is made of. Names from files are never read as markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from flagprof.errors import printable

_STYLES = {
    "complete": "green",
    "no_change": "green",
    "improvement": "green",
    "lossy": "bold red",
    "regression": "bold red",
    "failed": "bold red",
    "unknown": "yellow",
    "inconclusive": "yellow",
}
_NOISE_IN_NAMES = re.compile(r"^void |\(anonymous namespace\)::|\bat::native::|\bat::cuda::|\bc10::|\bstd::")
_NUMBER = re.compile(r"[-+\d,./%> ]*")


class Page:
    """Lines for a terminal, or for a log: there nothing is wrapped."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self.width = self._console.width if self._console.is_terminal else 160

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style=_STYLES.get(style, style)))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Numbers go to the right. A last column of names is shortened to fit."""
        body = [[printable(cell) for cell in row] for row in rows]
        columns = list(zip(header, *body, strict=True))
        widths = [max(map(cell_len, column)) for column in columns]
        numeric = [all(_NUMBER.fullmatch(cell) for cell in column[1:]) for column in columns]
        room = max(self.width - sum(widths[:-1]) - 2 * len(widths), 40)
        text = Text()
        for index, row in enumerate([list(header), *body]):
            for position, (cell, width, right) in enumerate(zip(row, widths, numeric, strict=True)):
                last = position == len(row) - 1
                padding = " " * (width - cell_len(cell))
                shown = padding + cell if right else shorten(cell, room) if last else cell + padding
                text.append("  " + shown, "dim" if index == 0 else _STYLES.get(cell, ""))
            text.append("\n")
        self._console.print(text, end="")


def shorten(name: str, room: int) -> str:
    """Drop the namespaces that every kernel has, and then the middle. `--json` has the whole name."""
    if len(name) > room:
        name = _NOISE_IN_NAMES.sub("", name)
    tail = room // 5
    return name if len(name) <= room else f"{name[: room - tail - 3]}...{name[-tail:]}"


def milliseconds(nanoseconds: float | None, sign: str = "") -> str:
    if nanoseconds is None:
        return "-"
    digits = 4 if 0 < abs(nanoseconds) < 1e4 else 3 if 0 < abs(nanoseconds) < 1e6 else 2
    return f"{nanoseconds / 1e6:{sign},.{digits}f}"


def number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.2f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
