"""`flagprof run` and `flagprof demo`."""

import json
import signal
from pathlib import Path

import pytest

from support import (
    FLAGPROF,
    LOOP,
    ROOT,
    ask,
    assert_refused,
    counted_steps,
    finish,
    flagprof,
    processes_in,
    start,
    wait_for,
)


def experiment(entrypoint=LOOP, **model):
    config = {
        "experiment": {
            "exp_dir": "out",
            "task": {"entrypoint": str(entrypoint)},
            "runner": {"nproc_per_node": 2},
            "envs": {"GREETING": "a 'b' $c"},
        },
        "train": {"model": {"profile": True, "profile_step_start": 2, "profile_step_end": 4} | model},
    }
    Path("job.yaml").write_text(json.dumps(config))
    return "job.yaml"


def test_the_example_traces_the_chosen_rank():
    result = flagprof("run", ROOT / "configs" / "demo_gpt.yaml", "train.model.profile_ranks=[1]")
    assert result.returncode == 0, result.stderr
    found = ask("steps", "outputs/demo_gpt")
    assert [(rank["rank"], counted_steps(rank)) for rank in found["ranks"]] == [(1, [4, 5, 6, 7])]
    assert (found["missing_ranks"], found["completeness"]) == ([], "complete")
    status = ask("status", "outputs/demo_gpt")
    assert (status["state"], status["step"]) == ("ended", None), "it trained on after the window, unwatched"
    assert "was not watched" in status["remarks"][0]


def test_values_reach_the_trainer_as_typed_and_unselected_ranks_are_plain():
    Path("show.py").write_text(
        "import json, os, sys\n"
        "json.dump([sys.argv[1:], os.environ['GREETING'], 'flagprof' in sys.modules], open(os.environ['RANK'], 'w'))"
    )
    assert flagprof("run", experiment("show.py", profile_ranks=0, n="x y", log=["$1", 2], off=False)).returncode == 0
    seen = [json.loads(Path(rank).read_text()) for rank in "01"]
    assert seen == [[["--n", "x y", "--log", "$1", "2"], "a 'b' $c", attached] for attached in (True, False)]


def test_a_failing_trainer_fails_the_run():
    Path("fail.py").write_text("raise SystemExit(3)")
    assert flagprof("run", experiment("fail.py"), "experiment.runner.nproc_per_node=1").returncode == 1


@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGTERM, 2), (signal.SIGINT, 1)])
def test_a_signal_stops_the_job_and_keeps_the_finished_steps(number, ranks, tmp_path):
    config = experiment(profile_ranks=0, at=[0, 3, "pause()"])
    process = start(*FLAGPROF, "run", config, f"experiment.runner.nproc_per_node={ranks}")
    wait_for(Path("paused").exists)
    process.send_signal(number)
    assert finish(process).returncode != 0
    assert processes_in(tmp_path) == []
    assert [counted_steps(rank) for rank in ask("steps", "out")["ranks"]] == [[2]]


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("train.model.profile_step_end=2", "set profile_step_end to 3 or more"),
        ("train.model.profile_step_start=9", "reversed"),
        ("train.model.profile_ranks=[0,2]", "Choose from 0 to 1"),
        ("train.model.profile_step_strat=1", "Did you mean profile_step_start"),
        ("profiler=perf", "Set profiler to one of"),
        ("profile_dir=job.yaml/below", "cannot be written"),
        ("experiment.task.entrypoint=missing.py", "missing.py is not found"),
        ("+experiment.runner.nproc_pre_node=2", "Did you mean nproc_per_node"),
        ("+experiment.runner.no_python=true", "ignore PYTHON_EXEC"),
        ("train.model.absent=1", "+train.model.absent=1"),
        ("+train.model.path=${nowhere}", "nowhere"),
        ("=", "Hydra"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, override, phrase):
    result = cli("run", experiment(), override)
    assert_refused(result, phrase)
    assert result.stderr.count("[flagprof]") == 1
    assert not Path("out").exists()


def test_a_dry_run_shows_each_rank_and_writes_nothing(cli):
    result = cli("run", experiment(steps=9), "--dry-run", "profile_ranks=last", "--profile-step-end", "7")
    assert "rank 0: plain Python" in result.stdout
    assert "rank 1: steps 2-6 with torch" in result.stdout
    assert f"-u {LOOP} --steps 9\n" in result.stdout
    assert not Path("out").exists()


@pytest.mark.parametrize(("train_iters", "phrase"), [(2, "would not be reached"), (3, "would be cut short"), (4, None)])
def test_a_window_past_the_last_step_is_named_before_the_job(cli, train_iters, phrase):
    result = cli("run", experiment(train_iters=train_iters), "--dry-run")
    assert result.returncode == 0
    if phrase:
        assert f"the last step is {train_iters - 1}, and the window (steps 2-3) {phrase}" in result.stderr
    else:
        assert "--train-iters" not in result.stderr


def test_a_dry_run_says_which_ranks_are_watched(cli):
    assert "watched" not in cli("run", experiment(), "--dry-run").stdout
    assert "Every step is watched" in cli("run", experiment(profile_watch=True), "--dry-run").stdout
    some = cli("run", experiment(profile_watch=True, profile_ranks=0), "--dry-run").stdout
    assert "Only the ranks in profile_ranks (0) are watched" in some


def test_a_dry_run_of_a_large_job_shows_ranks_and_nodes_that_are_alike_once(cli):
    Path("hosts").write_text("".join(f"node{index} slots=8\n" for index in range(128)))
    words = [
        experiment(profile_ranks=[0, 8, 57]),
        "+experiment.runner.hostfile=hosts",
        "experiment.runner.nproc_per_node=8",
        "+node_specific={node100:{lr:3}}",
        "--dry-run",
    ]
    lines = cli("run", *words).stdout.splitlines()
    assert [line.split(",")[0] for line in lines if line.startswith("On ")] == [f"On node{n}" for n in (0, 2, 7, 100)]
    assert {"  ranks 1-7: plain Python", "  rank 57: steps 2-3 with torch"} <= set(lines)
    assert "  Likewise on 1 more node(s), with rank(s) 8-15. --json has each." in lines
    assert len(lines) < 40
    assert len(cli("run", *words, "--json").json["ranks"]) == 1024


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_example_composes_and_selects_a_rank(cli, config, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = cli("run", config, "--dry-run", "--json")
    assert result.returncode == 0, result.stderr
    assert any(rank["window"] for rank in result.json["ranks"])


def test_the_demo_ends_with_a_diff_that_names_the_change():
    result = flagprof("demo")
    assert result.returncode == 0, result.stderr
    assert "--gelu: fused -> by-hand" in result.stdout
    diff = ask("diff", "flagprof-demo/base", "flagprof-demo/new")
    assert (diff["ranks"], diff["metrics"][diff["unit"]]["verdict"]) == ([0, 1], "regression")
    assert any("tanh" in change["name"] for change in diff["changes"] if change["status"] == "added")
    assert any("gelu" in change["name"].lower() for change in diff["changes"] if change["status"] == "gone")
