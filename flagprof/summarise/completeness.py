"""Did the profiler record every kernel that was launched?"""

from __future__ import annotations

import re
from collections import Counter, defaultdict

import numpy as np

from flagprof.model.devices import most_devices
from flagprof.model.events import (
    NONE,
    PLACED_BY_NUMBER,
    PLACED_BY_RANGE,
    PLACED_BY_TIME,
    Events,
    Integers,
)
from flagprof.model.impossible import ImpossibleTimes
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, CheckResult, Level
from flagprof.summarise.cutoff import steps_after_cutoff
from flagprof.summarise.launches import Launches, steps_of_kernels_without_launch
from flagprof.summarise.replays import caveats_of_replays

_KNOWN_RUNTIME = re.compile(r"^(?:__)?(?:cu|hip)|^INVALID$")
_STAND_INS = {
    re.compile(re.escape(PLACED_BY_RANGE)): "the marker range that was open at their launch",
    re.compile(re.escape(PLACED_BY_TIME)): "their own start time, which is right only if each step ends with a sync",
    re.compile(re.escape(PLACED_BY_NUMBER)): "the step number that the file gives them",
}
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
    """Making one runs every check that the trace allows."""

    def __init__(
        self, timeline: Timeline, impossible: ImpossibleTimes, gpu_expected: bool | None, devices_apart: bool
    ) -> None:
        """`gpu_expected` is whether the trainer was using a GPU, or None where that is not known.

        `devices_apart` is whether each device of the process gets a summary of its own.
        """
        self.checks: dict[str, CheckResult] = {}
        """Each check that was made, with its result."""
        self.for_every_step: list[Caveat] = []
        """What holds for every step."""
        self.by_step: defaultdict[int, list[Caveat]] = defaultdict(list)
        """By index into the marks. NONE is what lies outside every step."""
        self._timeline = timeline
        self._gpu_expected = gpu_expected
        self._trace = trace = timeline.trace
        self._launches = launches = Launches(timeline)
        self.launched = timeline.per_step(timeline.call_step[launches.eager & launches.distinct])
        """For each step, the kernel launches that should each have a kernel."""
        self.shows_gpu_use = launches.any() or trace.has_gpu_work
        """A call that launches nothing, as when a job asks for the number of GPUs, shows none."""

        self._check_file()
        self._check_devices(devices_apart)
        if trace.info.counter_mode:
            self._add_caveat(
                _RECORDED, Level.BLIND, "recorded in counter mode, which writes counters in place of kernels"
            )
        elif trace.is_call_tree:
            reason = "a call tree has no timestamps, and does not tell kernels from functions on the host"
            self._add_caveat(_RECORDED, Level.BLIND, reason)
        elif trace.info.totals and not len(trace.kernels):
            self._add_caveat(
                _KERNEL_FOUND, Level.BLIND, "a summary has no timestamps: no steps, and no launches to check"
            )
        elif not self.shows_gpu_use:
            self._check_absence_of_work()
        else:
            self._check_times(impossible)
            self._check_visibility()
            if trace.info.drops is not None:
                self._check_drops(trace.info.drops)
            elif len(trace.kernels) and not launches.any():
                self._add_caveat(
                    _KERNEL_FOUND, Level.BLIND, "the file names no launch calls to check the kernels against"
                )
            else:
                self._check_launches()

    def _note_check(self, check: str, found: Level | None = None) -> None:
        result = CheckResult.PASSED if found is None else CheckResult.for_level(found)
        self.checks[check] = CheckResult.worst(self.checks.get(check, CheckResult.PASSED), result)

    def _add_caveat(self, check: str, level: Level, reason: str, step: int | None = None) -> None:
        """Without a step, the caveat holds for all."""
        self._note_check(check, level)
        caveats = self.for_every_step if step is None else self.by_step[step]
        if Caveat(level, reason) not in caveats:
            caveats.append(Caveat(level, reason))

    def _add_counted(self, check: str, steps: Integers, level: Level, reason: str) -> None:
        """`steps` has one entry for each row that fails the check. Their number fills the `{}` of `reason`."""
        self._note_check(check)
        for step, number in Counter(steps.tolist()).items():
            self._add_caveat(check, level, reason.format(number), step)

    def _check_file(self) -> None:
        info = self._trace.info
        for check, level, reasons in (
            (WHOLE_FILE, Level.LOSSY, info.losses),
            (_UNDERSTOOD, Level.SUSPECT, info.doubts),
            (_UNDERSTOOD, Level.SUSPECT, info.unread),
            (WHOLE_FILE, Level.BLIND, info.repairs),
            (_UNDERSTOOD, Level.BLIND, info.blind_spots),
        ):
            self._note_check(check)
            for reason in reasons:
                self._add_caveat(check, level, reason)

    def _check_devices(self, are_apart: bool) -> None:
        count = most_devices(self._trace)
        if count < 2 or self._trace.info.is_mixed:
            return
        if not are_apart:
            reason = f"one process ran kernels on {count} devices, which are added up, so one's work hides another's"
            self._add_caveat(_UNDERSTOOD, Level.BLIND, reason)
        elif (self._trace.kernels["device"] == NONE).any():
            reason = f"some kernels do not name which of the {count} devices ran them, and are placed by their stream"
            self._add_caveat(_UNDERSTOOD, Level.BLIND, reason)

    def _check_absence_of_work(self) -> None:
        trace = self._trace
        has_calls = bool(len(trace.calls))
        may_have_launched = not trace.named(trace.calls, _KNOWN_RUNTIME).all()
        gpu_expected = trace.info.gpu_traced if self._gpu_expected is None else self._gpu_expected
        if not gpu_expected and not may_have_launched:
            return
        if has_calls:
            reason = "GPU tracing recorded calls, but no launch and no kernel; either none ran, or they were lost"
            self._add_caveat(_RECORDED, Level.SUSPECT, reason)
        else:
            reason = "GPU tracing was on but recorded nothing; another profiler may hold the tracer"
            self._add_caveat(_RECORDED, Level.LOSSY if self._gpu_expected else Level.SUSPECT, reason)

    def _check_times(self, impossible: ImpossibleTimes) -> None:
        timeline = self._timeline
        untimed = (self._trace.kernels["start_ns"] == NONE) & ~impossible.kernels
        reason = "{} kernel(s) are untimed, and stay out of every duration"
        self._add_counted(_TIMED, timeline.kernel_step[untimed], Level.SUSPECT, reason)
        if self._trace.info.is_mixed:
            self._note_check(_POSSIBLE, Level.BLIND)
            return
        steps = np.concatenate([timeline.kernel_step[impossible.kernels], timeline.copy_step[impossible.copies]])
        reason = (
            "{} GPU record(s) have impossible times (before their launch, of no length, or beyond later work), "
            "and stay out of every duration"
        )
        self._add_counted(_POSSIBLE, steps, Level.SUSPECT, reason)
        twice = timeline.kernel_step[_repeated_records(self._trace.kernels)]
        self._add_counted(_POSSIBLE, twice, Level.SUSPECT, "{} kernel(s) are recorded twice, and so count twice")

    def _check_visibility(self) -> None:
        timeline = self._timeline
        trace = self._trace
        for name, how in _STAND_INS.items():
            placed = np.append(trace.named(trace.calls, name), False)[timeline.kernel_call]  # NONE indexes the last.
            steps = timeline.kernel_step[placed & (timeline.kernel_step != NONE)]
            if len(steps):
                reason = "{} kernel(s) have no recorded launch, and are placed by " + how
                self._add_counted(_LAUNCH_FOUND, steps, Level.BLIND, reason)
        # Hidden kernels would read as a speed-up, so this weighs as much as a sign of loss.
        reason = "{} graph replay(s) are opaque, so their kernels are not counted; record with --cuda-graph-trace=node"
        self._add_counted(_UNDERSTOOD, timeline.copy_step[trace.opaque_replays()], Level.SUSPECT, reason)

    def _check_drops(self, drops: list[tuple[int, int]]) -> None:
        self._note_check(_NO_DROPS)
        for index, mark in enumerate(self._timeline.marks):
            if any(start < mark.end_ns and mark.start_ns < end for start, end in drops):
                self._add_caveat(_NO_DROPS, Level.LOSSY, "the tracer dropped records", index)

    def _check_launches(self) -> None:
        timeline = self._timeline
        launches = self._launches
        # Where calls and kernels were not recorded to match, a launch with no kernel is no proof of loss.
        is_proof = self._gpu_expected or not self._trace.info.partial_by_design
        level_of_loss = Level.LOSSY if is_proof else Level.SUSPECT

        lost = launches.without_kernel()
        without_id = lost & (self._trace.calls["link"] == NONE)
        if without_id.sum() <= (timeline.kernel_call == NONE).sum():  # Else some have no kernel, whichever they are.
            reason = "{} launch(es) have no id to find their kernel by"
            self._add_counted(_KERNEL_FOUND, timeline.call_step[without_id], Level.SUSPECT, reason)
            lost &= ~without_id
        self._add_counted(_KERNEL_FOUND, timeline.call_step[lost], level_of_loss, "{} launch(es) have no kernel")
        reason = "{} launch(es) have the id of another, as when several ranks are merged into one file"
        self._add_counted(_KERNEL_FOUND, timeline.call_step[launches.repeated()], Level.SUSPECT, reason)
        reason = "{} kernel(s) of about this time have no launch, and are unassigned"
        self._add_counted(_LAUNCH_FOUND, steps_of_kernels_without_launch(timeline), Level.SUSPECT, reason)
        reason = "GPU calls end before this step does, as when the tracer's buffers are full; capture fewer steps"
        is_launch = (launches.eager | launches.replays) & launches.distinct
        self._add_counted(_LASTED, steps_after_cutoff(timeline, is_launch), Level.SUSPECT, reason)
        self._check_replays(level_of_loss)

    def _check_replays(self, level_of_loss: Level) -> None:
        timeline = self._timeline
        replays = self._launches.replays & self._launches.distinct
        is_opaque = self._trace.opaque_replays()
        replays[timeline.copy_call[is_opaque & (timeline.copy_call != NONE)]] = False
        if replays.any():
            self._note_check(_REPLAYS_AGREE)
            for step, caveat in caveats_of_replays(timeline, np.flatnonzero(replays)):
                self._add_caveat(_REPLAYS_AGREE, min(caveat.level, level_of_loss), caveat.reason, step)


def _repeated_records(kernels: Events) -> Integers:
    """The rows that equal an earlier one in their launch, name, stream and times."""
    rows = np.flatnonzero((kernels["start_ns"] != NONE) & (kernels["link"] != NONE) & (kernels["duration_ns"] > 0))
    rows = rows[np.lexsort((kernels["start_ns"][rows], kernels["link"][rows]))]
    may_repeat = np.diff(kernels["start_ns"][rows]) == 0
    earlier, later = rows[:-1][may_repeat], rows[1:][may_repeat]
    result: Integers = later[kernels[later] == kernels[earlier]]
    return result
