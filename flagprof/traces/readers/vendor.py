"""What a built-in vendor's folder declares beyond its formats: how to tell and to group its files."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flagprof.errors import FlagprofError
from flagprof.traces.readers.declaration import Format, Tool


class Candidate(NamedTuple):
    """A file that may be a trace."""

    path: Path
    format: Format | None
    """None where no format recognises it."""


class GroupName(NamedTuple):
    """What the files of one recording have in common."""

    tool: str
    stem: str


Groups = dict[GroupName, list[Candidate]]
"""The candidates in one folder, by recording."""


def has_format(group: list[Candidate], wanted: Format) -> bool:
    return any(candidate.format is wanted for candidate in group)


@dataclass(frozen=True)
class Outline:
    """What can be seen of a file that no reader recognises."""

    head: bytes
    columns: frozenset[str] = frozenset()
    """The names in its header, if it is CSV."""
    tables: frozenset[str] = frozenset()
    """The names of its tables, if it is a database."""


@dataclass(frozen=True)
class Vendor:
    tool: Tool
    own_names: re.Pattern[str]
    """Found in the name of a file that is taken to be this tool's where the content does not tell."""
    refusal: Callable[[Path, Outline], FlagprofError | None]
    """Gives the error for one of the vendor's files that holds no trace which can be read, and None for any other."""
    regroup: Callable[[Groups], None] | None = None
    """Joins or drops groups, where names alone do not show which files are one recording."""
    sift: Callable[[list[Path]], list[Path]] | None = None
    """Of all the files that were found, leaves out the vendor's raw data and by-products before any is opened."""
