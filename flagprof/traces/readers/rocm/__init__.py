"""AMD's ROCm tools: rocprofv3, rocprof-sys and rocprof-compute, and their forerunners."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.rocm.refusals import refusal
from flagprof.traces.readers.vendor import Groups, Vendor, has_format

ROCPROFV3 = "rocprofv3"
ROCPROF_SYS = "rocprof-sys"
LEGACY_ROCPROF = "rocprof"
"""These three are values of `Info.format`."""

_ENDING = re.compile(
    r"_?(?:kernel|(?:hip|hsa|marker|rccl|rocdecode|rocjpeg)(?:_api)?|memory_copy|memory_allocation|scratch_memory"
    r"|regions|domain)_(?:trace|stats)\.csv$"
    r"|_?(?:agent_info|counter_collection)\.csv$"
    r"|(?:_?results)?\.\w+$"
)
_TRACE_NAMES = re.compile(
    r"(?:\.pftrace|perfetto-trace.*\.proto|kernel_trace\.csv|(?:results|rocpd[-\d]*)\.db)$", re.IGNORECASE
)
_OWN_NAMES = re.compile(r"_(?:trace|stats|results)\.(?:csv|db|pftrace)$|rocpd|perfetto")
_SYS_DATABASE_STEM = "rocpd"
_SYS_TIMELINE_STEM = "perfetto-trace"
_SYS_MERGED_STEM = "merged"
_SYS_TABLE = re.compile(
    r"(?:sampling_)?(?:wall_clock|cpu_clock|cpu_util|percent|gpu_[a-z]+|trip_count|peak_rss)(?=(?:-\d+)?\.txt$)"
)


def _stem(file_name: str) -> str:
    file_name = _SYS_TABLE.sub(_SYS_DATABASE_STEM, file_name)
    return _ENDING.sub("", file_name).replace(_SYS_TIMELINE_STEM, _SYS_DATABASE_STEM)


def _drop_copies(groups: Groups) -> None:
    """rocprof-sys may number its other files by rank and its databases by pid, and adds a merged copy."""
    of_rocprof_sys = [name for name in groups if name.tool == TOOL.name and _SYS_DATABASE_STEM in name.stem]
    databases = [name for name in of_rocprof_sys if has_format(groups[name], DATABASE)]
    timelines = [name for name in of_rocprof_sys if has_format(groups[name], PERFETTO)]
    tables = [name for name in of_rocprof_sys if name not in (*databases, *timelines)]
    if len(tables) <= max(len(databases), len(timelines)):
        for name in tables:
            if all(candidate.format in CALL_TREES for candidate in groups[name]):
                del groups[name]
    if not timelines:
        return
    copies = [name for name in groups if name.stem == _SYS_MERGED_STEM and has_format(groups[name], PERFETTO)]
    if len(timelines) <= len(databases):
        copies += [name for name in timelines if name not in databases]
    for name in copies:
        del groups[name]


TOOL = Tool("rocm", _stem, _TRACE_NAMES)
VENDOR = Vendor(TOOL, _OWN_NAMES, refusal, regroup=_drop_copies)

_DATABASE = LazyReader(f"{__name__}.rocpd")
DATABASE = Format("rocpd", 2, _DATABASE.recognises, _DATABASE.read, _DATABASE.members, tool=TOOL, choice=0)

_CSV = LazyReader(f"{__name__}.rocprof_csv")
CSV = Format("rocprof_csv", 2, _CSV.recognises, _CSV.read, _CSV.members, tool=TOOL, choice=1)

_JSON = LazyReader(f"{__name__}.rocprof_json")
JSON = Format("rocprof_json", 2, _JSON.recognises, _JSON.read, tool=TOOL, choice=2)

_PERFETTO = LazyReader(f"{__name__}.pftrace")
PERFETTO = Format("pftrace", 2, _PERFETTO.recognises, _PERFETTO.read, tool=TOOL, choice=3)

_CALL_TREE = LazyReader(f"{__name__}.call_tree")


def _call_tree_of(metric: str, choice: int) -> Format:
    def recognises(path: Path, head: bytes) -> bool:
        return f"| {metric}".encode() in head and _CALL_TREE.recognises(path, head)

    return Format(f"rocprof_sys_{metric}", 1, recognises, _CALL_TREE.read, tool=TOOL, choice=choice)


CALL_TREES = (
    _call_tree_of("wall_clock", choice=4),
    _call_tree_of("sampling_wall_clock", choice=5),
    Format("rocprof_sys_table", 1, _CALL_TREE.recognises, _CALL_TREE.read, tool=TOOL, choice=6),
)
"""One run writes a table for each metric."""
