"""Did the profiler record every kernel that was launched?"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from flagprof.model.events import (
    NONE,
    OPAQUE_GRAPH,
    PLACED_BY_RANGE,
    PLACED_BY_TIME,
    Events,
    Integers,
    Mask,
    ends,
    joined,
)
from flagprof.model.intervals import parents
from flagprof.model.links import link
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, CheckResult, Level
from flagprof.summarise.cutoff import steps_after_cutoff
from flagprof.summarise.impossible import ImpossibleTimes

# Other vendors copy these names under prefixes of their own.
LAUNCH = re.compile(r"^[a-z]\w*(?:Launch(?:\w*Kernel\w*|ByPtr|Grid\w*)?|InvokeKernel\w*)(?:_v\d+|_ptsz|_spt)*$")
GRAPH_LAUNCH = re.compile(r"^[a-z]+GraphLaunch")
_KNOWN_RUNTIME = re.compile(r"^(?:__)?(?:cu|hip)|^INVALID$")
_BEGIN_CAPTURE = re.compile(r"^\w*StreamBeginCapture")
_END_CAPTURE = re.compile(r"StreamEndCapture")
_OPAQUE = re.compile(re.escape(OPAQUE_GRAPH))
_STAND_INS = {
    re.compile(re.escape(PLACED_BY_RANGE)): "the marker range that was open at their launch",
    re.compile(re.escape(PLACED_BY_TIME)): "their own start time, which is right only if each step ends with a sync",
}
_ROCM_LOSING_GRAPHS = range(70200000, 70300000)

_Signature = frozenset[tuple[int, int]]


WHOLE_FILE = "the file is whole"
_UNDERSTOOD = "every device event was understood"
_RECORDED = "the GPU's work was recorded"
_TIMED = "every kernel has a timing"
_POSSIBLE = "every time is possible"
_NO_DROPS = "the tracer dropped no record"
_KERNEL_FOUND = "every launch has its kernel"
_LAUNCH_FOUND = "every kernel has its launch"
_LASTED = "tracing lasted to the last step's end"
_REPLAYS_AGREE = "replays of a graph agree"


class Audit:
    """`gpu_expected` is whether the trainer was using a GPU, or None where that is not known."""

    def __init__(self, timeline: Timeline, impossible: ImpossibleTimes, gpu_expected: bool | None) -> None:
        self.checks: dict[str, CheckResult] = {}
        """Each check that was made, with its result."""
        self.whole: list[Caveat] = []
        """What holds for every step."""
        self.by_step: defaultdict[int, list[Caveat]] = defaultdict(list)
        """By index into the marks. NONE is what lies outside every step."""
        self._timeline, self._gpu_expected = timeline, gpu_expected
        self._trace = trace = timeline.trace
        captured = _during_capture(timeline)
        self._graphs = trace.named(trace.calls, GRAPH_LAUNCH) & ~captured
        self._eager = trace.named(trace.calls, LAUNCH) & ~trace.named(trace.calls, GRAPH_LAUNCH) & ~captured
        self._first_of_link = link(trace.calls, trace.calls)  # A runtime call and its driver call share one.
        self._distinct = (self._first_of_link == np.arange(len(trace.calls))) | (self._first_of_link == NONE)
        self.launched = timeline.per_step(timeline.call_step[self._eager & self._distinct])
        """For each step, the kernel launches that should each have a kernel."""
        has_launches = bool(self._eager.any() or self._graphs.any())
        self.shows_gpu_use = has_launches or trace.has_gpu_work
        """A call that launches nothing, as when a job asks for the number of GPUs, shows none."""

        self._check_file()
        if trace.info.counter_mode:
            self._find(_RECORDED, Level.BLIND, "recorded in counter mode, which writes counters in place of kernels")
        elif trace.info.totals and not len(trace.kernels):
            self._find(_KERNEL_FOUND, Level.BLIND, "a summary has no timestamps: no steps, and no launches to check")
        elif not self.shows_gpu_use:
            self._check_absence_of_work()
        else:
            self._check_times(impossible)
            self._check_visibility()
            if trace.info.drops is not None:
                self._check_drops(trace.info.drops)
            elif len(trace.kernels) and not has_launches:
                self._find(_KERNEL_FOUND, Level.BLIND, "the file names no launch calls to check the kernels against")
            else:
                self._check_launches()

    def _made(self, check: str, found: Level | None = None) -> None:
        result = CheckResult.PASSED if found is None else CheckResult.for_level(found)
        self.checks[check] = CheckResult.worst(self.checks.get(check, CheckResult.PASSED), result)

    def _find(self, check: str, level: Level, reason: str, step: int | None = None) -> None:
        """Without a step, the caveat holds for all."""
        self._made(check, level)
        caveats = self.whole if step is None else self.by_step[step]
        if Caveat(level, reason) not in caveats:
            caveats.append(Caveat(level, reason))

    def _count(self, check: str, steps: Integers, level: Level, reason: str) -> None:
        """`steps` has one entry for each row that fails the check. Their number fills the `{}` of `reason`."""
        self._made(check)
        for step, number in Counter(steps.tolist()).items():
            self._find(check, level, reason.format(number), step)

    def _check_file(self) -> None:
        info = self._trace.info
        for check, level, reasons in (
            (WHOLE_FILE, Level.LOSSY, info.losses),
            (_UNDERSTOOD, Level.SUSPECT, info.doubts),
            (_UNDERSTOOD, Level.SUSPECT, info.unread),
            (WHOLE_FILE, Level.BLIND, info.repairs),
            (_UNDERSTOOD, Level.BLIND, info.blind_spots),
        ):
            self._made(check)
            for reason in reasons:
                self._find(check, level, reason)

    def _check_absence_of_work(self) -> None:
        trace = self._trace
        has_calls = bool(len(trace.calls))
        may_have_launched = not trace.named(trace.calls, _KNOWN_RUNTIME).all()
        if self._gpu_expected or (self._gpu_expected is None and trace.info.gpu_traced) or may_have_launched:
            level = Level.LOSSY if self._gpu_expected and not has_calls else Level.SUSPECT
            if has_calls:
                reason = "GPU tracing recorded calls, but no launch and no kernel; either none ran, or they were lost"
            else:
                reason = "GPU tracing was on but recorded nothing; another profiler may hold the tracer"
            self._find(_RECORDED, level, reason)

    def _check_times(self, impossible: ImpossibleTimes) -> None:
        timeline = self._timeline
        untimed = (self._trace.kernels["start_ns"] == NONE) & ~impossible.kernels
        reason = "{} kernel(s) are untimed, and stay out of every duration"
        self._count(_TIMED, timeline.kernel_step[untimed], Level.SUSPECT, reason)
        if self._trace.info.is_mixed:
            self._made(_POSSIBLE, Level.BLIND)
            return
        steps = np.concatenate([timeline.kernel_step[impossible.kernels], timeline.copy_step[impossible.copies]])
        reason = (
            "{} GPU record(s) have impossible times (before their launch, of no length, or beyond later work), "
            "and stay out of every duration"
        )
        self._count(_POSSIBLE, steps, Level.SUSPECT, reason)
        twice = timeline.kernel_step[_repeated_records(self._trace.kernels)]
        self._count(_POSSIBLE, twice, Level.SUSPECT, "{} kernel(s) are recorded twice, and so count twice")

    def _check_visibility(self) -> None:
        timeline, trace = self._timeline, self._trace
        for name, how in _STAND_INS.items():
            placed = np.isin(timeline.kernel_call, np.flatnonzero(trace.named(trace.calls, name)))
            steps = timeline.kernel_step[placed & (timeline.kernel_step != NONE)]
            if len(steps):
                reason = "{} kernel(s) have no recorded launch, and are placed by " + how
                self._count(_LAUNCH_FOUND, steps, Level.BLIND, reason)
        # Hidden kernels would read as a speed-up, so this weighs as much as a sign of loss.
        reason = "{} graph replay(s) are opaque, so their kernels are not counted; record with --cuda-graph-trace=node"
        self._count(_UNDERSTOOD, timeline.copy_step[trace.named(trace.copies, _OPAQUE)], Level.SUSPECT, reason)

    def _check_drops(self, drops: list[tuple[int, int]]) -> None:
        self._made(_NO_DROPS)
        for index, mark in enumerate(self._timeline.marks):
            if any(start < mark.end_ns and mark.start_ns < end for start, end in drops):
                self._find(_NO_DROPS, Level.LOSSY, "the tracer dropped records", index)

    def _check_launches(self) -> None:
        timeline, trace = self._timeline, self._trace
        calls, eager, distinct = trace.calls, self._eager, self._distinct
        lost = _without_work(timeline, eager, self._graphs) & eager & distinct
        worst = Level.SUSPECT if trace.info.partial_by_design and not self._gpu_expected else Level.LOSSY
        nameless = lost & (calls["link"] == NONE)
        if nameless.sum() <= (timeline.kernel_call == NONE).sum():  # Else some have no kernel, whichever they are.
            reason = "{} launch(es) have no id to find their kernel by"
            self._count(_KERNEL_FOUND, timeline.call_step[nameless], Level.SUSPECT, reason)
            lost &= ~nameless
        self._count(_KERNEL_FOUND, timeline.call_step[lost], worst, "{} launch(es) have no kernel")
        repeated = eager & ~distinct & (calls["name"] == calls["name"][self._first_of_link])
        reason = "{} launch(es) have the id of another, as when several ranks are merged into one file"
        self._count(_KERNEL_FOUND, timeline.call_step[repeated], Level.SUSPECT, reason)
        reason = "{} kernel(s) of about this time have no launch, and are unassigned"
        self._count(_LAUNCH_FOUND, _orphans(timeline), Level.SUSPECT, reason)
        reason = "GPU calls end before this step does, as when the tracer's buffers are full; capture fewer steps"
        self._count(_LASTED, steps_after_cutoff(timeline, (eager | self._graphs) & distinct), Level.SUSPECT, reason)

        replays = self._graphs & distinct
        replays[timeline.copy_call[trace.named(trace.copies, _OPAQUE) & (timeline.copy_call != NONE)]] = False
        if replays.any():
            self._made(_REPLAYS_AGREE)
            for step, found in _of_replays(timeline, np.flatnonzero(replays)):
                self._find(_REPLAYS_AGREE, min(found.level, worst), found.reason, step)


def _repeated_records(kernels: Events) -> Integers:
    """The rows that equal an earlier one in their launch, name, stream and times."""
    rows = np.flatnonzero((kernels["start_ns"] != NONE) & (kernels["link"] != NONE) & (kernels["duration_ns"] > 0))
    rows = rows[np.lexsort((kernels["start_ns"][rows], kernels["link"][rows]))]
    result: Integers = rows[1:][kernels[rows[1:]] == kernels[rows[:-1]]]
    return result


def _during_capture(timeline: Timeline) -> Mask:
    """Calls made while a graph was being recorded and that ran nothing. The backward pass's thread makes some."""
    trace = timeline.trace
    calls = trace.calls
    during = np.zeros(len(calls), bool)
    begins, finishes = trace.named(calls, _BEGIN_CAPTURE), trace.named(calls, _END_CAPTURE)
    for process in set(calls["process"][begins | finishes].tolist()):
        own = np.flatnonzero(calls["process"] == process)
        own = own[np.argsort(calls["start_ns"][own], kind="stable")]
        depth = np.cumsum(begins[own].astype(int) - finishes[own])
        during[own] = depth > min(depth.min(), 0)  # The trace may begin inside a capture.
    during[timeline.kernel_call[timeline.kernel_call != NONE]] = False
    return during


