"""One suite over the backends that count steps without a GPU. torch and nsys are real; the others are stand-ins.

cupti needs a GPU, and is in test_gpu.py. rocprof-compute records no steps, and is in test_external.py.
"""

import json
import os
import signal
from pathlib import Path

import pytest

from support import (
    BARE_LOOP,
    LOOP,
    WRAPPER,
    ask,
    at,
    counted_steps,
    finish,
    only_rank,
    processes_in,
    start,
    start_torchrun,
    torchrun,
    wait_for,
    window,
    wrapped,
)

STAND_INS = ["hipprof", "rocprofv3", "rocprof-sys"]
KERNELS_IN_A_STEP = 3


@pytest.fixture(params=["torch", "nsys", *STAND_INS])
def profiler(request):
    if request.param == "nsys":
        request.getfixturevalue("nsys")
    elif request.param in STAND_INS:
        request.getfixturevalue("vendors")
    return request.param


@pytest.fixture
def lightest_loop(profiler):
    """For what concerns only the processes around the trainer, where an external profiler needs no torch."""
    return LOOP if profiler == "torch" else BARE_LOOP


def assert_counted(rank, profiler, steps):
    assert counted_steps(rank) == steps, rank
    kernels = KERNELS_IN_A_STEP if profiler in STAND_INS else 0  # Only the stand-ins bring a GPU.
    assert {(step["kernels"], step["completeness"]) for step in rank["steps"]} == {(kernels, "complete")}


def test_the_chosen_rank_gives_the_chosen_steps_in_every_window(profiler, tmp_path):
    flags = window(1, 3, "--profile-every=4", "--profile-ranks=1", f"--profiler={profiler}")
    result = torchrun(LOOP, "--steps", 8, "--loader", "fork", *flags)
    assert result.returncode == 0, result.stderr
    assert processes_in(tmp_path) == []
    rank = only_rank()
    assert_counted(rank, profiler, [1, 2, 5, 6])
    assert (rank["rank"], rank["outcome"], rank["unassigned_kernels"], rank["warnings"]) == (1, "captured", 0, [])
    (records_file,) = Path("profile").glob("*/*/steps.jsonl")
    records = [json.loads(line) for line in records_file.read_text().splitlines()]
    assert sorted(record["step"] for record in records if record["record"] == "counts") == [1, 2, 5, 6]
    assert result.stderr.count("rank 1 step 5: ") == 1

    for digest in Path("profile").glob("*/*/*.parquet"):
        digest.unlink()
    assert only_rank() == rank


def test_a_sibling_that_crashes_inside_the_window_costs_no_finished_step(profiler, tmp_path):
    flags = window(1, 5, "--profile-ranks=0", f"--profiler={profiler}")
    assert torchrun(LOOP, *at(3, "die()", rank=1), *flags).returncode != 0
    assert processes_in(tmp_path) == []
    assert_counted(only_rank(), profiler, [1, 2])


@pytest.mark.parametrize(
    ("code", "status"), [("sys.exit(7)", 7), ("os._exit(9)", 9), ("die(signal.SIGTERM)", -signal.SIGTERM)]
)
def test_the_status_is_the_trainers_own(profiler, code, status):
    result = wrapped(LOOP, *at(3, code), *window(1, 5, f"--profiler={profiler}"))
    assert result.returncode == status, result.stderr
    assert_counted(only_rank(), profiler, [1, 2])


PAUSE_UNTIL_SIGTERM = """
def handler(number, frame):
    print("SIGTERM", flush=True)
    Path("paused").unlink()
signal.signal(signal.SIGTERM, handler)
pause()
time.sleep(0.5)  # Time for a second signal to arrive.
"""


def test_a_signal_reaches_the_trainer_once(profiler, lightest_loop):
    flags = window(1, 4, f"--profiler={profiler}")
    process = start_torchrun(lightest_loop, *at(2, PAUSE_UNTIL_SIGTERM), *flags, ranks=1)
    wait_for(Path("paused").exists)
    process.terminate()
    assert finish(process).stdout.count("SIGTERM") == 1
    assert_counted(only_rank(), profiler, [1, 2, 3])


def test_a_killed_rank_leaves_no_process_and_says_what_is_missing(profiler, lightest_loop, tmp_path):
    flags = window(1, 5, f"--profiler={profiler}")
    process = start(WRAPPER, lightest_loop, *at(3, "pause()"), *flags, start_new_session=True)
    wait_for(Path("paused").exists)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process)
    wait_for(lambda: not processes_in(tmp_path))
    found = ask("steps", "profile")
    (rank,) = found["ranks"]
    assert ([step["step"] for step in rank["steps"]], found["completeness"]) == ([1, 2], "lossy")
    assert any("without closing" in warning for warning in rank["warnings"])


CHAINING = """
before = signal.getsignal(signal.SIGTERM)
def handler(number, frame):
    if callable(before):
        before(number, frame)
    else:
        signal.signal(number, before)
        signal.raise_signal(number)
signal.signal(signal.SIGTERM, handler)
"""


@pytest.mark.parametrize(("step", "counted"), [(3, [1, 2]), (5, [1, 2, 3])], ids=["inside the window", "after it"])
def test_a_handler_that_defers_to_the_one_before_still_ends_the_trainer(profiler, lightest_loop, step, counted):
    faults = at(2, CHAINING) + at(step, "signal.raise_signal(signal.SIGTERM)")
    result = wrapped(lightest_loop, *faults, *window(1, 4, f"--profiler={profiler}"))
    assert result.returncode == -signal.SIGTERM, result.stderr
    assert_counted(only_rank(), profiler, counted)


def test_the_trainer_keeps_its_umask(profiler, lightest_loop):
    flags = window(1, 2, f"--profiler={profiler}")
    assert wrapped(lightest_loop, *flags, umask=0o027).returncode == 0
    assert Path("result0.json").stat().st_mode & 0o777 == 0o640
