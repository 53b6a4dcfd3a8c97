"""`flagprof.attach`, in processes that flagprof has not started."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

from loopback import isolated
from support import (
    SCRIPTS,
    TESTS,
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

SETTINGS = {"profile": True, "profile_step_start": 1, "profile_step_end": 3}
TWO_OF_THREE = SETTINGS | {"profile_ranks": [0, "last"]}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
START = f"""
import os, runpy, sys
sys.path.append({str(SCRIPTS)!r})
from lone_loop import make_optimizer, torch, train
import flagprof
settings = {SETTINGS}
"""


def python(*lines, env=None):
    result = run(sys.executable, "-c", "\n".join([START, *lines]), env=env)
    assert result.returncode == 0, result.stderr
    return result


def spawned(code, settings=TWO_OF_THREE, method="fork", env=None):
    words = [SCRIPTS / "spawned.py", method, json.dumps(settings), code]
    result = run(sys.executable, *words, env=LOOPBACK | (env or {}))
    assert result.returncode == 0, result.stderr
    return result


def captured():
    """The ranks of the only run. Each has steps 1 and 2, which the loop's calls of `erfinv` confirm."""
    found = ask("steps", "profile")
    assert (found["completeness"], found["missing_ranks"], found["other_runs"]) == ("complete", [], [])
    for rank in found["ranks"]:
        assert counted_steps(rank) == [1, 2]
        rows = ask("kernels", "profile", "--rank", rank["rank"])["rows"]
        assert [row["calls"] for row in rows if row["name"] == "aten::erfinv"] == [1 + 2]
    return [rank["rank"] for rank in found["ranks"]]


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("spawn", "attach(); join(); train(make_optimizer())"),
        ("fork", "attach(); optimizer = make_optimizer(); join(); train(optimizer)"),
    ],
    ids=["spawned", "forked, and the group comes after the optimizer"],
)
def test_workers_learn_their_rank_from_the_group_and_share_a_run(method, code):
    spawned(code, method=method, env={"RANK": 0, "WORLD_SIZE": 1})
    assert (captured(), len(list(Path("profile").iterdir()))) == ([0, 2], 1)
    assert [manifest["outcome"] for manifest in manifests()] == ["captured"] * 2


def test_workers_learn_their_rank_from_variables_that_they_set_later():
    spawned("attach(); os.environ.update(RANK=str(rank), WORLD_SIZE='3'); train(make_optimizer())")
    assert captured() == [0, 2]


@pytest.mark.parametrize("env", [{}, {"RANK": 0, "WORLD_SIZE": 3}, {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 3}])
def test_a_worker_with_no_rank_of_its_own_trains_unprofiled(env):
    result = spawned("attach(); train(make_optimizer())", SETTINGS | {"profile_step_start": 0}, env=env)
    assert (result.stderr.count("rank cannot be told"), manifests()) == (3, [])


def test_a_rank_that_the_group_contradicts_is_given_up():
    guess = "os.environ.update(RANK=str(2 - rank), WORLD_SIZE='3')"
    spawned(f"{guess}; attach(); o = make_optimizer(); join(); train(o)", SETTINGS | {"profile_ranks": 0})
    mistaken, true = sorted(manifests(), key=lambda manifest: len(manifest["captures"]))
    assert (mistaken["captures"], true["outcome"]) == ([], "captured")
    assert "its process group says otherwise" in mistaken["problems"][0]


@pytest.mark.parametrize(
    "lines",
    [
        ["flagprof.attach(settings)", "flagprof.attach(settings)", "train(make_optimizer())"],
        ["o = make_optimizer()", "flagprof.attach(settings)", "train(o)"],
        ["o = make_optimizer()", "s = torch.optim.lr_scheduler.StepLR(o, 1)", "flagprof.attach(settings)", "train(o)"],
        ["open('c.yaml', 'w').write(str(settings))", "flagprof.attach('c.yaml')", "train(make_optimizer())"],
    ],
    ids=["twice", "after the optimizer", "after its scheduler", "a file"],
)
def test_a_single_process_is_rank_0(lines):
    python(*lines)
    assert (captured(), only_rank()["warnings"]) == ([0], [])


