"""Which step a kernel belongs to, and how long a step took."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flagprof.model.events import Info, Trace, events
from flagprof.model.intervals import self_times
from flagprof.model.timeline import Mark, Timeline
from synthetic import Kineto, steady


def read(cli, trace, *options):
    return cli("steps", trace.write(), "--json", *options).json["ranks"][0]


def test_a_kernel_belongs_to_the_step_that_launched_it(cli):
    trace = Kineto()
    trace.event("kernel", "launched before the trace", 90, 40, correlation=1)
    trace.step(0, 100, 100)
    trace.step(1, 210, 100)
    trace.kernel("late", launched=199, ts=250, dur=100)
    trace.kernel("between steps", launched=200, ts=350)
    trace.kernel("from the backward thread", launched=210, ts=360, dur=10, tid=2)
    trace.event("gpu_user_annotation", "ProfilerStep#0", 250, 100)
    rank = read(cli, trace)
    assert (rank["kernels"], rank["unassigned_kernels"], rank["completeness"]) == (4, 2, "complete")
    assert [(s["kernels"], s["kernel_ns"], s["host_ns"]) for s in rank["steps"]] == [
        (1, 100_000, 100_000),
        (1, 10_000, 100_000),
    ]
    assert [step["wall_ns"] for step in rank["steps"]] == [220_000, 20_000]


def test_epoch_scale_times_keep_their_nanoseconds(cli, tmp_path):
    trace = Kineto()
    trace.step(0, "1700000000000000.002", 10)
    trace.kernel("just before", "1700000000000000.001", ts=1700000000000005)
    trace.kernel("just inside", "1700000000000000.002", ts=1700000000000006, dur=0.001)
    (tmp_path / "t.json").write_text(trace.text().replace('"17', "17").replace('01"', "01").replace('02"', "02"))
    (step,) = cli("steps", "t.json", "--json").json["ranks"][0]["steps"]
    assert (step["kernels"], step["kernel_ns"]) == (1, 1)


def test_steps_are_found_by_their_usual_names_or_by_a_pattern(cli):
    trace = Kineto()
    for index, name in enumerate(["iteration 7", "iteration 8", "batch_3", "Optimizer.step#SGD.step"]):
        trace.event("user_annotation", name, 100 * index + 1, 50)
    assert [step["step"] for step in read(cli, trace)["steps"]] == [7, 8]
    assert [step["step"] for step in read(cli, trace, "--step-pattern", r"batch_(\d+)")["steps"]] == [3]
    assert [step["step"] for step in read(cli, trace, "--step-pattern", "^iteration")["steps"]] == [0, 1]
    assert cli("steps", trace.write(), "--step-pattern", "(").returncode == 2


def test_the_flat_profile_keeps_unassigned_kernels_out_of_the_steps(cli):
    trace = steady()
    trace.kernel("gemm", launched=9000, dur=100)
    profile = cli("kernels", trace.write(), "--json").json
    assert [(row["name"], row["calls"], row["calls_per_step"], row["time_ns"]) for row in profile["rows"]] == [
        ("gemm", 5, 1, 500_000),
        ("add", 4, 1, 80_000),
    ]


def test_many_ranks_are_summed_up_and_many_jobs_are_listed(cli):
    for rank in range(3):
        steady(rank=rank).write(f"job/{rank}.json")
    assert "Least / median / most" in cli("steps", "job", "--top", 1).stdout
    steady().write("job/another.json")
    assert all(name in cli("steps", "job", "--top", 1).stdout for name in ("job/2.json", "job/another.json"))
    assert "twice" in cli("report", "job", "-o", "report.html").stderr


def test_names_stay_text_in_the_terminal(cli):
    output = cli("kernels", steady([("[/red]", 1), ("\x1b[2J", 1)]).write()).stdout
    assert "[/red]" in output
    assert "\x1b" not in output


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 30)), max_size=8), st.lists(st.integers(0, 90)))
def test_overlapping_steps_give_a_time_to_the_latest_that_holds_it(spans, times):
    marks = [Mark(index, start, start + length) for index, (start, length) in enumerate(sorted(spans))]
    found = Timeline(Trace(Info("test"), []), marks).step_at(np.array(times, int), np.zeros(len(times), int))
    assert found.tolist() == [max((m.step for m in marks if m.start_ns <= t < m.end_ns), default=-1) for t in times]


@given(st.recursive(st.just([]), lambda children: st.lists(children, max_size=4)))
def test_self_time_is_what_the_children_leave(tree):
    rows = []

    def lay_out(children, start):
        end = start + 1
        for child in children:
            end = lay_out(child, end)
        rows.append((start, end + 1 - start))
        return end + 1

    lay_out(tree, 0)
    table = events(len(rows), start_ns=[row[0] for row in rows], duration_ns=[row[1] for row in rows])
    assert self_times(table).tolist() == [2] * len(rows)
