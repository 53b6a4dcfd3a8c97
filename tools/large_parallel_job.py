"""Write the run directory of a simulated TP8 x PP8 job of any size, in which one rank computes slowly.

    python tools/large_parallel_job.py DIRECTORY RANKS [--healthy]

Each rank runs the 1F1B schedule, and blocks in every exchange until its partners have come. The noise is that of
tests/simulation.py. The digests hold summaries and no events, so they serve every question but `explain`, `report`
and `export`.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagprof.config.plan import Plan
from flagprof.config.selection import Ranks, Window
from flagprof.load.workers import Pool
from flagprof.model.categories import COMMUNICATION, IDLE
from flagprof.model.collectives import Group, Message, Operation
from flagprof.model.events import Info, Trace
from flagprof.model.exchanges import Exchange, Exchanges, Schedule, Timing
from flagprof.model.groups import Kind
from flagprof.model.manifest import Capture, CaptureState, Manifest, Outcome
from flagprof.model.records import StepRecord
from flagprof.model.step import Step, Usage
from flagprof.model.summary import Rank, Source
from flagprof.store import digest
from flagprof.store.folder import RankFolder
from flagprof.summarise.collectives.exchanges import traffic_of
from flagprof.summarise.version import SUMMARY_VERSION

TENSOR = 8
PIPELINE = 8
MICROBATCHES = 8
LAYERS = 2
STEPS = 4
SLOWER = 1.3
LAYER_NS = 5_000_000
BYTES_PER_NS = 20
ACTIVATION_BYTES = 8 << 20
GRADIENT_BYTES = 64 << 20
KERNELS = ["gemm", "ncclDevKernel_Generic"]
DESCRIPTIONS = {
    Kind.TENSOR: "TENSOR_MODEL_PARALLEL_GROUP",
    Kind.PIPELINE: "PIPELINE_MODEL_PARALLEL_GROUP",
    Kind.DATA: "DATA_PARALLEL_GROUP",
    Kind.MODEL: "MODEL_PARALLEL_GROUP",
    Kind.WORLD: "default_pg",
}
AXES = {Kind.TENSOR: (2,), Kind.PIPELINE: (0,), Kind.DATA: (1,), Kind.MODEL: (0, 2), Kind.WORLD: (0, 1, 2)}
"""Along which each kind of group lies, in an array that is indexed by stage, replica and tensor rank."""

Times = NDArray[np.int64]


class Part(NamedTuple):
    """One message of an exchange, as all ranks of a stage make it."""

    operation: Operation
    kind: Kind
    bytes: int
    direction: int = 0
    """Along the pipeline, to the other end of a send or a receive."""


class Met(NamedTuple):
    """One exchange of a stage. Its times are by replica and tensor rank."""

    parts: tuple[Part, ...]
    start_ns: Times
    end_ns: Times


@dataclass
class SimulatedStep:
    """Its times are by stage, replica and tensor rank."""

    start_ns: Times
    end_ns: Times
    compute_ns: Times
    exchanges: list[list[Met]]
    """By stage."""


class Simulation:
    """All ranks of a stage move together, as one array of clocks."""

    def __init__(self, replicas: int, slow_rank: int | None, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._now = np.zeros((PIPELINE, replicas, TENSOR), np.int64)
        self._device_speed = self._rng.normal(1, 0.01, self._now.shape)
        if slow_rank is not None:
            self._device_speed.flat[slow_rank] *= SLOWER

    def step(self) -> SimulatedStep:
        now = self._now
        self._step = SimulatedStep(now.copy(), now, np.zeros_like(now), [[] for _ in range(PIPELINE)])
        self._speed = self._device_speed * self._rng.normal(1, 0.01, now.shape)
        self._posted: Counter[tuple[int, int, int]] = Counter()
        self._arrivals: dict[tuple[int, int, int], list[Times]] = {}
        running = [self._one_forward_one_backward(stage) for stage in range(PIPELINE)]
        while running:
            running = [program for program in running if next(program, False)]
        for part in (
            Part(Operation.REDUCE_SCATTER, Kind.DATA, GRADIENT_BYTES),
            Part(Operation.ALL_REDUCE, Kind.MODEL, 4),
            Part(Operation.ALL_GATHER, Kind.DATA, GRADIENT_BYTES),
            Part(Operation.ALL_REDUCE, Kind.WORLD, 4),
        ):
            end_ns = self._after_transfer(now.max(axis=AXES[part.kind], keepdims=True), part.bytes)
            for stage, own_end_ns in enumerate(np.broadcast_to(end_ns, now.shape)):
                self._meet(stage, (part,), own_end_ns)
        return replace(self._step, end_ns=now.copy())

    def _one_forward_one_backward(self, stage: int) -> Iterator[bool]:
        """Yields while it waits for another stage."""
        warm_up = min(PIPELINE - stage - 1, MICROBATCHES)
        steady = MICROBATCHES - warm_up
        for _ in range(warm_up):
            yield from self._messages(stage, recv=-1)
            self._one_pass(stage, LAYER_NS)
            yield from self._messages(stage, send=+1)
        yield from self._messages(stage, recv=-1)
        for index in range(steady):
            self._one_pass(stage, LAYER_NS)
            yield from self._messages(stage, send=+1, recv=+1)
            self._one_pass(stage, 2 * LAYER_NS)
            yield from self._messages(stage, send=-1, recv=-1 if index < steady - 1 else 0)
        for _ in range(warm_up):
            yield from self._messages(stage, recv=+1)
            self._one_pass(stage, 2 * LAYER_NS)
            yield from self._messages(stage, send=-1)

    def _one_pass(self, stage: int, layer_ns: int) -> None:
        now = self._now[stage]
        now += self._rng.exponential(0.02 * LAYER_NS, now.shape).astype(np.int64)
        for _ in range(LAYERS):
            compute_ns = (layer_ns * self._speed[stage] * self._rng.normal(1, 0.05, now.shape)).astype(np.int64)
            self._step.compute_ns[stage] += compute_ns
            now += compute_ns
            end_ns = self._after_transfer(now.max(axis=1, keepdims=True), ACTIVATION_BYTES)
            self._meet(stage, (Part(Operation.ALL_REDUCE, Kind.TENSOR, ACTIVATION_BYTES),), end_ns)

    def _messages(self, stage: int, send: int = 0, recv: int = 0) -> Iterator[bool]:
        """One batch. `send` and `recv` are directions along the pipeline."""
        parts = []
        awaited = []
        for operation, direction in ((Operation.SEND, send), (Operation.RECV, recv)):
            if direction and 0 <= stage + direction < PIPELINE:
                parts.append(Part(operation, Kind.PIPELINE, ACTIVATION_BYTES, direction))
                ends = (stage, stage + direction) if operation is Operation.SEND else (stage + direction, stage)
                awaited.append(self._post(*ends, stage))
        while any(len(times) < 3 for times in awaited):
            yield True
        if parts:
            self._meet(stage, tuple(parts), np.max([end_ns for _, _, end_ns in awaited], axis=0))

    def _post(self, sender: int, receiver: int, stage: int) -> list[Times]:
        """The list that gets the arrivals of both ends of a message, and then its end."""
        self._posted[sender, receiver, stage] += 1
        times = self._arrivals.setdefault((sender, receiver, self._posted[sender, receiver, stage]), [])
        times.append(self._now[stage].copy())
        if len(times) == 2:
            times.append(self._after_transfer(np.maximum(times[0], times[1]), ACTIVATION_BYTES))
        return times

    def _after_transfer(self, last_ns: Times, size: int) -> Times:
        transfer_ns = (20_000 + size / BYTES_PER_NS) * self._rng.lognormal(0, 0.2, last_ns.shape)
        return last_ns + transfer_ns.astype(np.int64)

    def _meet(self, stage: int, parts: tuple[Part, ...], end_ns: Times) -> None:
        now = self._now[stage]
        self._step.exchanges[stage].append(Met(parts, now.copy(), np.broadcast_to(end_ns, now.shape)))
        now[:] = end_ns + 4000


def write_parallel_job(directory: Path, ranks: int) -> int:
    """Returns the slow rank. `ranks` is rounded down to whole replicas of 64."""
    replicas = ranks // (TENSOR * PIPELINE)
    slow_rank = 5 + TENSOR * (replicas // 2 + replicas * 3)
    write_job(directory, replicas, slow_rank)
    return slow_rank


def write_job(directory: Path, replicas: int, slow_rank: int | None, seed: int = 0) -> None:
    simulation = Simulation(replicas, slow_rank, seed)
    steps = [simulation.step() for _ in range(STEPS)]
    for _ in Pool().map(partial(_write_rank, directory, steps), range(steps[0].start_ns.size), "Writing"):
        pass


def _write_rank(directory: Path, steps: list[SimulatedStep], number: int) -> None:
    shape = steps[0].start_ns.shape
    stage, replica, tensor = (int(each) for each in np.unravel_index(number, shape))
    place = stage, replica, tensor
    host = f"node{number // TENSOR}"
    plan = Plan(Window(0, STEPS), Ranks(), "torch", str(directory))
    manifest = Manifest("run", number, 0, steps[0].start_ns.size, TENSOR, host, 1, 0, plan, ["train.py"], {})
    manifest.coordinates = {"tensor": tensor, "pipeline": stage, "data": replica}
    manifest.layout = {"tensor": TENSOR, "pipeline": PIPELINE, "data": shape[1], "chunks": 1}
    manifest.outcome = Outcome.CAPTURED
    manifest.captures = [Capture("capture", CaptureState.SAVED, gpu=True)]

    parts = {part for met in steps[0].exchanges[stage] for part in met.parts}
    messages = {part: _message(part, place, shape) for part in parts}
    summary = Rank(Source("capture"), format="kineto", names=KERNELS, unassigned_kernels=0)
    summary.steps = [_summarise(index, step, place, messages) for index, step in enumerate(steps)]
    summary.kernels = sum(step.kernels or 0 for step in summary.steps)
    summary.kernel_ns = sum(step.kernel_ns or 0 for step in summary.steps)

    folder = RankFolder(directory / "run" / f"rank{number}-attempt0-{host}-1")
    folder.path.mkdir(parents=True)
    folder.write_manifest(manifest)
    for own, step in zip(summary.steps, steps, strict=True):
        folder.append(StepRecord(own.step, int(step.start_ns[place]), None, own.host_ns, "capture"))
    digest.write(folder.path / "capture.parquet", Trace(Info("kineto", source_sizes={}), []), summary, SUMMARY_VERSION)


def _message(part: Part, place: tuple[int, int, int], shape: tuple[int, ...]) -> Message:
    first_member = tuple(0 if axis in AXES[part.kind] else index for axis, index in enumerate(place))
    group = _group(part.kind, first_member, shape)
    assert group.ranks
    peer = group.ranks[place[0] + part.direction] if part.direction else None
    return Message(part.operation, group, part.bytes, peer)


@cache
def _group(kind: Kind, member: tuple[int, ...], shape: tuple[int, ...]) -> Group:
    along = tuple(slice(None) if axis in AXES[kind] else index for axis, index in enumerate(member))
    ranks = tuple(np.arange(np.prod(shape)).reshape(shape)[along].ravel().tolist())
    return Group(f"{kind}{ranks[0]}", DESCRIPTIONS[kind], ranks, len(ranks), "nccl")


def _summarise(number: int, step: SimulatedStep, place: tuple[int, int, int], messages: dict[Part, Message]) -> Step:
    start_ns = step.start_ns.item(place)
    wall_ns = step.end_ns.item(place) - start_ns
    compute_ns = step.compute_ns.item(place)
    exchanges = []
    collective_ns = 0
    for met in step.exchanges[place[0]]:
        began_ns = met.start_ns.item(place[1:])
        time_ns = met.end_ns.item(place[1:]) - began_ns
        timing = Timing(began_ns - start_ns, time_ns, exposed_ns=time_ns, blocked_ns=time_ns)
        exchanges.append(Exchange(tuple(messages[part] for part in met.parts), timing))
        collective_ns += time_ns
    calls = [2 * MICROBATCHES * LAYERS, len(exchanges)]
    return Step(
        step=number,
        host_ns=wall_ns,
        wall_ns=wall_ns,
        kernels=sum(calls),
        kernel_ns=compute_ns + collective_ns,
        usage=Usage([0, 1], calls, [compute_ns, collective_ns]),
        parts={"gemm": compute_ns, COMMUNICATION: collective_ns, IDLE: wall_ns - compute_ns - collective_ns},
        collective_ns=collective_ns,
        blocked_ns=collective_ns,
        input_ns=0,
        exchanges=Exchanges.of(exchanges),
        traffic=traffic_of(exchanges),
        schedule=Schedule(MICROBATCHES, chunks=1),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("ranks", type=int)
    parser.add_argument("--healthy", action="store_true", help="leave out the slow rank")
    args = parser.parse_args()
    if args.healthy:
        write_job(args.directory, args.ranks // (TENSOR * PIPELINE), slow_rank=None)
    else:
        print(f"Rank {write_parallel_job(args.directory, args.ranks)} is slow.")


if __name__ == "__main__":
    main()
