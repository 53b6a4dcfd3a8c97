"""Take our settings out of a trainer's command line."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from flagprof.config import profilers
from flagprof.config.keys import COMMON_WORDS, SWITCH_WORDS, canonical, mistyped, near_miss, read_value
from flagprof.config.schema import KEYS
from flagprof.config.selection import is_rank_word
from flagprof.errors import FlagprofError


def take_flags(words: Sequence[str]) -> tuple[dict[str, object], list[str]]:
    """Return the settings given as flags, and every other word in order. Nothing after `--` is touched."""
    settings: dict[str, object] = {}
    rest: list[str] = []
    pending = list(reversed(words))
    while pending and pending[-1] != "--":
        word = pending.pop()
        if not word.startswith("--"):
            rest.append(word)
            continue
        flag, equals, attached = word.partition("=")
        key = canonical(flag.removeprefix("--"))
        if key in KEYS:
            value = attached if equals else _take_value(key, flag, pending)
            settings[key] = read_value(key, value, flag)
        elif meant := near_miss(key):
            raise mistyped(flag, "--" + meant.replace("_", "-"))
        else:
            rest.append(word)
    return settings, [*rest, *reversed(pending)]


def _take_value(key: str, flag: str, pending: list[str]) -> object:
    """Remove the flag's value from `pending`, whose last word is the next on the command line."""
    if pending and pending[-1] == "None":  # FlagScale writes null like this.
        return pending.pop()
    if KEYS[key] is bool:
        if pending and pending[-1].lower() in SWITCH_WORDS:
            return pending.pop()
        return True

    values = []
    may_look_like_a_flag = key.endswith("_args")
    if pending and (may_look_like_a_flag or not pending[-1].startswith("--")):
        values.append(pending.pop())
    if continues_list := _test_for_more_words(key):
        while pending and continues_list(pending[-1]):
            values.append(pending.pop())
        return values
    if values:
        return values[0]
    if KEYS[key] == str | None:  # FlagScale leaves an empty text as a bare flag.
        return None
    raise FlagprofError(f"{flag} has no value. Write {flag}=VALUE.")


def _test_for_more_words(key: str) -> Callable[[str], bool] | None:
    """For a flag that takes several words, a function that tells whether a word is one of them."""
    if key == "profile_ranks":
        return is_rank_word
    words = [word for profiler in profilers.built_in().values() for word in profiler.listed_words.get(key, ())]
    if words:
        return lambda word: word.upper() in words
    return None


def read_overrides(words: Sequence[str]) -> dict[str, object]:
    """The settings among Hydra overrides such as `train.model.profile_ranks=[0,8]`."""
    settings = {}
    for word in words:
        if key := overridden_key(word):
            path, _, value = word.partition("=")
            settings[key] = read_value(key, value.strip("\"'"), path)
    return settings


def overridden_key(word: str) -> str | None:
    """The setting that a Hydra override sets, if it sets one."""
    path, equals, _ = word.partition("=")
    if not equals or path.startswith(("-", "~")):
        return None
    *parents, key = (canonical(part) for part in path.lstrip("+").split("."))
    if key in COMMON_WORDS and parents and parents[0] not in ("train", "flagprof"):
        return None
    return key if key in KEYS else None
