"""`flagprof ranks` on simulated 3D jobs: each fault beside its healthy twin."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from trials import findings

from flagprof.analysis.job.ranks import compare_ranks
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from simulation import QUIET, Job
from support import DATA
from synthetic import Kineto


def ranks(cli, job, only=None):
    return cli("ranks", job.write(ranks=only), "--json").json


def test_a_healthy_job_has_its_layout_and_about_the_ideal_bubble(cli):
    result = ranks(cli, Job(pipeline=4, microbatches=6, noise=QUIET))
    assert findings(result) == set()
    assert result["layout"] == {"tensor": 2, "pipeline": 4, "data": 2}
    assert result["pipeline"] == {"microbatches": 6, "chunks": 1, "ideal_bubble_share": pytest.approx(1 / 3)}
    assert [stage["ranks"] for stage in result["stages"]] == [list(range(4 * n, 4 * n + 4)) for n in range(4)]
    assert [stage["bubble_share"] for stage in result["stages"]] == [pytest.approx(1 / 3, abs=0.04)] * 4
    assert cli("ranks", "job").stdout.startswith("No straggler.\nLayout: tensor 2 x pipeline 4 x data 2.")


def test_the_waiting_leads_back_to_the_straggler_and_not_to_those_that_passed_it_on(cli):
    result = ranks(cli, Job(pipeline=4, microbatches=8, sleeps={9: 30_000}))
    blame = {each["rank"]: each["blame_share"] for each in result["ranks"]}
    assert (findings(result), sum(blame.values())) == ({("host", 9)}, pytest.approx(1))
    assert blame.pop(9) > 5 * max(blame.values())


@pytest.mark.parametrize("rank", range(4))
def test_a_pure_pipeline_names_a_rank_that_sleeps_at_any_stage(cli, rank):
    assert findings(ranks(cli, Job(1, 4, 1, sleeps={rank: 15_000}))) == {("host", rank)}


def test_waiting_a_little_less_than_another_stage_is_only_remarked_on(cli):
    def with_busy_hosts(more_on_rank_1):
        sleeps = dict.fromkeys(range(4), 10_000) | {1: 10_000 + more_on_rank_1}
        return ranks(cli, Job(1, 4, 1, noise=QUIET, sleeps=sleeps))

    assert with_busy_hosts(0)["remarks"] == []
    assert findings(with_busy_hosts(5_000)) == set()
    assert "Rank 1 waits 20.01 ms a step less than its peers in other stages" in cli("ranks", "job").stdout
    assert findings(with_busy_hosts(10_000)) == {("host", 1)}


@pytest.mark.parametrize(
    ("job", "found"),
    [
        (Job(1, 4, 2, noise=QUIET, sleeps={2: 4_000}), ("host", 2)),
        (Job(1, 4, 1, noise=QUIET, slower={1: 1.15}), ("compute", 1)),
        (Job(1, 4, 1, noise=QUIET, sleeps={1: 4_000}), ("host", 1)),
    ],
    ids=["against a replica", "with slower kernels", "with long gaps"],
)
def test_waiting_a_little_less_can_still_make_a_straggler(cli, job, found):
    assert findings(ranks(cli, job)) == {found}


def test_a_slow_gpu_is_a_straggler_and_more_layers_are_a_slow_stage(cli):
    assert findings(ranks(cli, Job(1, 4, 1, slower={2: 1.5}))) == {("compute", 2)}
    assert findings(ranks(cli, Job(1, 4, 1, layers={2: 3}))) == {("stage", 2)}
    assert "Stage 2 takes longer than the others: it computes for 18" in cli("ranks", "job").stdout
    assert findings(ranks(cli, Job(1, 4, 1, layers={2: 4}))) == {("stage", 2)}
    assert "Stage 2 has more work than the others: it computes for 24" in cli("ranks", "job").stdout


def test_a_straggler_and_a_slow_stage_are_both_named(cli):
    assert findings(ranks(cli, Job(layers={1: 3}, slower={0: 2}))) == {("stage", 1), ("compute", 0)}


def test_one_sentence_covers_ranks_that_share_a_cause(cli):
    assert findings(ranks(cli, Job(data=4, slower={2: 1.5, 3: 1.5}))) == {("compute", 2), ("compute", 3)}
    first, second, *_ = cli("ranks", "job").stdout.splitlines()
    assert (first[:22], first[-26:], second[:6]) == ("Ranks 2-3 are late by ", "their kernels take longer.", "Layout")


def test_longer_sequences_are_uneven_work_and_no_straggler(cli):
    result = ranks(cli, Job(lengths={(step, 1): 1.5 for step in range(4)}))
    (uneven,) = result["uneven_work"]
    assert (result["stragglers"], uneven["ranks"], uneven["evidence"]) == ([], [2, 3, 6, 7], "activations")


def test_work_that_moves_among_replicas_is_uneven(cli):
    result = ranks(cli, Job(data=4, lengths={(step, step): 1.5 for step in range(4)}))
    assert (findings(result), result["uneven_work"][0]["evidence"]) == ({("uneven", None)}, "moves")


def replicas(step_of):
    """Four ranks, of which `step_of(trace, rank, start)` gives the work and returns its end. Then all reduce."""
    traces = [Kineto(distributedInfo={"rank": rank, "world_size": 4}) for rank in range(4)]
    for step in range(4):
        start = 10**6 * (step + 1)
        ends = [step_of(trace, rank, start) for rank, trace in enumerate(traces)]
        for trace, end in zip(traces, ends, strict=True):
            trace.kernel("ncclDevKernel_AllReduce", end, dur=max(ends) + 100 - end)
            trace.step(step, start, max(ends) + 110 - start)
    for rank, trace in enumerate(traces):
        trace.write(f"job/{rank}.json")


@pytest.mark.parametrize("evidence", ["tokens", "shapes", "attention", "kernels", None])
def test_more_work_is_told_from_a_slower_gpu(cli, evidence):
    """Rank 2 computes half as long again. With no sign of more work, and a little more tokens, it is a straggler."""

    def step_of(trace, rank, start):
        more = rank == 2
        received = {"tokens": 2000}.get(evidence, 1050) if more else 1000
        fields = {"Collective name": "all_to_allv", "dtype": "Byte", "In msg nelems": 1000, "Out msg nelems": received}
        trace.event("cpu_op", "record_param_comms", start, 3, **fields)
        trace.kernel("ncclDevKernel_SendRecv", start + 1, dur=1)
        kernels = [("flash_fwd", 4000), ("gemm", 4000)]
        if more:
            longer = {
                "attention": [("flash_fwd", 8000), ("gemm", 4000)],
                "kernels": [*kernels, ("gemm", 4000)],
                None: [("flash_fwd", 6000), ("gemm", 6000)],
            }
            kernels = longer.get(evidence, [("flash_fwd", 4000), ("gemm", 8000)])
        now = start + 10
        for name, duration in kernels:
            rows = duration if evidence == "shapes" else 4000
            trace.event("cpu_op", f"aten::{name}", now, 3, **{"Input Dims": [[rows]], "Input type": ["float"]})
            trace.kernel(name, now + 1, dur=duration)
            now += duration + 5
        return now

    replicas(step_of)
    result = cli("ranks", "job", "--json").json
    assert findings(result) == ({("uneven", None)} if evidence else {("compute", 2)})
    assert [(each["ranks"], each["evidence"]) for each in result["uneven_work"]] == [([2], evidence)] * bool(evidence)


def test_pauses_that_move_are_told_and_those_of_one_rank_make_a_straggler(cli):
    job = Job(steps=6, pauses={(0, 1): 60_000, (2, 6): 60_000, (3, 1): 60_000, (5, 4): 60_000})
    result = ranks(cli, job)
    assert (findings(result), result["pauses"]["ranks"]) == ({("pauses", None)}, [1, 4, 6])
    assert result["pauses"]["pause_ns"] == pytest.approx(60e6, rel=0.1)
    assert "as garbage collection does: in 4 of 6 steps" in cli("ranks", "job").stdout
    assert findings(ranks(cli, replace(job, pauses={(step, 1): 90_000 for step in (0, 2, 4)}))) == {("host", 1)}


def test_a_pause_on_all_ranks_at_once_names_nobody(cli):
    assert findings(ranks(cli, Job(pauses={(step, rank): 60_000 for step in (1, 3) for rank in range(8)}))) == set()


def test_waiting_that_leads_to_a_rank_that_was_not_recorded_says_so(cli):
    recorded = [0, 1, 2, 3, 4, 6, 7]
    assert findings(ranks(cli, Job(), recorded)) == set()
    result = ranks(cli, Job(sleeps={5: 20_000}), recorded)
    assert (result["stragglers"], result["unrecorded_source"]["ranks"]) == ([], [5])
    assert "Capture again with 5 in profile_ranks." in cli("ranks", "job").stdout


def test_a_rank_whose_partner_was_not_recorded_has_bounds_and_no_blame(cli):
    job = Job(sleeps={5: 20_000})
    assert not any(each["is_bound"] for each in ranks(cli, job)["ranks"])
    Path("job/rank-5.json").unlink()
    partner = cli("ranks", "job", "--json").json["ranks"][4]
    assert (partner["rank"], partner["is_bound"], partner["blame_share"]) == (4, True, None)
    assert "Figures with > or < are bounds" in cli("ranks", "job").stdout


@pytest.mark.parametrize(("sleeps", "found"), [({5: 20_000}, {("host", 5)}), ({}, set())])
def test_a_damaged_trace_does_not_cost_its_peers_their_answer(cli, sleeps, found):
    Job(sleeps=sleeps).write()
    damaged = Path("job/rank-6.json")
    damaged.write_bytes(damaged.read_bytes()[:-200])
    result = cli("ranks", "job", "--json").json
    assert (findings(result), result["uncompared_ranks"], result["unseen_ranks"]) == (found, [6], 0)


def test_an_end_stage_with_one_rank_is_not_said_to_have_more_work(cli):
    assert findings(ranks(cli, Job(1, 4, 1, slower={0: 1.5}))) == {("stage", 0)}
    assert "Only rank 0 was recorded there, so it may have more work or a slower GPU." in cli("ranks", "job").stdout


@pytest.mark.parametrize(("dimensions", "is_known"), [(["dp", "tp"], True), (["dp", "tp", "cp"], False)])
def test_the_axes_of_several_meshes_are_no_layout(cli, dimensions, is_known):
    for rank in range(4):
        across, along = [rank % 2, rank % 2 + 2], [rank // 2 * 2, rank // 2 * 2 + 1]
        groups = [
            {"pg_name": name, "pg_desc": f"mesh_{name}", "pg_size": 2, "ranks": across if name == "dp" else along}
            for name in dimensions
        ]
        trace = Kineto(distributedInfo={"rank": rank, "world_size": 4, "pg_config": groups})
        trace.step(0, 0, 1000)
        trace.kernel("ncclDevKernel_AllReduce", 10, dur=100)
        trace.write(f"job/{rank}.json")
    layout = cli("ranks", "job", "--json").json["layout"]
    assert layout == ({"tensor": 2, "pipeline": 1, "data": 2} if is_known else None)


def test_steps_warns_of_a_rank_of_another_layout(cli):
    Job(1, 4, 1).write()
    assert cli("steps", "job").stderr == ""
    Path(Job(2, 2, 1).write("other"), "rank-3.json").replace("job/rank-3.json")
    assert "The job of rank(s) 3 has another size or layout" in cli("steps", "job").stderr


def test_diff_warns_of_collectives_that_do_not_match_up(cli):
    Job(1, 4, 1).write("base")
    Job(1, 4, 1).write("new")
    assert "do not match up" not in cli("diff", "base", "new").stderr
    Path(Job(1, 4, 1, microbatches=6).write("other"), "rank-3.json").replace("new/rank-3.json")
    assert "new: some collectives do not match up" in cli("diff", "base", "new").stderr


@pytest.mark.parametrize("stall_is_recorded", [True, False])
def test_a_profiler_that_is_slow_to_start_does_not_make_its_rank_late(stall_is_recorded):
    """Rank 0 begins its first step 2 s after rank 1, which waits for it."""
    shutil.copytree(DATA / "pipeline" / "run", "run")
    if stall_is_recorded:
        path = next(Path("run").glob("*/rank0-*/manifest.json"))
        manifest = json.loads(path.read_text())
        manifest["captures"][0]["start_stall_ns"] += 2 * 10**9
        path.write_text(json.dumps(manifest))
    run = load(Path("run"), LoadOptions())
    run.ranks[1].steps[0].blocked_ns += 2 * 10**9
    remarks = compare_ranks(run).remarks
    assert [remark[:20] for remark in remarks] == ([] if stall_is_recorded else ["Rank 0 was late once"])


def test_one_rank_of_each_stage_shows_the_bubble_and_the_slow_stage(cli):
    result = ranks(cli, Job(pipeline=4, layers={3: 3}), only=[0, 4, 8, 12])
    assert (findings(result), result["layout"]["data"]) == ({("stage", 3)}, 2)
    assert not any(stage["bubble_is_bound"] for stage in result["stages"])


def test_a_stage_whose_neighbour_was_not_recorded_has_a_bound(cli):
    stages = ranks(cli, Job(1, 4, 1), only=[0, 1, 3])["stages"]
    assert [(stage["stage"], stage["bubble_is_bound"]) for stage in stages] == [(0, False), (1, True), (3, True)]


def test_a_window_can_be_chosen(cli):
    Job(steps=6, pauses={(step, 2): 60_000 for step in (3, 4, 5)}).write()
    assert findings(cli("ranks", "job", "--step", "0-2", "--json").json) == set()
    assert findings(cli("ranks", "job", "--step", "3-5", "--json").json) == {("host", 2)}
