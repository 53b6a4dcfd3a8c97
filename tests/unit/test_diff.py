from pathlib import Path

import pytest

import false_alarms
from flagprof.analysis.diff.verdicts import judge
from flagprof.analysis.statistics import student
from support import FLAGPROF, assert_refused, start
from synthetic import steady

BASE = (("gemm", 100), ("add", 20))


def diff(cli, base, new):
    return cli("diff", base.write("base.json"), new.write("new.json"), "--json").json


def verdicts(result):
    """The overall verdict, and then those of the kernels, their time and the wall time."""
    return [result["verdict"], *(result["metrics"][name]["verdict"] for name in ("kernels", "kernel_ns", "wall_ns"))]


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (5, 2.571), (10, 2.228), (120, 1.980)])
def test_students_t_matches_the_tables(freedom, t):
    assert student(freedom, 0.95) == pytest.approx(t, abs=1e-3)


@pytest.mark.parametrize(
    ("delta", "half_width", "verdict"),
    [
        (5, 1, "regression"),
        (-5, 4.9, "improvement"),
        (2, 1, "no_change"),
        (4.5, 1, "inconclusive"),
        (9, 10, "inconclusive"),
        (99, None, "inconclusive"),
    ],
)
def test_a_verdict_needs_both_significance_and_size(delta, half_width, verdict):
    assert judge(delta, half_width, smallest=5) == verdict


def test_equal_runs(cli):
    assert verdicts(diff(cli, steady(), steady(steps=3))) == ["no_change"] * 4


def test_kernels_added_gone_and_changed(cli):
    result = diff(cli, steady(), steady([("gemm", 100), ("gemm", 100), ("tanh", 5)]))
    assert verdicts(result) == ["regression", "regression", "regression", "no_change"]
    assert {change["name"]: change["status"] for change in result["changes"]} == {
        "gemm": "changed",
        "add": "gone",
        "tanh": "added",
    }


def test_the_times_outvote_the_count(cli):
    result = diff(cli, steady(), steady([("small", 10)] * 5))
    assert verdicts(result) == ["improvement", "regression", "improvement", "no_change"]


def test_lost_kernels_are_no_speed_up(cli):
    lossy = steady()
    lossy.events = [event for event in lossy.events if event["name"] != "gemm"]
    assert verdicts(diff(cli, steady(), lossy)) == ["inconclusive"] * 4


def test_one_step_gives_the_times_no_verdict(cli):
    metrics = diff(cli, steady(steps=1), steady(steps=1, wall=2000))["metrics"]
    assert metrics["kernel_ns"]["verdict"] == metrics["wall_ns"]["verdict"] == "inconclusive"


def test_like_ranks_are_paired_and_one_stage_is_not_diluted(cli):
    for rank in range(4):
        steady(BASE * (rank + 1), rank=rank).write(f"base/{rank}.json")
    steady(BASE, rank=0).write("new/0.json")
    steady(BASE * 2, rank=1).write("new/1.json")
    steady((*BASE * 3, ("extra", 0.001)), rank=2).write("new/2.json")
    result = cli("diff", "base", "new", "--json")
    assert (result.json["ranks"], result.json["verdict"]) == ([0, 1, 2], "regression")
    assert "regression on rank(s) 2 alone" in result.stderr
    assert "Rank(s) 3 are not on both sides" in result.stderr


@pytest.mark.parametrize("noise", false_alarms.NOISE)
def test_false_alarms_stay_under_five_percent(noise):
    assert false_alarms.rate(noise, effect=0, trials=400) <= 0.05


def test_repeats_see_the_noise_between_runs(cli):
    for name, gemm in {"a1": 100, "a2": 120, "a3": 110, "b1": 118, "b2": 102, "b3": 113}.items():
        steady([("gemm", gemm)]).write(f"{name}.json")
    single = cli("diff", "a1.json", "b1.json", "--json").json
    assert (single["verdict"], "noise is unmeasured" in single["notes"][0]) == ("regression", True)
    repeats = [word for n in (2, 3) for word in ("--base", f"a{n}.json", "--new", f"b{n}.json")]
    result = cli("diff", "a1.json", "b1.json", *repeats, "--json", "--check")
    assert (result.json["verdict"], result.json["runs"], result.returncode) == (
        "inconclusive",
        {"base": 3, "new": 3},
        3,
    )
    assert cli("baseline", "a1.json", "a2.json", "a3.json", "-o", "saved.json").returncode == 0
    again = cli("diff", "saved.json", "b1.json", "--new", "b2.json", "--new", "b3.json", "--json").json
    assert again["metrics"] == result.json["metrics"]


@pytest.mark.parametrize(
    ("kernels", "options", "status"),
    [
        (BASE, [], 0),
        ((("gemm", 90), ("add", 20)), [], 0),
        ((("gemm", 103), ("add", 20)), [], 1),
        ((("gemm", 103), ("add", 20)), ["--kernel-threshold", 3], 0),
        ((*BASE, ("tiny", 0.01)), [], 1),
        ((*BASE, ("tiny", 0.01)), ["--count-threshold", 2], 0),
    ],
)
def test_the_gate(cli, kernels, options, status):
    assert (
        cli("diff", steady().write("a.json"), steady(kernels).write("b.json"), "--check", *options).returncode == status
    )


