"""Threads, signals and a bad disk: the trainer behaves as it would without flagprof."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import (
    LOOP,
    WRAPPER,
    counted_steps,
    finish,
    only_rank,
    start,
    wait_for,
    window,
    wrapped,
)

THREADED = Path(__file__).parents[1] / "scripts" / "threaded.py"


@pytest.mark.parametrize("how", ["thread", "thread-each", "asyncio"])
@pytest.mark.parametrize(("first", "end", "steps"), [(0, 2, [0, 1]), (2, 4, [2, 3]), (4, 9, [4, 5])])
def test_a_trainer_that_steps_on_threads(how, first, end, steps):
    result = wrapped(THREADED, how, *window(first, end))
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr
    rank = only_rank()
    assert counted_steps(rank) == steps
    assert all(step["completeness"] == "complete" and step["operators"] for step in rank["steps"])


def test_a_trainer_that_leaves_the_main_thread_inside_the_window():
    result = wrapped(THREADED, "main-then-thread", *window(2, 5))
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr
    rank = only_rank()
    assert (rank["completeness"], "left the main thread" in rank["warnings"][0]) == ("lossy", True)


@pytest.mark.parametrize("afterwards", ["", "own()"], ids=["on a thread", "then on the main thread"])
def test_the_trainers_own_profiler_on_another_thread_inside_the_window(afterwards):
    program = f"""
import threading, torch
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
def on_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
def own():
    with torch.profiler.profile():
        optimizer.step()
for _ in range(3):
    optimizer.step()
on_thread({"lambda: [optimizer.step() for _ in range(9)]" if afterwards else "own"})
{afterwards}
"""
    result = wrapped("-c", program, *window(2, 9))
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr


def test_a_thread_that_trains_and_leaves_through_os_exit():
    program = """
import os, threading, torch
def train():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for _ in range(4):
        optimizer.step()
    os._exit(7)
threading.Thread(target=train).start()
threading.Event().wait()
"""
    assert (wrapped("-c", program, *window(2, 9)).returncode, counted_steps(only_rank())) == (7, [2, 3])


HANDLERS = {
    "faulthandler": "import faulthandler; faulthandler.register(signal.SIGTERM)",
    "C": "GPU.signal(signal.SIGTERM, GPU.getpid)",
    "faulthandler over Python": (
        "import faulthandler; signal.signal(15, lambda *_: None); faulthandler.register(15, chain=True)"
    ),
}


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize("installed_at", [0, 2], ids=["before the window", "inside it"])
def test_a_handler_from_c_outlives_the_window(handler, installed_at):
    signals = [word for step in (2, 5) for word in ("--at", 0, step, "os.kill(os.getpid(), 15)")]
    result = wrapped(LOOP, "--at", 0, installed_at, HANDLERS[handler], *signals, *window(1, 4))
    assert (result.returncode, counted_steps(only_rank())) == (0, [1, 2, 3])
    assert result.stderr.count("most recent call first") >= 2 * ("faulthandler" in handler)


def test_a_handler_that_passes_the_signal_on_still_ends_the_process():
    chained = "import faulthandler; faulthandler.register(signal.SIGTERM, chain=True)"
    result = wrapped(LOOP, "--at", 0, 2, chained, "--at", 0, 5, "die(15)", *window(1, 4))
    assert (result.returncode, "most recent call first" in result.stderr) == (-signal.SIGTERM, True)


def test_an_asyncio_handler_runs_once_for_a_signal_during_a_save():
    program = """
import asyncio, os, torch
real = torch.profiler.profile.export_chrome_trace
torch.profiler.profile.export_chrome_trace = lambda *given: (os.kill(os.getpid(), 15), real(*given))
async def main():
    asyncio.get_running_loop().add_signal_handler(15, print, "handled")
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for _ in range(5):
        optimizer.step()
        await asyncio.sleep(0.05)
asyncio.run(main())
"""
    result = wrapped("-c", program, *window(1, 3))
    assert (result.returncode, result.stdout) == (0, "handled\n")


def test_the_training_thread_leaves_the_profile_disk_alone_and_one_process_counts_at_a_time():
    spy = """
import subprocess, sys, threading
sys.touched, sys.helpers, sys.most_helpers = [], [], 0
def hook(event, arguments, threading=threading):
    if event == "open" and "profile/" in str(arguments[0]) and threading.current_thread() is threading.main_thread():
        sys.touched.append(arguments[0])
