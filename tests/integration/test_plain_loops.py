"""Plain PyTorch loops, with and without an explicit StepProfiler."""

import json
import sys
from pathlib import Path

import pytest

from support import (
    IMPORT_TORCH,
    LOOP,
    WRAPPER,
    ask,
    assert_refused,
    at,
    counted_steps,
    finish,
    flagprof,
    only_rank,
    run,
    start,
    torchrun,
    wait_for,
    window,
    wrapped,
)

# flagprof hides its hooks on an optimizer from torch's compiler, so tests of those hooks keep the compiler.
IMPORT_WHOLE_TORCH = "import torch\n"
MODEL = """
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
def backward(): model(torch.rand(4).erfinv()).sum().backward()
"""


def train(body, *flags, imports=IMPORT_TORCH):
    Path("train.py").write_text(imports + MODEL + body)
    result = wrapped("train.py", *flags)
    assert result.returncode == 0, result.stderr
    return result


def test_counts_arrive_while_training_goes_on():
    process = start(WRAPPER, LOOP, *at(5, "pause()"), *window(1, 3))
    wait_for(Path("paused").exists)
    (records,) = Path("profile").glob("*/*/steps.jsonl")
    wait_for(lambda: list(records.parent.glob("*.json.gz")))
    lines = [json.loads(line) for line in records.read_text().splitlines()]
    assert [(line["record"], line["step"]) for line in lines] == [
        ("step", 1),
        ("step", 2),
        ("counts", 1),
        ("counts", 2),
    ]
    assert "still running" in flagprof("steps", "profile").stderr
    Path("paused").unlink()
    log = finish(process).stderr
    assert [log.count(f"rank 0 step {step}: 0 kernels") for step in range(4)] == [0, 1, 1, 0]
    rank = only_rank()
    assert [step["operators"] for step in rank["steps"]] == [line["operators"] for line in lines[2:]]
    assert all(rank["step_time_ns"][when] > 0 for when in ("before", "during", "after"))


@pytest.mark.parametrize("loader", ["fork", "spawn"])
def test_data_loader_workers_are_left_alone(loader):
    result = wrapped(LOOP, "--loader", loader, *window(0, 3))
    assert result.returncode == 0, result.stderr
    assert "WARNING" not in result.stderr
    assert counted_steps(only_rank()) == [0, 1, 2]


@pytest.mark.parametrize(
    "body",
    [
        "optimizers = [torch.optim.SGD(layer.parameters()) for layer in model]\n"
        "def step():\n    for each in optimizers: each.step()",
        "class Outer(torch.optim.SGD):\n    def step(self): super().step()\n"
        "torch.optim.SGD(model.parameters())\nstep = Outer(model.parameters()).step",
        "optimizer = torch.optim.SGD(model.parameters())\nschedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)\n"
        "def step(): optimizer.step(); schedule.step()",
        "optimizer = torch.optim.Adam(model.parameters())\n"
        "@torch.compile(backend='eager')\ndef step(): optimizer.step()",
    ],
    ids=["two optimizers", "subclass", "scheduler", "compiled"],
)
def test_one_pass_of_the_loop_is_one_step(body):
    result = train(body + "\nfor _ in range(5): backward(); step()", *window(2, 9), imports=IMPORT_WHOLE_TORCH)
    assert "Warning" not in result.stderr
    assert counted_steps(only_rank()) == [2, 3, 4]
    assert [row["calls"] for row in ask("kernels", "profile")["rows"] if row["name"] == "aten::erfinv"] == [3]


@pytest.mark.parametrize(
    "own_window", ["wait=0, warmup=4", "wait=3, warmup=1"], ids=["already warming", "starts later"]
)
def test_the_trainers_own_profiler_keeps_working(own_window):
    result = train(
        f"""
optimizer = torch.optim.SGD(model.parameters())
schedule = torch.profiler.schedule({own_window}, active=2, repeat=1)
with torch.profiler.profile(schedule=schedule, on_trace_ready=lambda p: p.export_chrome_trace("own.json")) as own:
    for _ in range(8): backward(); optimizer.step(); own.step()
""",
        *window(2, 6),
    )
    assert "own torch.profiler" in result.stderr
    assert Path("own.json").read_text().count('"aten::erfinv"') == 2


OWN_OPTIMIZER = """
class Own(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]: parameter.sub_(parameter.grad.sign())
optimizer = Own(model.parameters(), {})
"""


def test_a_step_that_must_compile_whole_still_trains():
    loop = "step = torch.compile(lambda: optimizer.step(), backend='eager', fullgraph=True)\n"
    loop += "for _ in range(5): backward(); step()"
    result = train(OWN_OPTIMIZER + loop, *window(1, 3), imports=IMPORT_WHOLE_TORCH)
    assert "No training step was seen" in result.stderr


