import csv
import gzip
import json
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support import DATA, LOOP, SHARED, assert_refused, needs_shared, run, torchrun, window, wrapped
from synthetic import Kineto, steady

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
HOSTILE = ["=1+1", "+a", "-a", "@a", "\ta", "\ra", "</script><img src=x onerror=alert(1)>", '"traceEvents": [', "é"]


def counts(document, steps=None):
    names = ("step", "kernels", "kernel_ns", "operators", "host_ns", "wall_ns", "completeness")
    return [
        (rank["rank"], [[step[name] for name in names] for step in rank["steps"] if not steps or step["step"] in steps])
        for rank in document["ranks"]
    ]


def exported(cli, path, *options, to="out.json"):
    result = cli("export", path, "-o", to, "--force", "--json", *options)
    assert result.returncode == 0, result.stderr
    return result.json


def events(phase="X", path="out.json"):
    return [e for e in json.loads(Path(path).read_text(), parse_float=Decimal)["traceEvents"] if e["ph"] == phase]


def job(clocks, collective=ALL_REDUCE):
    """Each rank starts its steps 10 us later than the one before, and the collectives end together."""
    for rank, clock in enumerate(clocks):
        trace = Kineto(rank)
        for step in range(3):
            begin = clock + 1000 * (step + 1)
            trace.step(step, begin + 10 * rank, 900)
            trace.kernel("gemm", begin + 100, dur=50.001)
            trace.kernel(collective, begin + 200, ts=begin + 300 + 10 * rank, dur=200 - 10 * rank)
        trace.write(f"job/rank-{rank}.json")
    return "job"


@pytest.mark.parametrize("name", ["out.json", "out.json.gz"])
def test_a_slice_of_several_ranks_reads_back_as_its_source(cli, name):
    source = counts(cli("steps", job([0, 10**6, 77]), "--json").json, [1, 2])
    exported(cli, "job", "--rank", "0,2", "--step", "1-2", to=name)
    assert counts(cli("steps", name, "--json").json) == [source[0], source[2]]
    assert name == "out.json" or json.loads(gzip.decompress(Path(name).read_bytes()))
    exported(cli, name, "--rank", "2", "--step", "2", to="again.json")
    assert counts(cli("steps", "again.json", "--json").json) == [(2, source[2][1][1:])]


def test_clocks_are_aligned_by_the_ends_of_collectives(cli):
    alignment = exported(cli, job([0, 5_000_000]))["alignment"]
    assert [(r["method"], r["shift_ns"]) for r in alignment["ranks"]] == [("reference", 0), ("collectives", -5 * 10**9)]
    assert len({e["ts"] + e["dur"] for e in events() if e["name"] == ALL_REDUCE}) == 3
    assert json.loads(Path("out.json").read_text())["flagprofExport"]["alignment"] == alignment
    assert alignment["summary"] in cli("export", "job", "-o", "other.json").stdout


def test_without_collectives_the_first_common_step_aligns(cli):
    second = exported(cli, job([0, 500], "ncclDevKernel_SendRecv"))["alignment"]["ranks"][1]
    assert (second["method"], second["shift_ns"]) == ("step_start", -510_000)
    assert "nothing was shifted" in exported(cli, "job", "--rank", "1")["alignment"]["summary"]


def test_tracks_are_named_and_flows_join_launches_to_kernels(cli):
    exported(cli, job([1_700_000_000_000, 0]))
    names = {(e["name"], e["args"].get("name")) for e in events("M")}
    assert {("process_name", "rank 1"), ("thread_name", "stream 7"), ("thread_name", "thread 1")} <= names
    assert {e["dur"] for e in events() if e["name"] == "gemm"} == {Decimal("50.001")}
    at = {(e["pid"], e["tid"], e["ts"]): e for e in events()}
    starts, finishes = ({e["id"]: at[e["pid"], e["tid"], e["ts"]] for e in events(phase)} for phase in "sf")
    assert len(starts) == len(finishes) == 12
    assert all(starts[flow]["args"]["correlation"] == finishes[flow]["args"]["correlation"] for flow in starts)


