"""A simulation of what the watched ranks of a tensor, pipeline and data parallel job record on their GPUs."""

import random
from typing import NamedTuple

from flagprof.analysis.job.watched.compare import compare_watched
from flagprof.config.plan import resolve
from flagprof.config.selection import compact
from flagprof.model.groups import Place
from flagprof.model.manifest import Manifest, Partners
from flagprof.model.records import DeviceRecord, StepRecord
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Source

MS = 1_000_000
LAYOUTS = [(1, 1, 2), (1, 1, 8), (2, 1, 2), (2, 2, 2), (4, 2, 4), (1, 4, 1), (2, 4, 1)]
"""Tensor, pipeline, data."""
CAUSES = {"gpu": "compute", "host": "host", "loader": "input", "gc": "host"}


class Fault(NamedTuple):
    kind: str
    rank: int
    steps: range
    delay_ms: float = 30


def simulate(layout, steps, fault=None, noise=0.02, seed=0):
    """A healthy step takes 200 ms. Each stage has its own amount of work, and a tensor group goes in lockstep."""
    tensor, pipeline, data = layout
    seeded = random.Random(seed)
    ranks = [_rank(number, layout) for number in range(tensor * pipeline * data)]
    for step in range(steps):
        is_faulty = fault is not None and step in fault.steps
        for first in range(0, len(ranks), tensor):
            team = ranks[first : first + tensor]
            work_ms = 40 + 10 * team[0].pipeline_stage
            passes_ms = [share * work_ms * seeded.lognormvariate(0, noise) for share in (1, 2)]
            pause_ms = 300 * (seeded.random() < 0.01)
            for rank in team:
                own = fault.kind if is_faulty and fault.rank == rank.rank else None
                delay_ms = fault.delay_ms if is_faulty and first <= fault.rank < first + tensor else 0
                step_ms = 200 + (fault.delay_ms if is_faulty else 0)
                rank.steps.append(_step(step, step_ms, passes_ms[0] + pause_ms, passes_ms[1], delay_ms, own))
    return ranks


def _step(number, step_ms, forward_ms, backward_ms, delay_ms, fault):
    """`delay_ms` is that of the whole team, and `fault` is this rank's own."""
    host = {"data": 1, "forward": 10, "backward": 10, "optimizer": 2}
    device = {"data": 0, "forward": forward_ms + delay_ms, "backward": backward_ms, "optimizer": 5}
    cpu_ms, gc_ms, backlog_ms = 10, 0, 50 + delay_ms
    if fault == "loader":
        host["data"] += delay_ms
        device |= {"data": delay_ms, "forward": forward_ms}
    if fault in ("host", "gc"):
        host["forward"] += delay_ms
    if fault == "gc":
        cpu_ms, gc_ms = cpu_ms + delay_ms, delay_ms
    if fault not in (None, "gpu"):
        backlog_ms = 20
    host_ns, device_ns = ({part: int(time * MS) for part, time in times.items()} for times in (host, device))
    record = StepRecord(number, 0, 0, int(step_ms * MS), None, host_ns, {}, int(cpu_ms * MS), int(gc_ms * MS))
    on_device = DeviceRecord(number, device_ns, int(backlog_ms * MS), 1)
    return Step(number, record.host_ns, before_ns=MS if number else None, record=record, device=on_device)


def _rank(number, layout):
    tensor, pipeline, data = layout
    size = tensor * pipeline * data
    coordinates = {"tensor": number % tensor, "data": number // tensor % data, "pipeline": number // (tensor * data)}
    team = [compact(range(number - number % tensor, number - number % tensor + tensor))] * (tensor > 1)
    everyone = [compact(range(size))]
    manifest = Manifest("run", number, 0, size, size, "node0", 1, 0, resolve({"profile_watch": True}), [], {})
    groups = {"forward": team, "backward": team, "optimizer": everyone, "other": everyone}
    manifest.partners = Partners(groups, {}, sends=pipeline > 1)
    return Rank(Source(f"rank{number}"), rank=number, world_size=size, manifest=manifest, place=Place(coordinates))


def named(ranks):
    return sorted((each.rank, each.cause, each.since_step) for each in compare_watched(ranks).stragglers)


def right_answer(layout, fault):
    tensor = layout[0]
    first = fault.rank - fault.rank % tensor
    ranks = range(first, first + tensor) if fault.kind == "gpu" else [fault.rank]
    return [(rank, CAUSES[fault.kind], fault.steps.start) for rank in ranks]
