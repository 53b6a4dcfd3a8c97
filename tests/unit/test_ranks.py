import random
import re
from pathlib import Path

import pytest

from support import assert_refused
from synthetic import Kineto


def job(cli, delay, ranks=4, steps=8, collectives=lambda rank: 1):
    """`delay(rank, step)` gives a cause and its microseconds. Every host's clock is different."""
    rng = random.Random(0)
    traces = [Kineto(rank) for rank in range(ranks)]
    for step in range(steps):
        delays = [delay(rank, step) or ("host", 0) for rank in range(ranks)]
        arrivals = [1100 + late + rng.randrange(30) for _, late in delays]
        for rank, (trace, (cause, late), arrival) in enumerate(zip(traces, delays, arrivals, strict=True)):
            begin, end = 10**7 * (rank + 1) + 10_000 * step, max(arrivals) + 100
            trace.step(step, begin, end)
            trace.event("user_annotation", "phase:data", begin, 50 + late * (cause == "input"))
            compute = 1000 + late * (cause == "compute")
            trace.kernel("sgemm", begin + 1, ts=begin + arrival - compute, dur=compute)
            for _ in range(collectives(rank)):
                trace.kernel("ncclDevKernel_AllReduce", begin + 2, ts=begin + arrival, dur=end - arrival)
    for rank, trace in enumerate(traces):
        trace.write(f"job/{rank}.json")
    return cli("ranks", "job", "--json")


@pytest.mark.parametrize("cause", ["compute", "input", "host"])
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_late_rank_and_its_cause(cli, cause, ranks):
    (straggler,) = job(cli, lambda rank, _: rank == 1 and (cause, 500), ranks).json["stragglers"]
    assert (straggler["rank"], straggler["cause"], straggler["late_steps"], straggler["wait_ns"]) == (1, cause, 8, 0)
    assert straggler["late_ns"] == pytest.approx(500_000, abs=20_000)
    assert straggler["transfer_ns"] == 100_000


@pytest.mark.parametrize("rules", ["reductions: nccl", "everything: ."])
def test_a_users_category_hides_no_collective(cli, rules):
    plain = job(cli, lambda rank, _: rank == 1 and ("host", 500)).json
    Path("mine.yaml").write_text(rules)
    assert cli("ranks", "job", "--categories", "mine.yaml", "--json").json == plain


def test_a_rank_that_is_late_now_and_then(cli):
    (straggler,) = job(cli, lambda rank, step: rank == 3 and step % 4 == 0 and ("host", 2000)).json["stragglers"]
    assert (straggler["rank"], straggler["late_steps"]) == (3, 2)


@pytest.mark.parametrize("delay", [lambda *_: None, lambda rank, step: rank == step % 4 and ("host", 900)])
def test_noise_names_no_one(cli, delay):
    result = job(cli, delay).json
    assert (result["stragglers"], result["conclusive"]) == ([], True)


def test_stages_that_differ_by_design_are_not_compared(cli):
    result = job(cli, lambda rank, _: rank >= 2 and ("compute", 800), collectives=lambda rank: 1 + rank // 2).json
    assert (result["stragglers"], [each["group"] for each in result["ranks"]]) == ([], ["0-1", "0-1", "2-3", "2-3"])


def test_one_step_cannot_tell_and_one_rank_is_refused(cli):
    assert_refused(job(cli, lambda *_: None, ranks=1), "takes two")
    result = job(cli, lambda rank, _: rank == 1 and ("host", 500), steps=1).json
    assert (result["stragglers"], result["conclusive"]) == ([], False)


def test_a_rank_with_one_more_collective_is_still_a_peer(cli):
    result = job(cli, lambda rank, _: rank == 0 and ("host", 500), collectives=lambda rank: 1 + (rank == 0)).json
    assert [each["rank"] for each in result["stragglers"]] == [0]


def test_a_rank_without_peers_is_not_cleared(cli):
    assert job(cli, lambda *_: None, collectives=lambda rank: 2 - (rank == 0)).json["uncompared_ranks"] == [0]
    assert "rank(s) 0 could not be compared" in cli("ranks", "job").stdout


@pytest.mark.parametrize(
    ("delay", "remark"),
    [
        (lambda rank, step: (rank, step) == (2, 5) and ("host", 5000), "Rank 2 was late once, by "),
        (lambda rank, _: rank != 3 and ("host", 500), "Rank 3 waits 0.4"),
    ],
)
def test_long_waits_without_a_straggler_are_told(cli, delay, remark):
    result = job(cli, delay).json
    assert (result["stragglers"], [each[: len(remark)] for each in result["remarks"]]) == ([], [remark])
    assert remark in cli("ranks", "job").stdout


def test_a_schedules_cycles_are_one_job(cli):
    job(cli, lambda rank, _: rank == 1 and ("host", 500))
    for path in list(Path("job").iterdir()):
        later = re.sub(r"ProfilerStep#(\d)", r"ProfilerStep#1\1", path.read_text())
        path.with_name(f"later-{path.name}").write_text(later)
    result = cli("ranks", "job", "--json").json
    assert (result["stragglers"][0]["late_steps"], result["warnings"]) == (16, [])


def test_an_export_beside_its_source_is_passed_over(cli):
    before = job(cli, lambda rank, _: rank == 1 and ("host", 500)).json
    cli("export", "job", "--rank", 1, "--step", 2, "-o", "job/slice.json")
    assert cli("ranks", "job", "--json").json == before
    assert "slice.json" in cli("steps", "job", "--json").json["ignored"][0]
