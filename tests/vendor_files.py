"""One small run, written in each vendor's documented format. Its right answers are known by construction."""

import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

T0 = 2**53 + 1_000_001  # Odd and beyond a double, so that any trip through a float shows.
SECRET = "TOKEN=hunter2"


@dataclass
class Work:
    """Steps 10 and 11, with two and three kernels. Each step's last kernel runs after the step has ended."""

    pid: int = 4242
    t0: int = T0
    kernels: list = field(default_factory=list)  # name, start, end, id
    calls: list = field(default_factory=list)  # name, start, end, id, thread
    ranges: list = field(default_factory=list)  # name, start, end, id, last id inside

    def __post_init__(self):
        link = 0
        for step, names in ((10, ["gemm<1, 2>(a; b)", "add"]), (11, ["gemm<1, 2>(a; b)", "add", "add"])):
            begin = self.t0 + (step - 10) * 10_000
            link += 1
            own = link
            for index, name in enumerate(names):
                link += 1
                launched = begin + 100 + index * 1000
                start = begin + 10_010 if index == len(names) - 1 else launched + 50
                self.calls.append(("LaunchKernel", launched, launched + 10 + link, link, self.pid + index % 2))
                self.kernels.append((name, start, start + 101, link))
            self.ranges.append((f"step {step}", begin, begin + 10_000, own, link))


