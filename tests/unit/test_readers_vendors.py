"""What is particular to each vendor's formats."""

import sys
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.errors import FlagprofError
from flagprof.model.summary import SummaryOptions
from flagprof.store import digest
from flagprof.summarise.steps import summarise
from flagprof.summarise.version import SUMMARY_VERSION
from flagprof.traces import readers
from flagprof.traces.readers.nsys import report as nsys_report
from support import assert_refused, run
from vendor_files import HEALTHY, T0, Work, counts, only

UNKNOWN = {10: (2, "unknown"), 11: (3, "unknown")}


def test_hipprof_name_ids_belong_to_their_process(cli):
    other = Work(pid=7)
    other.kernels = [("other", *row[1:]) for row in other.kernels]
    files.hipprof_db(Work(), rank=0, key='odd "key"; --')
    path = files.hipprof_db(other, rank=1)
    assert [(rank["rank"], rank["kernels"]) for rank in cli("steps", path, "--json").json["ranks"]] == [(0, 5), (1, 5)]
    rows = cli("kernels", path, "--json").json["rows"]
    assert {row["name"]: row["calls"] for row in rows} == {"other": 5, "add": 3, "gemm<1, 2>(a; b)": 2}


def test_hipprof_calls_are_named_only_by_their_own_summary(cli):
    work = Work()
    del work.kernels[3]
    path = files.hipprof_db(work)
    assert only(cli, path)["completeness"] == "lossy"
    files.summary("result.hiptrace.csv", [("hipLaunchKernel", 5, 1)])
    rank = only(cli, path)
    assert rank["completeness"] == "unknown"
    assert any("1 call(s) of a function that otherwise launches" in reason for reason in rank["reasons"])


@pytest.mark.parametrize("write", [files.hipprof_db, files.hipprof_json])
def test_hipprof_places_a_kernel_with_no_call_by_its_index(cli, write):
    work = Work()
    del work.calls[1]
    assert counts(only(cli, write(work))) == {10: (2, "unknown"), 11: (3, "complete")}


def test_hipprof_places_such_a_kernel_after_the_empty_ranges_before_it():
    """The labels of a batch of sends hold no call, and belong to the launch that follows them."""
    work = Work()
    *_, index, _ = work.calls.pop(1)
    end_ns = work.calls[0][2] + 2
    work.ranges.append(("collective:send", end_ns - 1, end_ns, index - 1, index - 1))
    calls = readers.read(files.hipprof_db(work)).calls
    assert calls["start_ns"][calls["link"] == index].tolist() == [end_ns]


def test_rccl_kernels_count_once(cli):
    work = Work()
    _, start, end, link = work.kernels[0]
    work.calls.append(("LaunchKernel", T0 + 5010, T0 + 5020, 51, 1))
    calls = ["BeginNs EndNs Name _Index tid", (T0 + 5000, T0 + 5100, 3, 50, 1)]
    kernels = ["BeginNs EndNs Name _Index", (start, end, "1", link), (T0 + 15_000, T0 + 15_100, "1", 50)]
    rank = only(cli, files.hipprof_db(work, RCCL=calls, RCCLOPS=kernels))
    assert counts(rank) == {10: (3, "complete"), 11: (3, "complete")}
    assert counts(only(cli, files.hipprof_db(Work(), "b.db", RCCLOPS=["what", (1,)]))) == UNKNOWN


def test_hipprof_segments_are_one_timeline_and_runs_are_not(cli):
    for number in range(3):
        path = files.hipprof_json(Work(), f"r_stream_{number}.json", slice(4 * number, 4 * number + 4))
    assert counts(only(cli, path)) == counts(only(cli, ".")) == HEALTHY
    Path("r_stream_1.json").unlink()
    assert only(cli, ".")["completeness"] == "lossy"
    Path("runs").mkdir()
    for number in (1, 2):
        files.hipprof_json(Work(t0=T0 + number * 10**9), f"runs/run_{number}.json")
    assert [counts(rank) for rank in cli("steps", "runs", "--json").json["ranks"]] == [HEALTHY] * 2


def test_a_summary_gives_totals_and_survives_a_digest(cli):
    parts = [files.summary("s.csv", rows).read_text() for rows in ([("a, b", 2, 30), ("c", 1, 5)], [("c", 4, 7)])]
    Path("s.csv").write_text(f"# PID:1\n{parts[0]}\n# PID:2\n{parts[1]}")
    rank = only(cli, "s.csv")
    assert (rank["kernels"], rank["kernel_ns"], rank["steps"], rank["completeness"]) == (7, 42, [], "unknown")
    assert "no steps" in cli("steps", "s.csv").stdout
    assert [(row["name"], row["calls"]) for row in cli("kernels", "s.csv", "--json").json["rows"]] == [
        ("a, b", 2),
        ("c", 5),
    ]
    trace = readers.read(Path("s.csv"))
    digest.write(Path("d.parquet"), trace, *summarise(trace, "s", SummaryOptions()), SUMMARY_VERSION)
    assert summarise(digest.read(Path("d.parquet")), "s", SummaryOptions()) == summarise(trace, "s", SummaryOptions())


