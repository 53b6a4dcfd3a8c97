"""Whatever goes wrong under real torchrun, training is as it would have been, and finished steps are kept."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from support import (
    LOOP,
    STANDALONE,
    ask,
    at,
    counted_steps,
    finish,
    flagprof,
    only_rank,
    processes_in,
    start_torchrun,
    torchrun,
    wait_for,
    window,
)

FLAGS = window(1, 4, "--profile-ranks=0")


def losses():
    return json.loads(Path("result0.json").read_text())["losses"]


@pytest.fixture(scope="module")
def unprofiled(tmp_path_factory):
    """Rank 0's losses in a job of two ranks that flagprof has no part in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("unprofiled"))
        assert torchrun(LOOP, env={"PYTHON_EXEC": sys.executable}).returncode == 0
        return losses()


@pytest.fixture(autouse=True)
def _no_process_is_left(tmp_path):
    yield
    assert processes_in(tmp_path) == []


@pytest.mark.parametrize(("code", "status"), [("1/0", 1), ("sys.exit(5)", 5), ("sys.exit(0)", 0)])
def test_leaving_inside_the_window(code, status):
    result = torchrun(LOOP, *at(3, code), *FLAGS, ranks=1)
    if status == 0:
        assert result.returncode == 0
        assert "exitcode: 0)" not in result.stderr
    else:
        assert result.returncode == 1  # torchrun's own, for any failure.
        assert f"exitcode: {status})" in result.stderr
    rank = only_rank()
    assert (counted_steps(rank), rank["outcome"]) == ([1, 2], "partial")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_torchrun(number):
    process = start_torchrun(LOOP, *at(3, "pause()"), *FLAGS)
    wait_for(Path("paused").exists)
    process.send_signal(number)
    assert finish(process).returncode == 1
    assert counted_steps(only_rank()) == [1, 2]


SIGTERM_WHILE_SAVING = """
export = torch.profiler.profile.export_chrome_trace
def signal_then_export(*arguments):
    os.kill(os.getpid(), signal.SIGTERM)
    export(*arguments)
torch.profiler.profile.export_chrome_trace = signal_then_export
"""


def test_a_signal_while_saving_waits_for_the_save():
    result = torchrun(LOOP, *at(0, SIGTERM_WHILE_SAVING), *FLAGS, ranks=1)
    assert "exitcode: -15" in result.stderr
    assert counted_steps(only_rank()) == [1, 2, 3]


def test_an_elastic_restart_is_a_new_attempt_of_the_same_run(unprofiled):
    die_once = "if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0': die()"
    options = [*STANDALONE, "--max-restarts=1"]
    assert torchrun(LOOP, *at(3, die_once, rank=1), *FLAGS, options=options).returncode == 0
    assert losses() == unprofiled
    found = ask("steps", "profile")
    assert [(rank["attempt"], counted_steps(rank)) for rank in found["ranks"]] == [(0, [1, 2]), (1, [1, 2, 3])]
    assert found["other_runs"] == []
    assert ask("diff", "profile", "profile")["steps"] == {"base": 3, "new": 3}


@pytest.mark.parametrize(
    ("first", "steps", "outcome"), [(8, [10, 11], "captured"), (11, [11], "partial"), (12, [], "window_passed")]
)
def test_a_resume_before_inside_and_past_the_window(unprofiled, first, steps, outcome):
    assert torchrun(LOOP, "--first", first, "--explicit", "{}", "--profile", "--profile-ranks=0").returncode == 0
    rank = only_rank()
    assert (losses(), counted_steps(rank), rank["outcome"]) == (unprofiled, steps, outcome)


@pytest.mark.parametrize("method", ["start", "stop", "export_chrome_trace"])
def test_a_profiler_that_throws(unprofiled, method):
    result = torchrun(LOOP, *at(0, f"torch.profiler.profile.{method} = lambda *_: 1 / 0"), *FLAGS)
    assert (result.returncode, losses()) == (0, unprofiled), result.stderr
    rank = only_rank()
    assert [(step["step"], step["kernels"]) for step in rank["steps"]] == [(1, None), (2, None), (3, None)]
    assert (rank["outcome"], rank["completeness"]) == ("failed", "lossy")
    assert "ZeroDivisionError" in rank["warnings"][0]


@pytest.mark.parametrize("room", [8000, 0], ids=["for the trace", "for anything"])
def test_a_full_disk(unprofiled, room):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({}, resource.RLIM_INFINITY))"
    faults = at(2, limit.format(room)) + at(5, limit.format("resource.RLIM_INFINITY"))
    result = torchrun(LOOP, *faults, *FLAGS)
    assert (result.returncode, losses()) == (0, unprofiled), result.stderr
    assert "Traceback" not in result.stderr
    rank = only_rank()
    assert ([step["step"] for step in rank["steps"]], rank["completeness"]) == ([1, 2, 3], "lossy")


def test_a_second_run_into_the_same_folder_overwrites_nothing():
    assert torchrun(LOOP, *FLAGS, ranks=1).returncode == 0
    before = {path: path.read_bytes() for path in Path("profile").rglob("*") if path.is_file()}
    assert torchrun(LOOP, *window(4, 5), ranks=1).returncode == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    newest = ask("steps", "profile")
    (older,) = newest["other_runs"]
    assert counted_steps(newest["ranks"][0]) == [4]
    assert counted_steps(ask("steps", "profile", "--run", older)["ranks"][0]) == [1, 2, 3]


def test_sigkill_of_a_rank_that_is_stuck_in_a_collective():
    write_pid = "Path('pid').write_text(str(os.getpid()))"
    process = start_torchrun(LOOP, *at(3, "pause()", rank=1), *at(3, write_pid), *FLAGS)
    pid_file = Path("pid")
    wait_for(Path("paused").exists)
    wait_for(lambda: pid_file.exists() and pid_file.read_text())
    os.kill(int(pid_file.read_text()), signal.SIGKILL)
    assert finish(process).returncode == 1
    result = flagprof("steps", "profile")
    assert "SIGKILL" in result.stderr
    assert "Step 1-2: its trace was lost" in result.stdout
