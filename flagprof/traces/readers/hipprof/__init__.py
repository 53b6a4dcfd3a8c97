"""Hygon's hipprof, the profiler of DTK."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.problems import OtherOutputError
from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.rocm.refusals import LEGACY_TIMELINE, WHY_COUNTERS_ARE_NO_TRACE
from flagprof.traces.readers.vendor import Groups, Outline, Vendor

HIPPROF = "hipprof"
"""The value of `Info.format`."""

_ENDING = re.compile(r"(?:_stream)?\.json$|(?:\.\w+)?\.csv$|\.db$")
_DEFAULT_PREFIX = re.compile(r"^hip-prof-(?=\d+$)")
_TIMELINE_SIGN = re.compile(rb'"BeginNs"\s*:|"\[\d+\] [^"]* IP:[^" ]* pid:\d+"')
_COUNTER_COLUMNS = ({"Index", "KernelName"}, {"kernel-name", "dispatch"})


def is_timeline(path: Path, head: bytes) -> bool:
    """Every file is asked this first, so it is not in the reader's module."""
    return b'"traceEvents"' in head and _TIMELINE_SIGN.search(head) is not None and not LEGACY_TIMELINE.search(head)


def _stem(file_name: str) -> str:
    """With no -o, the database and the exports are named differently: `hip-prof-PID` and `result_PID`."""
    return _DEFAULT_PREFIX.sub("result_", _ENDING.sub("", file_name))


def _refusal(path: Path, outline: Outline) -> FlagprofError | None:
    is_counter_table = any(columns <= outline.columns for columns in _COUNTER_COLUMNS)
    is_counter_text = b'kernel-name:"' in outline.head[:256] and not outline.tables
    if is_counter_table or is_counter_text:
        return OtherOutputError(
            f"{path} is counter output of hipprof or the legacy rocprof. {WHY_COUNTERS_ARE_NO_TRACE} "
            "Read it with `flagprof roofline`, or record a trace with hipprof --hip-trace or rocprofv3 --kernel-trace."
        )
    return None


def _regroup(groups: Groups) -> None:
    if any(name.tool == TOOL.name for name in groups):
        from flagprof.traces.readers.hipprof.exports import join_exports  # It imports the database's reader.

        join_exports(groups)


TOOL = Tool("hipprof", _stem, trace_names=re.compile(r"(?:\.hipkernel\.csv|result\.db)$", re.I))
VENDOR = Vendor(TOOL, own_names=re.compile(r"\.(?:csv|db)$"), refusal=_refusal, regroup=_regroup)

_DATABASE = LazyReader(f"{__name__}.database")
DATABASE = Format("hipprof_db", 2, _DATABASE.recognises, _DATABASE.read, _DATABASE.members, tool=TOOL, choice=0)

_TIMELINE = LazyReader(f"{__name__}.timeline")
TIMELINE = Format("hipprof_json", 2, is_timeline, _TIMELINE.read, _TIMELINE.members, tool=TOOL, choice=1)