def test_a_scripts_own_optimizer_pickles_without_flagprof():
    pytest.importorskip("cloudpickle")
    save = """
import cloudpickle
for _ in range(3): backward(); optimizer.step()
with open("optimizer.pickle", "wb") as file:
    cloudpickle.dump(optimizer, file)
"""
    train(OWN_OPTIMIZER + save, *window(1, 2), imports=IMPORT_WHOLE_TORCH)
    load = """
import pickle, sys
sys.modules["flagprof"] = None  # Importing it fails.
with open("optimizer.pickle", "rb") as file:
    optimizer = pickle.load(file)
optimizer.param_groups[0]["params"] = []
optimizer.step()
"""
    assert run(sys.executable, "-c", IMPORT_TORCH + load).returncode == 0


def test_a_switch_of_optimizers_is_named_as_the_cause():
    loop = """
first, second = torch.optim.SGD(model.parameters()), torch.optim.SGD(model.parameters())
for optimizer in [first] * 2 + [second] * 6:
    backward()
    optimizer.step()
"""
    result = train(loop, *window(4, 6))
    assert "stopped while another went on" in result.stderr


@pytest.mark.parametrize("step", [2, 4], ids=["inside the window", "after it"])
def test_a_forked_child_can_leave_through_python(step):
    fork = """
child = os.fork()
if child == 0:
    signal.alarm(60)  # In case it hangs on its way out.
    sys.exit(3)
_, status = os.waitpid(child, 0)
print("child", os.waitstatus_to_exitcode(status))
"""
    result = wrapped(LOOP, *at(step, fork), *window(1, 3))
    assert (result.returncode, result.stdout, counted_steps(only_rank())) == (0, "child 3\n", [1, 2])


def test_explicit_use_needs_no_wrapper():
    settings = {"profile": True, "profile_step_start": 101, "profile_step_end": 103}
    result = run(sys.executable, LOOP, "--first", 100, "--explicit", json.dumps(settings))
    assert result.returncode == 0, result.stderr
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"]) == ([101, 102], "explicit")


def test_explicit_use_takes_over_from_the_wrapper():
    result = wrapped(LOOP, "--explicit", "{}", *window(0, 2))
    assert result.returncode == 0, result.stderr
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"], rank["completeness"]) == ([0, 1], "explicit", "complete")
    assert rank["steps"][0]["operators"] > 0


def test_a_step_marked_once_for_each_microbatch_is_not_trusted():
    result = train(
        """
import flagprof
with flagprof.StepProfiler.from_config({}) as profiler:
    for batch in range(12):
        with profiler.step(batch // 2): backward()
""",
        *window(2, 3),
    )
    assert "marked more than once" in result.stderr
    assert only_rank()["completeness"] == "lossy"
    assert "(complete)" not in result.stderr


def test_a_users_hydra_app_gets_the_structured_config():
    Path("app.yaml").write_text("defaults: [{flagprof: default}, _self_]\nflagprof: {profile: true}\n")
    Path("app.py").write_text(
        IMPORT_TORCH
        + MODEL
        + """
import flagprof, hydra
flagprof.register_config()
@hydra.main(config_path=".", config_name="app", version_base=None)
def main(cfg):
    with flagprof.StepProfiler.from_config(cfg) as profiler:
        for step in range(13):
            with profiler.step(step): backward()
main()
"""
    )
    assert run(sys.executable, "app.py", "flagprof.profile_step_start=9").returncode == 0
    assert counted_steps(only_rank()) == [9, 10, 11]


@pytest.mark.parametrize(
    ("words", "outcome", "said"),
    [
        ([LOOP, "--first", 50, "--explicit", "{}"], "window_passed", "had already passed"),
        ([LOOP, "--steps", 3], "window_not_reached", "never reached"),
        (["-c", "pass"], "no_steps", "No training step was seen"),
    ],
)
def test_a_missed_window_is_said_in_the_log_and_by_steps(words, outcome, said):
    result = wrapped(*words, "--profile")
    assert (result.returncode, result.stderr.count(said)) == (0, 1)
    assert_refused(flagprof("steps", "profile"), said, "no data")
    rank = only_rank()
    assert (rank["outcome"], rank["kernels"], rank["completeness"]) == (outcome, None, "unknown")


def test_a_rank_that_sleeps_is_the_straggler_over_gloo():
    sleeps = []
    for step in range(1, 6):
        sleeps += at(step, "time.sleep(0.3)", rank=1)
    assert torchrun(LOOP, *sleeps, *window(1, 6)).returncode == 0
    assert [(each["rank"], each["cause"]) for each in ask("ranks", "profile")["stragglers"]] == [(1, "host")]
