"""Breakdown, gate, baseline, stragglers and Dask, on real traces."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from large_parallel_job import write_parallel_job

from support import SHARED, assert_refused, flagprof, needs_shared
from synthetic import steady

MEGATRON = SHARED / "megatron"


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "kineto/v100_ns_resolution.json.gz",
        "kineto/diff_test_cudagraph.json.gz",
        "kineto/cpu_only_rank34.json.gz",
        "kineto/mi300_resnet_rccl.json.gz",
        "nsys/megatron_4steps.sqlite",
        "straggler",
        "damaged/zero_timestamps.json.gz",
    ],
)
def test_the_parts_add_up_and_none_is_negative(cli, name):
    for rank in cli("steps", SHARED / name, "--json").json["ranks"]:
        for step in rank["steps"]:
            times = [part["time_ns"] for part in step["breakdown"]]
            assert (sum(times), min(times) > 0) == (step["wall_ns"], True)


@needs_shared
def test_a_small_baseline_gates_like_the_run_itself(cli):
    assert cli("baseline", MEGATRON / "base_a", "-o", "base.json", "--json").json["bytes"] < 100_000
    assert str(SHARED) not in Path("base.json").read_text()
    assert cli("diff", "base.json", MEGATRON / "base_b", "--check").returncode == 0
    saved, direct = (
        cli("diff", base, MEGATRON / "recompute", "--check", "--json") for base in ("base.json", MEGATRON / "base_a")
    )
    assert (saved.returncode, saved.json) == (1, direct.json)
    assert sum(part["delta_ns"] for part in direct.json["breakdown"]) == direct.json["metrics"]["wall_ns"]["delta"]
    assert direct.json["phases"][0]["name"] == "backward"


@needs_shared
def test_a_change_of_one_and_a_half_percent_in_kernel_time_is_found(cli):
    trace = json.loads(gzip.decompress((MEGATRON / "base_b" / "rank-0.json.gz").read_bytes()))
    for event in trace["traceEvents"]:
        if event.get("cat") == "kernel":
            event["dur"] *= 1.015
    Path("slower.json").write_text(json.dumps(trace))
    assert (
        cli("diff", MEGATRON / "base_a", "slower.json", "--json").json["metrics"]["kernel_ns"]["verdict"]
        == "regression"
    )


@needs_shared
def test_vendors_are_compared_by_category_and_operator(cli):
    pair = [SHARED / "kineto" / f"bert_{name}.json.gz" for name in ("h100", "mi300")]
    result = cli("diff", *pair, "--json").json
    assert (result["same_vendor"], result["operators"][0]["name"]) == (False, "aten::_flash_attention_forward")
    assert all(
        part["base_ns"] and part["new_ns"] for part in result["breakdown"] if part["part"] in ("gemm", "attention")
    )


@needs_shared
def test_profilers_spellings_of_one_kernel_are_matched(cli):
    changes = cli("diff", MEGATRON / "base_a", SHARED / "nsys" / "megatron_4steps.sqlite", "--json").json["changes"]
    assert sum(change["new_calls"] for change in changes if change["status"] == "added") <= 0.1 * 645


@needs_shared
def test_the_straggler_is_named_and_without_it_no_one(cli):
    (straggler,) = cli("ranks", SHARED / "straggler", "--json").json["stragglers"]
    assert (straggler["rank"], straggler["cause"], straggler["late_ns"]) == (2, "host", pytest.approx(30e6, rel=0.1))
    shutil.copytree(SHARED / "straggler", "others", ignore=shutil.ignore_patterns("rank-2*"))
    assert cli("ranks", "others").stdout.startswith("No straggler among the compared ranks: 1 other")


def test_a_dask_cluster_does_the_same_work(tmp_path):
    from distributed import LocalCluster

    for rank in range(3):
        steady(rank=rank).write(f"job/{rank}.json")
    Path("job/rank-3.json.gz").touch()
    words = ["steps", tmp_path / "job", "--json", "--no-cache"]
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = flagprof(*words, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 4
    assert remote.stdout == flagprof(*words).stdout
    assert_refused(flagprof(*words, "--scheduler", "no address://"), "Dask cluster")


def test_a_dask_cluster_gives_the_same_answers_of_a_parallel_job(tmp_path):
    from distributed import LocalCluster

    write_parallel_job(tmp_path / "job", 128)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for question in (["steps"], ["steps", "--rank", 9], ["ranks"], ["collectives"], ["kernels"]):
            words = [*question, tmp_path / "job", "--json"]
            tasks_before = cluster.scheduler.n_tasks
            remote = flagprof(*words, "--scheduler", cluster.scheduler_address)
            assert cluster.scheduler.n_tasks > tasks_before
            assert (remote.returncode, remote.stdout) == (0, flagprof(*words).stdout)
