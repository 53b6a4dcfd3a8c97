"""`ranks` from watching alone, on simulated jobs and on a real one."""

import pytest
from watched_ranks import CAUSES, LAYOUTS, Fault, named, right_answer, simulate

import flagprof
from flagprof.analysis.job.watched.compare import compare_watched
from flagprof.model.manifest import Partners
from support import DATA


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_healthy_job_names_nobody_however_noisy(layout, noise):
    assert [named(simulate(layout, 200, noise=noise, seed=seed)) for seed in range(5)] == [[]] * 5


@pytest.mark.parametrize("kind", CAUSES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_slow_rank_is_named_with_its_cause_and_its_first_step(layout, kind):
    tensor, pipeline, data = layout
    fault = Fault(kind, tensor * (pipeline * data - 1), range(120, 200))
    assert named(simulate(layout, 200, fault)) == right_answer(layout, fault)


def test_a_fault_that_is_over_is_given_with_its_last_step():
    (straggler,) = compare_watched(simulate((1, 1, 4), 300, Fault("gpu", 2, range(100, 140)))).stragglers
    assert (straggler.since_step, straggler.until_step) == (100, 139)
    assert straggler.late_ns == pytest.approx(30e6, rel=0.3)


@pytest.mark.parametrize("fault", [Fault("gpu", 2, range(100, 106)), Fault("gpu", 2, range(300), delay_ms=4)])
def test_a_bad_moment_or_a_small_delay_names_nobody(fault):
    assert named(simulate((1, 1, 4), 300, fault)) == []


@pytest.mark.parametrize("partners", [None, Partners({"forward": ["0-3"], "backward": ["0-3"]}, {}, sends=False)])
def test_passes_in_which_all_ranks_may_wait_for_each_other_prove_nothing(partners):
    ranks = simulate((1, 1, 4), 100, Fault("gpu", 2, range(100)))
    for rank in ranks:
        rank.manifest.partners = partners
    result = compare_watched(ranks)
    assert (result.stragglers, result.conclusive) == ([], False)


@pytest.mark.parametrize(("replicas", "answer"), [(2, []), (4, [(1, "compute", 50)])])
@pytest.mark.parametrize("kind", ["groups", "started"])
def test_where_a_wait_may_lengthen_a_pass_it_takes_a_majority_to_name_a_rank(replicas, answer, kind):
    ranks = simulate((1, 1, replicas), 100, Fault("gpu", 1, range(50, 100)))
    for rank in ranks:
        getattr(rank.manifest.partners, kind)["forward"] = [f"0-{replicas - 1}"]
    assert named(ranks) == answer


@pytest.mark.parametrize(
    ("steps", "fault", "answer"),
    [
        (
            40,
            Fault("gpu", 2, range(20, 40), 15),
            ([], False, ["Only 4 of 39 steps were timed on every GPU. Watch more steps."]),
        ),
        (200, Fault("gpu", 2, range(120, 200), 15), ([2], True, [])),
        (200, None, ([], True, [])),
    ],
)
def test_a_clean_bill_needs_enough_steps_in_which_the_gpu_was_timed(steps, fault, answer):
    ranks = simulate((1, 1, 4), steps, fault)
    for rank in ranks:
        for step in rank.steps:
            if step.step % 8:
                step.device = None
    result = compare_watched(ranks)
    assert ([each.rank for each in result.stragglers], result.conclusive, result.remarks) == answer


def test_steps_that_slow_down_with_nobody_named_are_no_clean_bill():
    ranks = simulate((1, 1, 4), 100)
    for rank in ranks:
        for step in rank.steps[60:]:
            step.host_ns *= 2
            step.record = step.record._replace(host_ns=step.host_ns)
    result = compare_watched(ranks)
    assert (result.conclusive, result.remarks) == (False, ["Steps went from 201.00 to 401.00 ms at about step 60."])


@pytest.mark.parametrize(("name", "answer"), [("checkpoint", []), ("logging", [(0, "host", 10)])])
def test_a_checkpoint_that_falls_to_one_rank_makes_it_no_straggler(name, answer):
    ranks = simulate((1, 1, 4), 100)
    for step in ranks[0].steps[10::5]:
        step.before_ns, step.gap_parts = 10**9, {name: 10**9}
        step.record = step.record._replace(before_ns=step.gap_parts)
    assert named(ranks) == answer


def test_the_stages_of_a_pipeline_that_gives_no_layout_are_not_taken_for_replicas():
    ranks = simulate((1, 4, 1), 100)
    for rank in ranks:
        rank.place.coordinates.clear()
    assert named(ranks) == []


def test_a_partner_that_is_not_watched_shares_the_suspicion():
    ranks = simulate((2, 1, 2), 100, Fault("host", 3, range(50, 100)))[::2]
    (straggler,) = compare_watched(ranks).stragglers
    assert (straggler.rank, straggler.among) == (2, "2-3")


def test_a_real_megatron_job_shows_its_slow_kernels_its_slow_host_and_its_stall():
    """TP2 x PP2 x DP2 on one GPU. Rank 5 had slow kernels in steps 16-27, rank 2 slept in 34-45, and 6 hung in 47."""
    run = DATA / "watched_megatron"
    found = [
        (each["rank"], each["cause"], each["among"], each["since_step"], each["until_step"])
        for each in flagprof.ranks(run)["stragglers"]
    ]
    assert sorted(found) == [(2, "host", None, 34, 45), (4, "compute", "4-5", 16, 27), (5, "compute", "4-5", 16, 27)]
    healthy = flagprof.ranks(run, step="0-15")
    assert (healthy["stragglers"], healthy["conclusive"]) == ([], True)
    for rank in flagprof.steps(run)["ranks"]:
        assert [(stall["step"], stall["resumed"]) for stall in rank["stalls"]] == [(47, True)]
        assert rank["steps"][20]["watched"]["peak_memory_bytes"] > 0
        assert "logging" in rank["between"]["outside_ns"]
