"""hipprof's SQLite database, in the layout of DTK 26.04: one set of tables for each traced process."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from flagprof.errors import FlagprofError
from flagprof.model.events import Content, Info, Trace
from flagprof.traces.io.database import Database, table_names, with_journals
from flagprof.traces.problems import no_data
from flagprof.traces.readers.hipprof import HIPPROF, call_names
from flagprof.traces.readers.hipprof.builder import RCCL_CALLS, RCCL_KERNELS, Builder

_KERNEL_NAME = 6  # STR_TABLE.TYPE
_KERNEL_COUNT = 2  # TRACE_COUNTER.TraceType
_COPY_NAMES = {4595: "DeviceToHost", 4596: "HostToDevice", 4615: "Memset"}
_DIGITS = re.compile("[0-9]{1,19}")
_EVENT_COLUMNS = "BeginNs EndNs Name _Index"
_TABLE_OF_A_PROCESS = re.compile(r"(?:HIP|HIPOPS|HIPCOPY|HIPTX|RCCLOPS)_(?P<key>.+)")
_TABLE_OF_OTHER_WORK = re.compile(r"(?!HIPOPS_|RCCLOPS_)[A-Z]*OPS_")

_Names = dict[str, dict[Any, str]]
"""One process's strings, by their id and then by their type."""


class _Config(NamedTuple):
    """One process's row in CONFIG, with its values as the file has them."""

    key: Any
    """The ending of its tables' names."""
    pid: Any
    rank: Any


def recognises(path: Path, head: bytes) -> bool:
    return {"CONFIG", "STR_TABLE"} <= table_names(path, head)


def members(path: Path) -> list[Path]:
    files = with_journals(path)
    summary = call_names.summary_beside(path)
    if summary.is_file():
        files.append(summary)
    return files


def origin_ns(path: Path) -> int | None:
    """The instant from which the timelines that are exported from this database count."""
    with closing(Database(path, Info(HIPPROF))) as database:
        times = [_integer(text) for (text,) in database.rows("CONFIG", "TIME_OF_DAY")]
    return min((time for time in times if time), default=None)


def read(path: Path) -> Trace:
    builder = Builder()
    info = builder.info
    with closing(Database(path, info)) as database:
        configs = {key: _Config(key, pid, rank) for key, pid, rank in database.rows("CONFIG", "KEY PID", "RANK_ID")}
        if not any(table.endswith(f"_{key}") for key in configs for table in database.tables):
            raise _why_no_tables(path, database, info)
        _read_processes(database, builder, list(configs.values()))
        _note_unread_tables(database, info, known_keys=set(map(str, configs)))
    if not _is_finished(database):
        info.doubts.append("hipprof did not finish writing the database")
    trace = builder.trace()
    are_named = call_names.name_calls(trace, call_names.summary_beside(path))
    builder.finish(trace)
    traced_other_libraries = any(table.startswith(("MPI_", "HSA_")) for table in database.tables)
    if trace.is_empty and (info.losses or not traced_other_libraries):
        raise no_data(path, info, "its tables have no rows, so nothing ran while tracing was on", "Record it again")
    if not are_named:
        call_names.check_unnamed_launches(trace)
    return trace


def _is_finished(database: Database) -> bool:
    return "TRACE_COUNTER" in database.tables


def _why_no_tables(path: Path, database: Database, info: Info) -> FlagprofError:
    if _is_finished(database):
        cause = "the run ended with nothing traced, so tracing was never started or the program made no HIP call"
        return no_data(path, info, cause, "Check that the run reaches the window, and record with --hip-trace")
    cause = "hipprof was killed before it saved"
    return no_data(path, info, cause, "Record again, and signal only the program, never hipprof")


def _read_processes(database: Database, builder: Builder, configs: list[_Config]) -> None:
    info = builder.info
    names: defaultdict[Any, _Names] = defaultdict(dict)
    for key, kind, number, text in database.rows("STR_TABLE", "CONFIG_KEY TYPE STR_ID STR_NAME"):
        names[key].setdefault(str(number), {})[kind] = str(text)
    stated_kernels = {
        key: count
        for key, kind, count in database.rows("TRACE_COUNTER", "", "Key TraceType TraceSum")
        if kind == _KERNEL_COUNT and isinstance(count, int)
    }
    ranks = {}
    for config in configs:
        process = builder.processes[config.key, _integer(config.pid) or 0]
        reader = _ProcessReader(database, builder, config.key, process, names[config.key])
        reader.read()
        stated = stated_kernels.get(config.key, 0)
        if reader.kernels < stated:
            info.losses.append(
                f"hipprof counted {stated} kernels in process {config.pid}, and {reader.kernels} are there"
            )
        if (rank := _integer(config.rank)) is not None:
            ranks[process] = rank
    if len(set(ranks.values())) > 1:
        info.process_ranks = ranks
    else:
        info.rank = next(iter(ranks.values()), None)


