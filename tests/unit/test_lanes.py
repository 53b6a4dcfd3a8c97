"""The timeline's lanes say what the commands say, in the right places."""

import json
import random
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flagprof
from flagprof.analysis.explain.explain import Question
from flagprof.analysis.lanes.coarsening import blocks_of, spans_of
from flagprof.analysis.lanes.division import Pieces
from flagprof.analysis.lanes.scene import Label, Part, State
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.output.report.inside import Inside
from simulation import FORWARD_US, QUIET, Job
from support import DATA, SHARED, needs_shared
from synthetic import Kineto, steady

US = 1000
IN_COLLECTIVES = (State.TRANSFER, State.WAITING, State.BUBBLE, State.COMMUNICATION)


def inside(path, standouts=()):
    return Inside.of(load(Path(path), LoadOptions()), Question(), list(standouts), sides=1)


def typical_lanes(scenes):
    return next({lane.rank: lane for lane in each.lanes} for each in scenes.scenes if each.step == scenes.typical)


def times_by_part(lane):
    times_ns = Counter()
    for block in lane.blocks:
        for label, time_ns in block:
            times_ns[label.part] += time_ns
    return times_ns


def paused_ranks(lanes):
    """Those that are idle on the host for longer than one forward pass."""
    return {rank for rank, lane in lanes.items() if times_by_part(lane)[Part(State.IDLE, "host")] > FORWARD_US * US}


def covered_ns(spans):
    return sum(span.end_ns - span.start_ns for span in spans)


def assert_lanes_are_the_breakdown(path, tolerance=0):
    scenes = inside(path).scenes
    checked = 0
    for scene in scenes.scenes:
        for lane in scene.lanes:
            rank = scenes.ranks[lane.rank]
            step = rank.whole or next(each for each in rank.steps if each.step == scene.step)
            parts, idle = Counter(), Counter()
            for (state, name), time_ns in times_by_part(lane).items():
                parts["communication" if state in IN_COLLECTIVES else name if state is State.WORK else "idle"] += (
                    time_ns
                )
                if state is State.IDLE:
                    idle[name] += time_ns
            assert parts.total() == step.wall_ns
            for name in parts.keys() | step.parts.keys():
                assert abs(parts[name] - step.parts.get(name, 0)) <= tolerance * step.wall_ns, name
            assert step.idle is None or idle == step.idle
            checked += 1
    assert checked


def test_a_simulated_jobs_lanes_are_its_breakdown():
    assert_lanes_are_the_breakdown(Job(sleeps={5: 9000}, loads={0: 3000}).write())


@pytest.mark.parametrize("name", ["eager_and_graph.json.gz", "format1/cupti", "format1/export.json.gz"])
def test_our_own_recordings_lanes_are_their_breakdown(name):
    assert_lanes_are_the_breakdown(DATA / name)


def test_with_no_gpu_the_lanes_are_the_operators():
    assert_lanes_are_the_breakdown(DATA / "pipeline", tolerance=0.001)


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "megatron/base_a",
        "nccl/moe_ep4",
        "straggler",
        "reported/impossible_time",
        "damaged/zero_timestamps.json.gz",
        "kineto/dlrm_8rank",
        "kineto/a100_alexnet_no_steps.json.gz",
        "nsys/megatron_4steps.sqlite",
        "nsys/graph_mode.sqlite",
    ],
)
def test_real_lanes_are_their_breakdown(name):
    assert_lanes_are_the_breakdown(SHARED / name)


def test_the_bubble_is_that_of_ranks():
    path = Job(tensor=1, pipeline=4, data=1).write()
    scenes = inside(path).scenes
    for stage in flagprof.ranks(path)["stages"]:
        lanes = [lane for scene in scenes.scenes for lane in scene.lanes if lane.rank in stage["ranks"]]
        drawn_ns = fmean(times_by_part(lane)[Part(State.BUBBLE)] for lane in lanes)
        assert drawn_ns == pytest.approx(stage["bubble_ns"], rel=0.001)


