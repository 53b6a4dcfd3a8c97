"""Folders of vendors' files: what is one recording, and whose it is."""

import json
from pathlib import Path

import pytest

import vendor_files as files
from flagprof.errors import FlagprofError
from flagprof.model.summary import SummaryOptions
from flagprof.summarise.steps import summarise
from flagprof.traces import readers
from synthetic import steady
from vendor_files import HEALTHY, T0, Work, counts, only


def test_each_recording_is_read_once_from_its_best_format(cli):
    work = Work()
    files.hipprof_db(work, "x.db")
    for name in ("x.json", "x_stream.json", "exported.json"):
        files.hipprof_json(work, name)
    files.summary("x.hipkernel.csv", [("a", 5, 505)])
    files.summary("exported-x.db.hipkernel.csv", [("a", 5, 505)])
    files.perfetto(work, "x_stream_1.pftrace", "other_")
    files.nsys(work, "n.1.sqlite")
    Path("n.1.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    for write in (files.rocpd, files.rocprof_csv, files.rocprof_json, files.perfetto):
        write(work)
    files.summary("p_kernel_stats.csv", [("a", 5, 505)])
    files.summary("p_hip_api_stats.csv", [("hipMalloc", 5, 505)])
    files.rocpd(work, "rocpd-4242.db", systems=True)
    for name in ("perfetto-trace-0.proto", "merged.proto"):
        files.perfetto(work, name, "rocm_")
    for name in ("t.json", "t.json.gz"):
        steady().write(name)
    files.database("unrelated.db", users=["name"])
    result = cli("steps", ".", "--json").json
    sources = sorted(rank["source"] for rank in result["ranks"])
    assert sources == ["n.1.sqlite", "p_results.db", "rocpd-4242.db", "t.json", "x.db"]
    assert (result["completeness"], result["ignored"]) == ("complete", [])


def test_a_worse_format_stands_in_for_a_broken_one(cli):
    files.rocprof_csv(Work())
    path = files.rocpd(Work())
    path.write_bytes(path.read_bytes()[:50])
    rank = only(cli, ".")
    assert (rank["kernels"], rank["completeness"]) == (5, "unknown")
    assert "p_results.db" in rank["reasons"][0]


def test_a_report_is_chosen_before_the_raw_stream_that_it_was_made_from():
    paths = [Path("r.qdstrm"), Path("r.qdrep"), Path("r.nsys-rep")]
    for path in paths:
        path.write_text("x")
    (recording,) = readers.recordings(paths)
    assert recording.choices[-1] == Path("r.qdstrm")


def test_ranks_come_from_names_and_a_bad_file_stops_nothing(cli):
    files.rocprof_csv(Work(), "rank3_123_")
    files.rocprof_csv(Work(), "rank4/node/123_")
    files.hipprof_db(Work(), "host_global5_local0_pid9/result.db")
    files.hipprof_db(Work(), "rank0.db", rank=6)
    Path("rank3_124_results.db").touch()
    Path("rank7_kernel_trace.csv").write_text("garbage")
    result = cli("steps", ".", "--json").json
    assert {rank["rank"]: counts(rank) for rank in result["ranks"]} == dict.fromkeys([3, 4, 5, 6], HEALTHY)
    (unreadable,), (ignored,) = result["unreadable"], result["ignored"]
    assert unreadable.startswith("rank7_kernel_trace.csv")
    assert ignored.startswith("rank3_124_results.db")


def test_the_cache_sees_every_file_of_a_set(cli):
    path = files.rocprof_csv(Work())
    assert counts(only(cli, path)) == HEALTHY
    markers = Path("p_marker_api_trace.csv")
    markers.write_text(markers.read_text().replace("step 11", "step 12"))
    assert list(counts(only(cli, path))) == [10, 12]
    markers.unlink()
    assert counts(only(cli, path)) == {}


def test_windows_whose_ids_repeat_merge_into_one_trace():
    later = Work(t0=T0 + 10**6)
    later.ranges = [(name.replace("1", "2", 1), *rest) for name, *rest in later.ranges]
    later.kernels = [("other", *row[1:]) for row in later.kernels]
    files.nsys(Work(), "out/report.1.sqlite")
    files.nsys(later, "out/deeper/report.2.sqlite")
    files.database("out/helper.sqlite", NVTX_EVENTS=["start end"])
    trace = readers.read_folder(Path("out"))
    (rank,) = summarise(trace, "out", SummaryOptions())
    assert {step.step: step.kernels for step in rank.steps} == {10: 2, 11: 3, 20: 2, 21: 3}
    assert (rank.completeness, set(trace.kernels["process"])) == ("complete", {4242})
    assert [rank.names[index] for index in rank.steps[3].usage.name] == ["other"]
    Path("out/report.3.qdstrm").write_text("x")
    assert "report.3.qdstrm" in readers.read_folder(Path("out")).info.losses[0]


def test_a_helper_with_no_kernels_casts_no_doubt():
    helper = Work(pid=7)
    helper.kernels, helper.ranges, helper.calls = [], [], [("GetDevice", T0, T0 + 1, 1, 7)]
    files.rocprof_csv(Work(), "out/rank3_4242_")
    files.rocprof_csv(helper, "out/rank3_7_")
    (rank,) = summarise(readers.read_folder(Path("out")), "out", SummaryOptions())
    assert (rank.kernels, rank.completeness) == (5, "complete")


def test_a_folder_with_no_data():
    with pytest.raises(FlagprofError, match=r"no data.*killed"):
        readers.read_folder(Path("absent"))
    files.database("out/result.db", CONFIG=["KEY PID"], STR_TABLE=["STR_ID"])
    with pytest.raises(FlagprofError, match=r"no data.*result\.db.*killed"):
        readers.read_folder(Path("out"))


def test_runtime_copies_are_left_out_only_across_profilers(cli):
    work = Work()
    work.calls.append(("MemcpyAsync", T0 + 5000, T0 + 5010, 50, 1))
    work.kernels.append(("__amd_rocclr_copyBuffer", T0 + 5020, T0 + 5900, 50))
    new = files.rocpd(work)
    across = cli("diff", files.hipprof_db(Work()), new, "--json").json
    assert [across["metrics"][name]["delta"] for name in ("kernels", "kernel_ns")] == [0, 0]
    assert any("__amd_rocclr_" in warning for warning in across["warnings"])
    assert cli("diff", files.rocprof_csv(Work()), new, "--json").json["metrics"]["kernels"]["delta"] == 0.5


@pytest.mark.parametrize(
    ("name", "metadata", "completeness"),
    [("front", {}, "complete"), ("rank1", {}, "lossy"), ("front", {"distributedInfo": {"rank": 1}}, "lossy")],
)
def test_an_empty_torch_trace_is_a_loss_only_if_it_is_a_ranks(cli, name, metadata, completeness):
    steady().write("t/rank0.pt.trace.json")
    Path(f"t/{name}.pt.trace.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": []} | metadata))
    result = cli("steps", "t", "--json").json
    assert (result["completeness"], len(result["ignored"] + result["unreadable"])) == (completeness, 1)
