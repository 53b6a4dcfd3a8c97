"""Profilers' files that hold no trace which can be read, each with what to give instead."""

from __future__ import annotations

from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.csv_table import header
from flagprof.traces.io.database import MAGIC, require_finished, table_names
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError, OtherOutputError

_BARE_DATABASE = 8192  # The header page, and one that a rolled-back table leaves.


def recognises(path: Path, head: bytes) -> bool:
    return _refusal(path, head) is not None


def read(path: Path) -> Trace:
    require_finished(path)
    raise _refusal(path, Stream(path).head()) or FlagprofError(f"{path} changed while it was read. Try again.")


def _refusal(path: Path, head: bytes) -> FlagprofError | None:
    if head.startswith(MAGIC) or (not head and path.suffix in (".db", ".sqlite")):
        return _of_database(path, head)
    columns = set(header(head))
    counters = "Counters are collected one kernel at a time, so it has no steps and no usable timeline."
    if {"Dispatch_ID", "Kernel_Name"} <= columns:
        return OtherOutputError(
            f"{path} is a rocprof-compute workload, which holds counters only. {counters} "
            "Read it with `flagprof roofline`, or record a trace with rocprofv3."
        )
    if {"Index", "KernelName"} <= columns or {"kernel-name", "dispatch"} <= columns or b'kernel-name:"' in head[:256]:
        return OtherOutputError(
            f"{path} is counter output of hipprof or the legacy rocprof. {counters} "
            "Read it with `flagprof roofline`, or record a trace with hipprof --hip-trace or rocprofv3 --kernel-trace."
        )
    if {"Total Time (ns)", "Time (%)"} <= columns or {"Start (ns)", "Duration (ns)", "CorrId"} <= columns:
        return OtherOutputError(
            f"{path} is a table from `nsys stats`, which flagprof does not read. "
            "Give the .nsys-rep or the .sqlite that it was made from."
        )
    return None


def _of_database(path: Path, head: bytes) -> FlagprofError | None:
    with open(path, "rb") as file:
        if head and file.read(len(MAGIC)) != MAGIC:
            return FlagprofError(f"{path} is a compressed database. Unpack it with gunzip first.")
    names = table_names(path, head)
    if not names and path.stat().st_size <= _BARE_DATABASE:
        return NoDataError(
            f"{path} holds no data: the database is empty, so the profiler was killed before it saved or the copy "
            "was cut off. Record again, and signal only the program, never the profiler."
        )
    if not names:
        return FlagprofError(f"{path} holds no data: the database is cut off or corrupt. Copy or export it again.")
    if "compute_dispatch" in names:
        return OtherOutputError(
            f"{path} is an analysis database of rocprof-compute, which flagprof does not read. "
            "Give the workload's folder to `flagprof roofline`."
        )
    if names & {"A", "OPS", "HIP", "HSA", "rocpd_op"}:
        return FlagprofError(
            f"{path} is a database of the legacy rocprof or of rocmProfileData, which flagprof does not read. "
            "Record with rocprofv3 --kernel-trace --hip-runtime-trace --marker-trace."
        )
    return None
