"""Count each step once all its work has come, and write each capture's digest."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.config.selection import RING_STEPS
from flagprof.model.cupti import MarkedRange
from flagprof.model.events import Events, Strings, Trace, joined
from flagprof.model.manifest import Capture
from flagprof.model.records import StepRecord
from flagprof.model.summary import Rank, SummaryOptions
from flagprof.sidecar.count import report
from flagprof.sidecar.cupti.assemble import assemble, distance_after
from flagprof.store import digest
from flagprof.store.folder import RankFolder
from flagprof.summarise.recorded import summarise_capture
from flagprof.summarise.version import SUMMARY_VERSION

_RECENT_BUFFERS = 4
"""How many of the last buffers are searched for work that was launched after a step."""


@dataclass
class _Step:
    record: StepRecord
    ranges: list[MarkedRange]
    """In the order in which they closed."""
    capture: str | None
    awaited_buffers: set[int] | None = None
    """Those that CUPTI still held when the step had been flushed, and has not returned since. None before that."""
    is_settled: bool = False
    is_reported: bool = False

    @property
    def span(self) -> MarkedRange:
        """The step's own range, which closes last."""
        return self.ranges[-1]


class Tally:
    """Keeps the steps and the work of open captures, and of the ring."""

    def __init__(self, folder: RankFolder, rank: int) -> None:
        self.strings = Strings()
        self.device: str | None = None
        self._folder = folder
        self._rank = rank
        self._open_capture: str | None = None
        self._work: list[Events] = []
        self._steps: list[_Step] = []
        self._drops: list[tuple[int, int]] = []
        """The start and end of each step in which records may have been dropped."""
        self._running_step_has_drops = False

    def add_step(self, record: StepRecord, ranges: list[MarkedRange]) -> None:
        self._steps.append(_Step(record, ranges, self._open_capture))
        if self._running_step_has_drops:
            self.note_drop()
            self._running_step_has_drops = False

    def add_buffer(self, address: int, work: Events) -> None:
        if len(work):
            self._work.append(work)
        for step in self._steps:
            if step.awaited_buffers:
                step.awaited_buffers.discard(address)

    def note_drop(self) -> None:
        """What was dropped belongs to a step that has not settled, or to the one that is running."""
        self._drops += [(step.span.start_ns, step.span.end_ns) for step in self._steps if not step.is_settled]
        self._running_step_has_drops = True

    def note_flush(self, last_step: int, held_buffers: set[int]) -> None:
        """CUPTI was asked for its buffers after `last_step`, and kept these."""
        for step in self._steps:
            if step.awaited_buffers is None and step.record.step <= last_step:
                step.awaited_buffers = set(held_buffers)

    def open_capture(self, name: str, steps_from_ring: int) -> None:
        self._open_capture = name
        for step in self._steps[len(self._steps) - steps_from_ring :]:
            step.capture = name

    def close_capture(self) -> None:
        self._open_capture = None

    def settle(self, everything: bool = False) -> None:
        """Report what has settled. With `everything`, no more work will come."""
        self._report_settled_steps(everything)
        self._write_settled_captures()
        self._forget_old_steps()

    def clear(self) -> None:
        """Ids begin again once CUPTI has been released."""
        self._work = []
        self._steps = []
        self._drops = []
        self._running_step_has_drops = False

    def _report_settled_steps(self, everything: bool) -> None:
        """A step has settled once later work has come and no buffer that was in use during it is still out."""
        recent_work = joined(self._work[-_RECENT_BUFFERS:])
        for index, step in enumerate(self._steps):
            has_its_buffers = step.awaited_buffers == set()
            if everything or (has_its_buffers and _has_work_after(recent_work, step.span.end_id)):
                step.is_settled = True
            if not step.is_settled:
                break
            if step.capture and not step.is_reported:
                step.is_reported = True
                with_previous = self._steps[max(index - 1, 0) : index + 1]  # Its work may reach into this step.
                _, summary = self._summarise(with_previous, step.capture)
                for counted in summary.steps[-1:]:
                    report(self._folder, self._rank, step.capture, counted)

    def _write_settled_captures(self) -> None:
        for name in dict.fromkeys(step.capture for step in self._steps):
            if name is None or name == self._open_capture:
                continue
            steps = [step for step in self._steps if step.capture == name]
            if steps[-1].is_settled:
                trace, summary = self._summarise(steps, name)
                digest.write(self._folder.path / f"{name}.parquet", trace, summary, SUMMARY_VERSION)
                for step in steps:
                    step.capture = None

    def _forget_old_steps(self) -> None:
        while len(self._steps) > RING_STEPS and self._steps[0].is_settled and not self._steps[0].capture:
            del self._steps[0]
            oldest = self._steps[0].span
            self._work = [part for part in self._work if _has_work_after(part, oldest.start_id)]
            self._drops = [(start_ns, end_ns) for start_ns, end_ns in self._drops if end_ns > oldest.start_ns]

    def _summarise(self, steps: list[_Step], name: str) -> tuple[Trace, Rank]:
        work = joined(part for part in self._work if _has_work_after(part, steps[0].span.start_id))
        ranges = [each for step in steps for each in step.ranges]
        # The copy keeps labels, of which a long job has no end, from piling up among the kernels' names.
        trace = assemble(work, ranges, Strings(self.strings), list(self._drops))
        trace.info.device = self.device
        records = [step.record for step in steps]
        return trace, summarise_capture(trace, Capture(name, gpu=True), records, SummaryOptions())


def _has_work_after(work: Events, correlation_id: int) -> bool:
    return bool((distance_after(work["link"], correlation_id) > 0).any())
