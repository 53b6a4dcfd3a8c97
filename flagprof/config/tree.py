"""Find our settings at any depth of a configuration."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from flagprof.config.interpolations import MAX_INTERPOLATIONS, Work
from flagprof.config.keys import COMMON_WORDS, canonical, mistyped, near_miss, read_value
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

BLOCK = "flagprof"
Path = tuple[Any, ...]
_NOT_SEARCHED = (("hydra",), ("experiment", "envs"))


class Tree:
    """An OmegaConf config, a mapping, a dataclass or an argparse namespace.

    Only the values that we read are interpolated: the rest may need resolvers that only the trainer has.
    """

    def __init__(self, config: Any) -> None:
        self._config = config
        if type(config).__module__.startswith("omegaconf"):
            from omegaconf import OmegaConf

            plain: Any = OmegaConf.to_container(config, resolve=False)
        elif dataclasses.is_dataclass(config) and not isinstance(config, type):
            plain = self._config = dataclasses.asdict(config)
        else:
            plain = self._config = config if isinstance(config, Mapping) else getattr(config, "__dict__", None)
        if not isinstance(plain, Mapping):
            raise FlagprofError(
                f"The configuration is a {type(config).__name__}. Give keys and values, such as `profile: true`."
            )
        self._plain = plain
        self._work = Work(plain)

    def get(self, *path: Any) -> Any:
        """The interpolated value as plain Python, or None where there is none."""
        node = self._config
        try:
            if node is not self._plain and self._work.of(path) > MAX_INTERPOLATIONS:
                raise ValueError(f"it takes over {MAX_INTERPOLATIONS:,} interpolations, as each is resolved anew")
            for part in path:
                if not isinstance(node, Mapping) or part not in node.keys():  # noqa: SIM118 (`in` hides `???`)
                    return None
                node = node[part]
            if type(node).__module__.startswith("omegaconf"):
                from omegaconf import OmegaConf

                return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
        except Exception as error:  # A user's resolver can raise anything.
            place = getattr(error, "full_key", None) or _dotted(path)
            raise FlagprofError(f"{place} has no value: {str(error).splitlines()[0]}. Give it one.") from None
        return node

    def get_leniently(self, *path: Any, unset: list[str]) -> Any:
        """Like `get`, but a value that cannot be interpolated stays as typed, and its message goes to `unset`."""
        try:
            return self.get(*path)
        except FlagprofError as error:
            typed: Any = self._plain
            for part in path:
                typed = typed.get(part) if isinstance(typed, Mapping) else typed
            if isinstance(typed, Mapping):
                return {key: self.get_leniently(*path, key, unset=unset) for key in typed}
            unset.append(str(error))
            return typed

    def as_typed(self) -> dict[Any, Any]:
        """The composed configuration without Hydra's own part, and with nothing interpolated."""
        return {key: value for key, value in self._plain.items() if key != "hydra"}

    def exp_dir(self) -> str | None:
        value = self.get("experiment", "exp_dir") or self.get("exp_dir")
        return str(value) if value else None

    def settings(self, overridden: Collection[str] = ()) -> dict[str, object]:
        """Our settings, leaving out the `overridden` ones, whose values here no longer matter."""
        found: dict[str, tuple[Path, object]] = {}
        for path in self.paths():
            key = canonical(path[-1])
            value = None if key in overridden else read_value(key, self.get(*path), _dotted(path))
            if value is None:
                continue
            first, earlier = found.setdefault(key, (path, value))
            if earlier != value:
                raise FlagprofError(
                    f"{key} has two values: {earlier} at {_dotted(first)} and {value} at {_dotted(path)}. Keep one."
                )
        return {key: value for key, (_, value) in found.items()}

    def paths(self) -> list[Path]:
        """Where the settings that count stand."""
        if BLOCK not in self._plain:
            return list(_search(self._plain, ()))
        block = self._plain[BLOCK] or {}
        if not isinstance(block, Mapping):
            block = self.get(BLOCK)
        if not isinstance(block, Mapping):
            raise FlagprofError(f"{BLOCK} is {block!r}. Make it a block of settings, such as `profile: true`.")
        for name in block:
            if canonical(name) not in KEYS:
                raise mistyped(f"{BLOCK}.{name}", difflib.get_close_matches(canonical(name), KEYS, 1, 0)[0])
        return [(BLOCK, name) for name in block]


def _search(section: Mapping[Any, Any], path: Path) -> Iterator[Path]:
    names = {canonical(name) for name, value in section.items() if not isinstance(value, Mapping)}
    common_words_count = path[:1] in ((), ("train",)) or any(n in KEYS and n not in COMMON_WORDS for n in names)
    for name, value in section.items():
        here, key = (*path, name), canonical(name)
        if isinstance(value, Mapping):
            if here not in _NOT_SEARCHED:
                yield from _search(value, here)
        elif (meant := key if key in KEYS else near_miss(key)) and (common_words_count or meant not in COMMON_WORDS):
            if meant != key:
                raise mistyped(_dotted(here), meant)
            yield here


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))
