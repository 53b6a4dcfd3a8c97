"""What a file's path says about it."""

from __future__ import annotations

import re
from pathlib import Path

_RANK_IN_NAME = re.compile(r"(?<![a-z])(?<!local_)(?<!local-)(?:rank|global)[-_=]?(\d{1,7})(?!\d)", re.I)
_RANK_FOLDER = re.compile(r"(?:^rank[-_=]?|_global(?=\d+_local))(\d{1,7})(?:$|_local)", re.I)
_TRACE_NAME = re.compile(
    r"(?i)(?:\.json\.gz|(?:trace|rank|worker).*\.(?:json|db|sqlite)|\.pftrace|perfetto-trace.*\.proto|\.hipkernel\.csv"
    r"|kernel_trace\.csv|(?:results?|rocpd[-\d]*)\.db|report[.\d]*\.sqlite)$"
)


def is_named_like_a_trace(name: str) -> bool:
    return _TRACE_NAME.search(name) is not None


def rank_in_name(path: Path) -> int | None:
    """The ROCm tools add a folder, named after the host or the time, under the one that they are given."""
    match = (
        _RANK_IN_NAME.search(path.name)
        or _RANK_IN_NAME.search(path.parent.name)
        or _RANK_FOLDER.search(path.parent.parent.name)
    )
    return int(match[1]) if match else None
