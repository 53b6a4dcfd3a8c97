"""Totals for each kernel name: hipprof's `.hipkernel.csv`, and the `stats.csv` of rocprofv3 and rocprof."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.model.events import Clock, Info, Total, Trace
from flagprof.traces.io.compression import plain_name
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.problems import OtherOutputError, no_data
from flagprof.traces.readers.hipprof import HIPPROF
from flagprof.traces.readers.rocm import LEGACY_ROCPROF, ROCPROFV3

# Summaries of calls have the very same columns. Their names give them away, and a marker's may be anything.
_NOT_A_KERNEL = re.compile(
    r"(?:(?:__)?hip[A-Z]|hsa_|roctx[A-Z]|MPI_|[nr]ccl(?!Dev|Kernel|Sym)[A-Z]|MEMORY_[A-Z]|SCRATCH_MEMORY)\w*"
    r"|[A-Z]+_API|KERNEL_DISPATCH"
)
_NAMED_AS_OTHER = re.compile(
    r"(?:\.(?:hip|hsa|rccl|mpi|omp|cl|libc)trace|\.hiptx\w*"
    r"|(?:api|marker|domain|copy|allocation|scratch_memory|\.hip|\.hsa)_stats)\.csv$"
)
_LEGACY_NAME = re.compile(r"\.(?:hip_|hsa_|copy_)?stats\.csv$")
_FILES_WITH_KERNELS = {
    HIPPROF: "the .db or the .hipkernel.csv",
    ROCPROFV3: "kernel_trace.csv or kernel_stats.csv",
    LEGACY_ROCPROF: "the .stats.csv",
}
_MAX_FIGURE = 2**62


def recognises(path: Path, head: bytes) -> bool:
    return {"Name", "Calls", "TotalDurationNs"} <= set(header(head))


def read(path: Path) -> Trace:
    info = Info(HIPPROF, gpu_traced=True)
    totals = read_totals(path, info)
    has_only_calls = bool(totals) and all(_NOT_A_KERNEL.fullmatch(total.name) for total in totals)
    if has_only_calls or _NAMED_AS_OTHER.search(plain_name(path.name)):
        better = _FILES_WITH_KERNELS[info.format]
        raise OtherOutputError(
            f"{path} has no kernels: it sums up API calls, copies or markers. Give {better} instead."
        )
    if not totals:
        raise no_data(path, info, "it has no rows, so no kernel ran while tracing was on", "Record it again")
    info.totals = totals
    return Trace(info, [])


def read_totals(path: Path, info: Info) -> list[Total]:
    """One total for each name, over all `# PID:` sections. Where a ROCm tool wrote the file, `info` is told so."""
    table = Table(path, info)
    if "MinNs" in table.columns:
        info.format = ROCPROFV3
        info.clock = Clock.BOOT
    elif _LEGACY_NAME.search(plain_name(path.name)):
        info.format = LEGACY_ROCPROF
        info.clock = Clock.BOOT
    totals: dict[str, Total] = {}
    stated_calls = []
    for name, calls, time_ns in table.rows(["Name"], ["Calls", "TotalDurationNs"]):
        if not (0 <= calls < _MAX_FIGURE and 0 <= time_ns < _MAX_FIGURE):
            raise table.error(f"{name[:40]!r} has {calls} calls and {time_ns} ns")
        if name.strip() == "Total":
            stated_calls.append(calls)
        else:
            total = totals.setdefault(name, Total(name, 0, 0))
            total.calls += calls
            total.time_ns += time_ns
    if stated_calls:
        _check_calls(info, counted=sum(total.calls for total in totals.values()), stated=sum(stated_calls))
    elif totals and info.format == HIPPROF:
        info.doubts.append("the summary has no Total row, so it may be cut off")
    return list(totals.values())


def _check_calls(info: Info, counted: int, stated: int) -> None:
    mismatch = f"the summary's rows add up to {counted} calls, and its Total says {stated}"
    if counted < stated:
        info.losses.append(mismatch)
    elif counted > stated:
        info.doubts.append(mismatch)
