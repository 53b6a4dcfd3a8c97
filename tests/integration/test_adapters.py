"""One suite over every trainer adapter. Each trainer runs two microbatches a step, with one `erfinv` in each."""

import functools
import gzip
import importlib.metadata
import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from support import (
    LOOP,
    ROOT,
    SCRIPTS,
    TESTS,
    ask,
    at,
    counted_steps,
    manifests,
    only_rank,
    run,
    torchrun,
    window,
    wrapped,
)

MEGATRON = TESTS / "standins" / "megatron_lm" / "pretrain_gpt.py"
# Each trainer's script, and the `step_source` that it should be given.
WITH_OWN_STEP = {
    "megatron": (MEGATRON, "megatron"),
    "flagscale": (TESTS / "standins" / "flagscale_2025" / "train_gpt.py", "megatron"),
    "deepspeed": (TESTS / "standins" / "deepspeed_engine" / "train.py", "deepspeed"),
}
TRAINERS = WITH_OWN_STEP | {"megatron-core": (SCRIPTS / "mcore_loop.py", "optimizer")}


def microbatches_per_step():
    return next(row["calls_per_step"] for row in ask("kernels", "profile")["rows"] if row["name"] == "aten::erfinv")


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("first", [0, 4])
def test_the_window_holds_whole_optimizer_steps(trainer, first):
    script, source = TRAINERS[trainer]
    result = wrapped(script, "--steps", 6, *window(first, first + 2))
    assert result.returncode == 0, result.stderr
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"], rank["outcome"]) == ([first, first + 1], source, "captured")
    assert microbatches_per_step() == 2


@pytest.mark.parametrize("trainer", WITH_OWN_STEP)
def test_steps_are_absolute_after_a_resume(trainer):
    script, _ = WITH_OWN_STEP[trainer]
    result = wrapped(script, "--first", 10, "--steps", 4, *window(11, 13))
    assert result.returncode == 0, result.stderr
    assert counted_steps(only_rank()) == [11, 12]
    assert microbatches_per_step() == 2


def test_a_skipped_last_step_still_closes_the_window():
    result = wrapped(MEGATRON, "--skip", 3, *window(2, 4))
    assert "Only a part of the window" in result.stderr
    assert counted_steps(only_rank()) == [2]


def test_the_traceback_is_the_trainers_own():
    result = wrapped(MEGATRON, "--fail-at", 3, *window(2, 5))
    traceback = result.stderr[result.stderr.index("Traceback") : result.stderr.index("the trainer's own error\n")]
    assert result.returncode == 1
    assert "patching.py" not in traceback
    assert counted_steps(only_rank()) == [2]


class Real(NamedTuple):
    """A real trainer. Its script also calls `erfinv` in what lies between steps, which no step may count."""

    distribution: str
    command: list
    source: str
    phases: set
    microbatches: list
    """How many microbatches each of its first six steps has."""


ALL_PHASES = {"data", "forward", "backward", "optimizer"}
SHORT_EPOCHS = [2, 2, 1] * 2
LIGHTNING = SCRIPTS / "lightning_fit.py"
DEEPSPEED = [SCRIPTS / "deepspeed_train.py", "--engine-makes-optimizer"]
REAL = {
    "lightning": Real("lightning", [LIGHTNING], "lightning", ALL_PHASES, SHORT_EPOCHS),
    "pytorch_lightning": Real(
        "pytorch-lightning", [LIGHTNING, "--package=pytorch_lightning"], "lightning", ALL_PHASES, SHORT_EPOCHS
    ),
    "transformers": Real("transformers", [SCRIPTS / "transformers_train.py"], "transformers", ALL_PHASES, SHORT_EPOCHS),
    "torchtitan": Real(
        "torchtitan",
        [SCRIPTS / "torchtitan_train.py"],
        "torchtitan",
        {"data", "forward_backward", "optimizer"},
        [2] * 6,
    ),
    "bridge": Real("megatron-bridge", [SCRIPTS / "bridge_pretrain.py"], "megatron-bridge", ALL_PHASES, [2] * 6),
    "deepspeed": Real("deepspeed", DEEPSPEED, "deepspeed", ALL_PHASES, [2] * 6),
    "deepspeed-pipeline": Real("deepspeed", [*DEEPSPEED, "--pipeline"], "deepspeed", ALL_PHASES, [2] * 6),
}


def need(distribution):
    try:
        importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{distribution} is not installed; docs/development.md has the commands")


def profiled(trainer, *words):
    need(REAL[trainer].distribution)
    result = wrapped(*REAL[trainer].command, *words, env={"FLAGPROF_PYTHON": sys.executable})
    assert result.returncode == 0, result.stderr
    return result


@functools.cache
def events_of(file):
    return [event for event in json.loads(gzip.decompress(file.read_bytes()))["traceEvents"] if event["ph"] == "X"]


def ranges(prefix, within=None):
    """The trace's ranges whose names start with `prefix`, in order; with `within`, those that begin inside it."""
    (file,) = Path.cwd().glob("profile/*/*/*.pt.trace.json.gz")
    found = [event for event in events_of(file) if event["name"].startswith(prefix)]
    if within:
        found = [event for event in found if within["ts"] <= event["ts"] <= within["ts"] + within["dur"]]
    return sorted(found, key=lambda event: event["ts"])


def microbatches():
    return [len(ranges("aten::erfinv", step)) for step in ranges("ProfilerStep#")]


