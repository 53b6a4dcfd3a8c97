"""Take down what a command prints, to show it on the page. So the two cannot come to differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flagprof.output.text import Style, holds_figures, shorten

_LONGEST_LINE = 2000
_LONGEST_CELL = 2000
_MOST_CHARACTERS_IN_A_COLUMN = 60_000
_LONGEST_FIGURE = 30
"""What is longer is a list of ranks."""
_LONGEST_SHORT_TEXT = 22


class Line(NamedTuple):
    text: str
    style: str


@dataclass
class Tabular:
    header: list[str]
    rows: list[list[str]]
    kinds: list[str]
    """Each column's CSS class: `figure`, `text`, or `name` for text that gets a line of its own in a narrow window."""
    widest: int
    """The characters of the longest word outside the names, which no column may be narrower than."""

    @classmethod
    def of(cls, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Tabular:
        rows = list(rows)
        room = max(min(_MOST_CHARACTERS_IN_A_COLUMN // max(len(rows), 1), _LONGEST_CELL), _LONGEST_FIGURE)
        body = [[shorten(cell, room) for cell in row] for row in rows]
        columns = list(zip(header, *body, strict=True))
        kinds = [_kind_of(cells[1:]) for cells in columns]
        short = [cell for kind, cells in zip(kinds, columns, strict=True) if kind != "name" for cell in cells]
        widest = max((len(word) for cell in short for word in cell.split()), default=1)
        return cls(list(header), body, kinds, widest)


def _kind_of(cells: Sequence[str]) -> str:
    longest = max(map(len, cells), default=0)
    if holds_figures(cells) and longest <= _LONGEST_FIGURE:
        return "figure"
    return "name" if longest > _LONGEST_SHORT_TEXT else "text"


@dataclass
class Transcript:
    """It is a `Sheet`."""

    blocks: list[Line | Tabular] = field(default_factory=list)

    def line(self, text: str = "", style: str = Style.PLAIN) -> None:
        if text:
            self.blocks.append(Line(shorten(text.strip(), _LONGEST_LINE), style))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self.blocks.append(Tabular.of(header, rows))
