"""Find our settings at any depth of a configuration."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from flagprof.config.interpolations import MAX_INTERPOLATIONS, InterpolationCounter, KeyPath
from flagprof.config.keys import COMMON_WORDS, canonical, mistyped, near_miss, read_value
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

BLOCK = "flagprof"
"""The name of a top-level section that holds our settings alone. Where there is one, no other is searched."""
_NOT_SEARCHED = (("hydra",), ("experiment", "envs"))


class UnresolvedValue(FlagprofError):
    """A value that is missing, or whose interpolation fails. `place` is its dotted key."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(place, cause)
        self.place = place
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.place} has no value: {self.cause}. Give it one."


class Tree:
    """An OmegaConf config, a mapping, a dataclass or an argparse namespace.

    Only the values that we read are interpolated: the rest may need resolvers that only the trainer has.
    """

    def __init__(self, config: Any) -> None:
        unresolved = _as_plain_python(config)
        if not isinstance(unresolved, Mapping):
            raise FlagprofError(
                f"The configuration is a {type(config).__name__}. Give keys and values, such as `profile: true`."
            )
        self._unresolved = unresolved
        self._interpolates = _is_omegaconf(config)
        self._config = config if self._interpolates else unresolved
        self._interpolations = InterpolationCounter(unresolved)

    def get(self, *path: Any) -> Any:
        """The interpolated value as plain Python, or None where there is none."""
        try:
            return self._resolve(path)
        except Exception as error:  # A user's resolver can raise anything.
            place = getattr(error, "full_key", None) or _dotted(path)
            raise UnresolvedValue(place, str(error).splitlines()[0]) from None

    def get_leniently(self, *path: Any, unresolved: list[UnresolvedValue]) -> Any:
        """Like `get`, but a value that cannot be interpolated stays as typed, and its error goes to `unresolved`."""
        try:
            return self.get(*path)
        except UnresolvedValue as error:
            typed: Any = self._unresolved
            for part in path:
                if isinstance(typed, Mapping):
                    typed = typed.get(part)
            if isinstance(typed, Mapping):
                return {key: self.get_leniently(*path, key, unresolved=unresolved) for key in typed}
            unresolved.append(error)
            return typed

    def as_typed(self) -> dict[Any, Any]:
        """The composed configuration without Hydra's own part, and with nothing interpolated."""
        return {key: value for key, value in self._unresolved.items() if key != "hydra"}

    def exp_dir(self) -> str | None:
        value = self.get("experiment", "exp_dir") or self.get("exp_dir")
        return str(value) if value else None

    def settings(self, overridden: Collection[str] = ()) -> dict[str, object]:
        """Our settings, leaving out the `overridden` ones, whose values here no longer matter."""
        values: dict[str, object] = {}
        places: dict[str, str] = {}
        for path in self._setting_paths():
            key = canonical(path[-1])
            if key in overridden:
                continue
            place = _dotted(path)
            value = read_value(key, self.get(*path), place)
            if value is None:
                continue
            if key not in values:
                values[key] = value
                places[key] = place
            elif values[key] != value:
                raise FlagprofError(
                    f"{key} has two values: {values[key]} at {places[key]} and {value} at {place}. Keep one."
                )
        return values

    def find(self, keys: Collection[str]) -> dict[str, object]:
        """The values of these keys of the trainer's, at any depth. Refuses a key that has two."""
        values: dict[str, object] = {}
        for path in _leaves(self._unresolved, ()):
            key = canonical(path[-1])
            value = self.get(*path) if key in keys else None
            if value is not None and values.setdefault(key, value) != value:
                raise FlagprofError(f"{key} has two values: {values[key]}, and {value} at {_dotted(path)}. Keep one.")
        return values

    def _resolve(self, path: KeyPath) -> Any:
        if self._interpolates and self._interpolations.count(path) > MAX_INTERPOLATIONS:
            raise ValueError(f"it takes over {MAX_INTERPOLATIONS:,} interpolations, as each is resolved anew")
        node = self._config
        for part in path:
            if not isinstance(node, Mapping) or part not in node.keys():  # noqa: SIM118 (`in` hides `???`)
                return None
            node = node[part]
        if _is_omegaconf(node):
            from omegaconf import OmegaConf

            return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
        return node

    def _setting_paths(self) -> list[KeyPath]:
        """The paths of the settings in our own block, or without one, of those anywhere in the configuration."""
        if BLOCK not in self._unresolved:
            return list(_search(self._unresolved, ()))
        block = self._unresolved[BLOCK] or {}
        if not isinstance(block, Mapping):
            block = self.get(BLOCK)  # It may be an interpolation that gives a section.
        if not isinstance(block, Mapping):
            raise FlagprofError(f"{BLOCK} is {block!r}. Make it a block of settings, such as `profile: true`.")
        for name in block:
            if canonical(name) not in KEYS:
                raise mistyped(f"{BLOCK}.{name}", _closest_key(canonical(name)))
        return [(BLOCK, name) for name in block]


def _is_omegaconf(value: object) -> bool:
    """Asked without importing OmegaConf, which a trainer that does not use it should not have to load."""
    return type(value).__module__.startswith("omegaconf")


def _as_plain_python(config: Any) -> Any:
    if _is_omegaconf(config):
        from omegaconf import OmegaConf

        return OmegaConf.to_container(config, resolve=False)
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        return dataclasses.asdict(config)
    if isinstance(config, Mapping):
        return config
    return getattr(config, "__dict__", None)


def _leaves(section: Mapping[Any, Any], path: KeyPath) -> Iterator[KeyPath]:
    for name, value in section.items():
        here = (*path, name)
        if not isinstance(value, Mapping):
            yield here
        elif here not in _NOT_SEARCHED:
            yield from _leaves(value, here)


def _search(section: Mapping[Any, Any], path: KeyPath) -> Iterator[KeyPath]:
    """The paths of our settings in a section and below it. A name that is nearly one of ours is refused."""
    common_words_are_ours = _common_words_are_ours(section, path)
    for name, value in section.items():
        here = (*path, name)
        if isinstance(value, Mapping):
            if here not in _NOT_SEARCHED:
                yield from _search(value, here)
            continue
        key = canonical(name)
        meant = key if key in KEYS else near_miss(key)
        if meant is None or (meant in COMMON_WORDS and not common_words_are_ours):
            continue
        if meant != key:
            raise mistyped(_dotted(here), meant)
        yield here


def _common_words_are_ours(section: Mapping[Any, Any], path: KeyPath) -> bool:
    """Other software has a `profile` too. It is ours at the top, under `train`, or beside a key that only we have."""
    if not path or path[0] == "train":
        return True
    keys = [canonical(name) for name, value in section.items() if not isinstance(value, Mapping)]
    return any(key in KEYS and key not in COMMON_WORDS for key in keys)


def _closest_key(name: str) -> str:
    import difflib  # Only for an error, so that no rank pays for it at its start.

    (closest,) = difflib.get_close_matches(name, KEYS, n=1, cutoff=0)
    return closest


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
