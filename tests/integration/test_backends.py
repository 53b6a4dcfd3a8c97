"""One suite over the backends that count steps without a GPU. torch and nsys are real; the others are stand-ins.

torch runs on the CPU, and on a stand-in for each other vendor's accelerator.
cupti needs a GPU, and is in test_gpu.py. rocprof-compute records no steps, and is in test_external.py.
"""

import json
import os
import signal
from pathlib import Path

import pytest

from flagprof.model.collectives import Group, Message, Operation
from support import (
    BARE_LOOP,
    LOOP,
    SCRIPTS,
    WRAPPER,
    ask,
    at,
    counted_steps,
    finish,
    labels,
    only_rank,
    processes_in,
    start,
    start_torchrun,
    timelines,
    torchrun,
    wait_for,
    window,
    wrapped,
)

STAND_INS = ["hipprof", "rocprofv3", "rocprof-sys"]
CHIPS = ["npu", "npu-as-cuda", "musa", "mlu", "xpu"]
KERNELS_IN_A_STEP = 3


@pytest.fixture(params=["torch", "nsys", *STAND_INS, *CHIPS])
def profiler(request):
    if request.param in CHIPS:
        request.getfixturevalue("use_chip")(request.param)
        return "torch"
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
    has_gpu = profiler in STAND_INS or "FAKE_CHIP" in os.environ  # Only the stand-ins bring one.
    kernels = KERNELS_IN_A_STEP if has_gpu else 0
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


HELD_NS = 50_000_000
"""Rank 0 holds the first all-reduce back for this long after rank 2 has begun to wait for it."""
WORLD = Group("0", "default_pg", (0, 1, 2), 3, "gloo")
ENDS = Group("1", "both ends", (0, 2), 2, "gloo")
FUNCTIONAL = Message(Operation.ALL_REDUCE, WORLD, 44)
EVERY_COLLECTIVE_ON_RANK_2 = [
    Message(Operation.ALL_REDUCE, WORLD, 4),
    Message(Operation.ALL_REDUCE, WORLD, 8),
    Message(Operation.ALL_REDUCE, WORLD, 36),
    Message(Operation.ALL_GATHER, WORLD, 24),
    Message(Operation.ALL_GATHER, WORLD, 36),
    Message(Operation.REDUCE_SCATTER, WORLD, 48),
    Message(Operation.ALL_TO_ALL, WORLD, 24, received_bytes=36),
    Message(Operation.BROADCAST, WORLD, 14),
    Message(Operation.REDUCE, WORLD, 32),
    Message(Operation.GATHER, WORLD, 60),
    Message(Operation.SCATTER, WORLD, 72),
    Message(Operation.BARRIER, WORLD, 0),
    Message(Operation.SEND, ENDS, 40, peer=0),
    Message(Operation.RECV, ENDS, 40, peer=0),
    FUNCTIONAL,
    Message(Operation.ALL_REDUCE, WORLD, 52),
]


def assert_labels_every_collective(*flags, expected=EVERY_COLLECTIVE_ON_RANK_2):
    result = torchrun(SCRIPTS / "every_collective.py", *window(1, 2, "--profile-every=2", *flags), ranks=3)
    assert result.returncode == 0, result.stderr
    found = [(timeline, *each) for timeline in timelines() for each in labels(timeline)]
    assert [message for _, message, _ in found] == expected * 2
    for timeline, _, row in found:
        (mark,) = (each for each in timeline.marks if each.start_ns <= row["start_ns"] < each.end_ns)
        assert row["process"] == mark.process
    for _, _, first_of_step in found[:: len(expected)]:
        assert first_of_step["duration_ns"] >= HELD_NS


def test_each_collective_is_labelled_with_its_group_bytes_and_peer(profiler):
    assert_labels_every_collective("--profile-ranks=2", f"--profiler={profiler}")
    assert only_rank()["warnings"] == []


def test_megatrons_calls_get_the_same_labels_on_their_shorter_way():
    from_python = [message for message in EVERY_COLLECTIVE_ON_RANK_2 if message != FUNCTIONAL]
    assert_labels_every_collective("--profile-ranks=2", "--as-megatron", expected=from_python)
    assert only_rank()["warnings"] == []


def test_hipprof_without_markers_has_the_labels_too(vendors):
    assert_labels_every_collective("--profile-ranks=2", "--profiler=hipprof", "--hipprof-trace=HIP")
    (digest,) = Path("profile").glob("*/*/*.parquet")
    digest.unlink()
    (ranges,) = Path("profile").glob("*/*/*.ranges.jsonl")
    ranges.write_text(ranges.read_text()[:-10])
    rank = only_rank()
    assert "optimizer" in json.dumps(rank["steps"][0]["phases"])
    assert any("ranges.jsonl is damaged" in warning for warning in rank["warnings"])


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
