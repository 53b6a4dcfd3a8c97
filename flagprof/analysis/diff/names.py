"""Match the names of one kernel across runs, which a compiler or a profiler may have spelled differently."""

from __future__ import annotations

import re

_DECORATION = re.compile(
    r"""
    (?:\ \[clone\ [^\]]*\] | \.kd)$     # A compiler's clone, or the suffix of an AMD kernel descriptor.
    | (?<=_GLOBAL__N_)_\w{8}_\d+        # The hash in the name of an anonymous namespace.
    | \b0x[0-9a-f]+\b                   # An address.
    """,
    re.VERBOSE,
)
_NUMBERED_BY_TRITON = re.compile(
    r"""
    (?P<stem>^triton_\w*?)
    (?:_\d+)*                           # The kernel's number in its graph.
    (?:_(?:\d+(?:de?|c)?)+)?$           # How its arguments were specialised, as in 0d1d2de.
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_MATTER_OF_SPELLING = re.compile(
    r"T\d+|void|int|unsigned|long|bool|true|false|const|lambda|instance|operator|anonymous|namespace|unnamed"
)


class CommonNames(dict[str, str]):
    """Maps a name as it was recorded to the one under which it is compared, which is worked out on first look-up."""

    def __init__(self, same_profiler: bool) -> None:
        self._same_profiler = same_profiler
        self._first_spellings: dict[frozenset[str], str] = {}

    def __missing__(self, recorded: str) -> str:
        name = _NUMBERED_BY_TRITON.sub(r"\g<stem>", _DECORATION.sub("", recorded))
        if not self._same_profiler:
            name = self._first_spellings.setdefault(_identifiers(name), name)
        self[recorded] = name
        return name


def _identifiers(name: str) -> frozenset[str]:
    """Profilers spell a C++ name differently, but mention the same things."""
    return frozenset(word for word in _IDENTIFIER.findall(name) if not _MATTER_OF_SPELLING.fullmatch(word))