def test_a_single_process_can_capture_its_first_step():
    python("flagprof.attach(settings | {'profile_step_start': 0})", "train(make_optimizer())")
    assert counted_steps(only_rank()) == [0, 1, 2]


def test_a_trainer_that_is_imported_already_keeps_its_own_step_numbers():
    python(
        f"sys.path.append({str(TESTS / 'standins' / 'megatron_lm')!r})",
        "from megatron.training import pretrain",
        "flagprof.attach(settings | {'profile_step_start': 11, 'profile_step_end': 13})",
        "sys.argv[1:] = ['--first=10', '--steps=4']",
        "pretrain()",
    )
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"], rank["warnings"]) == ([11, 12], "megatron", [])
    (timeline,) = timelines()
    assert len(ranges_named(timeline, "phase:optimizer")) == 2


def test_a_step_profiler_marks_the_steps_of_an_attached_process():
    python(
        "flagprof.attach(settings)",
        "with flagprof.StepProfiler.from_config({}) as profiler:",
        "    for step in range(4):",
        "        with profiler.step(step): train(make_optimizer(), 1)",
    )
    rank = only_rank()
    assert (counted_steps(rank), rank["step_source"]) == ([1, 2], "explicit")


@pytest.mark.parametrize(("rank", "ranks"), [(0, []), (1, [1])])
def test_under_the_wrapper_the_launch_wins(rank, ranks):
    code = "import flagprof; flagprof.attach({'profile': True}); flagprof.attach()"
    result = wrapped("-c", code, *window(1, 3, "--profile-ranks=1"), env={"RANK": rank, "WORLD_SIZE": 2})
    assert (result.returncode, [manifest["rank"] for manifest in manifests()]) == (0, ranks)
    assert result.stderr.count("The first are used") == len(ranks)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"profiler": "nsys"}, "nsys has to start the process itself"),
        ({"profiler": "hipprof"}, "hipprof has to start the process itself"),
        ({"profiler": "rocprofv3"}, "rocprofv3 has to start the process itself"),
        ({"profile_step_end": 0}, "reversed"),
        ({"profile_dir": "/proc/nowhere"}, "cannot be written"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, phrase):
    code = f"import flagprof\ntry: flagprof.attach({SETTINGS | settings})\nexcept flagprof.FlagprofError as e: print(e)"
    assert phrase in run(sys.executable, "-c", code).stdout


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("flagprof.attach(settings | {'profile_ranks': 5})", "the job has 1 rank"),
        ("flagprof.attach(settings); open('profile', 'w').close()", "cannot be written"),
        ("flagprof.attach()", "Profiling is off"),
    ],
)
def test_what_goes_wrong_later_is_said_once_and_training_goes_on(line, phrase):
    result = python(line, "train(make_optimizer())", "print('trained')")
    assert (result.stdout, result.stderr.count(phrase), "Traceback" in result.stderr) == ("trained\n", 1, False)


def test_no_import_hides_the_function():
    code = (
        "import flagprof.attach.wrapper, flagprof.attach, pkgutil; from flagprof import attach\n"
        "print(attach is flagprof.attach is pkgutil.resolve_name('flagprof.attach'), attach({}))"
    )
    assert run(sys.executable, "-c", code).stdout == "True None\n"


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="ray is not installed")
@pytest.mark.parametrize("way", ["hook", "inside"])
def test_ray_actors(way):
    Path("job.yaml").write_text(json.dumps(TWO_OF_THREE))
    result = isolated(sys.executable, SCRIPTS / "ray_job.py", way)
    assert (result.returncode, "trained trained trained" in result.stdout) == (0, True), result.stderr
    assert captured() == [0, 2]
