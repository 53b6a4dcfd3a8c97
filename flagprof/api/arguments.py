"""Check a question's arguments, as Typer checks a command's, and turn them into the types that the work needs.

Each function takes the parameter's name, for its message, and the value that the caller gave.
"""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from flagprof.config.selection import Ranks
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]
"""One path, or several."""
Numbers = int | str | Iterable[int] | None
"""One number, several, or text like `"0-3,8"`."""
RunIds = str | Iterable[str | None] | None
"""The base's run, or the base's and then the new one's."""

Choice = TypeVar("Choice", bound=StrEnum)
_INLINE_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def path(name: str, value: object) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise FlagprofError(f"{value!r} is no path. Give {name} as one string or Path.")
    return Path(text)


def optional_path(name: str, value: object) -> Path | None:
    if value is None:
        return None
    return path(name, value)


def paths(name: str, value: object) -> list[Path]:
    return [path(name, each) for each in _listed(value)]


def optional_text(name: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise FlagprofError(f"{value!r} is no text. Give {name} as a string.")


def texts(name: str, value: object) -> list[str]:
    return [text for each in _listed(value) if (text := optional_text(name, each)) is not None]


def optional_pattern(name: str, value: object) -> str | None:
    """A regular expression as text. A compiled one takes its flags along."""
    if not isinstance(value, re.Pattern):
        return optional_text(name, value)
    text = optional_text(name, value.pattern)
    letters = "".join(letter for flag, letter in _INLINE_FLAGS.items() if value.flags & flag)
    if letters:
        return f"(?{letters}){text}"
    return text


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise FlagprofError(f"{value!r} is neither True nor False. Give {name} as one of them.")
    return value


def number(name: str, value: object, minimum: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise FlagprofError(f"{value!r} is no number. Give {name} as an int or a float.")
    if float(value) < minimum:
        raise FlagprofError(f"{name} cannot be {value}. Give {minimum:g} or more.")
    return float(value)


def optional_number(name: str, value: object) -> float | None:
    if value is None:
        return None
    return number(name, value)


def optional_count(name: str, value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise FlagprofError(f"{name} cannot be {value!r}. Give a whole number, counted from 0.")
    return int(value)


def choice(name: str, value: object, choices: type[Choice], any_case: bool = False) -> Choice:
    if isinstance(value, str):
        for member in choices:
            if value == member or (any_case and value.lower() == member.lower()):
                return member
    raise FlagprofError(f"{name} cannot be {value!r}. Choose one of: {', '.join(choices)}.")


def selection(noun: str, value: object) -> str | None:
    """Chosen ranks, steps or dispatches, as text like `0-3,8`. Text is checked where it is applied."""
    if value is None or isinstance(value, str):
        return value
    items = [str(each) for each in _listed(value)]
    if not items:
        raise FlagprofError(f"No {noun} is chosen. Give at least one, or None for all.")
    for item in items:
        Ranks.spans_of(item, noun)
    return ",".join(items)


def run_ids(name: str, value: object) -> tuple[str | None, str | None]:
    """The base's run and the new one's. None is the newest."""
    given = [optional_text(name, each) for each in _listed(value)]
    if len(given) > 2:
        raise FlagprofError("--run was given more than twice. Give the base's run, then NEW's.")
    while len(given) < 2:
        given.append(None)
    return given[0], given[1]


def _listed(value: object) -> list[object]:
    """The items of what may be None, one item or several."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes, os.PathLike)):
        return list(value)
    return [value]
