"""The labels of collectives and microbatches, on real gloo ranks. test_backends.py has them under each backend."""

import json
import sys
from pathlib import Path

import pytest

from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.model.collectives import MICROBATCH_PATTERN, SERIES_PREFIX, parse_series
from support import (
    IMPORT_TORCH,
    LOOP,
    SCRIPTS,
    at,
    labels,
    only_rank,
    ranges_named,
    timelines,
    torchrun,
    window,
    wrapped,
)

WITHOUT_WRAPPER = {"PYTHON_EXEC": sys.executable}


def results():
    return [json.loads(Path(f"result{rank}.json").read_text()) for rank in range(2)]


def marked_passes(timeline):
    """Each microbatch's range, as the phase that holds it and its two numbers."""
    passes = []
    for name, row in ranges_named(timeline, "microbatch:"):
        (phase,) = (
            phase
            for phase, around in ranges_named(timeline, "phase:")
            if around["start_ns"] <= row["start_ns"] <= around["start_ns"] + around["duration_ns"] - row["duration_ns"]
        )
        passes.append([phase.removeprefix("phase:"), *map(int, MICROBATCH_PATTERN.match(name).groups())])
    return passes


@pytest.mark.parametrize("compile_at", [0, 3], ids=["compiled before the window", "compiled inside it"])
@pytest.mark.parametrize("as_megatron", [False, True], ids=["any trainer", "Megatron"])
def test_ddp_and_compiled_graphs_are_labelled_and_nothing_is_compiled_again(compile_at, as_megatron):
    """The two ranks differ in that only one is profiled. Under Megatron, all-reduces from C++ have no label."""
    words = [f"--compile-at={compile_at}", *(["--as-megatron"] if as_megatron else [])]
    result = torchrun(SCRIPTS / "compiled_ddp.py", *words, *window(3, 5, "--profile-ranks=1"))
    assert result.returncode == 0, result.stderr
    plain, profiled = results()
    assert profiled == plain
    assert len(set(profiled["frames"][compile_at:])) == 1
    assert only_rank()["warnings"] == []
    (timeline,) = timelines()
    found = [(message.operation, message.bytes) for message, _ in labels(timeline)]
    between_graphs = [("recv", 20), ("all_reduce", 20)]
    assert found == (between_graphs if as_megatron else [("all_reduce", 12), *between_graphs, ("all_reduce", 64)]) * 2


FAILING_CALL = """
import traceback
try:
    torch.distributed.all_gather([torch.ones(1)], torch.ones(1))
except Exception as error:
    Path(f"error{rank}-{step}").write_text(traceback.format_exc())
"""
WHO_SEES_A_CALL = """
seen = []
sys.setprofile(lambda frame, *_: seen.append(frame.f_code.co_filename))
torch.distributed.all_reduce(torch.ones(1))
sys.setprofile(None)
Path(f"ours{rank}-{step}").write_text(str(any("/capture/collectives/" in name for name in seen)))
"""
SPARSE = "torch.distributed.all_reduce(torch.ones(3).to_sparse())"


def on_both(step, code):
    return at(step, code, rank=0) + at(step, code, rank=1)


def test_a_call_fails_as_it_would_have_and_outside_a_window_nothing_sees_it():
    faults = on_both(1, FAILING_CALL) + on_both(3, SPARSE)
    for step in range(5):
        faults += on_both(step, WHO_SEES_A_CALL)
    result = torchrun(LOOP, *faults, *window(1, 2, "--profile-every=2", "--profile-ranks=0"))
    assert result.returncode == 0, result.stderr
    assert "Overriding" not in result.stderr
    assert Path("error0-1").read_text() == Path("error1-1").read_text()
    assert [Path(f"ours0-{step}").read_text() for step in range(5)] == ["False", "True", "False", "True", "False"]
    assert only_rank()["warnings"] == []
    (sparse, _), *_ = labels(timelines()[1])
    assert (sparse.operation, sparse.bytes) == ("all_reduce", None)


BROKEN_RANGES = """
from flagprof.capture.backends.torch_profiler.backend import TorchBackend
def open_range(self, name, real=TorchBackend.open_range):
    return 1 / 0 if name.startswith("collective:") else real(self, name)
TorchBackend.open_range = open_range
"""


