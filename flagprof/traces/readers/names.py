"""The rank that a file's path names."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.traces.io.members import MARK

_RANK_IN_NAME = re.compile(r"(?<![a-z])(?<!local_)(?<!local-)(?:rank|global|^profiler_info)[-_=]?(\d{1,7})(?!\d)", re.I)
"""Finds `rank3`, `rank-3`, `global3` and Ascend's `profiler_info_3`, and passes over `local_rank3`."""
_RANK_FOLDER = re.compile(r"(?:^rank[-_=]?|_global(?=\d+_local))(\d{1,7})(?:$|_local)", re.I)
"""Is stricter: it finds only folders such as `rank3` and `host_global3_local0_pid9`."""
_ARCHIVE_ENDING = re.compile(rf"(?:\.[a-z]\w*)+{MARK}$")


def rank_in_name(path: Path) -> int | None:
    """It looks two folders up, since some profilers add one, named after the host or the time, to the given one."""
    match = (
        _RANK_IN_NAME.search(path.name)
        or _RANK_IN_NAME.search(path.parent.name)
        or _RANK_FOLDER.search(_ARCHIVE_ENDING.sub("", path.parent.parent.name))
    )
    return int(match[1]) if match else None
