"""Huawei's Ascend: what `torch_npu.profiler` writes."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers.ascend import folder
from flagprof.traces.readers.declaration import Format, LazyReader, Tool
from flagprof.traces.readers.vendor import Outline, Vendor

ASCEND = "ascend"
"""The value of `Info.format`."""

_ENDING = re.compile(r"(?:trace_view|kernel_details)|\.(?:json|csv)$")
_DATABASE_TABLES = {"STRING_IDS", "TASK"}
_SUMMARY_COLUMNS = ({"OP Type", "Core Type"}, {"Op Name", "Task Start Time(us)"}, {"Computing", "Overlapped", "Free"})
_WHAT_TO_GIVE = "Give trace_view.json or kernel_details.csv, which the profiler writes where its export_type has text."


def _stem(file_name: str) -> str:
    return _ENDING.sub("", file_name)


def _refusal(path: Path, outline: Outline) -> FlagprofError | None:
    if outline.tables >= _DATABASE_TABLES:
        return NoDataError(f"{path} is a database of Ascend's profiler, which flagprof does not read. {_WHAT_TO_GIVE}")
    if any(columns <= outline.columns for columns in _SUMMARY_COLUMNS):
        return OtherOutputError(f"{path} is a summary of Ascend's that flagprof does not read. {_WHAT_TO_GIVE}")
    return None


TOOL = Tool(ASCEND, _stem, trace_names=re.compile(f"{folder.HOME_ENDING}$"))
VENDOR = Vendor(TOOL, own_names=folder.RESULT, refusal=_refusal, sift=folder.sift)

_TIMELINE = LazyReader(f"{__name__}.timeline")
TIMELINE = Format("ascend_json", 1, folder.is_timeline, _TIMELINE.read, folder.members, tool=TOOL, choice=0)

_KERNELS = LazyReader(f"{__name__}.kernel_details")
KERNELS = Format("ascend_csv", 1, _KERNELS.recognises, _KERNELS.read, folder.members, tool=TOOL, choice=1)

UNPARSED = Format("ascend_unparsed", 1, folder.is_unparsed, folder.refuse_unparsed, tool=TOOL, choice=2)