def test_hosts_clocks_are_brought_together():
    """Each simulated host has a clock of its own. A stage's first pass begins when the one before has sent."""
    lanes = typical_lanes(inside(Job(tensor=1, pipeline=4, data=1, noise=QUIET).write()).scenes)
    starts_ns = [lanes[rank].start_ns + lanes[rank].passes[0].span.start_ns for rank in range(4)]
    assert np.diff(starts_ns) == pytest.approx([1.05 * FORWARD_US * US] * 3, rel=0.02)
    assert [(each.phase, each.position) for each in lanes[3].passes[:3]] == [
        ("forward", 0),
        ("backward", 0),
        ("forward", 1),
    ]


def test_ranks_whose_collectives_name_no_group_are_aligned_by_their_ends():
    for rank, (offset, late) in enumerate([(10_000, 0), (77_000, 300)]):
        trace = Kineto(rank)
        for step in range(2):
            trace.step(step, offset + 1000 * step + late, 900 - late)
            trace.kernel("ncclDevKernel_AllReduce", offset + 1000 * step + late + 10, dur=800 - late)
        trace.write(f"job/rank-{rank}.json")
    lanes = typical_lanes(inside("job").scenes)
    assert [lanes[rank].start_ns for rank in (0, 1)] == [0, 300 * US]
    assert {part.state for part in times_by_part(lanes[0])} == {State.COMMUNICATION, State.IDLE}


def test_microbatches_have_the_numbers_that_were_recorded():
    lanes = typical_lanes(inside(DATA / "pipeline").scenes)
    assert [(each.phase, each.microbatch, each.chunk) for each in lanes[0].passes if each.phase != "optimizer"] == [
        ("forward", 0, 0),
        ("forward", 1, 0),
        ("backward", 0, 0),
        ("backward", 1, 0),
    ]


def test_a_late_host_is_where_the_waiting_the_path_and_the_finding_lead():
    found = inside(Job(sleeps={5: 20_000}).write("late"), standouts=[5])
    lanes = typical_lanes(found.scenes)
    assert paused_ranks(lanes) == {5}
    waits = [label.note for block in lanes[4].blocks for label, _ in block if label.part.state is State.WAITING]
    assert waits.count("for rank 5, in tensor all_reduce") >= 4
    assert max(lanes, key=lambda rank: covered_ns(lanes[rank].critical)) == 5
    assert found.explanation.findings[0].kind == "straggler"
    place = found.scenes.places[0]
    assert (place.rank, list(place.spans)) == (5, [5])
    assert covered_ns(place.spans[5]) == pytest.approx(4 * 20_000 * US, rel=0.05)

    assert paused_ranks(typical_lanes(inside(Job().write("healthy")).scenes)) == set()


def test_a_finding_of_one_step_leads_to_that_step():
    found = inside(Job(tensor=1, pipeline=1, data=1, pauses={(2, 0): 90_000}).write())
    assert (found.explanation.findings[0].kind, found.scenes.places[0].step) == ("host", 2)
    assert found.scenes.slowest == 2 != found.scenes.typical


def test_a_step_that_lost_kernels_is_marked_and_is_not_the_typical_one():
    trace = steady(steps=3)
    trace.events.remove([each for each in trace.events if each["cat"] == "kernel"][2])
    found = inside(trace.write())
    assert [scene.lanes[0].is_whole for scene in found.scenes.scenes] == [True, False, True]
    assert found.scenes.typical != 1
    assert "lossy" in found.why_no_replay


def test_an_impossible_time_spoils_no_lane_and_no_replay():
    trace = steady([("gemm", 100), ("add", 20), ("norm", 20), ("softmax", 20)])
    next(each for each in trace.events if each["cat"] == "kernel")["dur"] = 1_600_000
    assert_lanes_are_the_breakdown(trace.write())
    assert inside("trace.json").explanation.replayed_ns == pytest.approx(1000 * US, rel=0.01)


def test_work_of_no_step_is_among_the_single_kernels():
    trace = steady(steps=1)
    for index in range(100):
        trace.event("kernel", "stray", 1300 + 5 * index, 2, stream=9, correlation=index)
    (lane,) = inside(trace.write()).scenes.scenes[0].lanes
    assert (sum(len(row.events) for row in lane.detail.rows), lane.detail.left_out) == (102, 0)