def _without_work(timeline: Timeline, eager: Mask, graphs: Mask) -> Mask:
    calls = timeline.trace.calls
    idle: Mask = link(calls, joined([timeline.trace.kernels, timeline.trace.copies])) == NONE
    launches = np.flatnonzero(eager | graphs)
    if idle[launches].any():  # A launch may do its work through another that has an id of its own.
        parent = parents(calls[launches])
        inner = np.flatnonzero(parent != NONE)
        inner = inner[ends(calls[launches[parent[inner]]]) > calls["start_ns"][launches[inner]]]
        strictly = calls["duration_ns"][launches[inner]] < calls["duration_ns"][launches[parent[inner]]]
        different = calls["name"][launches[inner]] != calls["name"][launches[parent[inner]]]
        inner = inner[strictly & different]
        outer = launches[parent[inner]]
        outer_idle = idle[outer]
        idle[launches[inner]] &= outer_idle
        idle[outer] = False
    return idle


def _orphans(timeline: Timeline) -> Integers:
    """The steps of kernels whose launch is missing although it was made in a step. Ids rise in launch order."""
    trace = timeline.trace
    kernels = trace.kernels[timeline.kernel_launch_ns == NONE]
    calls = np.flatnonzero(trace.calls["link"] != NONE)
    if timeline.marks:
        calls = calls[trace.calls["process"][calls] == timeline.marks[0].process]
        kernels = kernels[kernels["process"] == timeline.marks[0].process]
    if not len(kernels) or not len(calls):
        return np.zeros(0, np.int64)
    calls = calls[np.argsort(trace.calls["link"][calls], kind="stable")]
    position = np.searchsorted(trace.calls["link"][calls], kernels["link"][kernels["link"] != NONE])
    position = position[position > 0]
    before = timeline.call_step[calls[position - 1]]
    after = timeline.call_step[calls[np.minimum(position, len(calls) - 1)]]
    unlinked = kernels[kernels["link"] == NONE]
    by_time = timeline.step_at(unlinked["start_ns"], unlinked["process"])
    steps = np.concatenate([before, after[after != before], by_time])
    result: Integers = steps[steps != NONE]
    return result


