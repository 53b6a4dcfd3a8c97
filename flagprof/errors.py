"""Mistakes that a user can fix, and the one way in which flagprof speaks on standard error."""

import sys


class FlagprofError(Exception):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(map(_spelled_out, text))


def _spelled_out(character: str) -> str:
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()


def say(message: str) -> None:
    """Write to the log in one call, so that ranks' lines do not interleave. A closed log is not an error."""
    try:
        text = "\n".join(printable(line) for line in message.split("\n"))
        sys.stderr.write(f"[flagprof] {text}\n")
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError, RuntimeError):
        pass