def losses_and_checkpoints(result):
    """The lines in which the script printed a loss, or the keys of a checkpoint."""
    return [line for line in result.stdout.splitlines() if line.startswith(("loss ", "saved "))]


@pytest.mark.parametrize("trainer", REAL)
def test_a_real_trainer_from_the_start_and_after_a_resume(trainer):
    """One test, since each process takes seconds to start and the resume needs the first one's checkpoint."""
    real = REAL[trainer]
    result = profiled(trainer, *window(0, 4))
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"], rank["outcome"]) == ([0, 1, 2, 3], real.source, "captured")
    assert manifests()[0]["problems"] == []
    assert microbatches() == real.microbatches[:4]
    for step in ranges("ProfilerStep#"):
        assert {phase["name"] for phase in ranges("phase:", step)} == {f"phase:{name}" for name in real.phases}
    assert not any(ranges("aten::erfinv", phase) for phase in ranges("phase:optimizer"))

    shutil.rmtree("profile")
    profiled(trainer, "--resume", 3, *window(3, 6))
    rank = only_rank()
    assert (counted_steps(rank), rank["outcome"], manifests()[0]["first_step"]) == ([3, 4, 5], "captured", 3)
    assert microbatches() == real.microbatches[3:]

    shutil.rmtree("checkpoints")
    plain = run(sys.executable, *real.command)
    assert len(losses_and_checkpoints(plain)) >= 6, plain.stderr
    assert losses_and_checkpoints(result) == losses_and_checkpoints(plain)


@pytest.mark.parametrize("trainer", REAL)
def test_watching_a_real_trainer_times_its_phases_names_its_gaps_and_changes_no_loss(trainer):
    result = profiled(trainer, "--profile-watch")
    assert manifests()[0]["problems"] == []
    rank = only_rank()
    assert all(time_ns > 0 for time_ns in rank["steps"][1]["watched"]["host_ns"].values())
    assert rank["between"]["outside_ns"].keys() >= {"checkpoint", "logging"}
    assert ask("status", "profile")["outside_shares"].keys() >= {"checkpoint", "logging"}
    shutil.rmtree("checkpoints")
    assert losses_and_checkpoints(result) == losses_and_checkpoints(run(sys.executable, *REAL[trainer].command))


def test_megatrons_gaps_are_named():
    assert wrapped(MEGATRON, "--profile-watch").returncode == 0
    names = [set(step["between_parts_ns"]) - {"other"} for step in only_rank()["steps"][1:]]
    assert names == [{"logging"}, {"logging"}, {"logging", "evaluation", "checkpoint"}, {"logging"}, {"logging"}]


def test_a_step_skipped_on_overflow_keeps_its_number():
    result = profiled("lightning", "--overflow", 1, *window(1, 4))
    assert "scale 1.0" in result.stdout
    assert (counted_steps(only_rank()), microbatches()) == ([1, 2, 3], [2, 1, 2])
    assert [len(ranges("Optimizer.step", step)) for step in ranges("ProfilerStep#")] == [0, 1, 1]


def test_a_batch_that_steps_two_optimizers_is_one_step():
    result = profiled("lightning", "--manual", "--steps", 8, *window(2, 6))
    assert "global_step rose by 2" in result.stderr
    rank = only_rank()
    assert (counted_steps(rank), microbatches()) == ([2, 4], [1, 1])
    assert (rank["outcome"], rank["completeness"]) == ("captured", "complete")


def test_a_window_that_no_batch_begins_in_is_not_called_captured():
    profiled("lightning", "--manual", "--steps", 8, *window(3, 4))
    assert manifests()[0]["outcome"] == "partial"


def test_the_tuners_trial_steps_are_not_training():
    profiled("lightning", "--tune", *window(0, 2))
    assert (counted_steps(only_rank()), microbatches()) == ([0, 1], [2, 2])


def test_validation_between_microbatches_is_reported():
    result = profiled("lightning", "--validate-every", 3, *window(0, 2))
    assert "ran validation between the microbatches of step 1" in result.stderr
    assert "microbatches of step 0" not in result.stderr


def test_a_stream_that_runs_out_adds_nothing_to_a_step():
    profiled("transformers", "--stream", *window(1, 4))
    assert (counted_steps(only_rank()), microbatches_per_step()) == ([1, 2, 3], 2)
    assert manifests()[0]["problems"] == []


def test_counts_reach_an_open_tensorboard_writer():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    opening = "import torch.utils.tensorboard as board; sys.writer = board.SummaryWriter('board')"
    result = wrapped(LOOP, *at(0, opening), *window(2, 4))
    assert result.returncode == 0, result.stderr
    board = events.EventAccumulator("board").Reload()
    steps = only_rank()["steps"]
    assert [step["step"] for step in steps if step["operators"]] == [2, 3]
    for name in ("kernels", "operators"):
        written = [(point.step, point.value) for point in board.Scalars(f"flagprof/rank0/{name}")]
        assert written == [(step["step"], step[name]) for step in steps]


def test_manifests_give_each_ranks_place_in_megatrons_groups():
    result = torchrun(ROOT / "flagprof" / "demo" / "train_gpt.py", "--train-iters", 2, *window(1, 2))
    assert result.returncode == 0, result.stderr
    assert {each["rank"]: each["coordinates"]["tensor"] for each in manifests()} == {0: 0, 1: 1}
