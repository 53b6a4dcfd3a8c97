"""`explain` and the report of a job that is too large to replay whole."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from one_gpu import Trainer

from flagprof.analysis.explain.explain import Question, study
from flagprof.analysis.explain.explanation import Finding
from flagprof.analysis.explain.subject import Subject
from flagprof.analysis.explain.what_if import parse
from flagprof.analysis.lanes import choice
from flagprof.api.reading import Reader
from flagprof.output.explain import smaller_sentence
from flagprof.output.report.inside import Inside
from simulation import QUIET, Job
from support import ask
from support import run as run_program

JOB = Job(tensor=2, pipeline=2, data=17, microbatches=2, steps=3)
"""A rank has about 20 kernels in a step."""
ROOM = 2000


def read(folder):
    return Reader.of(step_pattern=None, no_cache=True).load(Path(folder))


def explained(run, most_kernels=ROOM, changes=()):
    question = Question(changes=[parse(text) for text in changes])
    subject = Subject.of(run, most_kernels, asked=[change.ranks for change in question.changes])
    return study(subject, question).explanation


def replayed(answer):
    return {each.rank for each in answer.sample}


@pytest.mark.parametrize(
    ("fault", "kind", "ranks"),
    [
        ({}, "bubble", []),
        ({"slower": {41: 1.6}}, "straggler", [41]),
        ({"sleeps": {7: 20_000}}, "straggler", [7]),
        ({"layers": {0: 1, 1: 3}}, "slow_stage", list(range(34, 68))),
        ({"lengths": {(step, 5): 2 for step in range(3)}}, "uneven_work", [10, 11, 44, 45]),
        ({"slow_links": {(12, 13): 20}}, "slow_link", [12, 13]),
    ],
)
def test_a_sample_finds_what_a_replay_of_all_ranks_does(fault, kind, ranks):
    run = read(replace(JOB, **fault).write())
    whole = explained(run, most_kernels=10**6)
    answer = explained(run)
    assert whole.sample is None
    assert len(answer.sample) <= 20
    assert sorted(rank for each in answer.sample for rank in each.stands_for) == answer.ranks == list(range(68))
    assert (answer.wall_ns, answer.steps) == (whole.wall_ns, whole.steps)

    found = {each.kind: each for each in answer.findings}
    assert found[kind].ranks == ranks
    assert found.keys() & {"straggler", "slow_stage", "uneven_work", "slow_link"} <= {kind}
    expected_ns = next(each.gain_ns for each in whole.findings if each.kind == kind)
    assert found[kind].gain_ns == pytest.approx(expected_ns, abs=0.03 * whole.wall_ns)
    if kind != "slow_stage":
        assert set(ranks) <= {each.rank for each in answer.sample if each.stands_out and each.stands_for == [each.rank]}


def test_a_rank_that_is_asked_about_is_replayed():
    run = read(replace(JOB, noise=QUIET, slower={41: 1.6, 2: 1.6}).write())
    assert 23 not in replayed(explained(run))
    answer = explained(run, changes=["rank:23=replicas", "rank:41=replicas", "rank:2=replicas"])
    assert 23 in replayed(answer)
    healthy, _, _, together = (each.gain_ns for each in answer.what_if)
    assert abs(healthy) < 0.001 * answer.wall_ns
    assert together == pytest.approx(answer.findings[0].gain_ns, rel=0.01)


def test_with_little_room_one_pipeline_of_each_replica_is_replayed():
    job = replace(JOB, tensor=8, data=5, noise=QUIET)
    healthy_ns = ask("explain", job.write("healthy"), "--rank=0")["wall_ns"]
    answer = explained(read(replace(job, slower={43: 1.6}).write()), most_kernels=300)
    assert {3, 43} <= replayed(answer)
    assert len(answer.sample) < 16
    assert answer.findings[0].ranks == [43]
    assert answer.findings[0].gain_ns == pytest.approx(answer.wall_ns - healthy_ns, rel=0.05)


def test_where_too_many_ranks_stand_out_others_stand_for_them():
    slow = list(range(0, 28, 2))
    run = read(replace(JOB, noise=QUIET, slower=dict.fromkeys(slow, 1.6)).write())
    answer = explained(run, most_kernels=500)
    assert any(warning.startswith("Too many ranks stand out") for warning in answer.warnings)
    assert answer.findings[0].ranks == slow
    assert sorted(rank for each in answer.sample if each.stands_out for rank in each.stands_for) == slow
    whole = explained(run, most_kernels=10**6)
    assert answer.findings[0].gain_ns == pytest.approx(whole.findings[0].gain_ns, rel=0.05)


def test_a_sample_that_waited_for_ranks_outside_it_gives_no_gains():
    """Each rank pauses once, so that all stand out in turn, and most of them find no room."""
    job = replace(JOB, tensor=1, pipeline=1, data=68, microbatches=1, steps=68, noise=QUIET)
    run = read(replace(job, pauses={(rank, rank): 50_000 for rank in range(68)}).write())
    answer = explained(run, most_kernels=200)
    assert "may have waited for those that were not" in answer.why_no_gains
    assert answer.findings == answer.minor_findings == []


def test_a_slow_step_and_the_rank_that_slows_it_are_replayed():
    answer = explained(read(replace(JOB, steps=8, pauses={(2, 29): 90_000}).write()), most_kernels=400)
    assert answer.steps == [1, 2]
    assert 29 in replayed(answer)
    assert any(warning.startswith("Step(s) 2 are slower") for warning in answer.warnings)
    assert next(each for each in answer.findings if each.kind == "host").ranks == [29]


def test_ranks_that_share_no_collective_count_for_as_many_as_they_stand_for():
    for rank in range(70):
        trainer = Trainer()
        trainer.trace.metadata["distributedInfo"] = {"rank": rank}
        loading_us = 35_000 if rank % 10 == 9 else 10
        trainer.train(lambda own, us=loading_us: (own.pause(us, "phase:data"), own.kernel("gemm", 9000)))
        trainer.write(f"rank-{rank}.json")
    answer = explained(read("."), most_kernels=40)
    assert len(answer.sample) < 10
    assert (answer.findings[0].kind, answer.findings[0].ranks) == ("input", list(range(9, 70, 10)))
    assert answer.findings[0].gain_ns == pytest.approx(3.5e6, rel=0.02)
    assert "takes 35.0 ms a step" in answer.findings[0].evidence


def test_the_text_and_the_json_say_what_was_replayed(cli):
    folder = Job(tensor=1, pipeline=1, data=260, microbatches=1, steps=2, slower={201: 2}).write()
    sample = ask("explain", folder)["sample"]
    assert len(sample) == 256
    assert {"rank": 201, "stands_for": [201], "stands_out": True} in sample
    text = cli("explain", folder).stdout
    assert "Of these 260 ranks, 256 are replayed" in text
    assert "Rank(s) 201 are among them" in text


def test_many_small_findings_of_one_kind_are_counted():
    links = [Finding("slow_link", 2_000_000, [], None, "", "", is_bound=False)] * 300
    text = smaller_sentence([*links, replace(links[0], kind="sync")])
    assert text == f"Smaller: {'slow_link -2.0 ms, ' * 8}sync -2.0 ms, 292 more of slow_link."


def test_a_report_with_too_many_events_to_read_draws_the_ranks_that_stand_out(monkeypatch):
    monkeypatch.setattr(choice, "_KERNELS_TO_READ", 100)
    scenes = Inside.of(read(replace(JOB, slower={67: 1.6}).write()), Question(), [67], sides=1).scenes
    assert "Only 64 of 68 ranks have a lane." in scenes.notes
    assert next(lane for lane in scenes.scenes[0].lanes if lane.rank == 67).critical


@pytest.mark.parametrize(
    ("action", "status"),
    [("os.killpg(0, signal.SIGTERM)", 143), ("os.killpg(0, signal.SIGINT)", 130), ("os.kill(os.getpid(), 9)", 2)],
)
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="with one core there are no workers")
def test_a_signal_ends_workers_that_have_large_results_to_send(tmp_path, action, status):
    program = f"""
import os, signal, sys, time
import flagprof.cli
from flagprof.analysis.explain import job_graph

def part_of(steps, rules, member):
    if member.number == 0:
        time.sleep(0.3)
        {action}
    time.sleep(0.5)
    return bytes(10_000_000)

job_graph.part_of = part_of
os.setpgid(0, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(flagprof.cli.main(sys.argv[1:]))
"""
    Path("temporary").mkdir()
    result = run_program(
        sys.executable, "-c", program, "explain", Job(data=1).write(), env={"TMPDIR": tmp_path / "temporary"}
    )
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)
    assert list(Path("temporary").iterdir()) == []
