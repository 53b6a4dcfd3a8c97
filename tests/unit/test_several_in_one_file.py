"""A file that holds several ranks, processes or devices is read as several."""

import json
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.model.summary import Source, SummaryOptions
from flagprof.store import digest
from flagprof.summarise.marks import find_marks
from flagprof.summarise.steps import summarise_steps
from flagprof.traces import readers
from support import SHARED, needs_shared
from synthetic import Kineto, steady
from vendor_files import Work

ALL_REDUCE = "ncclDevKernel_AllReduce"
PARTS = [{"gemm": 100_000, "communication": 400_000}, {"gemm": 300_000, "communication": 200_000}]


def own_trace(rank, pid=500, gemm_us=None):
    """As a rank writes it: every rank has the same ids, and calls its device 0."""
    trace = steady((("gemm", gemm_us or 100 + 200 * rank), (ALL_REDUCE, 400 - 200 * rank)))
    for event in trace.events:
        event["pid"] = 0 if event["cat"] == "kernel" else pid
    names = [{"ph": "M", "name": "process_name", "pid": each, "ts": 0, "args": {"name": "python"}} for each in (0, pid)]
    return names + trace.events


def rank_in_args(event, rank):
    event["args"]["rank"] = rank


def rank_in_pid(event, rank):
    event["pid"] = f"rank {rank}: {event['pid']}"


def tag_in_pid(event, rank):
    event["pid"] = f"[TP{rank:02d}] {event['pid']}"


def coordinates_in_pid(event, rank):
    event["pid"] = f"[TP00-PP{rank:02d}] {event['pid']}"


def moved_pid(event, rank):
    event["pid"] += 1000 * rank


def rank_in_process_name(event, rank):
    moved_pid(event, rank)
    if event["ph"] == "M":
        event["args"]["name"] += f"_rank{rank}"


def rank_as_pid(event, rank):
    event["pid"] = rank


def moved_host_pid(event, rank):
    if event["pid"]:
        moved_pid(event, rank)


def moved_ids(event, rank):
    moved_host_pid(event, rank)
    if "correlation" in event["args"]:
        event["args"]["correlation"] += 1000 * rank


def merge(change, path="merged.json", by_time=True, traces=None):
    merged = Kineto(distributedInfo={"rank": 0, "world_size": 2})
    for rank, events in enumerate(traces or [own_trace(0), own_trace(1)]):
        for event in events:
            change(event, rank)
        merged.events += events
    if by_time:
        merged.events.sort(key=lambda event: event["ts"])
    return merged.write(path)


def work_of(rank):
    return {part["part"]: part["time_ns"] for part in rank["steps"][0]["breakdown"] if part["part"] != "idle"}


def ranks_of(cli, *arguments):
    return cli("steps", *arguments, "--json").json["ranks"]


@pytest.mark.parametrize(
    ("change", "by_time", "numbers"),
    [
        (rank_in_args, True, [0, 1]),
        (rank_in_pid, True, [0, 1]),
        (tag_in_pid, True, [0, 1]),
        (rank_in_process_name, True, [0, 1]),
        (rank_as_pid, True, [0, 1]),
        (coordinates_in_pid, True, [None, None]),
        (moved_ids, True, [None, None]),
        (moved_pid, False, [None, None]),
        (moved_host_pid, False, [None, None]),
    ],
)
def test_merged_traces_are_read_as_their_ranks(cli, change, by_time, numbers):
    path = merge(change, "rank7.json", by_time)
    ranks = ranks_of(cli, path)
    assert [(rank["rank"], rank["kernels"], rank["completeness"]) for rank in ranks] == [
        (number, 8, "complete") for number in numbers
    ]
    assert [work_of(rank) for rank in ranks] == PARTS
    assert ranks[0]["process"] != ranks[1]["process"]
    assert ranks_of(cli, path) == ranks  # From the cache.


def test_a_kernel_that_is_written_before_its_launch_goes_with_it(cli):
    traces = [own_trace(rank)[::-1] for rank in range(2)]
    assert [work_of(rank) for rank in ranks_of(cli, merge(moved_host_pid, by_time=False, traces=traces))] == PARTS


def test_a_device_goes_to_the_one_process_that_has_all_its_ids(cli):
    traces = [own_trace(0), own_trace(1)]
    for event in traces[1]:
        if "correlation" in event["args"]:
            event["args"]["correlation"] += 1
    assert [work_of(rank) for rank in ranks_of(cli, merge(moved_pid, traces=traces))] == PARTS