@pytest.mark.parametrize(("name", "row"), [("renamed.csv", "hipMalloc"), ("p_marker_api_stats.csv", "step 10")])
def test_other_summaries_are_not_kernels(cli, name, row):
    assert_refused(cli("steps", files.summary(name, [(row, 2, 30)])), "no kernels", "Give")


def test_nsys_launches_that_run_nothing_are_no_loss(cli):
    work = Work()
    names = ["LaunchKernel", "StreamBeginCapture", "LaunchKernel", "StreamEndCapture"]
    work.calls += [(name, T0 + 5000 + 10 * at, T0 + 5005 + 10 * at, 50 + at, 1) for at, name in enumerate(names)]
    assert counts(only(cli, files.nsys(work, failed=[50]))) == HEALTHY


def test_nsys_opaque_replays_are_unknown_and_no_speed_up(cli):
    work = Work()
    work.kernels = [row for row in work.kernels if row[0] == "add"]
    work.calls = [("GraphLaunch", *row[1:]) if row[3] in (2, 5) else row for row in work.calls]
    replays = ["start end correlationId globalPid", *((200, 300, link, 1 << 48 | 4242 << 24) for link in (2, 5))]
    rank = only(cli, files.nsys(work, "graphs.sqlite", CUPTI_ACTIVITY_KIND_GRAPH_TRACE=replays))
    assert counts(rank) == {10: (1, "unknown"), 11: (2, "unknown")}
    assert "--cuda-graph-trace=node" in rank["reasons"][0]
    assert cli("diff", files.nsys(Work()), "graphs.sqlite", "--json").json["verdict"] == "inconclusive"


def test_nsys_ids_repeat_between_processes(cli):
    files.nsys(Work())
    other = Work(pid=7)
    del other.kernels[4]
    ranks = cli("steps", files.nsys(other), "--json").json["ranks"]
    assert sorted((rank["kernels"], rank["completeness"]) for rank in ranks) == [(4, "lossy"), (5, "complete")]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("Number of incomplete CUPTI events dropped: 12.", "lossy"),
        ("Number of incomplete CUPTI events dropped: 0.", "complete"),
        ("CUPTI buffers: 48 of 50. Some CUPTI events might be missing.", "complete"),
        ("120 CPU samples were lost.", "complete"),
    ],
)
def test_nsys_diagnostics(cli, text, verdict):
    assert only(cli, files.nsys(Work(), DIAGNOSTIC_EVENT=["severity text", (2, text)]))["completeness"] == verdict


def test_nsys_with_only_ranges_is_a_cpu_trace(cli):
    work = Work()
    work.kernels, work.calls = [], []
    work.ranges.append(("step 12", T0 + 20_000, None, 9, 9))
    rank = only(cli, files.nsys(work))
    assert counts(rank) == {10: (0, "complete"), 11: (0, "complete")}
    assert "step 12" in rank["warnings"][0]


def test_a_report_is_exported_elsewhere(cli, monkeypatch):
    def stand_in(body):
        Path("nsys").write_text(f"#!{sys.executable}\nimport shutil, sys, time\n{body}\n")
        Path("nsys").chmod(0o755)
        return str(Path("nsys").absolute())

    Path("in").mkdir()
    report = files.nsys(Work(), "e.sqlite").rename("in/r.nsys-rep")
    report.write_bytes(b"NVIDIA Tegra Profiler Report" + report.read_bytes())
    monkeypatch.setenv("PATH", "")
    assert_refused(cli("steps", report), "not on PATH", "nsys export")
    copy = "open(sys.argv[sys.argv.index('-o') + 1], 'wb').write(open(sys.argv[-1], 'rb').read()[28:])"
    assert len(readers.read_folder(Path("in"), stand_in(copy)).kernels) == 5
    assert list(Path("in").iterdir()) == [report]
    with pytest.raises(FlagprofError, match="too new"):
        readers.read(report, stand_in("sys.exit('too new')"))
    monkeypatch.setattr(nsys_report, "EXPORT_TIME_LIMIT_S", 0.2)
    with pytest.raises(FlagprofError, match="did not export"):
        readers.read(report, stand_in("time.sleep(60)"))
    assert_refused(cli("steps", report.rename("r.qdstrm")), "QdstrmImporter")


def test_a_report_of_the_real_nsys(cli, nsys):
    pytest.importorskip("nvtx")
    code = "import nvtx\nfor step in range(2):\n with nvtx.annotate(f'step {step}'): sum(range(10000))"
    Path("out").mkdir()
    run(
        "nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "-o", "out/r", sys.executable, "-c", code
    )
    assert counts(only(cli, "out")) == {0: (0, "complete"), 1: (0, "complete")}
    assert [path.name for path in Path("out").iterdir()] == ["r.nsys-rep"]


