"""Every format and vendor, built in or offered by a plugin. Listing them imports no reader."""

from __future__ import annotations

import functools
import re

from flagprof.traces.readers import ascend, hipprof, kineto, nsys, rocm
from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.plugin_formats import load_formats

# Several vendors write these two, so they are in no vendor's folder.
_SUMMARY_READER = LazyReader(f"{__package__}.summary_csv")
_SUMMARY = Format("summary_csv", 1, _SUMMARY_READER.recognises, _SUMMARY_READER.read, tool=None, choice=4)
_REFUSER = LazyReader(f"{__package__}.refused")
_REFUSED = Format("refused", 1, _REFUSER.recognises, _REFUSER.read, tool=None)

_BUILT_IN = (
    hipprof.TIMELINE,  # This and the next are special cases of the Chrome JSON that the third accepts.
    ascend.TIMELINE,
    kineto.TIMELINE,
    hipprof.DATABASE,
    nsys.DATABASE,
    rocm.DATABASE,
    rocm.CSV,
    rocm.JSON,
    ascend.KERNELS,
    ascend.UNPARSED,
    _SUMMARY,
    nsys.REPORT,
    nsys.STATS,
    *rocm.CALL_TREES,
    rocm.PERFETTO,
    _REFUSED,
)
"""In the order of detection."""

VENDORS = (ascend.VENDOR, nsys.VENDOR, rocm.VENDOR, hipprof.VENDOR)
"""In the order in which they are asked whether a file is theirs."""

_ANY_TOOLS_TRACE = re.compile(r"(?:\.json\.(?:gz|zstd?|xz|bz2)|(?:trace|rank|worker).*\.(?:json|db|sqlite))$", re.I)


@functools.cache
def all_formats() -> tuple[Format, ...]:
    """In the order of detection. Plugins come first, since a plugin's format may be a dialect of a built-in one."""
    return (*load_formats({each.name for each in _BUILT_IN}), *_BUILT_IN)


def tool_by_name(file_name: str) -> Tool:
    """The tool that probably wrote a file whose content does not tell."""
    for vendor in VENDORS:
        if vendor.own_names.search(file_name):
            return vendor.tool
    return kineto.TOOL  # Its traces have whatever name the trainer gave them.


def is_named_like_a_trace(file_name: str) -> bool:
    patterns = {each.tool.trace_names for each in all_formats() if each.tool and each.tool.trace_names}
    return any(pattern.search(file_name) for pattern in (_ANY_TOOLS_TRACE, *patterns))
