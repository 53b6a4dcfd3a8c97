"""Threads, signals and a bad disk: the trainer behaves as it would without flagprof."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import (
    IMPORT_TORCH,
    LOOP,
    SCRIPTS,
    WRAPPER,
    at,
    counted_steps,
    finish,
    only_rank,
    start,
    wait_for,
    window,
    wrapped,
)

THREADED = SCRIPTS / "threaded.py"


@pytest.mark.parametrize("how", ["thread", "thread-each", "asyncio"])
@pytest.mark.parametrize(("first", "end", "steps"), [(0, 2, [0, 1]), (2, 4, [2, 3]), (4, 9, [4, 5])])
def test_a_trainer_that_steps_on_threads(how, first, end, steps):
    result = wrapped(THREADED, how, *window(first, end))
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr
    rank = only_rank()
    assert counted_steps(rank) == steps
    assert all(step["completeness"] == "complete" and step["operators"] for step in rank["steps"])


def test_a_trainer_that_leaves_the_main_thread_inside_the_window():
    result = wrapped(THREADED, "main-then-thread", "--whole-torch", *window(2, 5))
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr
    rank = only_rank()
    assert rank["completeness"] == "lossy"
    assert "left the main thread" in rank["warnings"][0]


THREE_STEPS = """
import threading
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
def on_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
def train(steps):
    for _ in range(steps):
        optimizer.step()
def own_profiler():
    with torch.profiler.profile():
        train(1)
train(3)
"""


@pytest.mark.parametrize(
    "then",
    ["on_thread(own_profiler)", "on_thread(lambda: train(9)); own_profiler()"],
    ids=["on a thread", "then on the main thread"],
)
def test_the_trainers_own_profiler_on_another_thread_inside_the_window(then):
    result = wrapped("-c", IMPORT_TORCH + THREE_STEPS + then, *window(2, 9))
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


def test_a_thread_that_trains_and_leaves_through_os_exit():
    program = """
import os, threading
def train():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for _ in range(4):
        optimizer.step()
    os._exit(7)
threading.Thread(target=train).start()
threading.Event().wait()
"""
    assert wrapped("-c", IMPORT_TORCH + program, *window(2, 9)).returncode == 7
    assert counted_steps(only_rank()) == [2, 3]


HANDLERS = {
    "faulthandler": "import faulthandler; faulthandler.register(signal.SIGTERM)",
    "C": "libc = ctypes.CDLL(None); libc.signal(signal.SIGTERM, libc.getpid)",
    "faulthandler over Python": (
        "import faulthandler\n"
        "signal.signal(signal.SIGTERM, lambda *_: None)\n"
        "faulthandler.register(signal.SIGTERM, chain=True)"
    ),
}
SEND_SIGTERM = "os.kill(os.getpid(), signal.SIGTERM)"
STACK_DUMP = "most recent call first"


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize("installed_at", [0, 2], ids=["before the window", "inside it"])
def test_a_handler_from_c_outlives_the_window(handler, installed_at):
    faults = at(installed_at, HANDLERS[handler]) + at(2, SEND_SIGTERM) + at(5, SEND_SIGTERM)
    result = wrapped(LOOP, *faults, *window(1, 4))
    assert (result.returncode, counted_steps(only_rank())) == (0, [1, 2, 3])
    if "faulthandler" in handler:
        assert result.stderr.count(STACK_DUMP) >= 2


def test_a_handler_that_passes_the_signal_on_still_ends_the_process():
    chained = "import faulthandler; faulthandler.register(signal.SIGTERM, chain=True)"
    result = wrapped(LOOP, *at(2, chained), *at(5, "die(signal.SIGTERM)"), *window(1, 4))
    assert result.returncode == -signal.SIGTERM
    assert STACK_DUMP in result.stderr


def test_an_asyncio_handler_runs_once_for_a_signal_during_a_save():
    program = """
import asyncio, os, signal
export = torch.profiler.profile.export_chrome_trace
def signal_then_export(*arguments):
    os.kill(os.getpid(), signal.SIGTERM)
    export(*arguments)
torch.profiler.profile.export_chrome_trace = signal_then_export
async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "handled")
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for _ in range(5):
        optimizer.step()
        await asyncio.sleep(0.05)
asyncio.run(main())
"""
    result = wrapped("-c", IMPORT_TORCH + program, *window(1, 3))
    assert (result.returncode, result.stdout) == (0, "handled\n")


def test_the_training_thread_leaves_the_profile_disk_alone_and_one_process_counts_at_a_time():
    spy = """
