"""What `diff` says of compute, stages and communication."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import false_alarms
from simulation import ACTIVATION_BYTES, GRADIENT_BYTES, QUIET, Job
from synthetic import steady

NCCL = "ncclDevKernel_AllReduce_Sum_f32"
JOB = Job(tensor=2, pipeline=2, data=2, noise=QUIET)
PIPELINE = Job(tensor=1, pipeline=4, data=1, noise=QUIET)


def diff(cli, base, new, *options):
    return cli("diff", base.write("base"), new.write("new"), *options, "--json").json


def spinning(gemm, spins):
    """One rank whose collective takes another time in each step."""
    trace = steady([("gemm", gemm), (NCCL, 1)], steps=len(spins))
    for event, duration in zip((event for event in trace.events if event["name"] == NCCL), spins, strict=True):
        event["dur"] = duration
    return trace


def by_kind(result):
    return {kind["kind"]: kind for kind in result["communication"]}


@pytest.mark.parametrize(
    ("gemm", "spins", "verdict", "of_kernel_time"),
    [
        (100, [500, 100, 300, 200], "no_change", "inconclusive"),
        (102, [500, 100, 300, 200], "regression", "inconclusive"),
        (100, [800, 810, 820, 830], "no_change", "regression"),
        (102, [10, 11, 12, 13], "regression", "improvement"),
    ],
)
def test_the_gate_goes_by_compute_and_not_by_spinning(cli, gemm, spins, verdict, of_kernel_time):
    result = diff(cli, spinning(100, [200, 400, 300, 350]), spinning(gemm, spins))
    compute = result["metrics"]["compute_ns"]
    assert (compute["base"], compute["new"], compute["verdict"]) == (100_000, 1000 * gemm, verdict)
    assert (result["verdict"], result["metrics"]["kernel_ns"]["verdict"]) == (verdict, of_kernel_time)
    assert result["work_metric"] == "compute_ns"
    assert cli("diff", "base", "new", "--check").returncode == (verdict == "regression")
    assert cli("diff", "base", "new", "--check", "--kernel-threshold", 3).returncode == 0


def test_less_spinning_does_not_outvote_more_kernels(cli):
    result = diff(cli, steady([("gemm", 100), (NCCL, 400)]), steady([("gemm", 50), ("gemm", 50), (NCCL, 100)]))
    assert (result["verdict"], result["metrics"]["kernel_ns"]["verdict"]) == ("regression", "improvement")


def test_without_collectives_compute_is_kernel_time(cli):
    result = diff(cli, steady(), steady([("gemm", 110), ("add", 20)]))
    assert result["metrics"]["compute_ns"] == result["metrics"]["kernel_ns"]
    assert (result["work_metric"], result["stages"], result["communication"]) == ("kernel_ns", [], [])
    assert "compute" not in cli("diff", "base", "new").stdout


def test_a_users_category_adds_a_collective_and_renaming_one_takes_none_away(cli):
    base, new = (steady([("gemm", 100), ("swap", time), (NCCL, time)]) for time in (100, 200))
    assert diff(cli, base, new)["metrics"]["compute_ns"]["delta"] == 100_000
    Path("own.yaml").write_text("communication: swap\nnetwork: nccl\n")
    assert diff(cli, base, new, "--categories", "own.yaml")["metrics"]["compute_ns"]["delta"] == 0


def test_collectives_do_not_crowd_out_the_kernels_that_changed(cli):
    result = diff(cli, spinning(100, [200] * 4), spinning(105, [600] * 4))
    assert {change["name"]: change["is_collective"] for change in result["changes"]} == {NCCL: True, "gemm": False}
    text = cli("diff", "base", "new", "--top", 1).stdout
    kernels, collectives = text.partition("Kernels changed in time only")[2].split("Collectives changed in time only")
    assert ("gemm" in kernels, NCCL in kernels, NCCL in collectives) == (True, False, True)
    assert text.startswith("regression: +0.0050 ms of compute; ")


@pytest.mark.parametrize(("factor", "verdict"), [(1.03, "regression"), (0.97, "improvement")])
def test_a_change_in_one_stage_reaches_the_verdict(cli, factor, verdict):
    result = diff(cli, PIPELINE, replace(PIPELINE, slower={2: factor}))
    compute = result["metrics"]["compute_ns"]
    assert abs(compute["delta"]) < compute["smallest_effect"]
    assert (result["verdict"], compute["verdict"]) == (verdict, verdict)
    assert [stage["verdict"] for stage in result["stages"]] == ["no_change", "no_change", verdict, "no_change"]
    stage = result["stages"][2]
    own = stage["metrics"]["compute_ns"]
    assert (stage["stage"], stage["ranks"], own["new"] / own["base"]) == (2, [2], pytest.approx(factor))
    assert sum(part["delta_ns"] for part in stage["breakdown"]) == stage["metrics"]["wall_ns"]["delta"]
    text = cli("diff", "base", "new").stdout
    assert text.startswith(f"{verdict}: compute {own['delta'] / 1e6:+.2f} ms in stage 2; ")
    assert "By stage" in text


def test_equal_pipelines_change_in_no_stage(cli):
    result = diff(cli, PIPELINE, PIPELINE)
    assert {result["verdict"], *(stage["verdict"] for stage in result["stages"])} == {"no_change"}


def test_where_work_moves_between_stages_the_wall_time_decides(cli):
    uneven = replace(PIPELINE, layers={0: 1, 3: 3})
    result = diff(cli, uneven, PIPELINE)
    assert [stage["verdict"] for stage in result["stages"]] == ["regression", "no_change", "no_change", "improvement"]
    assert (result["verdict"], result["cause"]["stage"], result["cause"]["side"]) == ("improvement", 3, "base")
    assert diff(cli, PIPELINE, uneven)["verdict"] == "regression"


def test_a_gain_in_one_stage_does_not_hide_a_loss_in_another(cli):
    result = diff(cli, PIPELINE, replace(PIPELINE, slower={0: 0.9, 3: 1.03}))
    assert result["verdict"] == "inconclusive"
    assert "compute_ns: regression in stage(s) 3." in result["warnings"]


@pytest.mark.parametrize("noise", ["usual", "noisy"])
def test_stages_keep_false_alarms_under_five_percent(noise):
    assert false_alarms.rate(noise, effect=0, trials=200, stages=4) <= 0.05


def test_each_kind_of_group_has_its_calls_bytes_and_exposed_time(cli):
    result = diff(cli, JOB, replace(JOB, microbatches=6))
    kinds = by_kind(result)
    tensor = kinds["tensor"]
    assert (tensor["base"]["calls"], tensor["new"]["calls"]) == (8, 12)
    assert (tensor["base"]["bytes"], tensor["new"]["bytes"]) == (8 * ACTIVATION_BYTES, 12 * ACTIVATION_BYTES)
    assert kinds["data"]["base"]["bytes"] == kinds["data"]["new"]["bytes"] == GRADIENT_BYTES
    (communication,) = (part for part in result["breakdown"] if part["part"] == "communication")
    assert sum(kind["delta_ns"] for kind in kinds.values()) == pytest.approx(communication["delta_ns"], abs=10)


@pytest.mark.parametrize(
    ("fault", "grows", "stays"),
    [
        ({"slow_links": {(0, 2): 5, (1, 3): 5, (4, 6): 5, (5, 7): 5}}, "transfer_ns", "wait_ns"),
        ({"sleeps": {5: 15_000}}, "wait_ns", "transfer_ns"),
    ],
)
def test_waiting_is_told_from_transfer(cli, fault, grows, stays):
    data = by_kind(diff(cli, JOB, replace(JOB, **fault)))["data"]
    assert data["new"][grows] - data["base"][grows] == pytest.approx(data["delta_ns"], abs=10)
    assert data["new"][stays] == pytest.approx(data["base"][stays], abs=10)
    assert data["delta_ns"] > 10_000_000
    assert "in waiting  in transfer" in cli("diff", "base", "new").stdout


def test_a_baseline_has_the_traffic_but_not_the_waiting(cli):
    direct = by_kind(diff(cli, JOB, JOB))["tensor"]["base"]
    cli("baseline", "base", "-o", "saved.json")
    saved = by_kind(cli("diff", "saved.json", "new", "--json").json)["tensor"]["base"]
    assert saved == direct | {"wait_ns": None, "transfer_ns": None}
    assert "in waiting" not in cli("diff", "saved.json", "new").stdout


def test_waiting_is_a_bound_where_a_member_is_missing(cli):
    job = Job(tensor=1, pipeline=1, data=4, noise=QUIET)
    paths = job.write("base", ranks=[0, 1]), job.write("new", ranks=[0, 1])
    assert by_kind(cli("diff", *paths, "--json").json)["data"]["new"]["is_bound"]
    assert "in waiting" not in cli("diff", *paths).stdout


def test_a_side_that_recorded_no_groups_is_null_and_not_zero(cli):
    diff(cli, JOB, JOB)
    for path in Path("base").iterdir():
        document = json.loads(path.read_text())
        document["traceEvents"] = [each for each in document["traceEvents"] if each["name"] != "record_param_comms"]
        path.write_text(json.dumps(document))
    result = cli("diff", "base", "new", "--json").json
    assert {kind: each["base"] for kind, each in by_kind(result).items()} == dict.fromkeys(
        ["tensor", "pipeline", "data", "model"]
    )
    assert any("The base side did not record the groups" in note for note in result["notes"])
