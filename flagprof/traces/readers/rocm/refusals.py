"""Files of the ROCm tools that hold no trace which can be read, each with what to give instead."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.problems import OtherOutputError
from flagprof.traces.readers.vendor import Outline

LEGACY_TIMELINE = re.compile(rb'"traceEvents":\[\{\}\s*,')
"""How the legacy rocprof's timeline begins. Its events have `BeginNs`, as hipprof's do."""
WHY_COUNTERS_ARE_NO_TRACE = "Counters are collected one kernel at a time, so it has no steps and no usable timeline."

_LEGACY_TABLES = {"A", "OPS", "HIP", "HSA", "rocpd_op"}


def refusal(path: Path, outline: Outline) -> FlagprofError | None:
    if {"Dispatch_ID", "Kernel_Name"} <= outline.columns:
        return OtherOutputError(
            f"{path} is a rocprof-compute workload, which holds counters only. {WHY_COUNTERS_ARE_NO_TRACE} "
            "Read it with `flagprof roofline`, or record a trace with rocprofv3."
        )
    if "compute_dispatch" in outline.tables:
        return OtherOutputError(
            f"{path} is an analysis database of rocprof-compute, which flagprof does not read. "
            "Give the workload's folder to `flagprof roofline`."
        )
    if outline.tables & _LEGACY_TABLES:
        return FlagprofError(
            f"{path} is a database of the legacy rocprof or of rocmProfileData, which flagprof does not read. "
            "Record with rocprofv3 --kernel-trace --hip-runtime-trace --marker-trace."
        )
    return None
