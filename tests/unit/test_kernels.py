"""Every grouping of the flat profile gives the same totals."""

import pytest

from support import SHARED, needs_shared
from synthetic import Kineto


def totals(cli, path, *options):
    found = set()
    for by in ("kernel", "category", "operator"):
        profile = cli("kernels", path, "--by", by, *options, "--json").json
        per_step = round(sum(row["calls_per_step"] for row in profile["rows"]), 6)
        found.add((profile["calls"], profile["time_ns"], profile["unassigned_calls"], per_step))
    return found


def job(numbers=(1, 2), operators=True, rank=0):
    """Each step has a 10 us kernel and a 30 us copy. One more of each is launched before the first."""
    trace = Kineto(rank)
    for index, number in enumerate([None, *numbers]):
        begin = 1000 * (index + 1)
        if number is not None:
            trace.step(number, begin, 900)
        if operators:
            trace.event("cpu_op", "aten::mm", begin + 1, 20)
        trace.kernel("gemm", begin + 5, dur=10)
        link = trace.call("cudaMemcpyAsync", begin + 50)
        trace.event("gpu_memcpy", "Memcpy HtoD", begin + 60, 30, correlation=link, stream=7)
    return trace


@pytest.mark.parametrize("numbers", [(1, 2), (1, 1)], ids=["distinct steps", "a repeated number"])
def test_unassigned_kernels_and_repeated_steps(cli, numbers):
    path = job(numbers).write()
    assert totals(cli, path) == {(3, 30_000, 1, 1)}
    chosen = numbers.count(1)
    assert totals(cli, path, "--step", 1) == {(chosen, chosen * 10_000, 0, 1)}
    assert [row["name"] for row in cli("kernels", path, "--by", "operator", "--json").json["rows"]] == ["aten::mm"]
    assert cli("diff", job().write("base.json"), path, "--json").json["operators"] == []


def test_a_rank_without_operators(cli):
    job().write("job/0.json")
    job(operators=False, rank=1).write("job/1.json")
    assert totals(cli, "job") == {(6, 60_000, 2, 1)}


@needs_shared
def test_a_real_job_with_unassigned_kernels(cli):
    ((calls, _, unassigned, _),) = totals(cli, SHARED / "kineto" / "dlrm_8rank")
    assert (calls, unassigned) == (2104, 128)


def test_copies_are_listed_apart(cli):
    (row,) = cli("kernels", job().write(), "--json").json["copies"]
    assert (row["name"], row["calls"], row["time_ns"], row["time_ns_per_step"]) == ("Memcpy HtoD", 3, 90_000, 30_000)
    assert cli("kernels", "trace.json", "--step", 2, "--json").json["copies"][0]["calls"] == 1
    assert "Memcpy HtoD" in cli("kernels", "trace.json", "--by", "operator").stdout
    cli("baseline", "trace.json", "-o", "base.json")
    assert cli("kernels", "base.json", "--json").json["copies"] is None
