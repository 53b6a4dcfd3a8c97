"""Read a small text file however it was saved, and refuse YAML that would never finish loading."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

import yaml

from flagprof.config.interpolations import MAX_INTERPOLATIONS, MAX_NESTING, nesting
from flagprof.config.keys import canonical
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""With every alias expanded."""


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FlagprofError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > MAX_BYTES:
        raise FlagprofError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Check that it is the right file.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FlagprofError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def read_yaml(path: Path) -> str:
    """The text of a YAML file that is valid and within the limits."""
    # YAML allows a tab between a key and its value and at the end of a line, but PyYAML does not.
    text = re.sub(r"(?m)^( *(?:- +)?[\w.-]+:)\t+", r"\1 ", read_text(path))
    text = re.sub(r"(?m)(?<![ \t]) *\t[ \t]*(?=$|#)", " ", text)
    if match := re.search(r"(?m)^[ \u00a0]*\u00a0|^ *[\w.-]+:\u00a0", text):
        line = text.count("\n", 0, match.start()) + 1
        raise FlagprofError(f"{path}, line {line}, has a no-break space, as pasted text often does. Retype it.")
    if text.count("${") > MAX_INTERPOLATIONS:
        raise FlagprofError(f"{path} has over {MAX_INTERPOLATIONS:,} interpolations. Write some values out.")
    try:
        _measure(path, text)
    except yaml.YAMLError as error:
        detail = " ".join(re.sub(r'in "<unicode string>",|\n +\^', "", str(error)).split())
        hint = "Indent with spaces, not tabs." if "'\\t'" in detail else "Correct it there."
        raise FlagprofError(f"{path} is not valid YAML: {detail}. {hint}") from None
    return text


def _measure(path: Path, text: str) -> None:
    values = 0
    anchors: dict[str, tuple[int, int]] = {}  # Each one's values and depth.
    opened: list[tuple[str | None, int]] = []
    deepest = [0]
    previous = ""
    for event in yaml.parse(text, yaml.SafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor or "", (1, 0))
            if any(anchor == event.anchor for anchor, _ in opened):
                raise FlagprofError(f"{path}, line {line}: *{event.anchor} holds itself. Write the value out.")
            values += size
            deepest[-1] = max(deepest[-1], len(opened) + depth)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop()
            deepest[-1] = max(deepest[-1], depth)
            if anchor:
                anchors[anchor] = values - before, depth - len(opened)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
            if nesting(event.value) > MAX_NESTING:
                raise FlagprofError(f"{path}, line {line}, nests ${{...}} over {MAX_NESTING} levels deep. Flatten it.")
            if canonical(previous) in KEYS and not event.style and re.fullmatch("0[0-7]+", event.value):
                raise FlagprofError(f"{path}, line {line}: YAML reads {event.value} as octal. Drop the leading zero.")
            previous = event.value if not (canonical(previous) in KEYS and event.value.isdigit()) else previous
        if deepest[-1] > MAX_DEPTH:
            raise FlagprofError(f"{path}, line {line}, is nested over {MAX_DEPTH} levels deep. Flatten it.")
        if values > MAX_VALUES:
            raise FlagprofError(f"{path} has over {MAX_VALUES:,} values once its aliases are expanded. Use fewer.")
