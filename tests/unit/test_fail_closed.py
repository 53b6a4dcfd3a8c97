"""A trace is `complete` only if every device event in it was understood and its times are possible."""

import bz2
import json
import lzma
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.model.categories import categorise
from flagprof.traces import readers
from flagprof.traces.readers.kineto import reader as kineto
from support import SHARED, assert_refused, needs_shared
from synthetic import Kineto, steady
from vendor_files import Work, only

REPORTED = SHARED / "reported"


def kernels_of(trace):
    return [event for event in trace.events if event["cat"] == "kernel"]


def verdicts(rank):
    return [step["completeness"] for step in rank["steps"]]


def without_gpu(**metadata):
    trace = Kineto(**metadata)
    for step in range(4):
        trace.step(step, 1000 * step + 1000, 1000)
        trace.event("cpu_op", "aten::mm", 1000 * step + 1010, 300)
    return trace


@needs_shared
@pytest.mark.parametrize(
    ("path", "verdict", "phrase"),
    [
        ("foreign_launch", "lossy", "have no kernel"),
        ("impossible_time", "unknown", "impossible times"),
        ("no_gpu_work/new.sqlite", "unknown", "recorded nothing"),
        ("overwritten_tail", "unknown", "remains of another trace"),
        ("spliced", "lossy", "second trace"),
    ],
)
def test_reported_traces_are_not_complete(cli, path, verdict, phrase):
    result = cli("steps", REPORTED / path, "--json")
    assert (result.json["completeness"], phrase in result.stdout) == (verdict, True)


@needs_shared
@pytest.mark.parametrize(
    ("folder", "phrase"),
    [
        ("lfs_pointer", "git lfs pull"),
        ("newer_tables", "KERNEL_V2"),
        ("other_timeline", "Chrome timeline"),
    ],
)
def test_intact_files_of_other_kinds_are_refused_for_the_true_reason(cli, folder, phrase):
    assert_refused(cli("steps", REPORTED / folder), phrase)


@needs_shared
@pytest.mark.parametrize(("folder", "ending", "status"), [("no_gpu_work", "sqlite", 3), ("between_steps", "json", 1)])
def test_the_gate_does_not_pass_on_reported_pairs(cli, folder, ending, status):
    base, new = (REPORTED / folder / f"{side}.{ending}" for side in ("base", "new"))
    assert (cli("diff", base, new, "--check").returncode, cli("diff", base, base, "--check").returncode) == (status, 0)


@needs_shared
def test_the_figures_of_reported_traces(cli):
    step = only(cli, REPORTED / "other_runtime")["steps"][0]
    assert (step["kernels"], step["kernel_ns"], step["wall_ns"]) == (2, 400_000, 1_990_000)
    assert {"part": "gemm", "time_ns": 1_520_000} in only(cli, REPORTED / "cpu_job")["steps"][0]["breakdown"]
    assert only(cli, REPORTED / "impossible_time")["kernel_ns"] == 2_100_000
    assert only(cli, REPORTED / "spliced")["rank"] == 0
    rows = cli("kernels", REPORTED / "category", "--by", "category", "--json").json["rows"]
    assert [row["name"] for row in rows] == ["communication"]
    (late,) = cli("ranks", REPORTED / "nsys_ranks", "--json").json["stragglers"]
    assert (late["rank"], late["process"], late["late_ns"]) == (None, 12, 700_000)


@pytest.mark.parametrize("event", [{"cat": "npu_task"}, {"cat": None}, {"cat": "kernel", "ph": "B"}])
def test_a_device_event_that_is_not_understood(cli, event):
    trace = steady()
    trace.events.append({"ph": "X", "name": "MatMul", "pid": 800, "tid": 3, "ts": 1500, "dur": 10} | event)
    assert only(cli, trace.write())["completeness"] == "unknown"
    assert cli("diff", steady().write("base.json"), "trace.json", "--check").returncode == 3


def test_a_users_own_events_on_the_host_are_no_devices_work(cli):
    trace = without_gpu()
    trace.event("my_logger", "flush", 1500, 10)
    assert only(cli, trace.write())["completeness"] == "complete"


@pytest.mark.parametrize("name", ["mcLaunchKernel", "musaGraphLaunch", "cnInvokeKernel", "topsEnqueue"])
def test_another_vendors_calls_without_kernels(cli, name):
    trace = without_gpu()
    trace.call(name, 1020)
    assert only(cli, trace.write())["completeness"] != "complete"


@pytest.mark.parametrize("name", ["mcclKernel_SendRecv", "cnclAllReduce", "void hcclKernel<1>()", "hcom_send__1"])
def test_other_vendors_collectives(name):
    assert (categorise(name), categorise("cccl::transform")) == ("communication", "other")