def test_events_that_overlap_without_nesting_get_tracks_of_their_own(cli):
    trace = steady(steps=1)
    trace.kernel("early", 1300, ts=1400, dur=50)
    trace.kernel("late", 1310, ts=1440, dur=50)
    exported(cli, trace.write())
    assert len({e["tid"] for e in events() if e["name"] in ("early", "late")}) == 2


def test_a_slice_keeps_the_wall_time_of_a_lagging_gpu(cli):
    trace = steady([("gemm", 10)], steps=3)
    trace.kernel("long", 1500, dur=900)
    source = cli("steps", trace.write(), "--json").json
    for path, copy in (("trace.json", "out.json"), ("out.json", "again.json")):
        exported(cli, path, "--step", "1", to=copy)
        assert counts(cli("steps", copy, "--json").json) == counts(source, [1])


def test_a_slice_is_no_more_complete_than_its_source(cli):
    trace = steady(WARNING=["Exceeded max GPU buffer count"])
    assert exported(cli, trace.write(), "--step", "1")["completeness"] == "lossy"
    assert cli("steps", "out.json", "--json").json["completeness"] == "lossy"
    assert cli("steps", "out.json", "--json", "--step-pattern", "Profiler").json["completeness"] == "lossy"


def test_an_unreadable_rank_is_not_forgotten(cli):
    Path(job([0, 0]), "rank-2.json.gz").write_bytes(b"\x1f\x8bnonsense")
    exported(cli, "job")
    assert cli("steps", "out.json", "--json").json["completeness"] == "lossy"


def test_an_export_that_lost_events_is_lossy(cli):
    exported(cli, steady().write())
    lines = Path("out.json").read_text().splitlines(keepends=True)
    Path("edited.json").write_text("".join(line for line in lines if '"name":"add"' not in line))
    Path("cut.json").write_text("".join(lines[:-5]))
    for name in ("edited.json", "cut.json"):
        assert cli("steps", name, "--json").json["completeness"] == "lossy"
    Path("newer.json").write_text("".join(lines).replace('"version": 1', '"version": 2'))
    assert_refused(cli("steps", "newer.json"), "newer flagprof")
    Path("broken.json").write_text("".join(lines).replace('"pids": [1]', '"pids": "x"'))
    assert_refused(cli("steps", "broken.json"), "corrupt")


def test_a_run_directory_of_one_host_is_not_shifted(cli):
    assert torchrun(LOOP, *window(2, 4)).returncode == 0
    assert "share one host" in exported(cli, "profile", "--step", "3")["alignment"]["summary"]
    assert counts(cli("steps", "out.json", "--json").json) == counts(cli("steps", "profile", "--json").json, [3])
    assert exported(cli, "profile", "--table", "events", to="events.csv")["rows"]


@pytest.mark.parametrize("profiler", ["torch", "hipprof", "rocprofv3"])
def test_repeated_windows_read_back_under_each_profiler(cli, vendors, profiler):
    assert wrapped(LOOP, *window(1, 3, "--profile-every=4", f"--profiler={profiler}")).returncode == 0
    source = cli("steps", "profile", "--json").json
    assert len(source["ranks"][0]["steps"]) > 2
    for steps, options in ((None, []), ([2, 5], ["--step", "2,5"])):
        exported(cli, "profile", *options)
        assert counts(cli("steps", "out.json", "--json").json) == counts(source, steps)


def test_the_tables_agree_with_steps(cli):
    source = cli("steps", job([0, 900]), "--json").json
    assert exported(cli, "job", to="t.parquet")["table"] == "steps"
    assert [(row["rank"], row["step"], row["kernel_ns"]) for row in pq.read_table("t.parquet").to_pylist()] == [
        (rank["rank"], step["step"], step["kernel_ns"]) for rank in source["ranks"] for step in rank["steps"]
    ]
    for table, column in (("kernels", "time_ns"), ("events", "duration_ns")):
        exported(cli, "job", "--table", table, "--step", "1", to="t.parquet")
        rows = [row for row in pq.read_table("t.parquet").to_pylist() if row["kind"] == "kernel"]
        assert sum(row[column] for row in rows) == sum(rank["steps"][1]["kernel_ns"] for rank in source["ranks"])
        assert {row["step"] for row in rows} == {1}
    assert len({row["start_ns"] + row["duration_ns"] for row in rows if row["name"] == ALL_REDUCE}) == 1


