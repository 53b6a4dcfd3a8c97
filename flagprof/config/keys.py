"""Recognise a setting's name, however it is spelled or misspelled, and read its value as people type it."""

from __future__ import annotations

import math

from flagprof.config.schema import KEYS
from flagprof.config.selection import Ranks
from flagprof.errors import FlagprofError

COMMON_WORDS = ("profile", "profiler")
"""Names that other software uses too."""

SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_OTHERS_KEYS = ("profiles", "profiled", "profilers", "profile_dirs", "profile_id", "profile_name")
"""Keys of other software that would pass for near misses."""
_MOST_TYPOS = 2
_SHORT_KEY_LENGTH = 11
"""In a key of at most this length, only one typo is recognised."""


def canonical(name: object) -> str:
    return str(name).strip().replace("-", "_")


def near_miss(name: str) -> str | None:
    """The setting that `name` was probably meant to be, if any."""
    if name in KEYS or name in _OTHERS_KEYS:
        return None
    name = name.lower()
    words = sorted(name.split("_"))
    similar = [key for key in KEYS if abs(len(key) - len(name)) <= _MOST_TYPOS]
    for key in sorted(similar, key=lambda key: abs(len(key) - len(name))):
        if words == sorted(key.split("_")) or _is_typo_of(name, key):
            return key
    return None


def mistyped(where: str, meant: str) -> FlagprofError:
    return FlagprofError(f"{where} is not a setting. Did you mean {meant}?")


def _is_typo_of(name: str, key: str) -> bool:
    """A near miss refuses a job, so this counts edits: a ratio would match any two long names with one beginning."""
    allowed = 1 if len(key) <= _SHORT_KEY_LENGTH else _MOST_TYPOS
    if len(set(name) - set(key)) > allowed or len(set(key) - set(name)) > allowed:
        return False  # Every rank checks each of a trainer's hundreds of flags, and nearly all end here.
    if _count_edits(name, key) <= allowed:
        return True
    # difflib sees a swap of two neighbours as two edits, and people make it as one.
    swaps = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1))
    return any(_count_edits(swapped, key) < allowed for swapped in swaps)


def _count_edits(name: str, key: str) -> int:
    """How many letters difflib would add, remove or change. That is never fewer than it takes."""
    import difflib

    edits = 0
    for kind, name_start, name_end, key_start, key_end in difflib.SequenceMatcher(None, name, key).get_opcodes():
        if kind != "equal":
            edits += max(name_end - name_start, key_end - key_start)
    return edits


def read_value(key: str, value: object, where: str) -> object:
    """The value in the setting's own type, or None where it is left unset."""
    if value is None or (isinstance(value, str) and value.strip() in ("", "None", "null")):
        return None
    kind = KEYS[key]
    if key == "profile_ranks":
        return str(Ranks.parse(value))
    if kind is bool:
        return read_switch(value, where)
    if kind is int:
        return read_integer(value, where)
    if kind in (int | None, float | None, float):
        if SWITCH_WORDS.get(str(value).lower()) is False:
            return None
        if kind == int | None:
            return read_integer(value, where)
        return _read_number(value, where, "a number")
    if kind == str | None:
        if isinstance(value, (bool, list, tuple, dict)):
            raise FlagprofError(f"{where} is {value!r}. Set it to one piece of text.")
        return str(value)
    return _read_words(value, where)


def read_switch(value: object, where: str) -> bool:
    switch = (SWITCH_WORDS | {"1": True, "0": False}).get(str(value).strip().lower())
    if switch is None:
        raise FlagprofError(f"{where} is {value!r}. Set it to true or false.")
    return switch


def read_integer(value: object, where: str) -> int:
    number = _read_number(value, where, "a whole number")
    if not number.is_integer():
        raise FlagprofError(f"{where} is {value!r}. Set it to a whole number.")
    return int(number)


def _read_number(value: object, where: str, wanted: str) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise FlagprofError(f"{where} is {value!r}. Set it to {wanted}.")
    return number


def _read_words(value: object, where: str) -> list[str]:
    if isinstance(value, (list, tuple)):
        return [str(word) for word in value]
    if isinstance(value, str):
        import shlex

        try:
            return shlex.split(value)
        except ValueError as error:
            raise FlagprofError(f"{where} is {value!r}: {error}. Close the quote, or give a list of words.") from None
    raise FlagprofError(f"{where} is {value!r}. Set it to a list of words, or to one line of them.")
