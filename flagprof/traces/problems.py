"""The ways in which a file gives no trace without being damaged. A folder's reader treats each differently."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Info


class NoDataError(FlagprofError):
    """A recording in which nothing was recorded, as a helper process leaves."""


class OtherOutputError(FlagprofError):
    """A profiler's file of a kind that holds no kernel trace, such as a summary of API calls."""


def no_data(path: Path, info: Info, cause: str, fix: str) -> FlagprofError:
    """The error for an empty result. Where the reader met damage, that is given in place of `cause` and `fix`."""
    if info.losses:
        return FlagprofError(f"{path} holds no data: {info.losses[0]}. Copy or record it again.")
    return NoDataError(f"{path} holds no data: {cause}. {fix}.")


def without_repeats(reports: Iterable[str]) -> list[str]:
    """A profiler says the same thing for every buffer or thread, with other times and ids. Keep the first of each."""
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for report in reports:
        kinds[re.sub(r"\d+", "0", report)].append(report)
    kept = []
    for first, *repeats in kinds.values():
        if repeats:
            kept.append(f"{first} (and {len(repeats)} more like it)")
        else:
            kept.append(first)
    return kept
