"""Lists of sentences, kept short enough for the page."""

from __future__ import annotations

from flagprof.output.text import shorten

_LONGEST_LINE = 600


def at_most(most: int, lines: list[str], command: str) -> list[str]:
    """The first lines, and then one that names the command which lists the rest."""
    kept = [shorten(line, _LONGEST_LINE) for line in lines[:most]]
    if len(lines) > most:
        kept.append(f"There are {len(lines) - most:,} more, which `{command}` lists.")
    return kept
