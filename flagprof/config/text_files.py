"""Read a small text file or a YAML file, however it was saved."""

from __future__ import annotations

import re
from pathlib import Path

import webencodings
import yaml

from flagprof.config.interpolations import MAX_INTERPOLATIONS
from flagprof.config.yaml_limits import check_limits
from flagprof.errors import FlagprofError

MAX_MIB = 4
MAX_BYTES = MAX_MIB * 1024 * 1024

_TABS_AFTER_KEY = re.compile(r"^( *(?:- +)?[\w.-]+:)\t+", re.MULTILINE)
_TABS_AFTER_VALUE = re.compile(r"(?<![ \t]) *\t[ \t]*(?=$|#)", re.MULTILINE)
_NO_BREAK_SPACE_AS_SYNTAX = re.compile(r"^[ \u00a0]*\u00a0|^ *[\w.-]+:\u00a0", re.MULTILINE)
_NOISE_IN_ERRORS = re.compile(r'in "<unicode string>",|\n +\^')
"""PyYAML's name for text that has no file, and the caret under its excerpt."""


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, or in UTF-16 with a byte order mark. Every kind of line end becomes `\\n`."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FlagprofError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > MAX_BYTES:
        raise FlagprofError(f"{path} is over the limit of {MAX_MIB} MiB. Check that it is the right file.")
    try:
        text, _encoding = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FlagprofError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def read_yaml(path: Path) -> str:
    """The text of a YAML file that is valid and within the limits."""
    text = _without_harmless_tabs(read_text(path))
    if match := _NO_BREAK_SPACE_AS_SYNTAX.search(text):
        line = text.count("\n", 0, match.start()) + 1
        raise FlagprofError(f"{path}, line {line}, has a no-break space, as pasted text often does. Retype it.")
    if text.count("${") > MAX_INTERPOLATIONS:
        raise FlagprofError(f"{path} has over {MAX_INTERPOLATIONS:,} interpolations. Write some values out.")
    try:
        check_limits(path, text)
    except yaml.YAMLError as error:
        detail = " ".join(_NOISE_IN_ERRORS.sub("", str(error)).split())
        hint = "Indent with spaces, not tabs." if _stopped_at_tab(error, text) else "Correct it there."
        raise FlagprofError(f"{path} is not valid YAML: {detail}. {hint}") from None
    return text


def _without_harmless_tabs(text: str) -> str:
    """YAML allows a tab between a key and its value and at the end of a line, but PyYAML does not."""
    text = _TABS_AFTER_KEY.sub(r"\1 ", text)
    return _TABS_AFTER_VALUE.sub(" ", text)


def _stopped_at_tab(error: yaml.YAMLError, text: str) -> bool:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return False
    return text.startswith("\t", error.problem_mark.index)