def test_kernels_whose_owner_nothing_tells_are_never_guessed(cli):
    (rank,) = ranks_of(cli, merge(moved_host_pid))
    assert (rank["kernels"], rank["completeness"]) == (16, "unknown")
    assert "2 processes are merged" in rank["reasons"][0]


def test_a_loss_is_that_of_its_own_rank(cli):
    path = merge(rank_in_args, traces=[own_trace(0), own_trace(1)[:-1]])
    assert [rank["completeness"] for rank in ranks_of(cli, path)] == ["complete", "lossy"]


def test_a_merge_that_kept_only_the_kernels(cli):
    traces = [[event for event in own_trace(rank) if event.get("cat") == "kernel"] for rank in range(2)]
    ranks = ranks_of(cli, merge(rank_in_args, traces=traces))
    assert [(rank["rank"], rank["kernels"]) for rank in ranks] == [(0, 8), (1, 8)]


@pytest.mark.parametrize("value", [3, [1, 2], "high"])
def test_a_users_argument_named_rank_splits_nothing(cli, value):
    trace = steady(rank=5)
    trace.event("user_annotation", "lora", 1010, 5, rank=value)
    trace.event("cpu_op", "svd", 1020, 5, rank=value)
    (rank,) = ranks_of(cli, trace.write())
    assert (rank["rank"], rank["process"], rank["kernels"], rank["completeness"]) == (5, None, 8, "complete")


def test_records_of_collectives_go_to_their_process_and_give_its_rank():
    traces = [own_trace(0), own_trace(1)]
    for position, events in enumerate(traces):
        launch = [event for event in events if event.get("cat") == "cuda_runtime"][1]
        record = {"Collective name": "allreduce", "Process Group Ranks": "[4, 6]", "Rank": position}
        record |= {"dtype": "Float", "In msg nelems": 10 + position}
        events.append(launch | {"cat": "cpu_op", "name": "record_param_comms", "dur": 2, "args": record})
    ranks = load(merge(moved_ids, traces=traces), LoadOptions()).ranks
    assert [(rank.rank, rank.steps[0].exchanges.messages[0].bytes) for rank in ranks] == [(4, 40), (6, 44)]


def two_devices(path="devices.json", gemm_us=500):
    """One device computes while the other communicates, on streams of the same number."""
    trace = Kineto(rank=3)
    for step in range(4):
        begin = 1000 + 10_000 * step
        trace.step(step, begin, 10_000)
        for device, name, duration in [(0, "gemm", gemm_us), (2, ALL_REDUCE, 300), (2, "relu", 1), (2, "relu", 1)]:
            begin += 10 if name != "relu" else 300
            trace.kernel(name, begin, dur=duration)
            trace.events[-1]["pid"] = trace.events[-1]["args"]["device"] = device
    return trace.write(path)


def test_devices_are_read_apart(cli):
    ranks = ranks_of(cli, two_devices(gemm_us=9000), "--rank", "3")
    assert [(rank["rank"], rank["device_index"], rank["completeness"]) for rank in ranks] == [
        (3, 0, "complete"),
        (3, 2, "complete"),
    ]
    assert [work_of(rank) for rank in ranks] == [{"gemm": 9_000_000}, {"communication": 300_000, "elementwise": 2000}]
    assert "rank 3 (device 2)" in cli("steps", "devices.json").stdout
    assert cli("kernels", "devices.json", "--json").json["calls"] == 16


def test_a_process_loses_kernels_for_all_its_devices(cli):
    document = json.loads(two_devices().read_text())
    del document["traceEvents"][-1]
    Path("devices.json").write_text(json.dumps(document))
    assert [rank["completeness"] for rank in ranks_of(cli, "devices.json")] == ["lossy", "lossy"]


def nsys_devices():
    work = Work()
    global_pid = (1 << 48) + (work.pid << 24)
    rows = [(start, end, 7, link % 2, link, global_pid) for _, start, end, link in work.kernels]
    return files.nsys(work, CUPTI_ACTIVITY_KIND_KERNEL=["start end streamId deviceId correlationId globalPid", *rows])


def hipprof_devices():
    work = Work()
    rows = [(start, end, "0", "1", link, link % 2) for _, start, end, link in work.kernels]
    return files.hipprof_db(work, HIPOPS=["BeginNs EndNs queue_id Name _Index dev_id", *rows])