def test_one_stray_call_makes_no_gpu_job_and_passes_no_gate(cli):
    trace = without_gpu()
    trace.call("cudaGetDeviceCount", 900)
    assert {"part": "gemm", "time_ns": 300_000} in only(cli, trace.write())["steps"][0]["breakdown"]
    assert cli("diff", steady().write("base.json"), "trace.json", "--check").returncode == 3
    traced = without_gpu(cupti_version=26, deviceProperties=[{"name": "H100"}])
    traced.call("cudaDeviceSynchronize", 900)
    assert only(cli, traced.write())["completeness"] == "unknown"


def test_a_side_with_steps_alone_is_no_improvement(cli):
    assert cli("diff", steady().write("base.json"), steady(kernels=()).write(), "--check").returncode == 3


@pytest.mark.parametrize(
    "change", [{"dur": 10**6}, {"ts": 20_000}, {"ts": 10**7}, {"dur": 0}], ids=["long", "early", "late", "empty"]
)
def test_an_impossible_time_stays_out_of_the_durations(cli, change):
    trace = steady(wall=100_000)
    kernels_of(trace)[2].update(change)
    rank = only(cli, trace.write())
    assert verdicts(rank) == ["complete", "unknown", "complete", "complete"]
    assert [rank["steps"][1][key] for key in ("kernels", "kernel_ns", "wall_ns")] == [2, 20_000, 100_000_000]
    assert rank["check_results"]["every time is possible"] == "failed"


def test_several_long_kernels_in_a_row_and_a_long_copy(cli):
    trace = steady(kernels=[("gemm", 10)] * 8)
    for kernel in kernels_of(trace)[8:11]:
        kernel["dur"] = 10**6
    link = trace.call("cudaMemcpyAsync", 3000.5)
    trace.event("gpu_memcpy", "Memcpy DtoH", 3001, 10**6, correlation=link, stream=7)
    rank = only(cli, trace.write())
    assert verdicts(rank) == ["complete", "unknown", "unknown", "complete"]
    assert [(step["kernel_ns"], step["wall_ns"]) for step in rank["steps"][1:3]] == [(50_000, 10**6), (80_000, 10**6)]


def test_a_kernel_that_is_recorded_twice(cli):
    trace = steady()
    trace.events.append(kernels_of(trace)[0])
    assert verdicts(only(cli, trace.write())) == ["unknown", "complete", "complete", "complete"]


def test_an_operator_that_another_thread_never_finished_is_no_loss(cli):
    trace = without_gpu()
    trace.event("cpu_op", "aten::add", 7432515010854775.808, 0, tid=2, finished=False)
    assert only(cli, trace.write())["completeness"] == "complete"


def test_overlaps_that_can_happen_raise_no_alarm(cli):
    trace = Kineto()
    trace.step(0, 10_000, 1000)
    trace.kernel("other stream", 10_001, dur=900, stream=8)
    trace.kernel("lets the next begin early", 10_010, dur=50)
    trace.kernel("begins early", 10_012, dur=10)
    trace.kernel("by a clock that is a little ahead", 10_100, ts=10_090)
    for launched in (10_200, 10_400):
        trace.replay("abcd", launched)
        kernels_of(trace)[-4]["dur"] = 100  # A branch of the graph.
    assert only(cli, trace.write())["completeness"] == "complete"


def test_ranks_that_were_merged_with_nothing_to_tell_them_apart(cli):
    trace = steady()
    trace.events += steady().events
    rank = only(cli, trace.write())
    assert (rank["completeness"], "merged" in " ".join(rank["reasons"])) == ("unknown", True)


def test_tables_that_are_not_read(cli):
    for path in (
        files.nsys(Work(), CUPTI_ACTIVITY_KIND_KERNEL_V2=["start end", (1, 2)]),
        files.hipprof_db(Work(), HSAOPS_x=["BeginNs EndNs", (1, 2)]),
    ):
        assert any("does not read" in reason for reason in only(cli, path)["reasons"])


def test_what_follows_the_end_of_a_trace(cli):
    first, second = steady(rank=0, steps=2).text(), steady(rank=1, steps=8).text()
    Path("spliced.json").write_text(first + second)
    Path("overwritten.json").write_text(first + second[len(first) :])
    Path("padded.json").write_text(first + "\n\0\0\0")
    found = [only(cli, f"{name}.json") for name in ("spliced", "overwritten", "padded")]
    assert [(rank["rank"], rank["completeness"], len(rank["warnings"])) for rank in found] == [
        (0, "lossy", 1),
        (0, "unknown", 1),
        (0, "complete", 0),
    ]


def pack(path, how):
    packed = Path(f"{path}.{how}")
    if how == "zip":
        with zipfile.ZipFile(packed, "w") as archive:
            archive.write(path)
    elif how.startswith("tar"):
        with tarfile.open(packed, "w:gz" if how.endswith("gz") else "w") as archive:
            archive.add(path)
    else:
        packed.write_bytes({"xz": lzma, "bz2": bz2}[how].compress(path.read_bytes()))


