"""DeepSpeed's engines. What can be asked of the stand-in is asked of the real DeepSpeed too, where it is installed."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

from loopback import isolated
from support import (
    SCRIPTS,
    TESTS,
    WRAPPER,
    ask,
    counted_steps,
    manifests,
    only_rank,
    ranges_named,
    run,
    timelines,
    window,
    wrapped,
)

REAL = SCRIPTS / "deepspeed_train.py"
STAND_IN = TESTS / "standins" / "deepspeed_engine" / "train.py"
SETTINGS = {"profile": True, "profile_step_start": 1, "profile_step_end": 4}
THIS_PYTHON = {"FLAGPROF_PYTHON": sys.executable}
ZERO_1 = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000},
}
DRIVERS = {
    "lightning": ["lightning_fit.py", "--deepspeed"],
    "transformers": ["transformers_train.py", "--deepspeed", json.dumps(ZERO_1)],
}
needs_deepspeed = pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="deepspeed is not installed; see docs/development.md"
)


@pytest.fixture(params=[pytest.param(STAND_IN, id="stand-in"), pytest.param(REAL, id="real", marks=needs_deepspeed)])
def script(request):
    return request.param


def profiled(*words):
    result = wrapped(*words, env=THIS_PYTHON)
    assert result.returncode == 0, result.stderr
    return result


def plain(*words):
    result = run(sys.executable, *words)
    assert result.returncode == 0, result.stderr
    return result


def losses(result):
    return [line for line in result.stdout.splitlines() if line.startswith("loss ")]


def marks_per_step(*options):
    """How often the model ran."""
    rows = ask("kernels", "profile", *options)["rows"]
    return next(row["calls_per_step"] for row in rows if row["name"] == "aten::erfinv")


def per_step(prefix):
    """How many ranges that are named so begin in each step."""
    (timeline,) = timelines()
    starts = [row["start_ns"] for _, row in ranges_named(timeline, prefix)]
    return [sum(mark.start_ns <= start < mark.end_ns for start in starts) for mark in timeline.marks]


def assert_whole(steps, source="deepspeed", marks=2):
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"], rank["completeness"]) == (steps, source, "complete")
    assert (marks_per_step(), manifests()[0]["problems"]) == (marks, [])


def test_two_parameter_groups_are_one_step(script):
    result = profiled(script, *window(0, 6))
    assert_whole([0, 1, 2, 3, 4, 5])
    assert per_step("Optimizer.step") == per_step("phase:forward") == per_step("phase:backward") == [2] * 6
    assert per_step("phase:optimizer") == [1] * 6
    assert "deepspeed" in manifests()[0]["versions"]
    assert (len(losses(result)), losses(result)) == (12, losses(plain(script)))


def test_a_resumed_run_does_not_begin_at_step_0(script):
    plain(script, "--steps=3")
    profiled(script, "--resume=3", *window(0, 5))
    assert (counted_steps(only_rank()), manifests()[0]["first_step"], marks_per_step()) == ([3, 4], 3, 2)


def test_a_checkpoint_that_is_loaded_during_training_gives_the_next_steps_number(script):
    plain(script, "--steps=3")
    profiled(script, "--resume=3", "--run=engine = make_engine(); one_step(engine); train(engine)", *window(3, 5))
    assert_whole([3, 4])


def test_a_step_skipped_on_overflow_keeps_its_number(script):
    result = profiled(script, "--precision=fp16", "--overflow=2", *window(1, 4))
    assert "skipped 1" in result.stdout
    assert_whole([1, 2, 3])
    assert per_step("Optimizer.step") == [2, 0, 2]


def test_a_pipelines_step_is_its_train_batch(script):
    profiled(script, "--pipeline", *window(0, 3, "--profile-watch"))
    assert_whole([0, 1, 2])
    assert per_step("phase:data") == per_step("phase:forward") == per_step("phase:backward") == [2] * 3
    assert only_rank()["steps"][4]["between_parts_ns"].keys() >= {"evaluation", "checkpoint"}


def test_a_pipelines_step_that_raises_is_not_recorded(script):
    code = "engine = make_engine(); train(engine); engine.train_batch(1 / 0 for _ in 'x')"
    result = wrapped(script, "--pipeline", "--steps=2", "--run", code, *window(1, 3), env=THIS_PYTHON)
    assert (result.returncode, "ZeroDivisionError" in result.stderr) == (1, True)
    assert "patching.py" not in result.stderr
    assert counted_steps(only_rank()) == [1]


def test_a_frozen_engines_pass_before_the_trained_ones_is_in_the_step(script):
    code = "teacher, engine = make_engine(frozen=True), make_engine()\n"
    code += "train(engine, forward=lambda inputs: torch.no_grad()(teacher)(inputs) + engine(inputs))"
    profiled(script, "--run", code, *window(1, 4))
    assert_whole([1, 2, 3], marks=4)


def test_a_frozen_engine_leaves_a_plain_loop_its_steps(script):
    code = "make_engine(frozen=True)(next(batches)[0]); run_script('lone_loop.py')"
    profiled(script, "--run", code, *window(1, 4))
    assert_whole([1, 2, 3], source="optimizer")


def test_a_first_step_whose_start_was_not_seen_is_left_out(script):
    result = profiled(script, "--run=engine = make_engine(); train(engine, forward=engine.module)", *window(0, 3))
    assert "Step 0 is not recorded: its forward pass did not go through" in result.stderr
    assert (counted_steps(only_rank()), only_rank()["outcome"], marks_per_step()) == ([1, 2], "partial", 2)


def test_a_loop_may_call_the_losss_own_backward(script):
    profiled(script, "--run=train(make_engine(), backward=torch.Tensor.backward)", *window(0, 3))
    assert_whole([0, 1, 2])


def test_a_step_in_which_the_count_is_set_is_left_out(script):
    result = profiled(
        script, "--first=3", "--run=engine = make_engine(); one_step(engine); train(engine)", *window(0, 6)
    )
    assert "Step 1 is not recorded: DeepSpeed's global_steps was 4 at its end" in result.stderr
    assert (counted_steps(only_rank()), only_rank()["completeness"]) == ([0, 4, 5], "lossy")


@pytest.mark.parametrize("way", ["wrapper", "attach"])
def test_two_trained_engines_give_a_warning_and_no_wrong_steps(script, way):
    code = "for engine in [make_engine(), make_engine()] * 5: one_step(engine)"
    if way == "wrapper":
        result = profiled(script, "--run", code, *window(1, 4))
    else:
        result = plain(script, "--run", f"import flagprof; flagprof.attach({SETTINGS})\n{code}")
    assert result.stderr.count("A second DeepSpeed engine is being trained") == 1
    assert len(losses(result)) == 20
    rank = only_rank()
    assert (counted_steps(rank), rank["completeness"] == "complete") == ([], False)
    assert any("A second DeepSpeed engine" in warning for warning in rank["warnings"])


def test_a_step_profiler_wins_even_over_two_engines(script):
    code = f"""
