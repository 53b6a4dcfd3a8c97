"""Who `diff` blames, on simulated jobs with one planted fault and on their healthy twins."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from simulation import QUIET, Job

JOB = Job(tensor=2, pipeline=2, data=2)
PIPELINE = Job(tensor=1, pipeline=4, data=1)
LATE_US = 15_000


def diff(cli, base, new, *options, ranks=None):
    """The new side gets noise of its own."""
    paths = base.write("base", ranks), replace(new, seed=new.seed + 1000).write("new", ranks)
    return cli("diff", *paths, *options, "--json").json


def blamed(result):
    cause = result["cause"]
    return cause and (cause["ranks"], cause["stage"], cause["part"])


def edit_events(path, change):
    document = json.loads(Path(path).read_text())
    document["traceEvents"] = change(document["traceEvents"])
    Path(path).write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("job", "fault", "cause"),
    [
        (JOB, {"sleeps": {5: LATE_US}}, ([5], None, "host")),
        (JOB, {"loads": {2: LATE_US}}, ([2], None, "input")),
        (JOB, {"slower": {6: 1.5}}, ([6], None, "compute")),
        (JOB, {"sleeps": {1: LATE_US, 6: LATE_US}}, ([1, 6], None, "host")),
        (JOB, {"layers": {1: 3}}, ([4, 5, 6, 7], 1, "compute")),
        (JOB, {"loads": dict.fromkeys(range(4), LATE_US)}, ([0, 1, 2, 3], 0, "input")),
        (PIPELINE, {"sleeps": {0: LATE_US}}, ([0], None, "host")),
        (PIPELINE, {"sleeps": {3: LATE_US}}, ([3], None, "host")),
        (PIPELINE, {"layers": {3: 3}}, ([3], 3, "compute")),
        (Job(1, 1, 2), {"sleeps": {1: LATE_US}}, ([1], None, "host")),
    ],
)
def test_a_fault_is_named_when_it_comes_and_when_it_goes(cli, job, fault, cause):
    result = diff(cli, job, replace(job, **fault))
    assert (result["verdict"], blamed(result), result["cause"]["side"]) == ("regression", cause, "new")
    assert sum(part["delta_ns"] for part in result["breakdown"]) == result["metrics"]["wall_ns"]["delta"]
    fixed = cli("diff", "new", "base", "--json").json
    assert (fixed["verdict"], blamed(fixed), fixed["cause"]["side"]) == ("improvement", cause, "base")


def test_the_lateness_is_the_delay_that_was_planted(cli):
    job = replace(JOB, noise=QUIET)
    cause = diff(cli, job, replace(job, sleeps={5: LATE_US}))["cause"]
    assert cause["late_ns"] == pytest.approx(job.microbatches * LATE_US * 1000, rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_a_healthy_twin_has_no_cause(cli, seed):
    shape = random.Random(seed).choice([(2, 2, 2), (1, 4, 1), (1, 1, 4), (1, 2, 1)])
    job = Job(*shape, steps=3, seed=seed)
    assert diff(cli, job, job)["cause"] is None


@pytest.mark.parametrize(
    "change",
    [
        {"slower": dict.fromkeys(range(8), 1.4)},
        {"sleeps": dict.fromkeys(range(8), LATE_US)},
        {"slow_links": {(4, 5): 20}},
        {"slow_links": {(1, 5): 30, (5, 1): 30}},
        {"pauses": {(step, 2 * step): 4 * LATE_US for step in range(4)}},
    ],
    ids=["every GPU", "every host", "one group's link", "one pair's link", "pauses that move"],
)
def test_a_slower_step_with_no_late_rank_has_no_cause(cli, change):
    result = diff(cli, JOB, replace(JOB, **change))
    assert (result["verdict"], result["cause"]) == ("regression", None)
    cli("baseline", "base", "-o", "saved.json")
    assert cli("diff", "saved.json", "new", "--json").json["cause"] is None


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"slower": dict.fromkeys(range(8), 1.3) | {5: 3 * 1.3}},
        {"slow_links": {(5, 7): 40}},
        {"slow_links": {(5, 7): 40}, "sleeps": {6: 2 * LATE_US}},
    ],
    ids=["nothing", "every GPU", "a link", "a link, and a delay that the straggler hides"],
)
def test_a_straggler_of_both_sides_is_no_cause(cli, change):
    job = replace(JOB, slower={5: 3})
    result = diff(cli, job, replace(job, **change))
    assert (result["verdict"] == "regression", result["cause"]) == (bool(change), None)
    cli("baseline", "base", "-o", "saved.json")
    assert cli("diff", "saved.json", "new", "--json").json["cause"] is None


def test_waiting_that_has_no_cause_is_still_called_waiting(cli):
    pauses = replace(JOB, pauses={(step, 2 * step): 4 * LATE_US for step in range(4)})
    assert any("communication is waiting" in note for note in diff(cli, JOB, pauses)["notes"])
    job = Job(1, 1, 2)
    result = cli("diff", job.write("fast"), replace(job, slow_links={(0, 1): 10}).write("slow"), "--json").json
    assert (result["breakdown"][0]["part"], result["cause"]) == ("communication", None)
    assert not any("is waiting" in note for note in result["notes"])


def test_a_new_straggler_is_told_from_the_old_one(cli):
    job = replace(JOB, slower={5: 1.5})
    assert blamed(diff(cli, job, replace(job, sleeps={2: 4 * LATE_US}))) == ([2], None, "host")


def test_ranks_that_are_late_in_different_parts_are_kept_apart(cli):
    result = diff(cli, JOB, replace(JOB, sleeps={5: 2 * LATE_US}, loads={2: 3 * LATE_US // 2}))
    assert (blamed(result), result["cause"]["other_ranks"]) == (([5], None, "host"), [2])


def test_one_recorded_rank_stands_for_its_stage_only_if_it_has_more_to_do(cli):
    assert blamed(diff(cli, JOB, replace(JOB, slower={4: 1.5}), ranks=[0, 4])) == ([4], None, "compute")
    result = diff(cli, JOB, replace(JOB, layers={1: 3}), ranks=[0, 4])
    assert (blamed(result), result["cause"]["more_calls"]) == (([4], 1, "compute"), 8)


def test_nobody_is_blamed_for_a_rank_that_was_not_recorded(cli):
    result = diff(cli, JOB, replace(JOB, sleeps={5: LATE_US}), ranks=[0, 4])
    assert (result["verdict"], result["cause"]) == ("regression", None)
    assert any("Only 2 of 8 ranks" in note and "profile_ranks" in note for note in result["notes"])


def test_a_rank_that_lost_its_collectives_is_not_late(cli):
    diff(cli, JOB, replace(JOB, slow_links={(4, 5): 20}))
    edit_events("new/rank-5.json", lambda events: [each for each in events if "nccl" not in each["name"]])
    result = cli("diff", "base", "new", "--json").json
    assert (result["verdict"], result["cause"]) == ("inconclusive", None)
    assert {stage["verdict"] for stage in result["stages"]} == {"inconclusive"}


def test_a_rank_of_another_job_is_not_blamed(cli):
    diff(cli, JOB, replace(JOB, slow_links={(4, 5): 20}))
    replace(JOB, slower={5: 3}).write("new", ranks=[5])
    result = cli("diff", "base", "new", "--json").json
    assert result["cause"] is None
    assert any("of another job" in warning for warning in result["warnings"])


def test_jobs_of_different_layouts_have_no_cause_and_no_stages(cli):
    result = diff(cli, Job(1, 2, 2), replace(PIPELINE, sleeps={2: LATE_US}))
    assert (result["cause"], result["stages"]) == (None, [])
    assert any("spread the job over the ranks differently" in warning for warning in result["warnings"])


def test_against_repeats_and_their_baseline(cli):
    for seed in range(3):
        replace(JOB, seed=seed).write(f"base{seed}")
        replace(JOB, seed=10 + seed, loads={3: LATE_US}).write(f"new{seed}")
    new = ["new0", "--new", "new1", "--new", "new2", "--json"]
    direct = cli("diff", "base0", *new, "--base", "base1", "--base", "base2").json
    assert blamed(direct) == ([3], None, "input")
    cli("baseline", "base0", "base1", "base2", "-o", "saved.json")
    assert cli("diff", "saved.json", *new).json["cause"] == direct["cause"]


def test_against_a_baseline_that_knows_no_groups_or_stages(cli):
    direct = diff(cli, JOB, replace(JOB, loads={3: LATE_US}))
    cli("baseline", "base", "-o", "saved.json")
    saved = json.loads(Path("saved.json").read_text())
    for rank in saved["runs"][0]["ranks"]:
        del rank["coordinates"], rank["layout"]
        for step in rank["steps"]:
            del step["traffic"], step["blocked_ns"]
    Path("saved.json").write_text(json.dumps(saved))
    result = cli("diff", "saved.json", "new", "--json").json
    assert (blamed(result), result["metrics"]) == (([3], None, "input"), direct["metrics"])
    assert result["stages"] == direct["stages"]
    assert {(kind["base"], kind["delta_ns"]) for kind in result["communication"]} == {(None, None)}
    assert any("Save the baseline again" in note for note in result["notes"])


def test_two_windows_of_one_run_and_one_step_against_the_rest(cli):
    replace(JOB, steps=8, pauses={(step, 6): 4 * LATE_US for step in (5, 6, 7)}).write()
    for base, new, cause in [
        ("0-4", "5-7", ([6], None, "host")),
        ("0-4", 6, ([6], None, "host")),
        ("0-2", "3-4", None),
    ]:
        assert blamed(cli("diff", "job", "--base-step", base, "--new-step", new, "--json").json) == cause


def test_every_output_opens_with_the_cause(cli):
    diff(cli, JOB, replace(JOB, sleeps={5: LATE_US}))
    cause = r"ank 5 makes the others wait: it spends [\d.]+ ms a step more on the host"
    text = cli("diff", "base", "new").stdout
    assert re.match(rf"regression: r{cause}\n\+[\d.]+ ms a step \(noise [\d.]+\): waiting \+", text)
    assert "communication +" not in text
    assert "communication (the change is mostly waiting for rank 5)" in text
    assert re.match(rf"\*\*regression: r{cause}\*\*\n\n\+", cli("diff", "base", "new", "--markdown").stdout)
    cli("report", "base", "new", "-o", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert re.search(f"<h1>R{cause}</h1>", page)
    assert "<span>waiting</span>" in page
    assert cli("diff", "new", "base").stdout.startswith("improvement: the others wait less for rank 5: it spends ")
