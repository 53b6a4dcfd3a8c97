"""Jobs under real torchrun that hang, and what `status` says of them."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

import flagprof
from support import FLAGPROF, SCRIPTS, ask, finish, manifests, run, start, start_torchrun, torchrun, wait_for, wrapped

JOB = SCRIPTS / "watched_job.py"
TIMEOUT = "--profile-stall-timeout=3"


def fault(ranks, steps, part, code):
    return ["--fault", ranks, steps, part, code]


def losses():
    return [json.loads(file.read_text())["losses"] for file in sorted(Path().glob("result*.json"))]


def kill(job):
    """As a scheduler does, with no time to save anything."""
    job.kill()
    for manifest in manifests():
        with contextlib.suppress(ProcessLookupError):
            os.kill(manifest["pid"], signal.SIGKILL)
    return finish(job)


@contextlib.contextmanager
def running(*words, ranks=2):
    job = start_torchrun(JOB, TIMEOUT, *words, ranks=ranks)
    try:
        yield job
    finally:
        if job.returncode is None:
            kill(job)


def stall_at(step, ranks=2):
    """The status once every rank that can has stalled there. On a busy machine, an earlier step may stall too."""

    def look():
        if len(manifests()) < ranks:
            return None
        status = flagprof.status("profile")
        is_there = any(rank["step"] == step and rank["state"] == "stalled" for rank in status["ranks"])
        return is_there and all(rank["state"] == "stalled" for rank in status["ranks"]) and status

    return wait_for(look)


def functions(rank):
    return [frame.split()[1] for frame in rank["stack"]]


def reasons(status):
    return {head["rank"]: head["reason"] for head in status["heads"]}


def test_a_rank_in_its_loader_is_named_while_the_job_hangs_and_after_it_is_killed(cli):
    with running("--pairs", *fault(2, 6, "loader", "hang()"), ranks=4) as job:
        status = stall_at(6, ranks=4)
        assert (status["state"], status["culprits"], status["suspects"]) == ("stalled", [2], [])
        first, _, culprit, partner = status["ranks"]
        assert (culprit["step"], culprit["activity"], culprit["is_waiting"]) == (6, "data", False)
        assert culprit["age_ns"] >= 3e9
        assert "__getitem__" in functions(culprit)
        assert partner["wait"]["waiting_for"] == "2"
        assert first["wait"]["waiting_for"] == "2-3"

        shown = cli("status", "profile", "--check")
        assert shown.returncode == 1
        assert "held by rank 2" in shown.stdout
        assert "Ranks 0-1: waiting in all_reduce" in shown.stdout
        steps = cli("steps", "profile")
        assert "Stalled: ranks 0-3" in steps.stdout
        assert "still running" not in steps.stderr
        assert "have stalled" in cli("trigger", "profile", "--timeout", 0).stderr
        assert cli("status", "profile", "--follow", "--check").returncode == 1
        log = kill(job).stderr

    assert [log.count(f"rank {rank}: stalled at step 6") for rank in range(4)] == [1] * 4
    after = wait_for(lambda: (status := flagprof.status("profile"))["is_alive"] is False and status)
    assert (after["state"], after["culprits"]) == ("stalled", [2])
    assert "__getitem__" in functions(after["ranks"][2])


def test_a_rank_in_its_forward_pass_is_still_named_after_torchrun_has_ended_the_job():
    with running("--marked", *fault(1, 5, "forward", "hang()")) as job:
        assert stall_at(5)["culprits"] == [1]
        job.terminate()
        finish(job)
    status = flagprof.status("profile")
    assert (status["state"], status["is_alive"], status["culprits"]) == ("stalled", False, [1])
    assert functions(status["ranks"][1])[:3] == ["pause", "hang", "<module>"]
    assert "forward" in functions(status["ranks"][1])


def test_a_rank_that_holds_the_gil_is_named_with_its_line():
    with running(*fault(0, 5, "forward", "hold_gil()")):
        stall_at(5)
        status = wait_for(lambda: (status := flagprof.status("profile"))["ranks"][0]["stack"] and status)
    assert reasons(status) == {0: "holds_gil"}
    assert status["culprits"] == [0]
    file, line = status["ranks"][0]["line"].split()[0].split(":")
    assert "PyDLL" in (SCRIPTS / file).read_text().splitlines()[int(line) - 1]


def test_a_suspended_rank_is_named_and_the_job_goes_on_when_it_resumes():
    with running(*fault(1, 5, "forward", "suspend()")) as job:
        status = stall_at(5)
        assert (status["culprits"], reasons(status)) == ([1], {1: "suspended"})
        os.kill(int(Path("paused1").read_text()), signal.SIGCONT)
        assert finish(job).returncode == 0
    assert flagprof.status("profile")["state"] == "ended"
    for rank in ask("steps", "profile")["ranks"]:
        assert (5, True) in [(stall["step"], stall["resumed"]) for stall in rank["stalls"]]
        assert rank["stalled"] is False


def test_a_rank_that_skips_a_collective_is_named_and_not_the_partner_for_whom_most_wait():
    with running("--pairs", *fault(1, 6, "loader", "skipped.add('pair')"), ranks=4):
        status = stall_at(6, ranks=4)
    assert (status["culprits"], reasons(status)) == ([1], {1: "skipped"})
    assert status["ranks"][1]["line"].startswith("watched_job.py:")


def test_a_rank_that_skips_the_last_collectives_of_the_only_group_is_named():
    with running(*fault(1, 11, "loader", "skipped.update(['weight', 'bias'])")):
        status = stall_at(11)
    assert (status["culprits"], reasons(status)) == ([1], {1: "mismatch"})


def test_a_rank_that_waits_for_a_message_is_no_culprit_though_gloo_records_none():
    receive = fault(0, 4, "forward", "dist.irecv(torch.zeros(1), 1).wait()")
    with running(*receive, *fault(1, 4, "forward", "hang()")):
        status = stall_at(4)
    assert status["culprits"] == [1]
    assert status["ranks"][0]["is_waiting"]


def test_the_only_rank_that_is_not_watched_is_named_by_elimination():
    with running("--profile-ranks=0", *fault(1, 4, "forward", "hang()")) as job:
        status = stall_at(4, ranks=1)
        Path("paused1").unlink()
        assert finish(job).returncode == 0
    assert (status["culprits"], reasons(status)) == ([1], {1: "no_evidence"})


def test_a_long_checkpoint_accuses_nobody_and_changes_no_loss(cli):
    assert torchrun(JOB, "--marked").returncode == 0
    unwatched = losses()
    assert json.loads(Path("environment0.json").read_text()) == {}

    with running("--marked", *fault("0-1", 4, "between", "save_checkpoint()")) as job:
        status = stall_at(5)
        assert (status["culprits"], status["suspects"], status["activity"]) == ([], [], "checkpoint")
        assert "in a checkpoint, with no culprit" in cli("status", "profile").stdout
        Path("paused0").unlink()
        result = finish(job)
    assert result.returncode == 0
    assert "rank 0: moving again: step 5" in result.stderr
    assert losses() == unwatched
    assert json.loads(Path("environment0.json").read_text()) == {"TORCH_FR_BUFFER_SIZE": "2000"}

    assert cli("status", "profile", "--check").returncode == 0
    writer = ask("steps", "profile")["ranks"][0]
    assert writer["steps"][5]["between_parts_ns"]["checkpoint"] >= 3e9
    assert writer["between"]["longest_before_step"] == 5
    assert next(iter(writer["between"]["outside_ns"])) == "checkpoint"
    assert flagprof.status("profile")["outside_shares"]["checkpoint"] > 0


def test_ranks_that_keep_communicating_without_a_step_are_stalled_with_no_culprit():
    with running(*fault("0-1", 4, "between", "evaluate_until_asked()")) as job:
        status = stall_at(5)
        Path("stop").touch()
        assert finish(job).returncode == 0
    assert (status["culprits"], status["suspects"], reasons(status)) == ([], [], {0: "moving", 1: "moving"})


def test_a_job_that_moves_is_running_until_it_ends(cli):
    words = ["--profile-watch", "--steps=100000", "--pace=0.02"]
    stop = fault(
        "0-1",
        "5-100000",
        "between",
        "stop_if_asked()",
    )
    job = start_torchrun(JOB, *words, *stop)
    try:
        wait_for(lambda: len(manifests()) == 2 and (flagprof.status("profile")["step"] or 0) > 40)
        result = cli("status", "profile", "--check", "--json")
        follower = start(*FLAGPROF, "status", "profile", "--follow", "--json", "--check")
        first = json.loads(follower.stdout.readline())
    finally:
        Path("stop").touch()
    assert "stalled" not in finish(job).stderr
    assert (result.returncode, result.json["state"], result.json["culprits"]) == (0, "running", [])
    assert result.json["steps_per_s"] <= 50
    assert all(rank["timeout_ns"] >= 30e9 and rank["peak_host_bytes"] > 0 for rank in result.json["ranks"])
    followed = finish(follower)
    assert (first["state"], json.loads(followed.stdout.splitlines()[-1])["state"]) == ("running", "ended")
    assert followed.returncode == 0


def test_the_users_own_size_of_the_flight_recorder_stands():
    assert torchrun(JOB, "--profile-watch", ranks=1, env={"TORCH_NCCL_TRACE_BUFFER_SIZE": 0}).returncode == 0
    assert json.loads(Path("environment0.json").read_text()) == {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}


BARE = """
import contextlib, ctypes, faulthandler, gc, os, signal, sys, time
import flagprof
{before}
with flagprof.StepProfiler.from_config({{"profile_stall_timeout": 1}}) as profiler:
    for step in range(8):
        with profiler.step(step):
            if step == 5:
                {during}