def _note_unread_tables(database: Database, info: Info, known_keys: set[str]) -> None:
    matches = [_TABLE_OF_A_PROCESS.fullmatch(table) for table in database.tables]
    if any(match["key"] not in known_keys for match in matches if match):
        info.doubts.append("the database has tables that belong to no process in its CONFIG, which were left out")
    if unknown := sorted(filter(_TABLE_OF_OTHER_WORK.match, database.tables)):
        prefix, _, _key = unknown[0].partition("_")
        info.unread.append(f"it has {prefix[:40]} tables, which flagprof does not read")


class _ProcessReader:
    """Adds the tables of one process to the builder. A name in them is either the text itself or its id."""

    def __init__(self, database: Database, builder: Builder, key: object, process: int, names: _Names) -> None:
        self._database = database
        self._builder = builder
        self._key = key
        self._process = process
        self._names = names
        self.kernels = 0
        """How many rows of kernels it has read."""

    def read(self) -> None:
        self._read_kernels()
        self._read_calls()
        self._read_copies()
        self._read_markers()
        if self._can_read_rccl_table("RCCL"):
            self._read_rccl_calls()
        if self._can_read_rccl_table("RCCLOPS"):
            self._read_rccl_kernels()

    def _read_kernels(self) -> None:
        rows = self._database.rows(f"HIPOPS_{self._key}", _EVENT_COLUMNS, "queue_id dev_id")
        for start, end, name, index, queue, device in rows:
            if text := self._names.get(str(name), {}).get(_KERNEL_NAME):
                name = text
            elif str(name).isdigit():
                name = f"kernel {name}"
            self._builder.add(Content.KERNELS, start, end, name, self._process, _integer(queue), index, device=device)
            self.kernels += 1

    def _read_calls(self) -> None:
        for start, end, name, index, thread in self._database.rows(f"HIP_{self._key}", _EVENT_COLUMNS, "tid"):
            if str(name).isdigit():
                name = f"{call_names.UNNAMED}{name}"
            self._builder.add(Content.CALLS, start, end, name, self._process, thread, index)

    def _read_copies(self) -> None:
        rows = self._database.rows(f"HIPCOPY_{self._key}", "BeginNs EndNs _Index", "Kind queue_id")
        for start, end, index, kind, queue in rows:
            name = _COPY_NAMES.get(kind, "Copy")
            self._builder.add(Content.COPIES, start, end, name, self._process, _integer(queue), index)

    def _read_markers(self) -> None:
        rows = self._database.rows(f"HIPTX_{self._key}", "BeginNs EndNs message", "tid begin_Index end_Index")
        for start, end, text, thread, first, last in rows:
            self._builder.add_marker(start, end, text, self._process, thread, first, last)

    def _can_read_rccl_table(self, prefix: str) -> bool:
        """Whether the table is there with the expected columns. One with other columns is noted as a doubt."""
        table = f"{prefix}_{self._key}"
        if table not in self._database.tables:
            return False
        if set(_EVENT_COLUMNS.split()) <= self._database.columns(table):
            return True
        self._builder.info.doubts.append(f"the {prefix} table has unknown columns, so RCCL's kernels may be missing")
        self._builder.info.partial_by_design = True
        return False

    def _read_rccl_calls(self) -> None:
        for start, end, name, index, thread in self._database.rows(f"RCCL_{self._key}", _EVENT_COLUMNS, "tid"):
            if str(name).isdigit():
                name = f"RCCL call {name}"
            self._builder.add(RCCL_CALLS, start, end, name, self._process, _integer(thread), index)

    def _read_rccl_kernels(self) -> None:
        for start, end, name, index, queue in self._database.rows(f"RCCLOPS_{self._key}", _EVENT_COLUMNS, "queue_id"):
            if str(name).isdigit():  # Which TYPE holds these names is not known.
                texts = self._names.get(str(name), {}).values()
                name = next((text for text in texts if "ccl" in text.lower()), f"RCCLOPS {name}")
            self._builder.add(RCCL_KERNELS, start, end, name, self._process, _integer(queue), index)
            self.kernels += 1


def _integer(value: object) -> int | None:
    text = str(value)
    return int(text) if _DIGITS.fullmatch(text) else None
