"""What the host was doing, as far as it decides when the GPU gets its next work."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np

from flagprof.config.selection import PHASE_PREFIX
from flagprof.enums import StrEnum
from flagprof.model.annotations import COLLECTION_PATTERN, LOADER_PATTERN
from flagprof.model.events import FAR_FUTURE_NS, NONE, Events, Integers, Mask, distinct, ends
from flagprof.model.intervals import IntervalSet
from flagprof.model.timeline import Timeline

PAUSE_NS = 2_000_000
"""A stretch this long with no launch is a pause. Going from one operator to the next takes a fiftieth of it."""
LOADING = re.compile(rf"^{PHASE_PREFIX}data$|{LOADER_PATTERN}")
COLLECTION = re.compile(COLLECTION_PATTERN)
SYNCHRONISES = re.compile(
    r"(?:Stream|Event|Device|Thread|Ctx)Synchronize"
    r"|^aclrtSynchronize|^cn(?:rt)?(?:QueueSync|CtxSync|SyncDevice|WaitNotifier)"  # Ascend's and Cambricon's.
    r"|^(?:ur|pi)(?:QueueFinish|Events?Wait)|^ze\w+HostSynchronize"  # Intel's.
)

_STAND_IN = re.compile(r"^\[launch")
_BLOCKS_ALWAYS = re.compile(r"^[a-z]+(?:Memcpy(?!.*Async)|Free(?:Host)?(?:_v\d+)?$)")
_COPIES = re.compile("Memcpy")
_PAGEABLE = re.compile("Pageable")
_LONG_COPY_CALL_NS = 200_000


class HostCause(StrEnum):
    """Why the host is not launching."""

    GC = "gc"
    INPUT = "input"
    BETWEEN_STEPS = "between_steps"
    HOST = "host"
    """A pause with none of those causes."""
    SYNC = "sync"
    """From the start of a blocking call until the next kernel is launched."""
    LAUNCH = "launch"
    """The usual work from one launch to the next."""
    UNKNOWN = "unknown"
    """The trace has no launch calls."""


CAUSES = list(HostCause)


class HostTime:
    """Divides all time into pieces of one `HostCause` each. Of two that apply, the one listed first counts."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        trace = timeline.trace
        self._is_own = timeline.may_step(trace.calls["process"])
        self.is_launch: Mask = self._calls_among(timeline.kernel_call) | self._calls_among(timeline.copy_call)
        """For each call, whether it gave the GPU any work."""
        self.is_launch &= ~trace.named(trace.calls, _STAND_IN)
        self.sees_launches = bool(self.is_launch.any())
        self.is_blocking: Mask = self._blocking_calls() & self._is_own & (trace.calls["duration_ns"] > 0)
        """For each call, whether it returns only once some of the GPU's work is done."""

        ranges = trace.ranges[timeline.may_step(trace.ranges["process"])]
        self.collections: Events = ranges[trace.named(ranges, COLLECTION)]
        self.loading: Events = self._on_stepping_thread(ranges[trace.named(ranges, LOADING)])
        self.cuts, self._causes = self._divide()
        """Where the pieces begin."""

    def causes_at(self, times: Integers) -> Integers:
        """For each time, an index into CAUSES."""
        result: Integers = self._causes[np.searchsorted(self.cuts, times, side="right") - 1]
        return result

    def pieces(self, cause: HostCause) -> IntervalSet:
        own = self._causes == CAUSES.index(cause)
        return IntervalSet(self.cuts[own], np.append(self.cuts[1:], FAR_FUTURE_NS)[own])

    @cached_property
    def stepping_thread(self) -> int | None:
        """None where the steps' ranges are on no thread that does anything else."""
        trace = self._timeline.trace
        is_step = np.isin(trace.ranges["start_ns"], self._timeline.starts)
        is_step &= np.isin(ends(trace.ranges), self._timeline.ends)
        for lane in distinct(trace.ranges["lane"][is_step]).tolist():
            if (trace.calls["lane"] == lane).any() or (trace.ranges["lane"][~is_step] == lane).any():
                return int(lane)
        return None

    @cached_property
    def training_threads(self) -> Integers:
        """The stepping thread and those that launch kernels, such as autograd's. The others only copy or poll."""
        calls = self._timeline.trace.calls
        lanes = calls["lane"][self._calls_among(self._timeline.kernel_call)]
        if self.stepping_thread is not None:
            lanes = np.append(lanes, self.stepping_thread)
        return distinct(lanes)

    def _calls_among(self, rows: Integers) -> Mask:
        chosen = np.zeros(len(self._is_own), bool)
        chosen[rows[rows != NONE]] = True
        return chosen & self._is_own

    def _on_stepping_thread(self, ranges: Events) -> Events:
        """Loading ahead on another thread holds nothing up."""
        if self.stepping_thread is None:
            return ranges
        result: Events = ranges[ranges["lane"] == self.stepping_thread]
        return result

    def _blocking_calls(self) -> Mask:
        """An asynchronous copy blocks too, where the host's memory is not pinned. Not every trace says if it is."""
        trace = self._timeline.trace
        is_blocking = trace.named(trace.calls, SYNCHRONISES) | trace.named(trace.calls, _BLOCKS_ALWAYS)
        has_call = (self._timeline.copy_call != NONE) & (trace.copies["start_ns"] != NONE)
        copies = trace.copies[has_call]
        rows = self._timeline.copy_call[has_call]
        calls = trace.calls[rows]
        may_block = trace.named(copies, _PAGEABLE) | (calls["duration_ns"] > _LONG_COPY_CALL_NS)
        is_blocking[rows[may_block & trace.named(calls, _COPIES) & (copies["start_ns"] < ends(calls))]] = True
        return is_blocking

    def _divide(self) -> tuple[Integers, Integers]:
        timeline = self._timeline
        spans = {
            HostCause.GC: (self.collections["start_ns"], ends(self.collections)),
            HostCause.INPUT: (self.loading["start_ns"], ends(self.loading)),
            HostCause.BETWEEN_STEPS: (np.maximum.accumulate(timeline.ends)[:-1], timeline.starts[1:]),
        }
        if self.sees_launches:
            calls = timeline.trace.calls
            blocking = calls[self.is_blocking & np.isin(calls["lane"], self.training_threads)]
            landmarks = [times for span in spans.values() for times in span]
            spans[HostCause.HOST] = self._pauses(blocking, landmarks)
            spans[HostCause.SYNC] = self._until_next_kernel(blocking)
        cuts = distinct(np.concatenate([[-FAR_FUTURE_NS], *(times for span in spans.values() for times in span)]))
        causes = np.full(len(cuts), CAUSES.index(HostCause.LAUNCH if self.sees_launches else HostCause.UNKNOWN))
        for cause, span in reversed(spans.items()):
            causes[IntervalSet(*span).holds(cuts)] = CAUSES.index(cause)
        return cuts, causes

    def _pauses(self, blocking: Events, landmarks: list[Integers]) -> tuple[Integers, Integers]:
        timeline = self._timeline
        of_calls = [timeline.trace.calls["start_ns"][self.is_launch], blocking["start_ns"], ends(blocking)]
        times = distinct(np.concatenate([*of_calls, *landmarks, timeline.starts, timeline.ends]))
        is_pause = (np.diff(times) >= PAUSE_NS) & ~IntervalSet.of(blocking).holds(times[:-1])
        return times[:-1][is_pause], times[1:][is_pause]

    def _until_next_kernel(self, blocking: Events) -> tuple[Integers, Integers]:
        is_launch = self._calls_among(self._timeline.kernel_call)
        launched_ns = np.append(np.sort(ends(self._timeline.trace.calls)[is_launch]), FAR_FUTURE_NS)
        return blocking["start_ns"], launched_ns[np.searchsorted(launched_ns, ends(blocking), side="right")]
