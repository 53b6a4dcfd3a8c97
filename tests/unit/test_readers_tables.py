"""The text tables of `nsys stats` and of rocprof-sys."""

import shutil
from pathlib import Path

import pytest

from support import SHARED, assert_refused, needs_shared, run
from vendor_files import HEALTHY, WRITERS, Work, counts, only

KERNELS = {"void gemm<1, 2>(a|b)": (3, 1_900_000), "add": (1200, 100_000)}
CSV = """\
Time (%),Total Time (ns),Instances,Avg (ns),Name
95.0,1900000,3,633333.3,"void gemm<1, 2>(a|b)"
5.0,100000,1200,83.3,add
"""
CALLS = "Time (%),Total Time (ns),Num Calls,Avg (ns),Name\n100.0,7,7,1.0,cudaLaunchKernel\n"
COLUMNS = """\
Processing [r.sqlite] with [cuda_api_sum.py]...

 ** CUDA API Summary (cuda_api_sum):

 Time (%)  Total Time (ns)  Num Calls        Name
 --------  ---------------  ---------  ----------------
    100.0                7          7  cudaLaunchKernel

 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances          Name
 --------  ---------------  ---------  --------------------
     95.0        1,900,000          3  void gemm<1, 2>(a|b)
      5.0          100,000      1,200  add

"""
GERMAN = COLUMNS.replace(",900,", ".900.").replace("0,0", "0.0").replace("1,2", "1.2").replace("5.0", "5,0")
BOXES = """\
+---------+-----------------+-----------+----------------------+
| Time(%) | Total Time (ms) | Instances |         Name         |
+---------+-----------------+-----------+----------------------+
|    95.0 |             1.9 |         3 | void gemm<1, 2>(a|b) |
|     5.0 |             0.1 |      1200 | add                  |
+---------+-----------------+-----------+----------------------+
"""
WITH_COPIES = """\
Time (%),Total Time (us),Instances,Category,Operation
50.0,2000.0,9,MEMORY_OPER,[CUDA memcpy Host-to-Device]
47.5,1900.0,3,CUDA_KERNEL,"void gemm<1, 2>(a|b)"
2.5,100.0,1200,CUDA_KERNEL,add
"""