def database(path, **tables):
    """Each table is its column names, then its rows."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, (columns, *rows) in tables.items():
            quoted = '"' + name.replace('"', '""') + '"'
            names = [f'"{column}"' for column in columns.split()]
            connection.execute(f"CREATE TABLE IF NOT EXISTS {quoted} ({', '.join(names)})")
            connection.executemany(f"INSERT INTO {quoted} VALUES ({', '.join('?' * len(names))})", rows)
    return path


def table(path, columns, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows([columns.split(), *rows])
    return path


def summary(path, rows, total=True):
    """Each row is a name, its calls and their total time."""
    if total:
        rows = [*rows, ("Total", sum(calls for _, calls, _ in rows), sum(time_ns for _, _, time_ns in rows))]
    columns = "Name Calls TotalDurationNs AverageNs Percentage"
    cells = [(name, str(calls), str(time_ns), str(time_ns // calls), "1.5") for name, calls, time_ns in rows]
    return table(path, columns, cells)


def hipprof_db(work, path="result.db", rank=-1, key=None, **more):
    pid = work.pid
    key = key or f"10_0_0_1_{pid}_17"
    ids = {name: index + 1 for index, name in enumerate(dict.fromkeys(row[0] for row in work.kernels))}
    tables = {
        "CONFIG": ["KEY PID RANK_ID TIME_OF_DAY", (key, pid, rank, str(work.t0))],
        "STR_TABLE": ["CONFIG_KEY TYPE STR_ID STR_NAME", *((key, 6, number, name) for name, number in ids.items())],
        "TRACE_COUNTER": ["Key TraceType TraceSum", (key, 2, len(work.kernels))],
        f"HIPOPS_{key}": ["BeginNs EndNs queue_id Name _Index"]
        + [(start, end, "0", str(ids[name]), link) for name, start, end, link in work.kernels],
        f"HIP_{key}": ["BeginNs EndNs tid Name _Index"] + [(s, e, tid, 67, link) for _, s, e, link, tid in work.calls],
        f"HIPTX_{key}": ["BeginNs EndNs tid message begin_Index end_Index"]
        + [(start, end, pid, name, own + 1, last) for name, start, end, own, last in work.ranges],
    }
    path = database(path, **tables | {f"{name}_{key}": rows for name, rows in more.items()})
    if work.calls:
        total = sum(end - start for _, start, end, *_ in work.calls)
        summary(path.with_suffix(".hiptrace.csv"), [("hipLaunchKernel", len(work.calls), total)])
    return path


def hipprof_json(work, path="result.json", part=slice(None)):
    def event(cat, name, start, end, **args):
        args = {"BeginNs": str(start), "EndNs": str(end), "pid": work.pid} | args
        return {"ph": "X", "name": name, "pid": 1, "tid": "T", "ts": (start - work.t0) / 1000, "cat": cat, "args": args}

    events = [
        event("HIPTX", n, s, e, message=n, BeginIndex=own + 1, EndIndex=last) for n, s, e, own, last in work.ranges
    ]
    events += [event("HIP", f"hip{n}", s, e, tid=tid, name_id="67", index=link) for n, s, e, link, tid in work.calls]
    events += [event("HIPOPS", n, s, e, queueId="0", index=link) for n, s, e, link in work.kernels]
    lane = {
        "args": {"name": f"[0] Runtime API IP:10.0.0.1 pid:{work.pid}"},
        "ph": "M",
        "pid": 1,
        "name": "process_name",
    }
    Path(path).write_text(json.dumps({"traceEvents": [lane, *events[part]]}))
    return Path(path)


def nsys(work, path="report.sqlite", failed=(), **more):
    pid = (1 << 48) | work.pid << 24  # A globalPid, on machine 1.
    t0 = work.t0 - 5
    texts = [row[0] for row in work.kernels + work.ranges] + [f"cuda{row[0]}_v7000" for row in work.calls] + [SECRET]
    ids = {text: index + 1 for index, text in enumerate(dict.fromkeys(texts))}

    def nvtx_event(name, start, end, own):
        """The first range is a push and pop with its text, and the others a start and end with a registered string."""
        if end is not None:
            end -= t0
        if own == 1:
            return start - t0, end, 59, name, None, pid | work.pid
        return start - t0, end, 60, None, ids[name], pid | work.pid

    tables = {
        "StringIds": ["id value", *((number, text) for text, number in ids.items())],
        "TARGET_INFO_SESSION_START_TIME": ["utcEpochNs", (t0,)],
        "TARGET_INFO_SYSTEM_ENV": ["name value", ("DeviceEnvironment", SECRET)],
        "NVTX_EVENTS": ["start end eventType text textId globalTid"]
        + [nvtx_event(name, start, end, own) for name, start, end, own, _ in work.ranges],
        "CUPTI_ACTIVITY_KIND_RUNTIME": ["start end globalTid correlationId nameId returnValue"]
        + [(s - t0, e - t0, pid | tid, k, ids[f"cuda{n}_v7000"], int(k in failed)) for n, s, e, k, tid in work.calls],
        "CUPTI_ACTIVITY_KIND_KERNEL": ["start end streamId correlationId globalPid demangledName"]
        + [(s - t0, e - t0, 7, link, pid, ids[name]) for name, s, e, link in work.kernels],
    }
    return database(path, **{name: rows for name, rows in tables.items() if rows[1:]} | more)


def rocprof_csv(work, prefix="p_", width=22, guid=False):
    def write(ending, columns, rows):
        if guid:
            columns = f"Guid {columns}"
            rows = [("g", *row) for row in rows]
        return table(f"{prefix}{ending}.csv", columns, rows)

    columns = "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp"
    if work.calls:
        rows = [("HIP_RUNTIME_API_EXT", f"hip{n}", work.pid, tid, link, s, e) for n, s, e, link, tid in work.calls]
        write("hip_api_trace", columns, rows)
    rows = [("MARKER_CORE_RANGE_API", n, work.pid, work.pid, own, s, e) for n, s, e, own, _ in work.ranges]
    write("marker_api_trace", columns, rows)
    write("agent_info", "Node_Id Agent_Type Name Product_Name", [(0, "CPU", "c", "c"), (1, "GPU", "gfx942", "MI300X")])
    ids = {16: "", 18: "Thread_Id Dispatch_Id", 22: "Stream_Id Thread_Id Dispatch_Id"}[width]
    sizes = "LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count"
    sizes = (sizes if width == 22 else "Private_Segment_Size Group_Segment_Size").split()
    sizes += [f"{kind}_Size_{axis}" for kind in ("Workgroup", "Grid") for axis in "XYZ"]
    columns = f"Kind Agent_Id Queue_Id {ids} Kernel_Id Kernel_Name Correlation_Id Start_Timestamp End_Timestamp "
    lead = ("KERNEL_DISPATCH", "Agent 1", 1, *[work.pid] * len(ids.split()), 1)
    rows = [(*lead, name, link, s, e, *[1] * len(sizes)) for name, s, e, link in work.kernels]
    return write("kernel_trace", columns + " ".join(sizes), rows)


def rocprof_json(work, path="p_results.json"):
    def record(start, end, link, **more):
        return {"start_timestamp": start, "end_timestamp": end, "correlation_id": {"internal": link}} | more

    process = {
        "metadata": {"pid": work.pid, "command": [SECRET]},
        "strings": {
            "buffer_records": [{"kind": "NONE", "operations": []}, {"kind": "HIP", "operations": ["hipLaunchKernel"]}],
            "marker_api": [{"key": own, "value": name} for name, _, _, own, _ in work.ranges],
        },
        "kernel_symbols": [{"kernel_id": link, "formatted_kernel_name": name} for name, _, _, link in work.kernels],
        "buffer_records": {
            "kernel_dispatch": [
                record(s, e, link, dispatch_info={"kernel_id": link}) for _, s, e, link in work.kernels
            ],
            "hip_api": [record(s, e, link, kind=1, operation=0, thread_id=tid) for _, s, e, link, tid in work.calls],
            "marker_api": [record(s, e, own, thread_id=work.pid) for _, s, e, own, _ in work.ranges],
        },
    }
    Path(path).write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    return Path(path)


def rocpd(work, path="p_results.db", systems=False):
    hip, kernel = ("rocm_hip_api", "rocm_kernel_dispatch") if systems else ("HIP_RUNTIME_API_EXT", "KERNEL_DISPATCH")
    regions = [("g", work.pid, tid, hip, f"hip{n}", s, e, link, 0, "{}") for n, s, e, link, tid in work.calls]
    for name, start, end, own, _ in work.ranges:
        category, label = ("rocm_marker_api", name) if systems else ("MARKER_CORE_RANGE_API", "roctxThreadRangeA")
        extra = json.dumps({} if systems else {"message": name})
        regions.append(("g", work.pid, work.pid, category, label, start, end, own, 0, extra))
    return database(
        path,
        rocpd_metadata=["tag value", ("schema_version", "3")],
        rocpd_info_process=["environment", (SECRET,)],
        regions=["guid pid tid category name start end stack_id corr_id extdata", *regions],
        kernels=["guid pid category name start end stack_id corr_id stream_id"]
        + [("g", work.pid, kernel, name, start, end, link, 0, 0) for name, start, end, link in work.kernels],
    )


def perfetto(work, path="p_results.pftrace", prefix="", discarded=0):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    trace = Trace()
    trace.packet.add(trusted_packet_sequence_id=1, trace_config={"buffers": [{"size_kb": 1}]})
    defaults = {"track_event_defaults": {"track_uuid": 1}}
    thread = {"uuid": 1, "thread": {"pid": work.pid, "tid": work.pid}}
    first = {"sequence_flags": 1, "previous_packet_dropped": 1, "trace_packet_defaults": defaults}
    trace.packet.add(trusted_packet_sequence_id=2, track_descriptor=thread, **first)
    slices = [("marker_api", *row[:4]) for row in work.ranges]
    slices += [("hip_api", f"hip{row[0]}", *row[1:4]) for row in work.calls]
    slices += [("kernel_dispatch", *row) for row in work.kernels]
    interned = {}
    for category, name, start, end, link in slices:
        is_kernel = category == "kernel_dispatch"
        moved = 7 if is_kernel else 0  # As the writer does with kernels that overlap.
        packet = trace.packet.add(trusted_packet_sequence_id=2, timestamp=start + moved)

        def intern(kind, text, packet=packet):
            if (kind, text) not in interned:
                interned[kind, text] = len(interned) + 1
                getattr(packet.interned_data, kind).add(iid=len(interned), name=text)
            return interned[kind, text]

        event = packet.track_event
        event.type = event.TYPE_SLICE_BEGIN
        event.name_iid = intern("event_names", name)
        event.track_uuid = 9 if is_kernel else 0
        event.category_iids.append(intern("event_categories", prefix + category))
        for key, value in (("begin_ns", start), ("corr_id", link)):
            event.debug_annotations.add(name_iid=intern("debug_annotation_names", key), uint_value=value)
        event.debug_annotations.add(name="environment", string_value=SECRET)
        closing = {
            "type": event.TYPE_SLICE_END,
            "track_uuid": event.track_uuid,
            "debug_annotations": [{"name": "end_ns", "uint_value": end}],
        }
        trace.packet.add(trusted_packet_sequence_id=2, timestamp=end, track_event=closing)
    trace.packet.add(trusted_packet_sequence_id=1, trace_stats={"buffer_stats": [{"chunks_discarded": discarded}]})
    Path(path).write_bytes(trace.SerializeToString())
    return Path(path)


WRITERS = {
    "hipprof db": hipprof_db,
    "hipprof json": hipprof_json,
    "nsys": nsys,
    "rocprofv3 csv 16": lambda work: rocprof_csv(work, width=16),
    "rocprofv3 csv 18": lambda work: rocprof_csv(work, width=18),
    "rocprofv3 csv 22": rocprof_csv,
    "rocprofv3 csv guid": lambda work: rocprof_csv(work, guid=True),
    "rocprofv3 json": rocprof_json,
    "rocprofv3 rocpd": rocpd,
    "rocprofv3 perfetto": perfetto,
    "rocprof-sys rocpd": lambda work: rocpd(work, "rocpd-1.db", systems=True),
    "rocprof-sys perfetto": lambda work: perfetto(work, "perfetto-trace-1.proto", "rocm_"),
}


def only(cli, path, *options):
    (rank,) = cli("steps", path, "--json", *options).json["ranks"]
    return rank


def counts(rank):
    return {step["step"]: (step["kernels"], step["completeness"]) for step in rank["steps"]}


HEALTHY = {10: (2, "complete"), 11: (3, "complete")}