print("done")
"""


def bare(before, during):
    Path("bare.py").write_text(BARE.format(before=before, during=during))
    return "bare.py"


def test_the_trainers_own_timer_and_handlers_stay_its_own_while_the_gil_is_held():
    before = """
faulthandler.dump_traceback_later(4, file=open("own.txt", "w"))
handlers = lambda: [signal.getsignal(number) for number in range(1, 32)]
at_first = handlers()
"""
    result = run(sys.executable, bare(before, "ctypes.PyDLL(None).sleep(5); assert handlers() == at_first"))
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "bare.py" in Path("own.txt").read_text()
    assert "bare.py" in next(Path("profile").glob("*/*/stall.gil.txt")).read_text()
    assert result.stderr.count("stalled at step 5") == 1
    assert flagprof.status("profile")["state"] == "ended"


def test_no_stacks_are_read_from_under_a_running_thread_when_a_suspended_job_resumes():
    """faulthandler's own timer does that, and often crashes the process."""
    during = "os.kill(os.getpid(), signal.SIGSTOP); [sum(range(100)) for _ in range(200_000)]"
    job = start(sys.executable, bare("", during))
    try:
        wait_for(lambda: manifests() and (flagprof.status("profile")["ranks"][0]["age_ns"] or 0) > 5e9)
        assert flagprof.status("profile")["culprits"] == [0]
    finally:
        job.send_signal(signal.SIGCONT)
    assert finish(job).stdout == "done\n"
    assert next(Path("profile").glob("*/*/stall.gil.txt")).read_text() == ""


def test_timing_the_collector_loses_no_exception_of_a_signals_handler():
    before = """
def interrupt(*_):
    raise KeyboardInterrupt

def interrupted_collections():
    junk = [[] for _ in range(500_000)]
    signal.signal(signal.SIGALRM, interrupt)
    for _ in range(5):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            gc.collect()
            time.sleep(5)
            sys.exit("an interruption was lost")
"""
    result = wrapped(bare(before, "interrupted_collections()"), "--profile-watch")
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    collected = [step["watched"]["gc_ns"] for step in ask("steps", "profile")["ranks"][0]["steps"]]
    assert max(collected) == collected[5] > 0


@pytest.mark.parametrize("value", ["0", "-5", "soon", "1e300"])
def test_a_bad_timeout_is_refused_before_training(value):
    result = wrapped("-c", "print('trained')", f"--profile-stall-timeout={value}")
    assert (result.returncode, result.stdout) == (2, "")
    assert "stall" in result.stderr
