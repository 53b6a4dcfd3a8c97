"""`diff` on Megatron-LM over NCCL."""

import pytest

from support import SHARED, needs_shared

NCCL = SHARED / "nccl"
pytestmark = needs_shared


@pytest.mark.parametrize(("job", "rank"), [("tp2_pp2_dp2", 5), ("pp4", 2)])
def test_the_sleeping_rank_is_the_cause_and_not_communication(cli, job, rank):
    healthy, late = NCCL / job, NCCL / f"{job}_late"
    cli("baseline", healthy, "-o", "saved.json")
    for base, new, side in [(healthy, late, "new"), ("saved.json", late, "new"), (late, healthy, "base")]:
        result = cli("diff", base, new, "--json").json
        cause = result["cause"]
        assert (cause["ranks"], cause["stage"], cause["part"], cause["side"]) == ([rank], None, "host", side)
        assert sum(part["delta_ns"] for part in result["breakdown"]) == round(result["metrics"]["wall_ns"]["delta"])
    text = cli("diff", healthy, late).stdout
    assert text.startswith(f"regression: rank {rank} makes the others wait")
    assert "communication +" not in text


@pytest.mark.parametrize("job", ["tp2_pp2_dp2", "tp2_pp2_dp2_late", "pp4", "pp4_late", "pp4_interleaved", "moe_ep4"])
def test_no_job_has_a_cause_against_itself_and_no_step_against_its_others(cli, job):
    result = cli("diff", NCCL / job, NCCL / job, "--json").json
    assert result["cause"] is None
    for step in cli("steps", NCCL / job, "--json").json["ranks"][0]["steps"]:
        assert cli("diff", NCCL / job, "--new-step", step["step"], "--json").json["cause"] is None


@pytest.mark.parametrize("job", ["long_last_stage", "slow_rank"])
def test_a_production_jobs_lasting_fault_is_no_cause_between_its_windows(cli, job):
    path = SHARED / "pipelines" / job
    steps = [str(step["step"]) for step in cli("steps", path, "--json").json["ranks"][0]["steps"]]
    result = cli("diff", path, "--new-step", ",".join(steps[3:]), "--json").json
    assert (result["cause"], len(result["stages"])) == (None, 4)
    assert result["verdict"] in ("no_change", "inconclusive")
