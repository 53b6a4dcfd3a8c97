import random
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from flagprof.analysis.job.ranks import compare_ranks
from flagprof.analysis.job.standings import Cause
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Run, Source
from support import assert_refused
from synthetic import Kineto


class Delay(NamedTuple):
    cause: str
    microseconds: int


def on_time(rank, step):
    return Delay("host", 0)


def late(cause, microseconds, when):
    """Delay the ranks in the steps for which `when(rank, step)` holds."""

    def delay(rank, step):
        return Delay(cause, microseconds if when(rank, step) else 0)

    return delay


def only_rank(number):
    return lambda rank, step: rank == number


def job(cli, delay, ranks=4, steps=8, collectives=None):
    """`collectives` gives each rank's number of them in a step, or else it is 1. Every host's clock is different."""
    rng = random.Random(0)
    collectives = collectives or [1] * ranks
    traces = [Kineto(rank) for rank in range(ranks)]
    for step in range(steps):
        delays = [delay(rank, step) for rank in range(ranks)]
        arrivals = [1100 + each.microseconds + rng.randrange(30) for each in delays]
        end = max(arrivals) + 100
        for rank, trace in enumerate(traces):
            begin = 10**7 * (rank + 1) + 10_000 * step
            arrival = arrivals[rank]
            durations = {"input": 50, "compute": 1000, "host": 0}
            durations[delays[rank].cause] += delays[rank].microseconds
            trace.step(step, begin, end)
            trace.event("user_annotation", "phase:data", begin, durations["input"])
            trace.kernel("sgemm", begin + 1, ts=begin + arrival - durations["compute"], dur=durations["compute"])
            for _ in range(collectives[rank]):
                trace.kernel("ncclDevKernel_AllReduce", begin + 2, ts=begin + arrival, dur=end - arrival)
    for rank, trace in enumerate(traces):
        trace.write(f"job/{rank}.json")
    return cli("ranks", "job", "--json")


@pytest.mark.parametrize("cause", ["compute", "input", "host"])
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_late_rank_and_its_cause(cli, cause, ranks):
    (straggler,) = job(cli, late(cause, 500, only_rank(1)), ranks).json["stragglers"]
    assert (straggler["rank"], straggler["cause"], straggler["late_steps"], straggler["wait_ns"]) == (1, cause, 8, 0)
    assert straggler["late_ns"] == pytest.approx(500_000, abs=20_000)
    assert straggler["transfer_ns"] == 100_000


@pytest.mark.parametrize("rules", ["reductions: nccl", "everything: ."])
def test_a_users_category_hides_no_collective(cli, rules):
    plain = job(cli, late("host", 500, only_rank(1))).json
    Path("mine.yaml").write_text(rules)
    assert cli("ranks", "job", "--categories", "mine.yaml", "--json").json == plain


def test_a_rank_that_is_late_now_and_then(cli):
    (straggler,) = job(cli, late("host", 2000, lambda rank, step: rank == 3 and step % 4 == 0)).json["stragglers"]
    assert (straggler["rank"], straggler["late_steps"]) == (3, 2)


@pytest.mark.parametrize("delay", [on_time, late("host", 900, lambda rank, step: rank == step % 4)])
def test_noise_names_no_one(cli, delay):
    result = job(cli, delay).json
    assert (result["stragglers"], result["conclusive"]) == ([], True)


def test_stages_that_differ_by_design_are_not_compared(cli):
    result = job(cli, late("compute", 800, lambda rank, step: rank >= 2), collectives=[1, 1, 2, 2]).json
    assert (result["stragglers"], [each["group"] for each in result["ranks"]]) == ([], ["0-1", "0-1", "2-3", "2-3"])


def test_one_step_cannot_tell_and_one_rank_is_refused(cli):
    assert_refused(job(cli, on_time, ranks=1), "takes two")
    result = job(cli, late("host", 500, only_rank(1)), steps=1).json
    assert (result["stragglers"], result["conclusive"]) == ([], False)


def test_a_rank_with_one_more_collective_is_still_a_peer(cli):
    result = job(cli, late("host", 500, only_rank(0)), collectives=[2, 1, 1, 1]).json
    assert [each["rank"] for each in result["stragglers"]] == [0]


def test_a_rank_without_peers_is_not_cleared(cli):
    assert job(cli, on_time, collectives=[1, 2, 2, 2]).json["uncompared_ranks"] == [0]
    assert "rank(s) 0 could not be compared" in cli("ranks", "job").stdout


@pytest.mark.parametrize(
    ("delay", "remark"),
    [
        (late("host", 5000, lambda rank, step: (rank, step) == (2, 5)), "Rank 2 was late once, by "),
        (late("host", 500, lambda rank, step: rank != 3), "Rank 3 waits 0.4"),
    ],
)
def test_long_waits_without_a_straggler_are_told(cli, delay, remark):
    result = job(cli, delay).json
    assert (result["stragglers"], [each[: len(remark)] for each in result["remarks"]]) == ([], [remark])
    assert remark in cli("ranks", "job").stdout


def test_a_schedules_cycles_are_one_job(cli):
    job(cli, late("host", 500, only_rank(1)))
    for path in list(Path("job").iterdir()):
        later = re.sub(r"ProfilerStep#(\d)", r"ProfilerStep#1\1", path.read_text())
        path.with_name(f"later-{path.name}").write_text(later)
    result = cli("ranks", "job", "--json").json
    assert (result["stragglers"][0]["late_steps"], result["warnings"]) == (16, [])


def test_an_export_beside_its_source_is_passed_over(cli):
    before = job(cli, late("host", 500, only_rank(1))).json
    cli("export", "job", "--rank", 1, "--step", 2, "-o", "job/slice.json")
    assert cli("ranks", "job", "--json").json == before
    assert "slice.json" in cli("steps", "job", "--json").json["ignored"][0]


def summarised(collective_ns, input_ns):
    """A job of three steps of 1,000 ns, with one rank for each item of the lists."""
    ranks = []
    for number, (in_collectives, in_input) in enumerate(zip(collective_ns, input_ns, strict=True)):
        steps = [Step(n, 1000, 1000, kernels=1, collective_ns=in_collectives, input_ns=in_input) for n in range(3)]
        ranks.append(Rank(Source(f"rank-{number}"), rank=number, kernels=3, steps=steps))
    return Run("job", ranks)


def test_unrecorded_input_of_the_peers_is_not_taken_for_zero():
    result = compare_ranks(summarised(collective_ns=[600, 100], input_ns=[None, 400]))
    assert [(each.rank, each.cause) for each in result.stragglers] == [(1, Cause.HOST)]
    assert [each.input_ns for each in result.ranks] == [None, 400]
    assert result.warnings == ["The time spent loading data was not recorded, so rank 1 may be waiting for its input."]


def test_input_is_compared_with_the_peers_that_recorded_it():
    result = compare_ranks(summarised(collective_ns=[600, 100, 600], input_ns=[None, 400, 100]))
    assert ([each.cause for each in result.stragglers], result.warnings) == ([Cause.INPUT], [])


@pytest.mark.parametrize(
    ("collective_ns", "why"),
    [(None, "the time in collectives was not recorded"), (0, "no shared step has collectives")],
)
def test_a_rank_without_time_in_collectives_is_not_late(collective_ns, why):
    result = compare_ranks(summarised(collective_ns=[600, collective_ns], input_ns=[0, 0]))
    assert (result.stragglers, result.conclusive, result.uncompared_ranks) == ([], False, [0, 1])
    assert result.warnings == [f"Rank(s) 0-1 cannot be compared: {why}."]