def written(text, name="table.txt"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def rows(cli, path, *figures):
    found = cli("kernels", path, "--json").json["rows"]
    return {row["name"]: tuple(row[figure] for figure in ("calls", "time_ns", *figures)) for row in found}


@pytest.mark.parametrize("text", [CSV, f"Processing [r]...\n{CALLS}\n{CSV}", COLUMNS, GERMAN, BOXES, WITH_COPIES])
def test_each_form_of_nsys_stats(cli, text):
    assert rows(cli, written(text)) == KERNELS
    rank = only(cli, "table.txt")
    assert (rank["format"], rank["completeness"], rank["steps"]) == ("nsys", "unknown", [])


@pytest.mark.parametrize("end", ["5.0,100000,1200,83.3,add\n", "00,83.3,add\n"])
def test_a_table_that_lacks_rows_is_lossy(cli, end):
    assert only(cli, written(CSV.removesuffix(end)))["completeness"] == "lossy"


def test_tables_that_are_refused(cli):
    assert_refused(cli("steps", written(CALLS)), "no table of kernels", "cuda_gpu_kern_sum")
    assert_refused(cli("steps", written(CSV + CSV)), "2 tables of kernels")
    assert_refused(cli("steps", written(CSV.replace("1900000", "1.9E+06"))), "line 2", "lost digits")
    assert_refused(cli("steps", written(CSV.replace("Time (ns)", "Time (days)"))), "days")


def test_the_tables_of_one_report_count_once(cli):
    for name, text in {"gpu_kern": CSV, "gpu": WITH_COPIES, "api": CALLS}.items():
        for rank in (0, 1):
            written(text, f"job/mpi_rank{rank}_cuda_{name}_sum.csv")
    result = cli("steps", "job", "--json").json
    assert ([(rank["rank"], rank["kernels"]) for rank in result["ranks"]], result["ignored"]) == (
        [(0, 1203), (1, 1203)],
        [],
    )
    shutil.rmtree("job")
    report = Path(WRITERS["nsys"](Work()))
    written(CSV, f"{report.stem}_cuda_gpu_kern_sum.csv")
    written(COLUMNS, "stats.txt")
    assert counts(only(cli, ".")) == HEALTHY


@needs_shared
@pytest.mark.parametrize("options", ["cuda_gpu_kern_sum", "cuda_gpu_sum -f csv", "cuda_gpu_trace -f table"])
def test_what_the_real_nsys_prints(cli, nsys, options):
    shutil.copyfile(SHARED / "nsys/megatron_4steps.sqlite", "r.sqlite")
    rank = only(cli, written(run("nsys", "stats", "--report", *options.split(), "r.sqlite").stdout))
    assert (rank["kernels"], rank["kernel_ns"], rank["completeness"]) == (2584, 220_746_057, "unknown")


def tree(metric="wall_clock", unit="sec", solve=6.0):
    nodes = [
        ("|0>>> main", 1, 0, solve + 4),
        ("|0>>> |_solve", 2, 1, solve),
        ("|1>>>   |_solve", 2, 2, 5.0),
        ("|0>>>   |_solve", 4, 2, 2.0),
        ("|0>>> |_operator|(a, b)", 3, 1, 1.5),
    ]
    lines = [
        f"| {label:30} | {calls} | {depth} | {metric} | {unit} | {time:.6f} | 0.0 |"
        for label, calls, depth, time in nodes
    ]
    rule = f"|{'-' * 70}|"
    header = "|   LABEL   | COUNT | DEPTH | METRIC | UNITS | SUM | % SELF |"
    return "\n".join([rule, "|  A TIMER  |", rule, header, "|---|---|", *lines, rule, ""])


def test_a_call_tree_as_a_flat_profile(cli):
    assert rows(cli, written(tree(unit="msec")), "inclusive_ns") == {
        "main": (1, 2_500_000, 10_000_000),
        "solve": (6, 6_000_000, 6_000_000),
        "solve [thread 1]": (2, 5_000_000, 5_000_000),
        "operator|(a, b)": (3, 1_500_000, 1_500_000),
    }
    assert "with callees" in cli("kernels", "table.txt").stdout
    rank = only(cli, "table.txt")
    assert (rank["kernels"], rank["completeness"]) == (0, "unknown")


def test_call_trees_are_compared(cli):
    base = [written(tree(solve=time), f"base{time}.txt") for time in (6.0, 6.01, 6.02)]
    new = [written(tree(solve=time), f"new{time}.txt") for time in (8.0, 8.01, 8.02)]
    result = cli("diff", base[0], new[0], "--json").json
    assert (result["verdict"], result["metrics"]["wall_ns"]["delta"]) == ("inconclusive", 2 * 10**9)
    assert [change["name"] for change in result["changes"]] == ["solve"]
    for name, paths in (("base.json", base), ("new.json", new)):
        assert cli("baseline", *paths, "-o", name).returncode == 0
    assert cli("diff", "base.json", "new.json", "--json").json["verdict"] == "regression"
    assert "may not be comparable" in cli("diff", base[0], written(tree("sampling_cpu_clock"))).stderr


def test_the_tables_of_one_run_count_once(cli):
    for metric in ("sampling_cpu_clock", "sampling_wall_clock", "wall_clock"):
        written(tree(metric), f"{metric}-0.txt")
        assert only(cli, ".")["format"] == f"rocprof-sys {metric}"
    assert_refused(cli("steps", written(tree("sampling_percent", "%"), "sampling_percent-0.txt")), "is no time")
    assert only(cli, ".")["format"] == "rocprof-sys wall_clock"
    Path(WRITERS["rocprofv3 rocpd"](Work())).rename("rocpd-4242.db")
    assert counts(only(cli, ".")) == HEALTHY


@pytest.mark.parametrize("missing", [73, 80, 130])
def test_a_call_tree_that_is_cut_off_is_lossy(cli, missing):
    assert only(cli, written(tree()[:-missing]))["completeness"] == "lossy"


@pytest.mark.parametrize("text", [CSV, tree()], ids=["nsys", "rocprof-sys"])
def test_questions_that_need_timestamps_are_refused(cli, text):
    path = written(text)
    for command in ("ranks", "collectives", "explain"):
        assert_refused(cli(command, path))
    assert cli("report", path, "-o", "page.html").returncode == 0
    assert_refused(cli("export", path, "-o", "out.json"), "--table kernels")
    exported = cli("export", path, "-o", "out.csv", "--table", "kernels", "--json").json
    assert exported["rows"] == len(rows(cli, path))


@needs_shared
def test_the_public_tables(cli):
    found = rows(cli, SHARED / "rocm/omnitrace/wall_clock-0.txt", "inclusive_ns")
    assert (found["main"][::2], found["conj_grad"][::2]) == ((1, 13_360_265_000), (76, 10_641_165_000))
    assert rows(cli, SHARED / "reported/nsys_stats") == {"gemm": (3, 900_000), "add": (3, 300_000)}


def test_ranks_says_that_a_table_holds_only_totals(cli):
    for rank in range(2):
        written(CSV, f"job/rank-{rank}.csv")
    for path in ("job", "job/rank-0.csv"):
        assert_refused(cli("ranks", path), "holds totals with no steps", "Give the traces themselves")
