import re
from pathlib import Path

import pytest

from flagprof.analysis.diff.compare import Thresholds, diff
from flagprof.analysis.roofline.model import Point, Roofline, Roofs
from flagprof.model.choices import MemoryLevel
from flagprof.model.groups import Place
from flagprof.model.step import Step, Usage
from flagprof.model.summary import Rank, Run, Source
from flagprof.model.verdicts import Caveat, Level
from flagprof.output.report import bars, heat
from flagprof.output.report.page import render
from flagprof.output.report.side import Given, Side
from simulation import Job
from support import assert_refused
from synthetic import Kineto, manifest, steady

MS = 1_000_000
LARGEST_TIMELINE_BYTES = 5_000_000
"""test_lanes.py holds the timeline to this."""


def page(cli, *words):
    result = cli("report", *words, "-o", "report.html", "--force")
    assert result.returncode == 0, result.stderr
    return Path("report.html").read_text(encoding="utf-8")


def headline(text):
    return re.search("<h1>(.*)</h1>", text)[1]


def stepless(duration):
    trace = Kineto()
    trace.kernel("gemm", 10, dur=duration)
    return trace


def large_job(names, watched, captured=4, late=777):
    """1,024 ranks. All but the late one share their steps, which keeps this small in memory."""
    usage = Usage(list(range(len(names))), [1] * len(names), [1000] * len(names))

    def steps(wait_ns):
        made = [Step(n, 100 * MS + n, before_ns=MS + n) for n in range(watched + captured)]
        for step in made[watched:]:
            step.wall_ns = step.host_ns
            step.kernels = len(names)
            step.kernel_ns = 50 * MS
            step.parts = {"gemm": 50 * MS, "idle": step.host_ns - 50 * MS}
            step.collective_ns = wait_ns
            step.input_ns = 0
        made[-1].usage = usage
        return made

    usual = steps(40 * MS)
    ranks = [Rank(Source(f"rank-{n}"), rank=n, kernels=1, names=names, steps=usual) for n in range(1024)]
    ranks[late].steps = steps(5 * MS)
    for rank in ranks:
        rank.warnings = [f"trouble {rank.rank} " * 200]
        rank.manifest = manifest(coordinates={"pipeline": 0})
    return Run("job", ranks)


def test_a_diff_has_its_sections_in_order(cli):
    text = page(cli, steady().write("a.json"), steady([("gemm", 300), ("add", 20)], wall=1200).write("b.json"))
    order = ["answer", "diff", "timeline", "breakdown", "steps", "ranks", "kernels", "roofline", "trust"]
    assert re.findall(r'<section id="(\w+)"', text) == order
    assert '<section id="answer" class="regression">' in text
    assert headline(text).startswith("+0.200 ms a step")


def test_the_waterfall_runs_from_zero_to_the_total():
    def run(**parts):
        steps = [Step(n, 0, sum(parts.values()), 1, 1, parts=parts) for n in range(2)]
        return [Run("run", [Rank(Source("rank"), kernels=2, steps=steps)])]

    result = diff(run(gemm=100, idle=100), run(gemm=180, idle=80), Thresholds())
    falls = [(fall.name, fall.delta_ns, fall.left, fall.width) for fall in bars.waterfall(result, ()).falls]
    assert falls == [("gemm", 80, 0, 100), ("idle", -20, 75, 25), ("total", 60, 0, 75)]


def test_lost_kernels_do_not_read_as_a_speed_up():
    def run(ns, *caveats):
        steps = [Step(n, ns, ns, 1, ns, caveats=list(caveats), parts={"gemm": ns}) for n in range(3)]
        return Run("run", [Rank(Source("rank"), rank=0, kernels=3, steps=steps)])

    runs = [run(9 * MS), run(MS, Caveat(Level.LOSSY, "launches have no kernel"))]
    text = render([Given(each) for each in runs], diff(runs[:1], runs[1:], Thresholds()))
    assert headline(text) == "Cannot tell: the new side is lossy"
    assert "Rank 0, step 0-2: launches have no kernel." in text
    assert 'class="down"' not in text


def test_a_slow_stage_leads_and_not_the_waiting_for_it(cli):
    assert headline(page(cli, Job(layers={1: 4}).write("uneven"))).startswith("Stage 1 has more work")
    assert headline(page(cli, Job().write("even"))).startswith("A step takes")


def test_a_cpu_run_lists_operators(cli):
    trace = Kineto()
    for step in range(2):
        trace.step(step, 1000 * step + 10, 900)
        trace.event("cpu_op", "aten::mm", 1000 * step + 20, 450)
    text = page(cli, trace.write())
    assert "<h2>Operators</h2>" in text
    assert "gemm 50%" in headline(text)


