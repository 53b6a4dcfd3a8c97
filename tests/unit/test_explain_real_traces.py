"""`explain` on real profilers' files, whose faults were measured."""

import pytest

from support import SHARED, ask, needs_shared

pytestmark = needs_shared


def planted(name, *words):
    return ask("explain", SHARED / "planted" / f"{name}.json.gz", *words)


@pytest.mark.parametrize(
    ("name", "kind", "measured_ms"),
    [
        ("loader", "input", 28),
        ("item", "sync", 20),
        ("unaligned", "unaligned", 67),
        ("gc", "host", 240),
        ("tiny", "launch_bound", 37),
    ],
)
def test_a_planted_fault_comes_first(name, kind, measured_ms):
    first = planted(name)["findings"][0]
    assert (first["kind"], first["gain_ns"] / 1e6) == (kind, pytest.approx(measured_ms, rel=0.25, abs=4))


def test_the_healthy_twins():
    assert planted("healthy")["findings"] == []
    assert max(finding["gain_ns"] for finding in planted("hidden_sleep")["findings"]) < 6e6
    assert "launch_bound" not in [finding["kind"] for finding in planted("tiny_graph")["findings"]]


@pytest.mark.parametrize(("name", "least", "most"), [("healthy", 0.42, 0.5), ("tiny", 0, 0.01)])
def test_halving_every_kernel(name, least, most):
    answer = planted(name, "--what-if=kernels=2")
    assert least <= answer["what_if"][0]["gain_ns"] / answer["wall_ns"] <= most


@pytest.mark.parametrize(
    ("name", "kind", "stage", "replayed_s"),
    [("long_last_stage", "slow_stage", 3, 0.297), ("slow_rank", "straggler", 0, 22.74)],
)
def test_production_pipelines(name, kind, stage, replayed_s):
    first = ask("explain", SHARED / "pipelines" / name)["findings"][0]
    assert (first["kind"], first["stage"], first["gain_ns"] / 1e9) == (kind, stage, pytest.approx(replayed_s, rel=0.15))


@pytest.mark.parametrize(("path", "rank", "measured_ms"), [("straggler", 2, 30), ("nccl/pp4_late", 2, 187)])
def test_a_rank_that_sleeps(path, rank, measured_ms):
    first = ask("explain", SHARED / path)["findings"][0]
    assert (first["kind"], first["ranks"]) == ("straggler", [rank])
    assert first["gain_ns"] / 1e6 == pytest.approx(measured_ms, rel=0.15)


def test_a_wait_for_gloo_is_no_pause_of_the_hosts():
    answer = ask("explain", SHARED / "straggler", "--rank=0")
    assert [finding["kind"] for finding in answer["findings"] if finding["gain_ns"] > 5e6] == ["exposed_communication"]
    assert "may be waiting" in answer["findings"][0]["evidence"]


def test_megatron_with_unfused_attention():
    answer = ask("explain", SHARED / "megatron" / "base_a")
    assert [finding["kind"] for finding in answer["findings"][:2]] == ["unfused", "sync"]
    assert answer["mfu"] == pytest.approx(0.17, abs=0.01)


@pytest.mark.parametrize(
    "path",
    [
        "kineto/a100_ddp_nccl.json.gz",
        "kineto/diff_test_cudagraph.json.gz",
        "kineto/dlrm_8rank",
        "kineto/mi300_resnet_rccl.json.gz",
        "kineto/v100_2021_schema.json.gz",
        "nccl/pp4_interleaved",
        "nsys/megatron_4steps.sqlite",
    ],
)
def test_the_replay_gives_the_measured_step(path):
    answer = ask("explain", SHARED / path)
    assert answer["why_no_gains"] is None
    assert answer["replayed_ns"] == pytest.approx(answer["wall_ns"], rel=0.03)
    assert sum(part["time_ns"] for part in answer["critical_path"]) == answer["wall_ns"]
