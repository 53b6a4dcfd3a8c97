"""hipprof's SQLite database, in the layout of DTK 26.04: one set of tables for each traced process."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, Info, Trace
from flagprof.model.links import link
from flagprof.traces.io.database import Database, journals, table_names
from flagprof.traces.problems import no_data
from flagprof.traces.readers.hipprof.builder import RCCL_CALLS, RCCL_KERNELS, Builder
from flagprof.traces.readers.summary_csv import read_totals

_KERNEL_NAME = 6  # STR_TABLE.TYPE
_KERNEL_COUNT = 2  # TRACE_COUNTER.TraceType
_COPIES = {4595: "DeviceToHost", 4596: "HostToDevice", 4615: "Memset"}
_UNNAMED = "HIP call "
_CHECKED = re.compile("Launch|Capture")
_PER_PROCESS = re.compile(r"(?:HIP|HIPOPS|HIPCOPY|HIPTX|RCCLOPS)_(.+)")
_OTHER_WORK = re.compile(r"(?!HIPOPS_|RCCLOPS_)[A-Z]*OPS_")


def recognises(path: Path, head: bytes) -> bool:
    return {"CONFIG", "STR_TABLE"} <= table_names(path, head)


def members(path: Path) -> list[Path]:
    return [path, *journals(path), *filter(Path.is_file, [_call_summary(path)])]


def origin_ns(path: Path) -> int | None:
    """The instant from which the timelines that are exported from this database count."""
    with closing(Database(path, Info("hipprof"))) as database:
        return min((ns for (text,) in database.rows("CONFIG", "TIME_OF_DAY") if (ns := _integer(text))), default=None)


def read(path: Path) -> Trace:
    builder = Builder()
    info = builder.info
    with closing(Database(path, info)) as database:
        processes = list(database.rows("CONFIG", "KEY PID", "RANK_ID"))
        finished = "TRACE_COUNTER" in database.tables
        if not any(name.endswith(f"_{key}") for key, *_ in processes for name in database.tables):
            if finished:
                cause = (
                    "the run ended with nothing traced, so tracing was never started or the program made no HIP call"
                )
                raise no_data(path, info, cause, "Check that the run reaches the window, and record with --hip-trace")
            cause = "hipprof was killed before it saved"
            raise no_data(path, info, cause, "Record again, and signal only the program, never hipprof")
        names: defaultdict[Any, dict[str, dict[Any, str]]] = defaultdict(lambda: defaultdict(dict))
        for key, kind, number, text in database.rows("STR_TABLE", "CONFIG_KEY TYPE STR_ID STR_NAME"):
            names[key][str(number)][kind] = str(text)
        stated = {
            key: count
            for key, kind, count in database.rows("TRACE_COUNTER", "", "Key TraceType TraceSum")
            if kind == _KERNEL_COUNT and isinstance(count, int)
        }
        ranks = {}
        for key, (pid, rank) in {key: rest for key, *rest in processes}.items():
            process = builder.processes[key, _integer(pid) or 0]
            if (found := _read_process(database, builder, key, process, names[key])) < stated.get(key, 0):
                info.losses.append(f"hipprof counted {stated[key]} kernels in process {pid}, and {found} are there")
            if (rank := _integer(rank)) is not None:
                ranks[process] = rank
        listed = {str(key) for key, *_ in processes}
        if any((match := _PER_PROCESS.fullmatch(name)) and match[1] not in listed for name in database.tables):
            info.doubts.append("the database has tables that belong to no process in its CONFIG, which were left out")
        if unknown := sorted(filter(_OTHER_WORK.match, database.tables)):
            info.unread.append(f"it has {unknown[0].partition('_')[0][:40]} tables, which flagprof does not read")
    if not finished:
        info.doubts.append("hipprof did not finish writing the database")
    if len(set(ranks.values())) > 1:
        info.process_ranks = ranks
    else:
        info.rank = next(iter(ranks.values()), None)
    trace = builder.trace()
    named = _name_calls(trace, _call_summary(path))
    builder.finish(trace)
    if trace.is_empty and (info.losses or not any(name.startswith(("MPI_", "HSA_")) for name in database.tables)):
        raise no_data(path, info, "its tables have no rows, so nothing ran while tracing was on", "Record it again")
    if not named:
        _check_unnamed_launches(trace)
    return trace


def _read_process(
    database: Database, builder: Builder, key: str, process: int, names: dict[str, dict[Any, str]]
) -> int:
    """Returns how many kernel rows there were."""
    found = 0
    kernels = database.rows(f"HIPOPS_{key}", "BeginNs EndNs Name _Index", "queue_id dev_id")
    for start, end, name, index, queue, device in kernels:
        text = names.get(str(name), {}).get(_KERNEL_NAME) or (f"kernel {name}" if str(name).isdigit() else name)
        builder.add("kernels", start, end, text, process, _integer(queue), index)
        builder.devices[process].add(device)
        found += 1
    for start, end, name, index, thread in database.rows(f"HIP_{key}", "BeginNs EndNs Name _Index", "tid"):
        builder.add("calls", start, end, f"{_UNNAMED}{name}" if str(name).isdigit() else name, process, thread, index)
    for start, end, index, kind, queue in database.rows(f"HIPCOPY_{key}", "BeginNs EndNs _Index", "Kind queue_id"):
        builder.add("copies", start, end, _COPIES.get(kind, "Copy"), process, _integer(queue), index)
    for start, end, text, *rest in database.rows(f"HIPTX_{key}", "BeginNs EndNs message", "tid begin_Index end_Index"):
        builder.marker(start, end, text, process, *rest)
    for prefix, table, lane in (("RCCL", RCCL_CALLS, "tid"), ("RCCLOPS", RCCL_KERNELS, "queue_id")):
        if (source := f"{prefix}_{key}") not in database.tables:
            continue
        if not {"BeginNs", "EndNs", "Name", "_Index"} <= database.columns(source):
            builder.info.doubts.append(f"the {prefix} table has unknown columns, so RCCL's kernels may be missing")
            builder.info.partial_by_design = True
            continue
        for start, end, name, index, where in database.rows(source, "BeginNs EndNs Name _Index", lane):
            if str(name).isdigit():  # Which TYPE holds these names is not known.
                known = (text for text in names.get(str(name), {}).values() if "ccl" in text.lower())
                name = next(known, f"{prefix} {name}") if table == RCCL_KERNELS else f"RCCL call {name}"
            builder.add(table, start, end, name, process, _integer(where), index)
            found += table == RCCL_KERNELS
    return found


def _integer(value: object) -> int | None:
    return int(str(value)) if re.fullmatch("[0-9]{1,19}", str(value)) else None


def _call_summary(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".db") + ".hiptrace.csv")


def _name_calls(trace: Trace, summary: Path) -> bool:
    """Name the calls, or none of them, and say which.

    The database has only ids, which change between releases. The summary beside it has only names. Both give the
    number of calls and their total time to the nanosecond, and that identifies an id.
    """
    unnamed = [index for index in trace.name_indexes(trace.calls) if trace.strings[index].startswith(_UNNAMED)]
    if not unnamed:
        return True
    candidates: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    try:
        for total in read_totals(summary, Info("hipprof")):
            candidates[total.calls, total.time_ns].append(total.name)
    except (OSError, FlagprofError):
        return False
    names = {}
    for index in unnamed:
        durations = trace.calls["duration_ns"][trace.calls["name"] == index]
        matching = candidates[len(durations), int(durations.sum())]
        if not matching or (len(matching) > 1 and any(map(_CHECKED.search, matching))):
            return False
        names[index] = " or ".join(matching)
    for index, name in names.items():
        trace.strings[index] = name
    return True


def _check_unnamed_launches(trace: Trace) -> None:
    """A function that mostly launches a kernel is a launch. Its idle calls prove nothing: a graph may be recording."""
    trace.info.blind_spots.append(
        "the database gives its HIP calls no names, and no matching .hiptrace.csv lies beside it to supply them"
    )
    launched = link(trace.calls, trace.kernels) != NONE
    idle = ~launched & (link(trace.calls, trace.copies) == NONE)
    working, without = (
        np.bincount(trace.calls["name"][rows], minlength=len(trace.strings)) for rows in (launched, idle)
    )
    if missing := int(without[working >= without].sum()):
        trace.info.doubts.append(f"{missing} call(s) of a function that otherwise launches kernels have no kernel")
