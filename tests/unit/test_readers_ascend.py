"""Ascend's `trace_view.json`, `kernel_details.csv` and `*_ascend_pt` folders."""

import random
import re
import shutil
from pathlib import Path

import pytest
from ascend_files import CANN, GEMM, HARDWARE, HCCL, PYTHON, T0_NS, Ascend, training

from flagprof.errors import FlagprofError
from flagprof.model.categories import categorise
from flagprof.model.summary import SummaryOptions
from flagprof.summarise.steps import summarise
from flagprof.traces import readers
from support import SHARED, assert_refused, needs_shared
from synthetic import steady
from vendor_files import counts, database, only

each_level = pytest.mark.parametrize("level", [0, 1])
WHOLE = dict.fromkeys((1, 2, 3, 4), (3, "complete"))


def rows(cli, path, *options):
    found = cli("kernels", path, "--json", *options).json["rows"]
    return {row["name"]: (row["calls"], row["time_ns"]) for row in found}


def job(folder="job", late=0, **options):
    training(awaited=late, **options).write_folder(folder, 0)
    training(late=late, **options).write_folder(folder, 1)
    return folder


@each_level
def test_a_kernel_is_a_compute_task_or_a_collective_and_never_a_wait(cli, level):
    path = training(level).write()
    rank = only(cli, path)
    assert (counts(rank), rank["kernel_ns"], rank["format"]) == (WHOLE, 3_000_000, "ascend")
    expected = {"gemm": (4, 1_600_000), "communication": (4, 1_000_000), "elementwise": (4, 400_000)}
    assert rows(cli, path, "--by", "category") == expected
    assert rows(cli, path)["hcom_allReduce"] == (4, 1_000_000)
    assert cli("kernels", path, "--json").json["copies"] == []


@pytest.mark.parametrize("write", [Ascend.write, Ascend.write_csv])
def test_times_are_exact_to_the_nanosecond(write):
    assert readers.read(write(training())).kernels["start_ns"].min() == T0_NS + 20_000


def test_the_content_tells_the_format_when_the_start_is_only_operators(cli):
    trace = Ascend()
    for index in range(1000):
        trace.operator("aten::empty", index - 2000, 1)
    trace.events += training().events
    rank = only(cli, trace.write("rank-3.json.gz"))
    assert (rank["rank"], counts(rank)) == (3, WHOLE)