def test_single_kernels_are_all_there_on_their_streams():
    trace = Kineto()
    trace.step(0, 1000, 1000)
    trace.kernel("gemm", 1010, dur=500)
    trace.kernel("hidden", 1020, dur=30, stream=9)
    (lane,) = inside(trace.write()).scenes.scenes[0].lanes
    rows = [(row.title, [(event.name, *event.span) for event in row.events]) for row in lane.detail.rows]
    assert rows == [("stream 7", [("gemm", 12 * US, 512 * US)]), ("stream 9", [("hidden", 22 * US, 52 * US)])]


def coarsened(rows, most):
    """`rows` are codes and lengths. Five labels share three parts. Returns each part's time before and after."""
    codes, lengths = np.array(rows).T
    labels = [Label(Part(State.WORK, str(code % 3)), note="a note" * (code > 2)) for code in range(5)]
    blocks = blocks_of(Pieces(np.append(0, np.cumsum(lengths)), codes, labels), most)
    assert sum(map(len, blocks)) <= most
    before, after = Counter(), Counter()
    for code, length in rows:
        before[labels[code].part] += length
    for label, length in (entry for block in blocks for entry in block):
        after[label.part] += length
    return before, after


@pytest.mark.parametrize("seed", range(5))
def test_merged_blocks_keep_every_parts_time(seed):
    rng = random.Random(seed)
    before, after = coarsened([(rng.randrange(5), int(10 ** rng.uniform(0, 7))) for _ in range(9000)], most=1000)
    assert after == before


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 10**6)), min_size=1, max_size=300), st.integers(5, 100))
def test_a_lane_with_little_room_moves_only_slivers(rows, most):
    before, after = coarsened(rows, most)
    assert after.total() == before.total()
    assert all(abs(after[part] - before[part]) <= 0.1 * before.total() for part in before)


def test_a_thin_lane_keeps_its_shape():
    """Runs of long kernels with microseconds between them, and a long wait after each run."""
    rows = ([(0, 5_000_000), (1, 4000)] * 8 + [(2, 20_000_000)]) * 30
    codes, lengths = np.array(rows).T
    labels = [Label(Part(State.WORK, "gemm")), Label(Part(State.IDLE)), Label(Part(State.BUBBLE))]
    blocks = blocks_of(Pieces(np.append(0, np.cumsum(lengths)), codes, labels), 100)
    assert blocks == [[(labels[0], 40_032_000)], [(labels[2], 20_000_000)]] * 30


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(1, 50)), min_size=1, max_size=40), st.integers(1, 10))
def test_fewer_spans_still_cover_all(rows, most):
    starts, lengths = np.array(rows).T
    spans = spans_of(starts, starts + lengths, most, bridged_ns=0)
    assert len(spans) <= most
    assert all(
        any(span.start_ns <= start and start + length <= span.end_ns for span in spans) for start, length in rows
    )


def test_a_busy_diff_keeps_its_timeline_under_5_mb_and_says_what_it_left_out(cli):
    rng = random.Random(0)
    kinds = ["gemm", "softmax", "adam", "layer_norm", "elementwise"]
    for rank in range(4):
        trace = Kineto(rank)
        now = 1000
        for step in range(3):
            began = now
            for index in range(20_000 if rank == 0 else 3000):
                duration = rng.randrange(1, 3000 + 100 * step)
                trace.kernel(f"{rng.choice(kinds)}{index % 7000}" + "<x>" * 20, now + 1, dur=duration)
                now += duration + rng.randrange(3, 900)
            trace.step(step, began, now - began)
        trace.write(f"job/rank-{rank}.json")
    assert cli("report", "job", "job").returncode == 0
    page = Path("report.html").read_text(encoding="utf-8")
    data = page.partition('<script type="application/json">')[2].partition("</script>")[0]
    assert len(data) < 5_000_000
    assert len(json.loads(data)["sides"]) == 2
    for phrase in ("Short stretches are merged", "The shortest kernels", "Only the ranks whose", "names are shortened"):
        assert phrase in page