def test_a_backend_that_cannot_open_a_label_costs_only_the_labels():
    result = torchrun(LOOP, *at(0, BROKEN_RANGES), *window(1, 3, "--profile-ranks=0"))
    assert result.returncode == 0, result.stderr
    rank = only_rank()
    (warning,) = rank["warnings"]
    assert "labelling collectives: ZeroDivisionError" in warning
    assert [step["completeness"] for step in rank["steps"]] == ["complete", "complete"]


@pytest.mark.parametrize(
    ("words", "world_size", "chosen", "layout"),
    [
        (["--stages=1"], 1, [0], {"pipeline": 1, "data": 1, "chunks": 1}),
        (["--stages=2"], 4, [0, 2], {"pipeline": 2, "data": 2, "chunks": 1}),
        (["--stages=2", "--chunks=2"], 2, [0, 1], {"pipeline": 2, "data": 1, "chunks": 2}),
    ],
    ids=["no pipeline", "1F1B", "interleaved"],
)
def test_megatron_cores_schedules_are_marked_under_a_step_profiler(words, world_size, chosen, layout):
    result = torchrun(SCRIPTS / "mcore_pipeline.py", *words, ranks=world_size, env=WITHOUT_WRAPPER)
    assert result.returncode == 0, result.stderr
    ranks = load(Path("profile"), LoadOptions()).ranks
    assert [rank.rank for rank in ranks] == chosen
    for stage, rank in enumerate(ranks):
        assert rank.manifest.layout == {"tensor": 1, "context": 1, "expert": 1} | layout
        assert rank.manifest.coordinates["pipeline"] == stage
        (timeline,) = rank.timelines()
        passes = json.loads(Path(f"passes{rank.rank}.json").read_text())
        assert marked_passes(timeline) == passes
        assert len(passes) == 2 * 4 * layout["chunks"]
        assert {message.peer for message, _ in labels(timeline)} == set(chosen) - {rank.rank}


BY_HAND = """
with profiler.phase("forward", microbatch=3, chunk=1), profiler.phase("forward", microbatch=9):
    pass
with profiler.phase("backward", microbatch=0):
    pass
with profiler.phase("backward"):
    pass
import flagprof
for bad in ({"microbatch": -1}, {"microbatch": 1.5}, {"microbatch": 0, "chunk": None}):
    try:
        profiler.phase("forward", **bad)
    except flagprof.FlagprofError as error:
        print(error)
"""


@pytest.mark.parametrize("is_on", [True, False])
def test_a_hand_written_pipeline_marks_its_own_microbatches(is_on):
    settings = {"profile": is_on, "profile_step_start": 1, "profile_step_end": 2}
    result = wrapped(LOOP, "--explicit", json.dumps(settings), *at(1, BY_HAND))
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Give a whole number, counted from 0.") == 3
    assert Path("profile").exists() == is_on
    if is_on:
        (timeline,) = timelines()
        assert marked_passes(timeline) == [["forward", 3, 1], ["backward", 0, 0]]
        assert len(ranges_named(timeline, "phase:backward")) == 2


SERIES = """
from loop_parts import as_megatrons_step
from torch.testing._internal.distributed.fake_pg import FakeStore

dist = torch.distributed
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
for step in range(4):
    with as_megatrons_step(step):
        for _ in range(35):
            dist.all_reduce(torch.ones(3))
            dist.all_gather_into_tensor(torch.ones(10), torch.ones(5))
        dist.broadcast(torch.ones(1), 0)
    dist.all_reduce(torch.ones(7))
"""


def test_megatrons_frequent_calls_are_listed_in_series():
    """torch's `fake` backend stands for one that works on a device. What is called between steps is in no series."""
    Path("train.py").write_text(IMPORT_TORCH + SERIES)
    result = wrapped("train.py", *window(1, 3))
    assert result.returncode == 0, result.stderr
    (timeline,) = timelines()
    series = [parse_series(name) for name, _ in ranges_named(timeline, SERIES_PREFIX)]
    assert [len(each) for each in series] == [0, 64, 6] * 2
    calls = [(message.operation, message.bytes) for each in series for message in each]
    assert calls == [("all_reduce", 12), ("all_gather", 40)] * 70
    assert [message.operation for message, _ in labels(timeline)] == ["broadcast"] * 2
