"""Watching a job, triggering a capture and catching a slow step, under real torchrun."""

import json
from pathlib import Path

import pytest

from support import (
    FLAGPROF,
    IMPORT_TORCH,
    LOOP,
    ask,
    assert_refused,
    at,
    counted_steps,
    finish,
    flagprof,
    only_rank,
    start,
    start_torchrun,
    torchrun,
    wait_for,
    window,
    wrapped,
)

# It trains until the file `stop` appears. Rank 1 is held up between steps.
ENDLESS = """
import os, time, flagprof
torch.distributed.init_process_group("gloo")
with flagprof.StepProfiler.from_config({}) as profiler:
    for step in range(10**6):
        with profiler.step(step):
            stop = torch.tensor([float(os.path.exists("stop"))])
            torch.distributed.all_reduce(stop)
        if stop:
            break
        time.sleep(0.03 * torch.distributed.get_rank() + 0.01)
torch.distributed.destroy_process_group()
"""


def records_of_each_rank():
    return [path.read_text() for path in Path("profile").glob("*/*/steps.jsonl")]


def both_ranks_are_under_way():
    under_way = [records for records in records_of_each_rank() if records.count("\n") > 20]
    return len(under_way) == 2


def triggered_steps(answer):
    return list(range(answer["start"], answer["end"]))


@pytest.fixture
def job():
    Path("train.py").write_text(IMPORT_TORCH + ENDLESS)
    process = start_torchrun("train.py", "--profile-watch")
    wait_for(both_ranks_are_under_way)
    yield process
    Path("stop").touch()
    assert finish(process).returncode == 0


def test_a_watched_job_is_followed_and_triggered(job):
    follower = start(*FLAGPROF, "steps", "profile", "--follow", "--json", "--rank", 1)
    assert [(each["rank"], each["cause"]) for each in ask("ranks", "profile")["stragglers"]] == [(1, "host")]
    both = ask("trigger", "profile", "--steps", 3)
    one = ask("trigger", "profile", "--ranks", "last")
    assert [each["state"] for each in both["ranks"] + one["ranks"]] == ["counted"] * 3
    first, second = triggered_steps(both), triggered_steps(one)
    assert (len(first), len(second)) == (3, 2)
    assert_refused(flagprof("trigger", "profile", "--ranks", 5), "Choose from 0 to 1")
    Path("stop").touch()
    job.wait()
    found = ask("steps", "profile")
    assert [counted_steps(rank) for rank in found["ranks"]] == [first, first + second]
    assert (found["completeness"], found["ranks"][0]["outcome"]) == ("complete", "watched")
    steps = [step["step"] for step in found["ranks"][0]["steps"]]
    assert steps == list(range(len(steps)))
    followed = [json.loads(line) for line in finish(follower).stdout.splitlines()]
    assert [each["step"] for each in followed if each["record"] == "counts"] == first + second
    assert max(each["step"] for each in followed) == steps[-1]
    assert_refused(flagprof("trigger", "profile"), "have ended")


def test_a_request_that_comes_late_is_refused_by_the_rank(job):
    (folder,) = Path("profile").glob("*/rank0-*")
    (folder / "requests").mkdir()
    (folder / "requests" / "broken.json").write_text("{")
    (folder / "requests" / "late.json").write_text('{"request": "late", "start": 1, "end": 1000000}')
    wait_for(lambda: '"accepted": false' in (folder / "steps.jsonl").read_text())
    assert_refused(flagprof("trigger", "profile", "--timeout", 0), "has not landed")


def test_a_triggered_capture_that_is_cut_short_is_lossy(job):
    asking = start(*FLAGPROF, "trigger", "profile", "--steps", 10_000)
    wait_for(lambda: all('"capture"' in records for records in records_of_each_rank()))
    Path("stop").touch()
    assert_refused(finish(asking), "only step(s)")
    job.wait()
    assert flagprof("steps", "profile", "--check").returncode == 1


def test_a_job_that_is_not_watched_takes_no_trigger():
    wrapped("-c", "pass", "--profile")
    assert_refused(flagprof("trigger", "profile"), "profile_watch")


@pytest.mark.parametrize("profiler", ["torch", "rocprofv3"])
def test_a_slow_step_sets_off_one_capture_of_the_next(profiler, vendors):
    sleeps = []
    for step in range(40):
        seconds = 3 if step in (20, 30) else 0.02
        sleeps += at(step, f"time.sleep({seconds})")
    flags = ["--profile-slow-step=40", f"--profiler={profiler}"]
    assert torchrun(LOOP, "--steps", 40, *sleeps, *flags, ranks=1).returncode == 0
    rank = only_rank()
    assert (rank["slow_steps"], counted_steps(rank), len(rank["steps"])) == ([20], [21, 22], 40)


def test_cupti_without_a_gpu_says_so_and_training_goes_on():
    result = wrapped(LOOP, *window(1, 3, "--profiler=cupti"), env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0
    assert "torch sees no GPU" in result.stderr
    assert only_rank()["outcome"] == "failed"


# The ranks that its first argument lists become late between steps, but only after the window.
LATE_AFTER_THE_WINDOW = """
import json, sys, time, flagprof
torch.distributed.init_process_group("gloo")
is_late = torch.distributed.get_rank() in json.loads(sys.argv[1])
with flagprof.StepProfiler.from_config({}) as profiler:
    for step in range(40):
        with profiler.step(step):
            torch.distributed.all_reduce(torch.zeros(1))
        time.sleep(0.15 if is_late and step > 5 else 0.05)
torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("late_ranks", [[1], []], ids=["rank 1 is late", "none is"])
def test_watched_steps_count_also_where_a_window_was_captured(late_ranks):
    Path("train.py").write_text(IMPORT_TORCH + LATE_AFTER_THE_WINDOW)
    assert torchrun("train.py", json.dumps(late_ranks), *window(1, 4, "--profile-watch")).returncode == 0
    result = ask("ranks", "profile")
    assert [each["rank"] for each in result["watched"] if each["cause"]] == late_ranks
    assert set(late_ranks) <= {each["rank"] for each in result["stragglers"]}
