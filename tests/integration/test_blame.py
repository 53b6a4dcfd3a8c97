"""Who holds a job up: in real Megatron and production traces, in real gloo pipelines, and over many simulated jobs."""

from statistics import median

import pytest
import trials

from support import SCRIPTS, SHARED, STANDALONE, TORCHRUN, ask, needs_shared, run

NCCL = SHARED / "nccl"
PIPELINES = SHARED / "pipelines"


@needs_shared
@pytest.mark.parametrize(
    ("folder", "found", "microbatches", "chunks"),
    [
        (NCCL / "tp2_pp2_dp2", set(), 4, 1),
        (NCCL / "tp2_pp2_dp2_late", {("host", 5)}, 4, 1),
        (NCCL / "pp4", set(), 6, 1),
        (NCCL / "pp4_late", {("host", 2)}, 6, 1),
        (NCCL / "pp4_interleaved", set(), 4, 2),
        (PIPELINES / "long_last_stage", {("stage", 3)}, 4, 1),
        (PIPELINES / "slow_rank", {("compute", 0)}, 32, 1),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_culprit_and_the_schedule_of_real_pipelines(folder, found, microbatches, chunks):
    result = ask("ranks", folder)
    assert (trials.findings(result), result["conclusive"], result["warnings"]) == (found, True, [])
    assert (result["pipeline"]["microbatches"], result["pipeline"]["chunks"]) == (microbatches, chunks)
    assert ask("collectives", folder)["slow_links"] == []


@needs_shared
def test_a_real_moe_job_and_a_production_jobs_stages():
    result = ask("ranks", NCCL / "moe_ep4")
    assert (trials.findings(result), result["layout"]) == (set(), {"tensor": 1, "pipeline": 1, "data": 4, "expert": 4})
    stages = ask("ranks", PIPELINES / "long_last_stage")["stages"]
    assert [stage["compute_ns"] / 1e6 for stage in stages] == pytest.approx([886, 887, 895, 1425], abs=1)


@needs_shared
@pytest.mark.parametrize(
    ("folder", "rank", "kind", "operation", "calls", "size"),
    [
        (NCCL / "tp2_pp2_dp2", 0, "tensor", "all_reduce", 36, 150_994_944),
        (NCCL / "tp2_pp2_dp2", 0, "pipeline", "send", 4, 16_777_216),
        (NCCL / "tp2_pp2_dp2", 0, "pipeline", "recv", 4, 16_777_216),
        (NCCL / "tp2_pp2_dp2", 0, "data", "reduce_scatter", 2, 71_380_992),
        (NCCL / "tp2_pp2_dp2", 0, "data", "all_gather", 2, 35_690_496),
        (NCCL / "pp4", 1, "pipeline", "send", 12, 50_331_648),
        (NCCL / "pp4", 1, "pipeline", "recv", 12, 50_331_648),
        (NCCL / "pp4_interleaved", 1, "pipeline", "send", 16, 67_108_864),
        (NCCL / "pp4_interleaved", 1, "pipeline", "recv", 16, 67_108_864),
        (NCCL / "moe_ep4", 0, "expert", "all_to_all", 12, pytest.approx(68_683_846, abs=1)),
        (PIPELINES / "long_last_stage", 2, "pipeline", "send", 8, None),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_the_calls_and_bytes_of_real_jobs(folder, rank, kind, operation, calls, size):
    rows = ask("collectives", folder, "--rank", rank)["collectives"]
    (row,) = (row for row in rows if (row["kind"], row["operation"]) == (kind, operation))
    assert (row["calls"], row["bytes"], row["is_bound"]) == (calls, size, False)


def pipeline(stages, *words):
    result = run(*TORCHRUN, f"--nproc-per-node={stages}", *STANDALONE, SCRIPTS / "pipeline.py", *words)
    assert result.returncode == 0, result.stderr
    return ask("ranks", "profile")


@pytest.mark.parametrize(
    ("stages", "microbatches", "chunks", "more"),
    [(4, 4, 1, ["--schedule=1f1b"]), (3, 5, 1, ["--schedule=1f1b", "--unmarked"]), (2, 2, 2, ["--schedule=gpipe"])],
)
def test_a_gloo_pipelines_bubble_is_the_formulas(stages, microbatches, chunks, more):
    result = pipeline(stages, f"--microbatches={microbatches}", f"--chunks={chunks}", *more)
    formula = (stages - 1) / (chunks * microbatches + stages - 1)
    assert result["pipeline"]["ideal_bubble_share"] == pytest.approx(formula)
    assert [stage["bubble_share"] for stage in result["stages"]] == [pytest.approx(formula, abs=0.03)] * stages
    assert trials.findings(result) == set()
    for rank in ask("steps", "profile", "--breakdown")["ranks"]:
        waiting = [
            part["time_ns"] / step["wall_ns"]
            for step in rank["steps"]
            for part in step["breakdown"]
            if part["part"] == "communication"
        ]
        assert median(waiting) == pytest.approx(formula, abs=0.05)


def test_a_gloo_pipelines_slow_rank_is_named_and_priced():
    assert trials.findings(pipeline(4, "--schedule=1f1b", "--microbatches=2", "--slow=2")) == {("host", 2)}
    slow = ask("explain", "profile")
    pipeline(4, "--schedule=1f1b", "--microbatches=2")
    healthy = ask("explain", "profile")

    first = slow["findings"][0]
    assert (first["kind"], first["ranks"]) == ("straggler", [2])
    assert first["gain_ns"] == pytest.approx(slow["wall_ns"] - healthy["wall_ns"], rel=0.25)
    assert not {"straggler", "slow_stage"} & {each["kind"] for each in healthy["findings"]}


def test_work_beside_open_gloo_messages_is_neither_waiting_nor_transfer():
    result = run(*TORCHRUN, "--nproc-per-node=3", *STANDALONE, SCRIPTS / "overlapped_messages.py")
    assert result.returncode == 0, result.stderr
    for job, culprit in (("ring", ("host", 1)), ("early_receives", ("stage", 1))):
        healthy, slow = ask("ranks", job), ask("ranks", f"{job}_slow")
        assert (healthy["stragglers"], healthy["slow_stage"]) == ([], None)
        assert trials.findings(slow) - {("pauses", None)} == {culprit}
        assert max(slow["ranks"], key=lambda each: each["blame_share"])["rank"] == 1
        rows = ask("collectives", f"{job}_slow")["collectives"]
        assert sum(row["transfer_ns"] for row in rows) < sum(row["wait_ns"] for row in rows) / 2


def test_the_culprit_is_named_in_nearly_all_simulated_jobs():
    assert sum(map(trials.names_the_culprit, range(60))) >= 0.95 * 60


def test_someone_is_named_in_hardly_any_healthy_simulated_job():
    assert sum(map(trials.names_someone, range(50))) <= 0.02 * 50
