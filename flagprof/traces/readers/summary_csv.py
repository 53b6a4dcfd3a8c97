"""Totals for each kernel name: hipprof's `.hipkernel.csv`, and the `stats.csv` of rocprofv3 and rocprof."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.model.events import Clock, Info, Total, Trace
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.problems import OtherOutputError, no_data

# Summaries of calls have the very same columns. Their names give them away, and a marker's may be anything.
_NOT_A_KERNEL = re.compile(
    r"(?:(?:__)?hip[A-Z]|hsa_|roctx[A-Z]|MPI_|[nr]ccl(?!Dev|Kernel|Sym)[A-Z]|MEMORY_[A-Z]|SCRATCH_MEMORY)\w*"
    r"|[A-Z]+_API|KERNEL_DISPATCH"
)
_NAMED_AS_OTHER = re.compile(
    r"(?:\.(?:hip|hsa|rccl|mpi|omp|cl|libc)trace|\.hiptx\w*"
    r"|(?:api|marker|domain|copy|allocation|scratch_memory|\.hip|\.hsa)_stats)\.csv(?:\.gz)?$"
)
_LEGACY = re.compile(r"\.(?:hip_|hsa_|copy_)?stats\.csv(?:\.gz)?$")
_BETTER = {
    "hipprof": "the .db or the .hipkernel.csv",
    "rocprofv3": "kernel_trace.csv or kernel_stats.csv",
    "rocprof": "the .stats.csv",
}


def recognises(path: Path, head: bytes) -> bool:
    return {"Name", "Calls", "TotalDurationNs"} <= set(header(head))


def read(path: Path) -> Trace:
    info = Info("hipprof", gpu_traced=True)
    totals = read_totals(path, info)
    if _NAMED_AS_OTHER.search(path.name) or (totals and all(_NOT_A_KERNEL.fullmatch(each.name) for each in totals)):
        better = _BETTER[info.format]
        raise OtherOutputError(
            f"{path} has no kernels: it sums up API calls, copies or markers. Give {better} instead."
        )
    if not totals:
        raise no_data(path, info, "it has no rows, so no kernel ran while tracing was on", "Record it again")
    info.totals = totals
    return Trace(info, [])


def read_totals(path: Path, info: Info) -> list[Total]:
    """One for each name, over all `# PID:` sections. The `Total` rows only check the others."""
    table = Table(path, info)
    if "MinNs" in table.columns:
        info.format, info.clock = "rocprofv3", Clock.BOOT
    elif _LEGACY.search(path.name):
        info.format, info.clock = "rocprof", Clock.BOOT
    totals: dict[str, Total] = {}
    stated = None
    for name, calls, time_ns in table.rows(["Name"], ["Calls", "TotalDurationNs"]):
        if not (0 <= calls < 2**62 and 0 <= time_ns < 2**62):
            raise table.error(f"{name[:40]!r} has {calls} calls and {time_ns} ns")
        if name.strip() == "Total":
            stated = (stated or 0) + calls
        else:
            total = totals.setdefault(name, Total(name, 0, 0))
            total.calls += calls
            total.time_ns += time_ns
    counted = sum(total.calls for total in totals.values())
    if stated is None:
        if totals and info.format == "hipprof":
            info.doubts.append("the summary has no Total row, so it may be cut off")
    elif stated != counted:
        notes = info.losses if counted < stated else info.doubts
        notes.append(f"the summary's rows add up to {counted} calls, and its Total says {stated}")
    return list(totals.values())