@pytest.mark.parametrize("table", ["kernels", "events"])
def test_names_are_no_formulas_in_csv_and_exact_elsewhere(cli, table):
    path = steady([(name, 10) for name in HOSTILE], steps=1).write()
    exported(cli, path, "--table", table, to="t.csv")
    with open("t.csv", newline="", encoding="utf-8") as file:
        names = {row["name"] for row in csv.DictReader(file) if row["kind"] == "kernel"}
    assert names == {"'" + name for name in HOSTILE[:6]} | set(HOSTILE[6:])
    exported(cli, path)
    assert {e["name"] for e in events() if e["cat"] == "kernel"} == set(HOSTILE)
    exported(cli, "out.json", "--table", table, to="t.parquet")
    assert {row["name"] for row in pq.read_table("t.parquet").to_pylist() if row["kind"] == "kernel"} == set(HOSTILE)


def test_bad_input_names_the_fix_and_leaves_no_file(cli):
    path = steady().write()
    assert_refused(cli("export", path, "-o", "out.xlsx"), ".parquet")
    assert_refused(cli("export", path, "-o", "out.json", "--table", "events"), "--table")
    assert_refused(cli("export", path, "-o", "out.json", "--step", "9"), "It has: 0-3")
    assert_refused(cli("export", "nowhere", "-o", "out.json"), "does not exist")
    assert_refused(cli("export", path, "-o", path), "--force")
    assert_refused(cli("export", path, "-o", path, "--force"), "is being read")
    assert_refused(cli("export", path, "-o", "out.csv", "--step-pattern", "absent"), "has no steps")
    assert [each.name for each in Path().iterdir()] == [path.name]
    cli("baseline", path, "-o", "base.json")
    assert_refused(cli("export", "base.json", "-o", "out.json"), "is a baseline")


REAL = [
    "straggler",
    "graph_64x8",
    "kineto/dlrm_8rank",
    "kineto/cpu_only_rank34.json.gz",
    "nsys/megatron_4steps.sqlite",
    "nsys/graph_mode.sqlite",
    "rocm/rocprofv3_csv_22col",
    "rocm/rocprofv3_json",
    "rocm/rocprofv3_pftrace",
    "rocm/rocprofv3_rocpd/146104_results.db",
    "hipprof/vector_add/results_hiptx/vector_add_hiptx.json",
    "hipprof/vector_add/results_db_merge/merged_trace.db",
    "damaged/eager_lost.json.gz",
    "damaged/zero_timestamps.json.gz",
]


@pytest.mark.parametrize(
    "path", [DATA / "eager_and_graph.json.gz", *(pytest.param(SHARED / n, marks=needs_shared, id=n) for n in REAL)]
)
def test_real_traces_read_back_as_their_source(cli, path):
    source = cli("steps", path, "--json").json
    exported(cli, path)
    back = cli("steps", "out.json", "--json").json
    assert counts(back) == counts(source)
    for name in ("kernels", "kernel_ns", "unassigned_kernels", "completeness"):
        assert [rank[name] for rank in back["ranks"]] == [rank[name] for rank in source["ranks"]]
    for step in source["ranks"][0]["steps"][-1:]:
        exported(cli, path, "--step", step["step"])
        assert counts(cli("steps", "out.json", "--json").json) == counts(source, [step["step"]])


def test_an_export_that_is_terminated_leaves_nothing_behind(tmp_path):
    program = """
import os, signal, sys
import flagprof.cli
from flagprof.analysis.excerpt import RankExtent
RankExtent.add = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
sys.exit(flagprof.cli.main(sys.argv[1:]))
"""
    Path("temporary").mkdir()
    words = ["export", steady().write(), "-o", "out.json"]
    result = run(sys.executable, "-c", program, *words, env={"TMPDIR": tmp_path / "temporary"})
    assert (result.returncode, result.stderr) == (143, "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["temporary", "trace.json"]