def _of_replays(timeline: Timeline, replays: Integers) -> Iterator[tuple[int, Caveat]]:
    """Compare replays of one graph. Where graphs have no ids, a replay's place in its step stands in for one."""
    trace = timeline.trace
    replays = replays[np.argsort(trace.calls["start_ns"][replays], kind="stable")]
    rows = np.flatnonzero(np.isin(timeline.kernel_call, replays))
    contents: dict[int, Counter[int]] = {replay: Counter() for replay in replays.tolist()}
    for (replay, name), number in Counter(
        zip(timeline.kernel_call[rows].tolist(), trace.kernels["name"][rows].tolist(), strict=True)
    ).items():
        contents[replay][name] = number
    graph_ids = dict(zip(timeline.kernel_call[rows].tolist(), trace.kernels["graph"][rows].tolist(), strict=True))
    copying = set(timeline.copy_call.tolist())
    steps = dict(zip(replays.tolist(), timeline.call_step[replays].tolist(), strict=True))
    in_step = Counter(steps.values())
    places: Counter[int] = Counter()
    peers: defaultdict[tuple[int, int], Counter[_Signature]] = defaultdict(Counter)
    described = []
    for replay, step in steps.items():
        graph = graph_ids.get(replay, NONE)
        place = (NONE, graph) if graph != NONE else (in_step[step], places[step]) if step != NONE else (0, 0)
        places[step] += 1
        signature = frozenset(contents[replay].items())
        peers[place][signature] += 1
        described.append((replay, step, place, signature))
    everywhere = Counter(signature for *_, signature in described)

    version = trace.info.versions.get("hip_runtime", "")
    for replay, step, place, signature in described:
        size = sum(number for _, number in signature)
        if version.isdigit() and int(version) in _ROCM_LOSING_GRAPHS:
            reason = "graphs ran on ROCm 7.2, whose tracer drops graph kernels before 7.2.2"
            yield step, Caveat(Level.SUSPECT, reason)
        if not size and replay not in copying:
            yield step, Caveat(Level.LOSSY, "a graph was replayed, but none of its kernels was recorded")
        elif place[0] == NONE and (whole := _fuller(signature, peers[place])):
            yield step, Caveat(Level.LOSSY, f"a replay has {size} kernels, and another of the same graph has {whole}")
        elif (
            place[0] != NONE
            and peers[place][signature] == 1
            and (whole := _fuller(signature, everywhere if everywhere[signature] == 1 else peers[place]))
        ):
            reason = f"a graph replay has only {size} of the {whole} kernels of another: lost, or a smaller graph"
            yield step, Caveat(Level.SUSPECT, reason)
        elif peers[place][signature] == 1 and (
            place[0] == NONE or everywhere[signature] == 1 or _fuller(signature, everywhere)
        ):
            yield step, Caveat(Level.BLIND, "a graph replay has no other to be compared with")


def _fuller(signature: _Signature, others: Iterable[_Signature]) -> int:
    """The size of the smallest of `others` that has all the kernels of `signature` and more, or 0."""
    sizes = [
        sum(counts.values())
        for other in others
        if other != signature and (counts := dict(other)) and all(counts.get(name, 0) >= n for name, n in signature)
    ]
    return min(sizes, default=0)