def hipprof_json_devices():
    path = files.hipprof_json(Work())
    document = json.loads(path.read_text())
    for event in document["traceEvents"]:
        if event.get("cat") == "HIPOPS":
            event["args"]["devId"] = event["args"]["index"] % 2
    path.write_text(json.dumps(document))
    return path


def rocprof_devices():
    columns = "Kind Agent_Id Queue_Id Kernel_Name Correlation_Id Start_Timestamp End_Timestamp"
    rows = [("KERNEL_DISPATCH", f"Agent {link % 2}", 1, name, link, a, b) for name, a, b, link in Work().kernels]
    return files.table("1_kernel_trace.csv", columns, rows)


@pytest.mark.parametrize("write", [nsys_devices, hipprof_devices, hipprof_json_devices, rocprof_devices])
def test_devices_in_vendors_formats(cli, write):
    assert [(rank["device_index"], rank["kernels"]) for rank in ranks_of(cli, write())] == [(0, 2), (1, 3)]


def test_devices_that_are_added_up_are_unknown_even_from_a_digest():
    trace = readers.read(two_devices())
    digest.write(Path("d.parquet"), trace, summarise_steps(trace, Source(""), [], SummaryOptions()), 1)
    trace = digest.read(Path("d.parquet"))
    rank = summarise_steps(trace, Source(""), find_marks(trace), SummaryOptions())
    assert (rank.completeness, "on 2 devices" in rank.caveats[0].reason) == ("unknown", True)


def test_a_process_that_runs_collectives_is_no_helper(cli):
    other = Work(pid=7)
    other.ranges = []
    files.hipprof_db(Work())
    assert [rank["unassigned_kernels"] for rank in ranks_of(cli, files.hipprof_db(other))] == [5]
    other.kernels = [(ALL_REDUCE, *row[1:]) for row in other.kernels]
    files.hipprof_db(Work(), "job.db")
    assert [rank["process"] for rank in ranks_of(cli, files.hipprof_db(other, "job.db"))] == [7, 4242]


WRITERS = [two_devices, lambda: merge(rank_in_args), lambda: merge(moved_ids)]


@pytest.mark.parametrize("write", WRITERS)
def test_each_has_its_own_events(write):
    for rank in load(write(), LoadOptions()).ranks:
        (timeline,) = rank.timelines()
        assert len(timeline.trace.calls) == len(timeline.trace.kernels) == rank.kernels
        assert timeline.trace.kernels["duration_ns"].sum() == rank.kernel_ns


@pytest.mark.parametrize("write", WRITERS)
def test_an_export_a_baseline_and_a_report_keep_them_apart(cli, write):
    def view(ranks):
        return [(rank["rank"], rank["device_index"], rank["completeness"], work_of(rank)) for rank in ranks]

    path = write()
    cli("export", path, "-o", "exported.json")
    cli("baseline", path, "-o", "saved.json")
    for copy in ("exported.json", "saved.json"):
        assert view(ranks_of(cli, copy)) == view(ranks_of(cli, path))
        result = cli("diff", copy, path, "--json")
        assert (result.json["verdict"], len(result.json["ranks"])) == ("no_change", 2)
    assert cli("report", path, "-o", "report.html").returncode == 0


def test_a_diff_pairs_devices_and_processes_in_their_order(cli):
    slower = merge(moved_ids, "new.json", traces=[own_trace(0, 90), own_trace(1, 90, gemm_us=400)])
    for base, new in [(merge(moved_ids), slower), (two_devices(), two_devices("slower.json", 600))]:
        result = cli("diff", base, new, "--json")
        metric = result.json["metrics"]["kernel_ns"]
        assert (metric["verdict"], metric["delta"], "averaged" in result.stderr) == ("regression", 50_000, False)


def test_a_diff_says_when_the_devices_cannot_be_paired(cli):
    assert "are averaged" in cli("diff", two_devices(), steady(rank=3).write()).stderr


@needs_shared
@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("merged_ranks", [(0, 2, 800_000), (1, 2, 200_000)]),
        ("two_devices", [(None, 1, 0), (None, 1, 1_000_000)]),
        ("nsys_ranks", [(None, 2, 900_000), (None, 2, 200_000)]),
    ],
)
def test_reported_files(cli, folder, expected):
    ranks = ranks_of(cli, SHARED / "reported" / folder)
    found = [(rank["rank"], rank["steps"][0]["kernels"], work_of(rank).get("communication", 0)) for rank in ranks]
    assert (found, {rank["completeness"] for rank in ranks}) == (expected, {"complete"})
