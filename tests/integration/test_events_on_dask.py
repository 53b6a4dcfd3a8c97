"""The questions that go through each rank's events give the same on a Dask cluster as on this machine's cores."""

import shutil
from pathlib import Path

import pytest
from distributed import LocalCluster

from simulation import Job
from support import DATA, flagprof
from synthetic import Kineto


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as started:
        yield started


def on(cluster, *words):
    """The output, and how many tasks the cluster did for it."""
    before = cluster.scheduler.n_tasks
    result = flagprof(*words, "--no-cache", "--scheduler", cluster.scheduler_address)
    assert result.returncode == 0, result.stderr
    return result.stdout, cluster.scheduler.n_tasks - before


@pytest.fixture(params=["traces", "run directory"])
def two_ranks(request):
    if request.param == "traces":
        return Job(tensor=1, pipeline=1, microbatches=2, slower={1: 2}).write()
    return shutil.copytree(DATA / "pipeline" / "run", "job")


def test_explain(cluster, two_ranks):
    words = ["explain", two_ranks, "--json", "--what-if=kernels=2"]
    assert on(cluster, *words) == (flagprof(*words).stdout, 2 * 2)


def test_explain_of_a_sample(cluster):
    folder = Job(tensor=1, pipeline=1, data=260, microbatches=1, steps=2, slower={201: 2}).write()
    output, _ = on(cluster, "explain", folder, "--json")
    assert '"stands_for"' in output
    assert output == flagprof("explain", folder, "--json").stdout


@pytest.mark.parametrize(("verb", "ending"), [("report", "html"), ("export", "json")])
def test_files(cluster, two_ranks, verb, ending):
    folder = Path(two_ranks).absolute()  # The files name the path as the workers were given it.
    _, tasks = on(cluster, verb, folder, "-o", f"remote.{ending}")
    assert tasks == 3 * 2
    flagprof(verb, folder, "-o", f"local.{ending}")
    assert Path(f"remote.{ending}").read_bytes() == Path(f"local.{ending}").read_bytes()


def test_roofline(cluster):
    trace = Kineto()
    trace.event("cpu_op", "aten::mm", 20, 50, **{"Input Dims": [[512, 512]] * 2, "Input type": ["float"] * 2})
    trace.kernel("sgemm", 30, dur=100)
    words = ["roofline", trace.write(), "--json"]
    assert on(cluster, *words) == (flagprof(*words).stdout, 1)