class Counted(subprocess.Popen):
    def __init__(self, *given, **more):
        super().__init__(*given, **more)
        sys.helpers.append(self)
        sys.most_helpers = max(sys.most_helpers, sum(each.poll() is None for each in sys.helpers))
subprocess.Popen = Counted
sys.addaudithook(hook)
"""
    report = "print(sys.touched, sys.most_helpers)"
    flags = window(1, 2, "--profile-every=2", "--profile-watch")
    result = wrapped(LOOP, "--steps", 20, "--at", 0, 0, spy, "--at", 0, 19, report, *flags)
    assert result.stdout == "[] 1\n", result.stderr
    assert len(list(Path("profile").glob("*/*/*.parquet"))) == 10


def test_a_stalled_disk_holds_up_no_step_and_loses_nothing():
    stall = "path = next(Path('profile').glob('*/*/steps.jsonl')); path.unlink(); os.mkfifo(path)"
    process = start(WRAPPER, LOOP, "--at", 0, 0, stall, "--at", 0, 5, "pause()", *window(1, 4))
    try:
        wait_for(Path("paused").exists, 60)
        pipe = next(Path("profile").glob("*/*/steps.jsonl"))
        os.link(pipe, "pipe")
        Path("empty").touch()
        Path("empty").replace(pipe)
        with open(pipe, "a") as records:  # The write that was stuck arrives in the pipe.
            records.write(Path("pipe").read_text())
        Path("paused").unlink()
    except BaseException:
        process.kill()
        raise
    result = finish(process)
    assert (result.returncode, "slow or stalled" in result.stderr) == (0, True)
    rank = only_rank()
    assert (counted_steps(rank), rank["completeness"]) == ([1, 2, 3], "complete")


@pytest.mark.parametrize("recovers", [True, False])
def test_watched_steps_that_cannot_be_written(recovers):
    path = "next(Path('profile').glob('*/*/steps.jsonl'))"
    faults = ["--at", 0, 1, f"time.sleep(1); path = {path}; path.rename('kept'); path.mkdir()"]
    faults += ["--at", 0, 3, "time.sleep(1)"]
    if recovers:
        faults += ["--at", 0, 4, f"path = {path}; path.rmdir(); Path('kept').rename(path)"]
    assert wrapped(LOOP, *faults, "--profile-watch").returncode == 0
    rank = only_rank()
    if recovers:
        assert [step["step"] for step in rank["steps"]] == list(range(6))
    else:
        assert (rank["completeness"], "5 step record(s) could not be written" in rank["reasons"]) == ("lossy", True)
    assert any("writing step records" in warning for warning in rank["warnings"])


ARGV = ["-c", "import sys; print(*sys.argv[1:])"]


@pytest.mark.parametrize("flag", ["--nvtx-ranges", "--record-shapes", "--pytorch-profiler-collect-chakra"])
def test_megatrons_flags_that_need_its_own_profile_flag_are_named(cli, flag):
    assert f"{flag} has no effect" in wrapped(*ARGV, "--profile", flag).stderr
    assert "has no effect" not in wrapped(*ARGV, flag).stderr
    model = {"profile": True, flag[2:]: True}
    Path("job.yaml").write_text(json.dumps({"experiment": {"task": {"entrypoint": "a.py"}}, "train": {"model": model}}))
    assert f"{flag} has no effect" in cli("run", "job.yaml", "--dry-run").stderr


def test_the_memory_history_is_megatrons_while_profiling_is_off(cli):
    history, megatron = "--record-memory-history", ["--micro-batch-size", 1]
    assert history in wrapped(*ARGV, *megatron, history).stdout
    assert history not in wrapped(*ARGV, *megatron, history, "--profile").stdout
    other = wrapped(*ARGV, history)
    assert (other.stdout, f"{history} has no effect" in other.stderr) == ("\n", True)
    model = {"record_memory_history": True, "micro_batch_size": 1}
    Path("job.yaml").write_text(json.dumps({"experiment": {"task": {"entrypoint": "a.py"}}, "train": {"model": model}}))
    assert history in cli("run", "job.yaml", "--dry-run", "--json").json["ranks"][0]["command"]
