"""Real jobs with a slow rank, which `ranks` names from watching alone."""

from support import SCRIPTS, ask, manifests, torchrun

JOB = [SCRIPTS / "watched_job.py", "--profile-watch", "--steps=32", "--pace=0.1"]


def stragglers(*words):
    return [
        (each["rank"], each["cause"], each["part"], each["among"], each["since_step"])
        for each in ask("ranks", "profile", *words)["stragglers"]
    ]


def assert_named(steps, rank, cause, part, first_step):
    """A busy machine may make the step before the fault late too."""
    (found,) = stragglers("--step", steps)
    assert found[:4] == (rank, cause, part, None)
    assert first_step - 1 <= found[4] <= first_step


def test_a_healthy_job_has_no_straggler():
    assert torchrun(*JOB).returncode == 0
    answer = ask("ranks", "profile")
    assert (answer["stragglers"], answer["conclusive"]) == ([], True)
    step = ask("steps", "profile")["ranks"][0]["steps"][9]
    on_host = step["watched"]["host_ns"]
    assert 0.1e9 <= on_host["forward"] < sum(on_host.values()) <= step["host_ns"]
    assert min(on_host.values()) > 0
    assert (step["watched"]["device_ns"], step["watched"]["peak_memory_bytes"]) == (None, None)


def test_a_slow_loader_host_and_computation_are_told_apart_with_their_first_steps(cli):
    faults = [
        *("--fault", 1, "8-19", "loader", "time.sleep(0.05)"),
        *("--fault", 0, "28-39", "forward", "time.sleep(0.05)"),
        *("--fault", 1, "48-59", "forward", "spin(0.3)"),
    ]
    assert torchrun(*JOB, "--steps=60", *faults).returncode == 0
    assert_named("0-19", 1, "input", "data", 8)
    assert_named("20-39", 0, "host", "forward", 28)
    ((rank, _, part, _, _),) = stragglers("--step", "40-59")
    assert (rank, part) == (1, "forward")
    assert "Rank 0" in cli("ranks", "profile", "--step", "20-39").stdout


def test_ranks_that_wait_for_each_other_in_the_forward_pass_are_named_together():
    faults = [
        *("--fault", 3, "8-19", "forward", "time.sleep(0.08)"),
        *("--fault", 0, "28-39", "loader", "time.sleep(0.08)"),
    ]
    assert torchrun(*JOB, "--steps=40", "--pace=0.2", "--pairs", "--marked", *faults, ranks=4).returncode == 0
    assert sorted(found[:4] for found in stragglers("--step", "0-19")) == [
        (2, "unknown", "forward", "2-3"),
        (3, "unknown", "forward", "2-3"),
    ]
    assert_named("20-39", 0, "input", "data", 28)


def test_a_rank_that_waits_in_its_forward_pass_for_a_call_of_the_step_before_is_not_named():
    faults = [
        *("--fault", 1, "8-31", "between", "time.sleep(0.05)"),
        *("--fault", "0-1", "0-30", "between", "start_a_call()"),
        *("--fault", "0-1", "1-31", "forward", "await_calls()"),
    ]
    assert torchrun(*JOB, "--marked", *faults).returncode == 0
    partners = manifests()[0]["partners"]
    assert (partners["groups"], partners["started"]) == ({"forward": ["0-1"], "other": ["0-1"]}, {"between": ["0-1"]})
    assert stragglers() == []
    assert "forward" in ask("ranks", "profile")["unseen_parts"]


def test_watching_makes_the_compiler_do_nothing_again_and_changes_no_loss():
    script = SCRIPTS / "compiled_collectives.py"
    plain = torchrun(script)
    watched = torchrun(script, "--profile-watch", env={"TORCH_LOGS": "recompiles"})
    assert (watched.returncode, watched.stdout) == (0, plain.stdout), watched.stderr
    assert "Recompiling" not in watched.stderr
    assert manifests()[0]["partners"]["groups"]