@pytest.mark.parametrize("write", [files.rocprof_csv, files.rocprof_json, files.rocpd, files.perfetto])
def test_rocm_with_only_markers(cli, write):
    work = Work()
    work.calls = []
    # The first step's kernels carry its range's id. The second's come from another thread, and have fresh ids.
    work.kernels = [(*row[:3], 1 if row[3] < 4 else row[3]) for row in work.kernels]
    rank = only(cli, write(work))
    assert (counts(rank), rank["unassigned_kernels"]) == ({10: (2, "unknown"), 11: (2, "unknown")}, 1)
    assert any("marker range" in reason for reason in rank["steps"][0]["reasons"])
    assert any("own start time" in reason for reason in rank["steps"][1]["reasons"])


def test_rocm_kernels_with_the_id_of_an_hsa_call(cli):
    work = Work()
    work.kernels = [(*row[:3], row[3] + 100) for row in work.kernels]
    rows = [("HSA_CORE_API", "hsa_signal_store", 4242, tid, k + 100, s + 1, e - 1) for _, s, e, k, tid in work.calls]
    columns = "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp"
    files.table("p_hsa_api_trace.csv", columns, rows)
    assert counts(only(cli, files.rocprof_csv(work))) == HEALTHY


def test_any_csv_stands_for_its_set(cli):
    files.rocprof_csv(Work())
    ranks = [only(cli, path) for path in Path().glob("p_*")]
    assert [(counts(rank), rank["device"]) for rank in ranks] == [(HEALTHY, "MI300X")] * 4


def test_counters_give_one_kernel_a_dispatch(cli):
    columns = "Correlation_Id Dispatch_Id Kernel_Name Counter_Name Counter_Value Start_Timestamp End_Timestamp"
    rows = [(k, k, name, counter, 1.5, s, e) for name, s, e, k in Work().kernels for counter in "AB"]
    rank = only(cli, files.table("p_counter_collection.csv", columns, rows))
    assert (rank["kernels"], rank["kernel_ns"], rank["completeness"]) == (5, 505, "unknown")
    untimed = files.table("q_counter_collection.csv", columns.partition(" Start")[0], [row[:5] for row in rows])
    assert_refused(cli("steps", untimed), "no timestamps")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("sep=;\n" + text.replace(", ", "\0").replace(",", ";").replace("\0", ", ")).encode(),
        lambda text: ("\n" + text.replace("\n", "\n\n,,,\n")).encode(),
        lambda text: text.replace(",4242,", ',"4242",').replace(",2,", ",2.0e+00,").rstrip().encode(),
    ],
)
def test_csv_as_people_save_it(cli, save):
    path = files.rocprof_csv(Work())
    before = [cli(verb, path, "--json").json for verb in ("steps", "kernels")]
    for file in Path().glob("p_*"):
        file.write_bytes(save(file.read_text()))
    assert [cli(verb, path, "--json").json for verb in ("steps", "kernels")] == before


@pytest.mark.parametrize(("cell", "cause"), [("9.0072E+15", "lost digits"), ("n/a", "not a plain number")])
def test_a_spoilt_number_is_named(cli, cell, cause):
    path = files.rocprof_csv(Work())
    path.write_text(path.read_text().replace(str(T0 + 150), cell))
    assert_refused(cli("steps", path), "line 2", "Start_Timestamp", cause)


@pytest.mark.parametrize("tail", [b"\0", b"\n", b"\xff\x01junk"])
def test_concatenated_perfetto_with_stray_bytes(cli, tail):
    other = Work()  # The same pid and ids, as in two containers, and other interned names.
    other.kernels = [("other", *row[1:]) for row in other.kernels]
    Path("all").write_bytes(files.perfetto(Work()).read_bytes() + b"\0" + files.perfetto(other).read_bytes() + tail)
    assert [counts(rank) for rank in cli("steps", "all", "--json").json["ranks"]] == [HEALTHY] * 2
    assert cli("kernels", "all", "--json").json["rows"][0]["name"] == "other"


def test_perfetto_of_a_full_buffer_or_another_tool(cli):
    assert only(cli, files.perfetto(Work(), discarded=3))["completeness"] == "lossy"
    assert_refused(cli("steps", files.perfetto(Work(), prefix="other_")), "give the .db")


def test_a_flush_that_failed_in_nsys_is_a_doubt_and_explains_an_empty_file(cli):
    failure = ["text severity", ("ActivityFlushAll returned 2: CUPTI_ERROR_INVALID_DEVICE", 3)]
    assert counts(only(cli, files.nsys(Work(), DIAGNOSTIC_EVENT=failure))) == UNKNOWN
    empty = files.database("empty.sqlite", StringIds=["id value"], META_DATA_EXPORT=["name"], DIAGNOSTIC_EVENT=failure)
    assert_refused(cli("steps", empty), "CUPTI_ERROR_INVALID_DEVICE")