def test_generated_names_are_matched(cli):
    result = diff(cli, steady([("triton_poi_fused_add_3", 50)]), steady([("triton_poi_fused_add_12", 60)]))
    assert [(change["name"], change["status"]) for change in result["changes"]] == [("triton_poi_fused_add", "changed")]


def test_one_step_against_the_others_and_one_rank_against_another(cli):
    trace = steady()
    [event for event in trace.events if event["name"] == "gemm"][2]["dur"] = 600
    trace.write("job/0.json")
    steady(BASE * 2, rank=1).write("job/1.json")
    slow = cli("diff", "job/0.json", "--new-step", 2, "--json").json
    assert (slow["steps"], slow["verdict"], slow["changes"][0]["name"]) == ({"base": 3, "new": 1}, "regression", "gemm")
    assert cli("diff", "job", "--base-rank", 0, "--new-rank", 1, "--json").json["metrics"]["kernels"]["delta"] == 2
    assert_refused(cli("diff", "job", "--new-step", 9), "It has: 0-3")


def test_a_missing_rank_makes_the_diff_inconclusive(cli):
    steady().write("new/rank-0.json")
    Path("new/rank-1.json.gz").touch()
    result = cli("diff", steady().write(), "new", "--check", "--json")
    assert (result.returncode, result.json["completeness"]["new"]) == (3, "lossy")


def test_nothing_is_compared_with_itself_and_two_jobs_are_not_averaged(cli):
    steady().write("job/0.json")
    steady(BASE * 2, rank=1).write("job/1.json")
    assert cli("diff", "job", "--new-rank", 1, "--json").json["metrics"]["kernels"]["delta"] == 2
    assert_refused(cli("diff", "job", "--new-step", "0-3"), "no other step")
    assert_refused(cli("diff", "job", "job", "--base", "job"), "twice")
    steady().write("job/tuesday/0.json")
    assert_refused(cli("diff", "job/1.json", "job"), "step 0 of rank 0 twice")


def test_a_threshold_of_infinity_turns_a_metric_off(cli):
    pair = steady().write("a.json"), steady([("gemm", 200), ("add", 20)]).write("b.json")
    assert cli("diff", *pair, "--kernel-threshold", "inf", "--json").json["verdict"] == "no_change"


def test_a_closed_pipe_keeps_the_exit_code():
    process = start(*FLAGPROF, "diff", steady().write(), "trace.json", "--check")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, "")


def test_markdown_keeps_names_as_text(cli):
    name = "<img src=x> | `@team` [a](b)"
    text = cli("diff", steady().write("a.json"), steady([(name, 9)]).write("b.json"), "--markdown").stdout
    assert "| `` <img src=x> \\| `@team` [a](b) `` |" in text
    assert text.startswith("**improvement: ")


def test_a_baseline_overwrites_nothing_and_a_damaged_one_is_named(cli):
    assert cli("baseline", steady().write(), "-o", "saved.json").returncode == 0
    assert_refused(cli("baseline", "trace.json", "-o", "saved.json"), "--force")
    Path("saved.json").write_text(Path("saved.json").read_text()[:-20])
    assert_refused(cli("diff", "saved.json", "trace.json"), "Save it again")


def test_fewer_kernels_do_not_excuse_a_step_that_seems_far_slower(cli):
    new = steady([("fused", 120)])
    new.events[-3]["dur"] = 6000  # The last step.
    assert verdicts(diff(cli, steady(), new)) == ["inconclusive", "improvement", "no_change", "inconclusive"]


def test_work_that_left_the_step_is_pointed_out(cli):
    new = steady([("add", 20)])
    for index in range(4):
        new.kernel("gemm", 9000 + 200 * index, dur=100)
    assert any("outside the steps went from 0.00 to 0.10 ms" in each for each in diff(cli, steady(), new)["warnings"])
    assert diff(cli, steady(), steady([("add", 20)]))["warnings"] == []


def test_other_step_ranges_explain_one_kernel(cli):
    steady().write("base.json")
    Path("new.json").write_text(steady([*BASE, ("log", 0.1)]).text().replace("ProfilerStep#", "step "))
    result = cli("diff", "base.json", "new.json", "--json").json
    assert (result["metrics"]["kernels"]["delta"], result["verdict"]) == (1, "inconclusive")


def test_a_baseline_remembers_its_step_pattern(cli):
    trace = steady()
    for step in range(4):
        trace.event("user_annotation", "forward", 1000 + 1000 * step, 50)
    cli("baseline", trace.write(), "--step-pattern", "forward", "-o", "baseline.json")
    result = cli("diff", "baseline.json", "trace.json", "--check")
    assert (result.returncode, "step patterns differ (forward and none)" in result.stderr) == (3, True)
    assert cli("diff", "baseline.json", "trace.json", "--check", "--step-pattern", "forward").returncode == 0


def test_a_threshold_must_be_a_number(cli):
    assert_refused(cli("diff", steady().write(), "trace.json", "--check", "--wall-threshold", "nan"), "not a number")


@pytest.mark.parametrize("verb", ["baseline", "report"])
def test_force_does_not_replace_the_input(cli, verb):
    path = steady().write("traces/trace.json")
    assert_refused(cli(verb, "traces", "-o", path, "--force"), "is being read")
    assert path.read_text() == steady().text()


def test_a_baseline_of_one_step_is_warned_of(cli):
    assert "fewer than two steps" in cli("baseline", steady(steps=1).write(), "-o", "one.json").stderr
    assert cli("baseline", steady().write(), "-o", "four.json").stderr == ""
