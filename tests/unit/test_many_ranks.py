"""What a question reads of a run with many ranks, and how `steps` folds them."""

import json
import random
import shutil
from pathlib import Path

import pytest

from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.model.summary import Detail, SummaryOptions
from large_runs import write_copies
from simulation import Job
from support import DATA, assert_refused
from synthetic import steady

HOUR_NS = 3600 * 10**9


@pytest.fixture
def job():
    write_copies(steady().write(), Path("job"), 12)
    return Path("job/run")


def add_run(job, name, started_ns):
    for path in shutil.copytree(job, job.with_name(name)).glob("*/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"run_id": name, "started_ns": started_ns}))


@pytest.mark.parametrize("later_ns", [HOUR_NS, 1])
@pytest.mark.parametrize("words", [[], ["--run", "run"]])
def test_a_chosen_rank_is_as_it_is_among_all(cli, job, later_ns, words):
    add_run(job, "later", later_ns)
    whole = cli("steps", "job", "--json", *words).json
    chosen = cli("steps", "job", "--json", "--rank", "3,10-11", *words)
    assert chosen.json["ranks"] == [whole["ranks"][number] for number in (3, 10, 11)]
    assert (chosen.json["run_id"], chosen.json["other_runs"]) == (whole["run_id"], whole["other_runs"])
    assert "WARNING" not in chosen.stderr


def test_the_other_ranks_are_not_opened(cli, job):
    next(job.glob("rank5-*/manifest.json")).write_text("{")
    shutil.rmtree(next(job.glob("rank7-*")))
    assert "cannot be read" in cli("steps", "job").stderr
    for verb in ("steps", "kernels"):
        result = cli(verb, "job", "--rank", 3)
        assert "cannot be read" not in result.stderr
        assert "Rank(s) 7 were requested" in result.stderr
    assert_refused(cli("steps", "job", "--rank", 5), "cannot be read")
    assert_refused(cli("steps", "job", "--rank", 7), "has no rank 7", "0-6,8-11")


def test_launches_that_are_read_on_demand_are_the_same():
    def launches(detail):
        (rank,) = load(DATA / "format1/run", LoadOptions(summary=SummaryOptions(), detail=detail)).ranks
        return [(rank.names[each.operator], rank.names[each.kernel], each.steps) for each in rank.launched]

    assert launches(Detail.WORK) == launches(Detail.EVERYTHING) != []


def write_noisy_job(slow_rank=None):
    seeded = random.Random(0)
    for rank in range(40):
        gemm = seeded.gauss(100, 2) * (1.4 if rank == slow_rank else 1)
        steady([("gemm", gemm), ("add", 20)], rank=rank).write(f"job/{rank}.json")


def ranks_in_full(text):
    return [int(line.split()[1].rstrip(",:")) for line in text.splitlines() if line.startswith("rank ")]


def test_ranks_that_are_alike_are_folded(cli):
    write_noisy_job()
    text = cli("steps", "job").stdout
    assert (" 0-39\n" in text, "stands out" in text, ranks_in_full(text)) == (True, False, [0])
    assert ranks_in_full(cli("steps", "job", "--top", 3).stdout) == [0, 1, 2]
    assert ranks_in_full(cli("steps", "job", "--top", 0).stdout) == list(range(40))


def test_ranks_that_stand_out_are_shown(cli):
    write_noisy_job(slow_rank=23)
    lossy = steady(rank=31)
    lossy.call("cudaLaunchKernel", 1500)
    lossy.write("job/31.json")
    text = cli("steps", "job").stdout
    assert "23; stands out, kernel time +3" in text
    assert "0-22,24-30,32-39\n" in text
    assert ranks_in_full(text) == [31, 23, 0]


@pytest.mark.parametrize(("slower", "rows"), [({}, []), ({5: 1.3}, ["5; stands out, compute"])])
def test_a_slow_gpu_stands_out_though_the_others_wait_as_long(cli, slower, rows):
    Job(tensor=1, pipeline=2, data=8, slower=slower).write()
    lines = cli("steps", "job").stdout.splitlines()
    assert [line.split("  ")[-1].rsplit(" ", 1)[0] for line in lines if "; stands out" in line] == rows