import flagprof
engines = make_engine(), make_engine()
profiler = flagprof.StepProfiler.from_config({SETTINGS})
for step in range(1, 5):
    with profiler.step(step):
        for engine in engines:
            one_step(engine)
    mark()
"""
    profiled(script, "--run", code, *window(1, 4))
    assert_whole([1, 2, 3], source="explicit", marks=4)


@pytest.mark.parametrize("code", ["{}; train(make_engine())", "engine = make_engine(); {}; train(engine)"])
def test_attach_before_or_after_the_engine_is_made(script, code):
    plain(script, "--first=1", "--run", code.format(f"import flagprof; flagprof.attach({SETTINGS})"))
    assert_whole([1, 2, 3])
    assert manifests()[0]["first_step"] == 1


def test_megatron_deepspeed_keeps_its_own_steps(script):
    profiled(script, "--run=train_under_megatron(range(10, 14))", *window(10, 13))
    assert_whole([10, 11, 12], source="megatron")


def test_a_megatron_that_tells_no_iteration_is_counted_by_its_engine(script):
    profiled(script, "--run=train_under_megatron(range(10, 14), keeps_iteration=False)", *window(1, 3))
    assert_whole([1, 2], marks=3)  # Its logging is in the step.


@needs_deepspeed
@pytest.mark.parametrize("source", DRIVERS)
def test_a_trainer_that_drives_an_engine_keeps_its_own_steps(source):
    """An engine is made beforehand too, as for a reference model."""
    result = isolated(WRAPPER, REAL, "--run", f"make_engine(); run_script(*{DRIVERS[source]})", *window(0, 2))
    assert result.returncode == 0, result.stderr
    assert_whole([0, 1], source=source)
    assert list(Path("checkpoints").rglob("*zero_pp_rank_0*")), "the trainer used no engine"


@needs_deepspeed
@pytest.mark.parametrize(
    "words",
    [
        "--stage=0",
        "--stage=0 --precision=fp16 --overflow=2",
        "--stage=0 --precision=bf16",
        "--stage=1 --precision=bf16 --overflow=2",
        "--stage=2 --precision=fp16 --overflow=2",
        "--stage=3 --precision=fp16 --overflow=2",
        "--stage=3 --precision=bf16",
        "--stage=1 --pipeline",
    ],
)
def test_two_ranks_under_deepspeeds_launcher(words):
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", "--hostfile=none", "--num_gpus=2", "--no_python"]
    env = {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": 2, "TRITON_CACHE_DIR": Path.cwd()}
    result = isolated(*launcher, WRAPPER, REAL, *words.split(), *window(1, 6, "--profile-ranks=0-1"), env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(f"skipped {int('--overflow' in words)}") == 2
    found = ask("steps", "profile")
    assert found["completeness"] == "complete"
    assert [counted_steps(rank) for rank in found["ranks"]] == [[1, 2, 3, 4, 5]] * 2
    assert [marks_per_step("--rank", rank) for rank in (0, 1)] == [2, 2]
    assert [(manifest["last_step"], manifest["problems"]) for manifest in manifests()] == [(5, [])] * 2
