"""What a watched rank's folder says of its pulse and of a stall."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from flagprof.errors import FlagprofError
from flagprof.model.pulse import Frame, Pulse, Snapshot, Thread
from flagprof.model.records import Record, ResumedRecord, StallRecord
from flagprof.model.summary import Stall
from flagprof.store import pulse as stored

_MOST_BYTES = 16 << 20
_THREAD = re.compile(r"(?:Current thread|Thread) 0x[0-9a-f]+.*\(most recent call first\):")
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d{1,9}) in (?P<function>.*)')

_Stored = TypeVar("_Stored")


def read_pulse(folder: Path) -> Pulse | None:
    """None where the rank has written none. Raises FlagprofError for a damaged one."""
    found = _read(f"{folder}/{stored.PULSE}", stored.PulseV1)
    return None if found is None else stored.upgrade_pulse(found)


def read_snapshot(folder: Path, pulse: Pulse) -> Snapshot | None:
    """The one that was taken since the pulse's last step, if there is one."""
    if not pulse.has_snapshot:
        return None
    found = _read(f"{folder}/{stored.SNAPSHOT}", stored.SnapshotV1)
    if found is None:
        raise FlagprofError(f"{folder / stored.SNAPSHOT} is missing. Copy the rank's folder again.")
    return stored.upgrade_snapshot(found) if found["last_step"] == pulse.last_step else None


def read_gil_stacks(folder: Path, pulse: Pulse) -> list[Thread]:
    """Those that were written after the pulse, while C code held the GIL. The main thread comes first."""
    try:
        text = _read_from(f"{folder}/{stored.GIL_STACKS}", pulse.gil_offset).decode(errors="replace")
    except OSError:
        return []
    stacks: list[list[Frame]] = []
    for line in text.splitlines():
        if _THREAD.fullmatch(line):
            stacks.append([])
        elif stacks and (frame := _FRAME.fullmatch(line)):
            stacks[-1].append(Frame(frame["file"], int(frame["line"]), frame["function"]))
    # faulthandler lists the oldest thread last, and knows no names.
    return [_named_if_ours(Thread("", frames)) for frames in reversed(stacks) if frames]


def present_stall(folder: Path) -> Stall | None:
    """The stall that the rank is in, or ended in, by its own word. A damaged pulse gives none."""
    with contextlib.suppress(FlagprofError):
        pulse = read_pulse(folder)
        if pulse and pulse.step is not None and (pulse.is_stalled or read_gil_stacks(folder, pulse)):
            return Stall(pulse.step, max(pulse.age_ns, pulse.timeout_ns), pulse.activity, resumed=False)
    return None


def past_stalls(records: list[Record]) -> list[Stall]:
    """Those after which the rank moved again."""
    activities = {record.step: record.activity for record in records if isinstance(record, StallRecord)}
    resumed = [record for record in records if isinstance(record, ResumedRecord)]
    return [Stall(record.step, record.age_ns, activities.get(record.step), resumed=True) for record in resumed]


def _named_if_ours(thread: Thread) -> Thread:
    is_ours = any(frame.file.endswith(("watching/watchdog.py", "capture/disk.py")) for frame in thread.frames)
    return thread._replace(name="flagprof") if is_ours and thread.was_started_by_python else thread


def _read_from(path: str, offset: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        start = min(max(offset, 0), size)
        return os.pread(file.fileno(), min(size - start, _MOST_BYTES), start)


def _read(path: str, kind: type[_Stored]) -> _Stored | None:
    try:
        plain: Any = msgspec.json.decode(_read_from(path, 0))
        return msgspec.convert(plain, kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise FlagprofError(f"{path} cannot be read ({error}). Copy it again.") from None