@pytest.mark.parametrize("how", ["zip", "tar", "tar.gz", "xz", "bz2"])
def test_a_packed_trace_is_read_once(cli, how):
    steady(rank=0).write("job/rank0.json")
    second = steady(rank=1).write("job/rank1.json")
    pack(second, how)
    beside = cli("steps", "job", "--json").json
    second.unlink()
    for result in (beside, cli("steps", "job", "--json").json):
        ranks = [(rank["rank"], rank["kernels"]) for rank in result["ranks"]]
        assert (result["completeness"], ranks) == ("complete", [(0, 8), (1, 8)])


def test_a_dangling_link_is_missed_and_a_checkpoint_is_not(cli):
    pack(steady().write("job/rank0.json"), "zip")
    shutil.move("job/rank0.json.zip", "job/rank0.pt")
    assert cli("steps", "job", "--json").json["ignored"] == []
    Path("job/rank1.json").symlink_to("/nowhere/rank1.json")
    (message,) = cli("steps", "job", "--json").json["unreadable"]
    assert "which does not exist" in message


def spaced(period):
    trace = Kineto()
    for step in range(4):
        trace.step(step, 1000 + period * step, 1000)
        trace.kernel("gemm", 1001 + period * step, dur=100)
    return trace.write(f"{period}.json")


def test_time_between_steps_keeps_the_gate_from_passing(cli):
    assert cli("baseline", spaced(1100), "-o", "base.json").returncode == 0
    slower = cli("diff", "base.json", spaced(3000), "--check")
    assert (slower.returncode, "between steps went from 0.10 to 2.00 ms" in slower.stderr) == (1, True)
    assert [cli("diff", "base.json", spaced(period), "--check").returncode for period in (1000, 1110)] == [0, 0]


def test_time_between_steps_is_a_metric_in_both_directions(cli):
    slower = cli("diff", spaced(1100), spaced(3000), "--json").json
    between = slower["metrics"]["between_ns"]
    assert (between["base"], between["new"], between["verdict"]) == (100_000, 2_000_000, "regression")
    assert slower["between"] == [{"part": "other", "base_ns": 100_000, "new_ns": 2_000_000, "delta_ns": 1_900_000}]
    assert cli("diff", "3000.json", "1100.json").stdout.startswith("improvement: -1.90 ms between steps")
    steps = cli("steps", "3000.json", "--json").json["ranks"][0]["steps"]
    assert [step["between_ns"] for step in steps] == [None, *[2_000_000] * 3]


def test_time_that_only_moves_from_the_gap_into_the_step_is_no_improvement(cli):
    for name, length in (("base", 1000), ("new", 1045)):
        trace = Kineto()
        for step in range(4):
            trace.step(step, 1000 + (1100 if name == "base" else 1090) * step, length)
            trace.kernel("gemm", 1001 + (1100 if name == "base" else 1090) * step, dur=100)
        trace.write(f"{name}.json")
    result = cli("diff", "base.json", "new.json", "--json").json
    assert (result["metrics"]["between_ns"]["verdict"], result["verdict"]) == ("improvement", "no_change")


def test_uneven_time_between_steps_raises_no_alarm(cli):
    for name, starts in (("base", (1000, 2010, 3100, 4120)), ("new", (1000, 2010, 3300, 4320))):
        trace = Kineto()
        for step, start in enumerate(starts):
            trace.step(step, start, 1000)
            trace.kernel("gemm", start + 1, dur=100)
        trace.write(f"{name}.json")
    assert cli("diff", "base.json", "new.json", "--check").returncode == 0


def test_each_check_is_shown_with_its_result(cli):
    trace = steady()
    trace.events.remove(kernels_of(trace)[0])
    assert cli("export", trace.write(), "-o", "copy.json").returncode == 0
    for path in ("trace.json", "copy.json"):
        lines = [" ".join(line.split()) for line in cli("steps", path).stdout.splitlines()]
        assert {"failed every launch has its kernel", "passed every kernel has its launch"} <= set(lines)
    assert cli("report", "trace.json").returncode == 0
    assert "failed: every launch has its kernel" in Path("report.html").read_text()
    assert set(only(cli, steady().write())["check_results"].values()) == {"passed"}


def test_a_baseline_without_results_of_checks_claims_none(cli):
    trace = steady()
    kernels_of(trace)[0].update(ts=0, dur=0)
    cli("baseline", trace.write(), "-o", "base.json")
    stored = json.loads(Path("base.json").read_text())
    del stored["runs"][0]["ranks"][0]["check_results"]
    Path("base.json").write_text(json.dumps(stored))
    assert set(only(cli, "base.json")["check_results"].values()) == {"unknown"}


@pytest.mark.parametrize("error", [TypeError, KeyError, IndexError])
def test_the_tests_read_in_strict_mode(monkeypatch, error):
    def broken(path):
        raise error

    monkeypatch.setattr(kineto, "read", broken)
    with pytest.raises(error):
        readers.read(steady().write())
