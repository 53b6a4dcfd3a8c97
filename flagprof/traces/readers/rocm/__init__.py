"""AMD's ROCm tools: rocprofv3, rocprof-sys and rocprof-compute, and their forerunners."""

from __future__ import annotations

import re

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


def _stem(file_name: str) -> str:
    return _ENDING.sub("", file_name).replace(_SYS_TIMELINE_STEM, _SYS_DATABASE_STEM)


def _drop_second_timelines(groups: Groups) -> None:
    """rocprof-sys may number its Perfetto files by rank and its databases by pid, and adds a merged copy."""
    of_rocprof_sys = [name for name in groups if name.tool == TOOL.name and _SYS_DATABASE_STEM in name.stem]
    databases = [name for name in of_rocprof_sys if has_format(groups[name], DATABASE)]
    timelines = [name for name in of_rocprof_sys if has_format(groups[name], PERFETTO)]
    if not timelines:
        return
    copies = [name for name in groups if name.stem == _SYS_MERGED_STEM and has_format(groups[name], PERFETTO)]
    if len(timelines) <= len(databases):
        copies += [name for name in timelines if name not in databases]
    for name in copies:
        del groups[name]


TOOL = Tool("rocm", _stem, _TRACE_NAMES)
VENDOR = Vendor(TOOL, _OWN_NAMES, refusal, regroup=_drop_second_timelines)

_DATABASE = LazyReader(f"{__name__}.rocpd")
DATABASE = Format("rocpd", 2, _DATABASE.recognises, _DATABASE.read, _DATABASE.members, tool=TOOL, choice=0)

_CSV = LazyReader(f"{__name__}.rocprof_csv")
CSV = Format("rocprof_csv", 2, _CSV.recognises, _CSV.read, _CSV.members, tool=TOOL, choice=1)

_JSON = LazyReader(f"{__name__}.rocprof_json")
JSON = Format("rocprof_json", 2, _JSON.recognises, _JSON.read, tool=TOOL, choice=2)

_PERFETTO = LazyReader(f"{__name__}.pftrace")
PERFETTO = Format("pftrace", 2, _PERFETTO.recognises, _PERFETTO.read, tool=TOOL, choice=3)
