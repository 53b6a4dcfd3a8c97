"""What /proc says of the processes that started this one."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

# Fields of /proc/PID/stat, numbered as in proc(5).
_STATE_FIELD = 3
_PARENT_FIELD = 4
_START_TICKS_FIELD = 22


class Origin(NamedTuple):
    """The nearest ancestor that was started without some variables of ours, and so has set them."""

    pid: int
    between: int
    """How many processes lie between it and this one, such as a script or a profiler."""


def origin_of(names: Iterable[str], env: Mapping[str, str]) -> Origin:
    """An ancestor whose environment cannot be read counts as the origin."""
    own = {os.fsencode(f"{name}={env[name]}") for name in names if name in env}
    pid = os.getppid()
    between = 0
    with contextlib.suppress(OSError, ValueError, IndexError):
        while own <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
            between += 1
            parent = parent_of(pid)
            if not parent:
                break
            pid = parent
    return Origin(pid, between)


def parent_of(pid: int) -> int:
    """Raises OSError where the process has ended."""
    return _stat_field(pid, _PARENT_FIELD)


def option_of(pid: int, option: str) -> str | None:
    """The word after `option` on a process's command line."""
    try:
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
        return words[words.index(option) + 1]
    except (OSError, ValueError, IndexError):
        return None


def process_stamp(pid: int) -> str | None:
    """A name for a process that all its children compute alike: when it started, and its id."""
    try:
        ticks = _stat_field(pid, _START_TICKS_FIELD)
        with open("/proc/stat", "rb") as file:
            boot = next(int(line.split()[1]) for line in file if line.startswith(b"btime"))
    except (OSError, ValueError, IndexError, StopIteration):
        return None
    started = time.localtime(boot + ticks // os.sysconf("SC_CLK_TCK"))
    return f"{time.strftime('%Y%m%d-%H%M%S', started)}-{pid}"


def _stat_field(pid: int, number: int) -> int:
    """A field of /proc/PID/stat. The state comes first after the name, which may hold spaces and parentheses."""
    _, _, after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
    return int(after_name.split()[number - _STATE_FIELD])
