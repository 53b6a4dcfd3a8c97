"""The pieces that terminal output is made of. Names from files are never read as markup."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from rich.cells import cell_len

from flagprof.analysis.diff.verdicts import Verdict
from flagprof.config.selection import abridged
from flagprof.enums import StrEnum
from flagprof.errors import printable
from flagprof.model.verdicts import CheckResult, Completeness

if TYPE_CHECKING:
    from rich.console import Console

NO_FIGURE = "-"
"""What is shown for a figure that was not recorded."""

_Item = TypeVar("_Item")


class Style(StrEnum):
    """How text is shown, in Rich's words."""

    PLAIN = ""
    BOLD = "bold"
    DIM = "dim"
    GOOD = "green"
    BAD = "bold red"
    DOUBTFUL = "yellow"


_STYLE_OF_VERDICT: dict[str, Style] = {
    Completeness.COMPLETE: Style.GOOD,
    Completeness.LOSSY: Style.BAD,
    Completeness.UNKNOWN: Style.DOUBTFUL,
    Verdict.NO_CHANGE: Style.GOOD,
    Verdict.IMPROVEMENT: Style.GOOD,
    Verdict.REGRESSION: Style.BAD,
    Verdict.INCONCLUSIVE: Style.DOUBTFUL,
    CheckResult.FAILED: Style.BAD,
}
_NOISE_IN_NAMES = re.compile(r"^void |\(anonymous namespace\)::|\bat::native::|\bat::cuda::|\bc10::|\bstd::")
_FIGURES = re.compile(r"[-+\d,./%<> ]*")
_WIDTH_OF_A_LOG = 160
_FORCING_A_TERMINAL = ("FORCE_COLOR", "TTY_COMPATIBLE")
"""The variables that can make Rich take a log for a terminal."""
_COLUMN_GAP = "  "
_NEW_LINE = ("\n", Style.PLAIN.value)
_LEAST_ROOM_FOR_NAMES = 40
_ELLIPSIS = "..."
_PLURALS = {"rank": "ranks", "process": "processes", "device": "devices"}


class Table(NamedTuple):
    """A table as text, which a terminal, Markdown and the report each lay out in their own way."""

    header: list[str]
    rows: list[list[str]]


@dataclass
class _Column:
    width: int
    holds_figures: bool
    room: int | None = None
    """Set on the last column, whose names are shortened to this length and are not padded."""

    @classmethod
    def of(cls, heading: str, *cells: str) -> _Column:
        return cls(max(map(cell_len, (heading, *cells))), holds_figures(cells))

    def lay_out(self, cell: str) -> str:
        padding = " " * (self.width - cell_len(cell))
        if self.holds_figures:
            return padding + cell
        if self.room is not None:
            return shorten(cell, self.room)
        return cell + padding


class Sheet(Protocol):
    """Where a command writes its lines and tables: a terminal, or a section of the report."""

    def line(self, text: str = "", style: str = Style.PLAIN) -> None: ...

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None: ...


class Page:
    """Lines for a terminal, or for a log: there nothing is wrapped."""

    def __init__(self) -> None:
        self._terminal = _terminal()
        self.width = self._terminal.width if self._terminal else _WIDTH_OF_A_LOG

    def line(self, text: str = "", style: str = Style.PLAIN) -> None:
        """`style` is a `Style`, or a verdict whose colour the line takes."""
        self._print([(printable(text), str(_STYLE_OF_VERDICT.get(style, style))), _NEW_LINE])

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Figures go to the right, and verdicts get their colour. A last column of names is shortened to fit."""
        body = [[printable(cell) for cell in row] for row in rows]
        columns = [_Column.of(*cells) for cells in zip(header, *body, strict=True)]
        *others, last = columns
        taken = sum(column.width for column in others) + len(_COLUMN_GAP) * len(columns)
        last.room = max(self.width - taken, _LEAST_ROOM_FOR_NAMES)

        pieces = []
        for column, heading in zip(columns, header, strict=True):
            pieces.append((_COLUMN_GAP + column.lay_out(heading), Style.DIM.value))
        pieces.append(_NEW_LINE)
        for row in body:
            for column, cell in zip(columns, row, strict=True):
                pieces.append((_COLUMN_GAP + column.lay_out(cell), _STYLE_OF_VERDICT.get(cell, Style.PLAIN).value))
            pieces.append(_NEW_LINE)
        self._print(pieces)

    def _print(self, pieces: list[tuple[str, str]]) -> None:
        """Each is a text and its style."""
        if self._terminal:
            from rich.text import Text

            self._terminal.print(Text.assemble(*pieces), end="")
        else:
            sys.stdout.write("".join(text for text, _style in pieces))


def _terminal() -> Console | None:
    """None where the output is a log. That has no styles, and so does without Rich, which is slow to import."""
    if not sys.stdout.isatty() and not any(name in os.environ for name in _FORCING_A_TERMINAL):
        return None
    from rich.console import Console

    console = Console(highlight=False, soft_wrap=True)
    return console if console.is_terminal else None


def holds_figures(cells: Iterable[str]) -> bool:
    return all(_FIGURES.fullmatch(cell) for cell in cells)


def shorten(name: str, room: int) -> str:
    """Drop the namespaces that every kernel has, and then the middle. `--json` has the whole name."""
    if len(name) > room:
        name = _NOISE_IN_NAMES.sub("", name)
    if len(name) <= room:
        return name
    tail = room // 5
    head = room - tail - len(_ELLIPSIS)
    return name[:head] + _ELLIPSIS + name[-tail:]


def milliseconds(nanoseconds: float | None, sign: str = "") -> str:
    """A short time gets more decimals. With `sign` as "+", a positive time has its sign too."""
    if nanoseconds is None:
        return NO_FIGURE
    if nanoseconds == 0 or abs(nanoseconds) >= 1_000_000:
        decimals = 2
    elif abs(nanoseconds) >= 10_000:
        decimals = 3
    else:
        decimals = 4
    return f"{nanoseconds / 1e6:{sign},.{decimals}f}"


def number(value: float | None, sign: str = "") -> str:
    """A count or a mean of counts, with at most two decimals."""
    if value is None:
        return NO_FIGURE
    return f"{value:{sign}.2f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    """As in "1 step" and "2 steps"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def named(numbers: list[int], noun: str = "rank") -> str:
    """As in "rank 2" and "ranks 0-3,8"."""
    return f"{noun if len(numbers) == 1 else _PLURALS[noun]} {abridged(numbers)}"


def capitalised(sentence: str) -> str:
    """Unlike `str.capitalize`, this keeps the case of the names in the sentence."""
    return sentence[:1].upper() + sentence[1:]


def first(items: list[_Item], top: int) -> list[_Item]:
    """The items that `--top` shows. 0 stands for all."""
    if top == 0:
        return items
    return items[:top]