import subprocess, threading
touched, helpers, running_together = [], [], []
def hook(event, arguments):
    if event == "open" and "profile/" in str(arguments[0]) and threading.current_thread() is threading.main_thread():
        touched.append(arguments[0])
class Counted(subprocess.Popen):
    def __init__(self, *given, **more):
        super().__init__(*given, **more)
        helpers.append(self)
        running_together.append(len([helper for helper in helpers if helper.poll() is None]))
subprocess.Popen = Counted
sys.addaudithook(hook)
"""
    report = "print(touched, max(running_together, default=0))"
    flags = window(1, 2, "--profile-every=2", "--profile-watch")
    result = wrapped(LOOP, "--steps", 20, *at(0, spy), *at(19, report), *flags)
    assert result.stdout == "[] 1\n", result.stderr
    assert len(list(Path("profile").glob("*/*/*.parquet"))) == 10


FIND_RECORDS = "(records,) = Path('profile').glob('*/*/steps.jsonl')"


def test_a_stalled_disk_holds_up_no_step_and_loses_nothing():
    stall = f"{FIND_RECORDS}; records.unlink(); os.mkfifo(records)"  # A write to it waits until someone reads.
    process = start(WRAPPER, LOOP, *at(0, stall), *at(5, "pause()"), *window(1, 4))
    try:
        wait_for(Path("paused").exists, 60)
        (records,) = Path("profile").glob("*/*/steps.jsonl")
        os.link(records, "pipe")
        Path("empty").touch()
        Path("empty").replace(records)
        with open(records, "a") as file:  # The write that was stuck arrives in the pipe.
            file.write(Path("pipe").read_text())
        Path("paused").unlink()
    except BaseException:
        process.kill()
        raise
    result = finish(process)
    assert result.returncode == 0
    assert "slow or stalled" in result.stderr
    rank = only_rank()
    assert (counted_steps(rank), rank["completeness"]) == ([1, 2, 3], "complete")


@pytest.mark.parametrize("recovers", [True, False])
def test_watched_steps_that_cannot_be_written(recovers):
    # Each sleep lets flagprof's disk thread try a write.
    faults = at(1, f"time.sleep(1); {FIND_RECORDS}; records.rename('kept'); records.mkdir()") + at(3, "time.sleep(1)")
    if recovers:
        faults += at(4, "records.rmdir(); Path('kept').rename(records)")
    assert wrapped(LOOP, *faults, "--profile-watch").returncode == 0
    rank = only_rank()
    if recovers:
        assert [step["step"] for step in rank["steps"]] == list(range(6))
    else:
        assert rank["completeness"] == "lossy"
        assert "5 step record(s) could not be written" in rank["reasons"]
    assert any("writing step records" in warning for warning in rank["warnings"])


PRINT_ARGUMENTS = ["-c", "import sys; print(*sys.argv[1:])"]


def write_job(model):
    Path("job.yaml").write_text(json.dumps({"experiment": {"task": {"entrypoint": "a.py"}}, "train": {"model": model}}))


@pytest.mark.parametrize("flag", ["--nvtx-ranges", "--record-shapes", "--pytorch-profiler-collect-chakra"])
def test_megatrons_flags_that_need_its_own_profile_flag_are_named(cli, flag):
    assert f"{flag} has no effect" in wrapped(*PRINT_ARGUMENTS, "--profile", flag).stderr
    assert "has no effect" not in wrapped(*PRINT_ARGUMENTS, flag).stderr
    write_job({"profile": True, flag.removeprefix("--"): True})
    assert f"{flag} has no effect" in cli("run", "job.yaml", "--dry-run").stderr


def test_the_memory_history_is_megatrons_while_profiling_is_off(cli):
    history = "--record-memory-history"
    megatron = ["--micro-batch-size", 1]
    assert history in wrapped(*PRINT_ARGUMENTS, *megatron, history).stdout
    assert history not in wrapped(*PRINT_ARGUMENTS, *megatron, history, "--profile").stdout
    other = wrapped(*PRINT_ARGUMENTS, history)
    assert other.stdout == "\n"
    assert f"{history} has no effect" in other.stderr
    write_job({"record_memory_history": True, "micro_batch_size": 1})
    assert history in cli("run", "job.yaml", "--dry-run", "--json").json["ranks"][0]["command"]