def test_traces_without_steps(cli):
    assert "--step-pattern" in page(cli, stepless(100).write("a.json"))
    assert "the change in time in all, by category" in page(cli, "a.json", stepless(300).write("b.json"))


def test_the_roofline_is_drawn_or_explained(cli):
    assert "pytorch_profiler_collect_shapes" in page(cli, steady().write())
    trace = Kineto(deviceProperties=[{"id": 0, "name": "NVIDIA H100 80GB HBM3"}])
    trace.step(0, 0, 1000)
    inputs = {"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2}
    trace.event("cpu_op", "aten::mm", 10, 50, **inputs)
    trace.kernel("gemm", 20, dur=300)
    assert 'aria-label="mm 4096x4096 4096x4096 bf16, 1 call(s): 0.300 ms' in page(cli, trace.write("shapes.json"))


def test_a_baseline_of_repeats(cli):
    cli("baseline", steady().write("a.json"), steady().write("b.json"), "-o", "baseline.json")
    assert headline(page(cli, "baseline.json")).startswith("A step takes 1.00 ms")
    assert "8 steps of 2 runs" in page(cli, "baseline.json", "a.json")


def test_a_job_that_was_only_watched():
    steps = [Step(n, 900 * MS if n == 1234 else 100 * MS) for n in range(3000)]
    text = render([Given(Run("job", [Rank(Source("rank"), rank=0, steps=steps)]))], None)
    assert headline(text) == "A step takes 100.00 ms on the host; no step has counts"
    assert "rank 0, step 1234: 900.00 ms" in text
    assert '<section id="answer" class="unknown">' in text


def test_one_late_rank_in_1024_stays_in_sight():
    first, *_ = heat.maps(Side(Given(large_job(["gemm"], watched=0))))
    hot = {cell.tip.split(",")[0] for row in first.rows for cell in row.cells if cell.shade}
    assert (first.title, len(first.rows), hot) == ("In collectives", 64, {"rank 777"})


def test_a_pipeline_stage_that_waits_less_is_not_late():
    def rank(number, stage):
        steps = [Step(n, 100 * MS, 100 * MS, 1, MS, collective_ns=(5 + 40 * stage) * MS) for n in range(3)]
        return Rank(Source("rank"), rank=number, kernels=3, steps=steps, place=Place({"pipeline": stage}))

    maps = heat.maps(Side(Given(Run("job", [rank(n, n // 2) for n in range(4)]))))
    (waits,) = (each for each in maps if each.title == "In collectives")
    assert {cell.shade for row in waits.rows for cell in row.cells} == {0}


def test_a_diff_of_1024_ranks_stays_under_10_mb():
    names = [f"kernel{n}" + "<&>" * 300 for n in range(400)]
    runs = [large_job([side + name for name in names], watched=60, captured=60) for side in "ab"]
    base, new = ([Run("job", run.ranks[:2])] for run in runs)  # The diff's tables do not grow with the ranks.
    points = [Point(name, 10**9, {}, {MemoryLevel.HBM: 10**15}, 10**18, kernels=[name]) for name in names * 5]
    largest = Roofline("job", modelled=True, device=None, roofs=Roofs(), points=points)
    result = diff(base, new, Thresholds())
    result.ranks = list(range(1024))
    text = render([Given(each, roofline=largest) for each in runs], result)
    assert len(text.encode()) < 10_000_000 - LARGEST_TIMELINE_BYTES
    assert "Rank 777 is late" in text
    assert "There are 1,012 more" in text


def test_nothing_is_overwritten(cli):
    result = cli("report", steady().write(), "-o", "out/r.html", "--json")
    assert result.json == {"schema": 1, "path": "out/r.html", "bytes": Path("out/r.html").stat().st_size}
    assert_refused(cli("report", "trace.json", "-o", "out/r.html"), "exists", "--force")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["absent"], "absent"),
        (["trace.json", "absent"], "absent"),
        (["trace.json", "--rank", "9"], "has no rank 9"),
        (["trace.json", "--wall-threshold", "2"], "Give NEW too"),
        (["trace.json", "--base", "other.json"], "Give NEW too"),
        (["trace.json", "trace.json", "--new", "trace.json"], "given twice"),
        (["trace.json", "trace.json", "--base", "absent"], "absent"),
        (["trace.json", *["--run", "a"] * 3], "more than twice"),
    ],
)
def test_bad_input_leaves_no_file(cli, words, phrase):
    steady().write()
    assert_refused(cli("report", *words), phrase)
    assert [path.name for path in Path().iterdir()] == ["trace.json"]
