"""`pulse.json` and `stall.json`, of a run directory of format 1. Standard library only."""

from __future__ import annotations

from typing import TypedDict

from flagprof.model.pulse import Ending, Frame, Pulse, Snapshot, Thread

PULSE = "pulse.json"
SNAPSHOT = "stall.json"
GIL_STACKS = "stall.gil.txt"
"""In the format of Python's faulthandler."""

_ENDINGS = {ending.value: ending for ending in Ending}


class _RequiredPulseV1(TypedDict):
    time_ns: int
    step: int | None
    last_step: int | None
    age_ns: int
    timeout_ns: int
    activity: str | None
    step_ns: int | None
    steps_per_s: float | None
    training_ns: int
    outside_ns: dict[str, int]
    stalls: int
    has_snapshot: bool
    snapshot_is_stale: bool
    gil_offset: int
    uses_gpu: bool
    peak_host_bytes: int | None
    peak_device_bytes: int | None
    ending: str | None


class PulseV1(_RequiredPulseV1, total=False):
    reads_shared_requests: bool


class ThreadV1(TypedDict):
    name: str
    frames: list[tuple[str, int, str]]
    calls_wait: bool


class SnapshotV1(TypedDict):
    last_step: int | None
    threads: list[ThreadV1]
    is_communicating: bool
    groups: dict[str, str]
    dumps: list[str]


def stored_pulse(pulse: Pulse) -> PulseV1:
    return PulseV1(
        time_ns=pulse.time_ns,
        step=pulse.step,
        last_step=pulse.last_step,
        age_ns=pulse.age_ns,
        timeout_ns=pulse.timeout_ns,
        activity=pulse.activity,
        step_ns=pulse.step_ns,
        steps_per_s=pulse.steps_per_s,
        training_ns=pulse.training_ns,
        outside_ns=pulse.outside_ns,
        stalls=pulse.stalls,
        has_snapshot=pulse.has_snapshot,
        snapshot_is_stale=pulse.snapshot_is_stale,
        gil_offset=pulse.gil_offset,
        uses_gpu=pulse.uses_gpu,
        peak_host_bytes=pulse.peak_host_bytes,
        peak_device_bytes=pulse.peak_device_bytes,
        ending=pulse.ending.value if pulse.ending else None,
        reads_shared_requests=pulse.reads_shared_requests,
    )


def upgrade_pulse(stored: PulseV1) -> Pulse:
    ending = None
    if stored["ending"] is not None:
        ending = _ENDINGS.get(stored["ending"], Ending.FAILED)
    return Pulse(
        time_ns=stored["time_ns"],
        step=stored["step"],
        last_step=stored["last_step"],
        age_ns=stored["age_ns"],
        timeout_ns=stored["timeout_ns"],
        activity=stored["activity"],
        step_ns=stored["step_ns"],
        steps_per_s=stored["steps_per_s"],
        training_ns=stored["training_ns"],
        outside_ns=stored["outside_ns"],
        stalls=stored["stalls"],
        has_snapshot=stored["has_snapshot"],
        snapshot_is_stale=stored["snapshot_is_stale"],
        gil_offset=stored["gil_offset"],
        uses_gpu=stored["uses_gpu"],
        peak_host_bytes=stored["peak_host_bytes"],
        peak_device_bytes=stored["peak_device_bytes"],
        ending=ending,
        reads_shared_requests=stored.get("reads_shared_requests", False),
    )


def stored_snapshot(snapshot: Snapshot) -> SnapshotV1:
    return SnapshotV1(
        last_step=snapshot.last_step,
        threads=[
            ThreadV1(name=thread.name, frames=list(thread.frames), calls_wait=thread.calls_wait)
            for thread in snapshot.threads
        ],
        is_communicating=snapshot.is_communicating,
        groups=snapshot.groups,
        dumps=snapshot.dumps,
    )


def upgrade_snapshot(stored: SnapshotV1) -> Snapshot:
    return Snapshot(
        last_step=stored["last_step"],
        threads=[
            Thread(thread["name"], [Frame(*frame) for frame in thread["frames"]], thread["calls_wait"])
            for thread in stored["threads"]
        ],
        is_communicating=stored["is_communicating"],
        groups=stored["groups"],
        dumps=stored["dumps"],
    )
