"""The replay, `--what-if`, the critical path, and what `explain` does with traces that it cannot trust."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from one_gpu import MAIN, Trainer

import flagprof
from flagprof.analysis.explain import subject
from flagprof.analysis.explain.explain import Question, explain
from flagprof.api.reading import Reader
from flagprof.model.manifest import StepTimes
from simulation import QUIET, Job
from support import DATA, ask, assert_refused


def healthy(trainer):
    for _ in range(10):
        trainer.kernel("nvjet_gemm", 1000)
        trainer.kernel("my_softmax", 500)


def loading(trainer):
    trainer.pause(9000, "phase:data")
    healthy(trainer)


def trained(step, **options):
    trainer = Trainer(**options)
    trainer.train(step)
    return trainer


def gain_ns(path, *changes):
    return flagprof.explain(path, what_if=changes, no_cache=True)["what_if"][-1]["gain_ns"]


def random_step(seed):
    def step(trainer):
        rng = random.Random(seed)
        for _ in range(60):
            stream, other = rng.sample([MAIN, 8, 9], 2)
            choice = rng.random()
            if choice < 0.1:
                trainer.item(stream)
            elif choice < 0.13:
                trainer.pause(rng.randrange(3000))
            elif choice < 0.35:
                trainer.wait_stream(stream, other)
            trainer.kernel("gemm", rng.randrange(20, 1500, 2), stream)

    return step


@pytest.mark.parametrize("seed", range(15))
def test_random_programs_are_replayed_as_they_would_run_with_other_kernel_speeds(seed):
    trainer = Trainer()
    period_us = trainer.train(random_step(seed))
    path = trainer.write()
    for speed in (2, 0.5):
        changed_us = Trainer(speed=speed).train(random_step(seed))
        assert gain_ns(path, f"kernels={speed}") / 1000 == pytest.approx(period_us - changed_us, abs=0.02 * period_us)
    answer = ask("explain", path)
    assert sum(part["time_ns"] for part in answer["critical_path"]) == answer["wall_ns"]
    assert answer["dependencies"]["recorded"] > 0
    for step in ask("steps", path)["ranks"][0]["steps"]:
        assert sum(step["idle"].values()) == next(
            part["time_ns"] for part in step["breakdown"] if part["part"] == "idle"
        )


def test_waits_between_streams_are_inferred_where_none_is_recorded(cli):
    def step(trainer):
        for _ in range(10):
            trainer.kernel("gemm", 1000)
            trainer.wait_stream(8, MAIN)
            trainer.kernel("softmax", 500, 8)
            trainer.wait_stream(MAIN, 8)

    path = trained(step, records_syncs=False).write()
    assert gain_ns(path, "softmax=free") == pytest.approx(5e6, rel=0.02)
    assert "Inferred, since no record says what they wait for: waits between streams" in cli("explain", path).stdout


def test_a_launch_that_waits_for_room_in_the_queue_is_no_work_of_the_hosts():
    def step(trainer):
        for _ in range(2000):
            trainer.kernel("gemm", 200)

    assert gain_ns(trained(step).write(), "kernels=4") == pytest.approx(300e6, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "expected_ms"),
    [
        (["gemm=2"], 5),
        ([" GEMM = 2x"], 5),
        (["gemm=0.5"], -10),
        (["kernel:^my_=free"], 5),
        (["kernels=2"], 7.5),
        (["input=3"], 6),
        (["host=free"], 9),
        (["communication=free"], 0),
        (["gemm=2", "host=free"], 14),
    ],
)
def test_what_if(changes, expected_ms):
    assert gain_ns(trained(loading).write(), *changes) / 1e6 == pytest.approx(expected_ms, abs=0.1)


def test_what_if_in_a_job():
    job = Job(data=3, noise=QUIET)
    healthy_ns = ask("explain", job.write("healthy"))["wall_ns"]
    faults = {"rank:3=replicas": {"slower": {3: 2}}, "stages=even": {"layers": {0: 1, 1: 3}}}
    for change, fault in faults.items():
        answer = ask("explain", replace(job, **fault).write(next(iter(fault))), "--what-if", change)
        assert answer["what_if"][0]["gain_ns"] == pytest.approx(answer["wall_ns"] - healthy_ns, rel=0.05)
        assert abs(gain_ns("healthy", change)) < 0.01 * healthy_ns


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ("gemm", "WHAT=HOW"),
        ("gemm=fast", "no factor"),
        ("gemm=0", "no factor"),
        ("gemm=nan", "no factor"),
        ("attention=2", "They have: "),
        ("kernel:flash=2", "no kernel matches"),
        ("kernel:(=2", "no regular expression"),
        ("rank:0=replicas", "no other replica"),
        ("rank:5=replicas", "rank 5 is not here"),
        ("rank:0=2", "rank:3=replicas"),
        ("stages=even", "two stages"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(cli, change, phrase):
    assert_refused(cli("explain", trained(healthy).write(), "--what-if", change), phrase)


def test_the_text(cli):
    lines = cli("explain", trained(loading).write(), "--what-if", "gemm=2", "--flops=6e12", "--peak-tflops=1000").stdout
    first, second, *_ = lines.splitlines()
    assert first == "24.1 ms a step, MFU 25%. The replay is within 0.1% of that."
    assert second == "1. -9.0 ms  The GPU waits for the data loader, which takes 9.0 ms a step, in every step."
    assert "What if gemm=2: -5.0 ms, to 19.1 ms." in lines
    assert "Critical path, ms: gemm 10.0, input 9.0, softmax 5.0" in lines


def test_idle_time_by_cause_in_the_breakdown(cli):
    path = trained(loading).write()
    job = ask("steps", path)["breakdown"]["job"]
    idle_ns = next(part["time_ns"] for part in job["parts"] if part["part"] == "idle")
    assert sum(cause["time_ns"] for cause in job["idle"]) == pytest.approx(idle_ns)
    assert (job["idle"][0]["part"], job["idle"][0]["time_ns"]) == ("input", pytest.approx(9e6, rel=0.01))
    assert "input: the host loads data" in cli("steps", path, "--breakdown").stdout


def assert_only_measured(answer, phrase):
    assert phrase in answer["why_no_gains"]
    assert answer["findings"] == answer["minor_findings"] == []
    assert answer["critical_path"] == [{"part": "unknown", "time_ns": answer["wall_ns"]}]
    assert sum(part["time_ns"] for part in answer["parts"]) == pytest.approx(answer["wall_ns"], abs=10)
    assert all(each["gain_ns"] is None for each in answer["what_if"])


def test_a_lossy_trace_gets_no_gains_until_its_whole_steps_are_chosen(cli):
    trainer = trained(loading)
    lost = [event for event in trainer.trace.events if event["cat"] == "kernel"][25:28]
    path = trainer.write(keep=lambda event: event not in lost)
    assert_only_measured(ask("explain", path, "--what-if=gemm=2"), "--step 0,2-3")
    assert "No gains are given. The trace is lossy" in cli("explain", path).stdout
    assert ask("explain", path, "--step=0,2-3")["findings"][0]["gain_ns"] == pytest.approx(9e6, rel=0.01)


def test_a_baseline_gets_no_gains(cli):
    assert cli("baseline", trained(loading).write(), "-o", "base.json").returncode == 0
    assert_only_measured(ask("explain", "base.json"), "needs the events")


def held_up(microseconds):
    """Another process has the GPU for a while in each step."""

    def step(trainer):
        healthy(trainer)
        trainer.kernel("someone else's", microseconds)
        healthy(trainer)

    trainer = trained(step)
    theirs = {event["args"]["correlation"] for event in trainer.trace.events if event["name"] == "someone else's"}
    return trainer.write(keep=lambda event: event["args"].get("correlation") not in theirs)


def test_delays_with_no_cause_are_named_and_too_many_stop_the_gains(cli):
    assert "25% of it is delays with no recorded cause" in cli("explain", held_up(10_000)).stdout
    assert_only_measured(ask("explain", held_up(90_000), "--no-cache"), "cannot account for 75%")


def test_a_replay_that_misses_the_step_gives_no_gains():
    """The summary and the events disagree, as they do when a trace is replaced after its digest was written."""
    run = Reader.of(step_pattern=None, no_cache=True).load(Path(trained(loading).write()))
    assert explain(run, Question()).findings
    for step in run.ranks[0].steps:
        step.wall_ns *= 2
    answer = explain(run, Question())
    assert "The replay misses the measured step by 50%" in answer.why_no_gains
    assert answer.findings == answer.minor_findings == []


def test_with_no_host_events_the_rest_is_not_checked():
    path = trained(loading).write(keep=lambda event: event["cat"] == "kernel")
    answer = ask("explain", path, "--what-if=gemm=2")
    assert (answer["steps"], answer["findings"], answer["idle"]) == ([], [], None)
    assert {"input", "sync", "host", "launch_bound"} <= {each["kind"] for each in answer["not_checked"]}
    assert answer["what_if"][0]["gain_ns"] == pytest.approx(20e6, rel=0.01)
    assert "unknown" in {part["part"] for part in answer["critical_path"]}


def test_copies_without_a_direction_are_not_checked():
    trainer = trained(lambda trainer: (trainer.copy_in(5000), healthy(trainer)))
    for event in trainer.trace.events:
        if event["cat"] == "gpu_memcpy":
            event["name"] = "Memcpy"
    reasons = {each["kind"]: each["reason"] for each in ask("explain", trainer.write())["not_checked"]}
    assert "directions" in reasons["copy"]


@pytest.mark.parametrize(("untraced_launch_us", "share_ms"), [(20, 10), (40, None)])
def test_the_profilers_share_of_a_gain(untraced_launch_us, share_ms):
    """The profiler slows the launches, and leaves the loader as it is."""

    def step(launch_us):
        def run(trainer):
            trainer.pause(9000, "phase:data")
            for _ in range(500):
                trainer.kernel("nvjet_gemm", 5, host_us=launch_us)

        return run

    traced = Trainer()
    during_us = traced.train(step(40))
    before_us = Trainer().train(step(untraced_launch_us))
    reader = Reader.of(step_pattern=None, no_cache=True)
    run = reader.load(Path(traced.write()))
    manifest = reader.run(DATA / "format1" / "cupti", None).ranks[0].manifest
    times = StepTimes(before_ns=round(before_us * 1000), during_ns=round(during_us * 1000))
    run.ranks[0] = replace(run.ranks[0], manifest=replace(manifest, step_times=times))

    shares = {each.kind: each.profiler_ns for each in explain(run, Question()).findings}
    if share_ms is None:
        assert shares == {"launch_bound": None, "input": None}
    else:
        assert shares == pytest.approx({"launch_bound": share_ms * 1e6, "input": 0}, abs=0.5e6)


def test_too_many_kernels_leave_the_last_steps():
    run = Reader.of(step_pattern=None, no_cache=True).load(Path(trained(healthy).write()))
    chosen = subject.Subject.of(run, most_kernels=45)
    assert list(chosen.steps) == [2, 3]
    assert "only step(s) 2-3" in chosen.warnings[0]


def test_a_run_of_the_first_format_is_explained():
    answer = ask("explain", DATA / "format1" / "cupti", "--rank=0")
    assert answer["replayed_ns"] == pytest.approx(answer["wall_ns"], rel=0.03)


def critical_slices(path):
    events = json.loads(Path(path).read_text())["traceEvents"]
    return sorted((event for event in events if event.get("cat") == "critical_path"), key=lambda event: event["ts"])


def test_an_export_marks_the_path_on_the_rank_that_holds_the_job_up():
    job = Job(tensor=1, pipeline=1, data=4, noise=QUIET, slower={2: 2})
    answer = ask("export", job.write(), "-o", "marked.json")
    assert answer["critical_path"] == {"steps": [0, 1, 2, 3], "why_not": None}
    slices = critical_slices("marked.json")
    assert {event["pid"] for event in slices if event["name"] == "gemm"} == {3}
    span_us = slices[-1]["ts"] + slices[-1]["dur"] - slices[0]["ts"]
    assert sum(event["dur"] for event in slices) == pytest.approx(span_us, rel=0.01)

    assert ask("export", "job", "-o", "plain.json", "--no-critical-path")["critical_path"] is None
    assert critical_slices("plain.json") == []
    marked, plain = (ask("steps", name) for name in ("marked.json", "plain.json"))
    assert [rank["steps"] for rank in marked["ranks"]] == [rank["steps"] for rank in plain["ranks"]]
    assert marked["completeness"] == "complete"