def test_a_bare_array_of_torch_profilers_with_times_as_text_stays_its_own(cli):
    trace = steady()
    trace.event("cpu_op", "aten::mm", 1000, 5)
    other = Ascend()
    other.names = []
    other.events = [event | {"ts": str(T0_NS // 1000 + event["ts"])} for event in trace.events]
    rank = only(cli, other.write("t.json"))
    assert (rank["format"], rank["kernels"], rank["completeness"]) == ("kineto", 8, "complete")


@each_level
def test_a_kernel_belongs_to_the_step_that_queued_it(cli, level):
    trace = Ascend(level)
    trace.step(1, 0, 100)
    trace.kernel("earlier", None, 8, 5, taken=2)
    trace.kernel(GEMM, 90, 160, 10, taken=150)
    trace.step(2, 100, 100)
    trace.kernel(GEMM, 110, 180, 20, taken=170)
    rank = only(cli, trace.write())
    assert [step["kernel_ns"] for step in rank["steps"]] == [10_000, 20_000]
    assert (rank["unassigned_kernels"], rank["completeness"]) == (1, "complete")


@each_level
@pytest.mark.parametrize("name", [GEMM, "hcom_allReduce__586_6_1"])
def test_a_lost_task_makes_its_step_lossy(cli, level, name):
    trace = training(level)
    lost = [event for event in trace.events if event["name"] == name][name == GEMM]
    connection = lost["args"]["connection_id"]
    is_kept = [
        event["pid"] == CANN or event.get("args", {}).get("connection_id") != connection for event in trace.events
    ]
    trace.events = [event for event, kept in zip(trace.events, is_kept, strict=True) if kept]
    assert counts(only(cli, trace.write())) == WHOLE | {2: (2, "lossy")}


def test_a_collective_that_left_only_its_waits_is_missed(cli):
    trace = training()
    trace.events = [event for event in trace.events if event["pid"] != HCCL]
    assert only(cli, trace.write())["completeness"] != "complete"


@pytest.mark.parametrize(("level", "verdict"), [(0, "unknown"), (1, "lossy")])
def test_a_launch_of_which_nothing_arrived(cli, level, verdict):
    trace = training(level)
    trace.launch(70)
    assert counts(only(cli, trace.write())) == WHOLE | {1: (3, verdict)}


def test_a_recording_without_its_device_is_no_cpu_job(cli):
    trace = training()
    trace.events = [event for event in trace.events if event["pid"] == PYTHON]
    assert only(cli, trace.write())["completeness"] == "unknown"
    assert cli("diff", training().write("base.json"), "trace_view.json", "--check").returncode == 3
    trace.events = [event for event in trace.events if event["cat"] == "cpu_op"]
    assert only(cli, trace.write())["completeness"] == "complete"


@pytest.mark.parametrize(
    ("name", "kind", "kernels", "copies", "verdict"),
    [
        ("trans_Cast_7", "Other", 1, 0, "complete"),
        ("MemSet", "AI_VECTOR_CORE", 1, 0, "complete"),
        ("notify_dispatch", "KERNEL_MIX_AIC", 1, 0, "complete"),
        ("DSARandomUniform", "DSA_SQE", 1, 0, "complete"),
        ("MEMCPY_ASYNC", "Other", 0, 1, "complete"),
        ("MEMCPY_ASYNC", "SDMA_SQE", 0, 1, "complete"),
        ("EVENT_WAIT", "Other", 0, 0, "complete"),
        ("Notify Wait", "Notify Wait", 0, 0, "complete"),
        ("PROFILING_ENABLE", "PLACE_HOLDER_SQE", 0, 0, "complete"),
        ("NEW_TASK", "Other", 0, 0, "unknown"),
        ("Conv2D", "NEW_CORE", 0, 0, "unknown"),
    ],
)
def test_kinds_of_task(cli, name, kind, kernels, copies, verdict):
    trace = training(steps=1)
    trace.kernel(name, 70, 780, 5, kind=kind)
    path = trace.write()
    assert counts(only(cli, path)) == {1: (3 + kernels, verdict)}
    assert len(readers.read(path).copies) == copies


def test_a_collective_that_is_listed_with_its_helpers_counts_once(cli):
    trace = training(steps=1)
    trace.task("allreduceAicpuKernel", "AI_CPU", 515, 255, stream=5)
    trace.task("hcom_allReduce_", "COMMUNICATION", 530, 200, stream=6)
    trace.task("AIV_SQE", "AIV_SQE", 530, 200, stream=7)
    trace.span(HCCL, 5, "allreduceAicpuKernel_586_0_1", 523, 240, connection_id=trace.connection)
    trace.rows.append(trace.rows[-1].replace("N/A,hcom_allReduce__586_3_1", "5,AivKernel"))
    assert counts(only(cli, trace.write())) == {1: (3, "complete")}
    assert only(cli, trace.write_csv())["kernels"] == 3


def test_what_cannot_be_checked_is_unknown(cli):
    in_a_graph, in_a_new_lane, on_two_devices = (training(steps=1) for _ in range(3))
    in_a_graph.kernel(GEMM, 70, 780, 5, **{"Model Id": 3})
    in_a_new_lane.span(5, 0, "work", 70, 5)
    on_two_devices.kernel(GEMM, 70, 780, 5)["pid"] = HARDWARE + 1
    found = [counts(only(cli, trace.write())) for trace in (in_a_graph, in_a_new_lane, on_two_devices)]
    assert found == [{1: (4, "unknown")}, {1: (3, "unknown")}, {1: (4, "unknown")}]


def test_operators_have_their_kernels_and_shapes_and_ranges_are_no_operators(cli):
    path = training().write()
    row = cli("kernels", path, "--by", "operator", "--json").json["rows"][0]
    assert (row["name"], row["shapes"], row["kernel"]) == ("aten::mm", [[64, 128], [128, 32]], GEMM)
    assert rows(cli, path, "--by", "range")["Optimizer.step#SGD.step"] == (4, 400_000)
    assert only(cli, path)["steps"][0]["operators"] == 3


def test_a_folder_is_one_recording_of_its_rank(cli, monkeypatch):
    result = cli("steps", job(), "--json")
    assert [(rank["rank"], counts(rank)) for rank in result.json["ranks"]] == [(0, WHOLE), (1, WHOLE)]
    assert (result.json["completeness"], result.stderr, "hunter2" in result.stdout) == ("complete", "", False)
    (results,) = Path("job").glob("host_899*/ASCEND*")
    for path in (results.parent, results, results / "trace_view.json", results / "kernel_details.csv"):
        rank = only(cli, path)
        assert (rank["rank"], rank["kernels"], rank["kernel_ns"]) == (1, 12, 3_000_000)
    archive = shutil.make_archive("packed", "gztar", "job")
    assert [rank["rank"] for rank in cli("steps", archive, "--json").json["ranks"]] == [0, 1]
    monkeypatch.chdir(results)
    assert (only(cli, ".")["rank"], cli("steps", ".", "--check").returncode) == (1, 0)


def test_the_table_stands_in_for_a_timeline_that_cannot_be_read(cli):
    home = training().write_folder(".", 0)
    (home / "ASCEND_PROFILER_OUTPUT/trace_view.json").write_text("")
    assert counts(only(cli, home)) == dict.fromkeys(WHOLE, (3, "unknown"))


def test_a_folder_that_was_not_parsed_is_missed(cli):
    (results,) = Path(job()).glob("host_899*/ASCEND*")
    shutil.rmtree(results)
    result = cli("steps", "job", "--json").json
    assert (result["completeness"], len(result["ranks"]), len(result["unreadable"])) == ("lossy", 1, 1)
    assert_refused(cli("steps", results.parent), "analyse()")
    (results.parent / "profiler_info_1.json").unlink()
    (results.parent / "FRAMEWORK").mkdir()
    for name in ("torch.op_range", "torch.op_mark"):
        (results.parent / "FRAMEWORK" / name).write_bytes(b"raw")
    assert len(cli("steps", "job", "--json").json["unreadable"]) == 1
    assert_refused(cli("steps", database("a.db", TASK=["id"], STRING_IDS=["id"])), "Ascend", "export_type")


@each_level
def test_the_late_rank_is_blamed(cli, level):
    (late,) = cli("ranks", job(late=5000, level=level), "--json").json["stragglers"]
    assert (late["rank"], late["late_ns"], late["cause"]) == (1, 5_000_000, "host")
    assert cli("ranks", job("healthy", level=level), "--json").json["stragglers"] == []
    (row,) = cli("collectives", "job", "--json").json["collectives"]
    figures = [row[key] for key in ("kind", "operation", "group_size", "calls", "bytes", "wait_ns", "transfer_ns")]
    assert figures == ["data", "all_reduce", 2, 1, 2048, 2_500_000, 250_000]
    assert cli("diff", "healthy", "job", "--json").json["cause"]["ranks"] == [1]
    finding = cli("explain", "job", "--json").json["findings"][0]
    assert (finding["ranks"], finding["gain_ns"]) == ([1], pytest.approx(5_000_000, rel=0.05))


def test_timelines_without_their_folders_give_bounds(cli):
    training(awaited=5000).write("job/rank-0.json.gz")
    training(late=5000).write("job/rank-1.json.gz")
    (row,) = cli("collectives", "job", "--json").json["collectives"]
    assert (row["group_size"], row["wait_ns"], row["is_bound"]) == (None, 2_500_000, True)
    assert [late["rank"] for late in cli("ranks", "job", "--json").json["stragglers"]] == [1]


def test_ids_that_are_text_or_have_a_point(cli):
    text = training().write().read_text()
    for spelling in (r'\1"\2"', r"\1\2.0"):
        Path("t.json").write_text(re.sub(r'("(?:pid|tid|\w+_id|Model Id)": )(\d+)', spelling, text))
        assert counts(only(cli, "t.json")) == WHOLE


@pytest.mark.parametrize(
    ("operation", "size", "expected"),
    [
        ("allGather", 4, ("all_gather", 8192)),
        ("reduceScatter", 4, ("reduce_scatter", 8192)),
        ("allGather", None, ("all_gather", None)),
        ("alltoallv", 4, ("all_to_all", None)),
        ("receive", 2, ("recv", 2048)),
    ],
)
def test_the_bytes_of_a_collective(cli, operation, size, expected):
    trace = Ascend()
    trace.step(1, 0, 100)
    trace.collective(operation, 10, 20, 50, rank_size=size)
    (row,) = cli("collectives", trace.write(), "--json").json["collectives"]
    assert (row["operation"], row["bytes"]) == expected


def test_a_diff_an_export_and_a_baseline(cli):
    base, new = job("base"), job("new", gemm=500)
    assert cli("baseline", base, "-o", "base.json").returncode == 0
    result = cli("diff", "base.json", new, "--json").json
    assert (result["verdict"], result["metrics"]["compute_ns"]["delta"]) == ("regression", 100_000)
    assert cli("export", base, "-o", "out.json").returncode == 0
    assert [counts(rank) for rank in cli("steps", "out.json", "--json").json["ranks"]] == [WHOLE, WHOLE]
    assert cli("report", base, new, "-o", "page.html").returncode == 0


def test_the_table_keeps_its_step_numbers_and_lacks_what_it_cannot_know(cli):
    trace = training()
    trace.rows[0] = trace.rows[0].removeprefix("1")
    rank = only(cli, trace.write_csv())
    assert counts(rank) == dict.fromkeys(WHOLE, (3, "unknown")) | {1: (2, "unknown")}
    assert (rank["unassigned_kernels"], rank["steps"][0]["operators"]) == (1, None)
    assert cli("kernels", "kernel_details.csv", "--json").json["copies"] is None


def test_kernels_that_name_no_stream_may_overlap(cli):
    lines = ["Name,Accelerator Core,Start Time(us),Duration(us)", "Sort,N/A,1000,90000"]
    Path("k.csv").write_text("\n".join(lines + [f"Add,N/A,{2000 + 10 * index},5" for index in range(5)]))
    assert only(cli, "k.csv")["kernel_ns"] == 90_025_000


def test_a_table_from_a_spreadsheet(cli):
    text = training().write_csv().read_text()
    Path("german.csv").write_text(text.replace(",", ";").replace(".", ","), encoding="utf-16")
    assert readers.read(Path("german.csv")).kernels["start_ns"].min() == T0_NS + 20_000
    Path("rounded.csv").write_text(text.replace("1760000000000020.257", "1.76E+15"))
    assert_refused(cli("steps", "rounded.csv"), "line 2", "Start Time(us)", "lost digits")


@pytest.mark.parametrize("write", [Ascend.write, Ascend.write_csv])
def test_damage_ends_in_a_message_or_a_salvage(write):
    path = write(training(steps=2))
    whole = path.read_bytes()
    chance = random.Random(1)
    salvaged = 0
    for attempt in range(300):
        data = bytearray(whole)
        is_cut = attempt % 3 == 0
        if is_cut:
            del data[chance.randrange(len(data)) :]
        else:
            for _ in range(chance.choice([1, 3, 20])):
                data[chance.randrange(len(data))] = chance.choice(b'0189-e."{}x,\xff')
        path.write_bytes(data)
        try:
            ranks = summarise(readers.read(path), "", SummaryOptions())
        except FlagprofError:
            continue
        salvaged += 1
        assert not is_cut or all(rank.completeness != "complete" for rank in ranks)
    assert salvaged > 50


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("aclnnMm_CastAiCore_Cast", "elementwise"),
        ("aclnnMatmul_TransData_TransData", "layout"),
        ("aclnnGroupedMatmulV4_GroupedMatmul_GroupedMatmul", "gemm"),
        ("aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore_varlen", "attention"),
        ("RealDiv12", "elementwise"),
        ("ReduceSumD7", "reduction"),
        ("ApplyAdamW", "optimizer"),
        ("MoeInitRoutingV2", "moe_routing"),
        ("my_add", "other"),
    ],
)
def test_categories(name, category):
    assert categorise(name) == category


@needs_shared
def test_the_public_recordings(cli):
    timeline = SHARED / "ascend/trace_view.json.gz"
    rank = only(cli, timeline)
    (copies,) = cli("kernels", timeline, "--json").json["copies"]
    assert (counts(rank), rank["steps"][0]["host_ns"], copies["calls"]) == ({1: (274, "complete")}, 14_091_970, 2)
    assert rank["kernel_ns"] + copies["time_ns"] == pytest.approx(1_790_441, abs=20)  # Durations have parts of a ns.
    with_collectives = SHARED / "ascend/kernel_details_hccl.csv"
    assert rows(cli, with_collectives, "--by", "category")["communication"] == (19, 346_398_740)
    found = [(rank["kernels"], rank["kernel_ns"]) for rank in cli("steps", SHARED / "ascend", "--json").json["ranks"]]
    assert found[:2] == [(591, 396_807_040), (29, 10_061_159)]
    steps = only(cli, SHARED / "reported/ascend")["steps"]
    assert [(step["kernels"], step["kernel_ns"], step["completeness"]) for step in steps] == [
        (2, 800_000, "complete")
    ] * 2
