"""The callback: it sees each step begin and end, and decides when a capture opens and closes.

Once training runs, nothing here may raise. A failure is recorded, and training goes on.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from flagprof.capture import tensorboard
from flagprof.capture.backends.base import make_backend
from flagprof.capture.capturer import Capturer
from flagprof.capture.exits import signals_held
from flagprof.capture.journal import Journal
from flagprof.capture.patching import after_import
from flagprof.capture.phases import Phases
from flagprof.capture.ring import Ring
from flagprof.capture.schedule import AFTER_SLOW_STEP, Schedule
from flagprof.capture.steps import OpenStep, Step
from flagprof.capture.stopwatch import Stopwatch
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.watching import flight_recorder
from flagprof.config.plan import Plan
from flagprof.model.manifest import Manifest
from flagprof.model.parts import PROFILER
from flagprof.model.records import SkippedRecord, StepRecord
from flagprof.store.folder import RankFolder

if TYPE_CHECKING:
    from flagprof.capture.watching.watch import Watch

_LAST_WAIT_S = 30
_HURRIED_LAST_WAIT_S = 5


class Recorder:
    _attached: ClassVar[Recorder | None] = None

    def __init__(
        self,
        folder: RankFolder,
        manifest: Manifest,
        python: str,
        trainers: Sequence[Trainer],
        phases: Phases | None = None,
    ) -> None:
        """`python` has flagprof's dependencies. `trainers` are those whose packages this process may import.

        `phases` is given where the adapters hold one already.
        """
        self._pid = manifest.pid = os.getpid()
        self._closed = False
        self.source: str | None = None
        """Who marks the steps, once a trainer or the user's loop has claimed that."""
        self.journal = Journal(folder, manifest)
        self._trainers = trainers
        self._schedule = Schedule(manifest.plan)
        self._backend = make_backend(manifest, self.journal.disk, self._make_way)
        guard = self._backend.exit_guard(lambda signal: self._leave(hurried=True, signal=signal))
        self._capturer = Capturer(self._backend, self.journal, self._schedule, guard, python)
        phases = phases or Phases(Stopwatch())
        self.stopwatch = phases.stopwatch
        self._step = OpenStep(self._backend, self.journal, self._capturer.annotator, phases)
        self._last_end_ns: int | None = None
        """On the boot clock."""
        self._ring = Ring(self._backend, self.journal)
        self._watch: Watch | None = None
        atexit.register(self._at_exit)
        # torch_npu shuts the device down in an exit handler. They run in reverse order, and ours needs the device.
        after_import("torch_npu", lambda _: self._exit_first())
        with self.journal.tolerating("preparing the profiler"):
            self._backend.prepare()
        if self.plan.watch:
            with self.journal.tolerating("turning the Flight Recorder on"):
                flight_recorder.turn_on()

    @classmethod
    def attach(cls, folder: RankFolder, python: str, trainers: Sequence[Trainer]) -> Recorder:
        """Take over the folder that the wrapper has made for this rank."""
        manifest = folder.read_manifest()
        manifest.attached = True
        manifest.pid = os.getpid()
        folder.write_manifest(manifest)
        cls._attached = cls(folder, manifest, python, trainers)
        return cls._attached

    @classmethod
    def attached(cls) -> Recorder | None:
        """The recorder that the wrapper put into this process, while it is open."""
        if cls._attached and cls._attached.live:
            return cls._attached
        return None

    @property
    def plan(self) -> Plan:
        return self.journal.manifest.plan

    @property
    def phases(self) -> Phases:
        return self._step.phases

    @property
    def live(self) -> bool:
        """False once it is closed, and in a process that the trainer has forked."""
        return not self._closed and os.getpid() == self._pid

    @property
    def has_begun(self) -> bool:
        """Whether anything has been recorded."""
        return self.journal.history.last is not None or bool(self.journal.manifest.captures)

    def claim(self, source: str, overrule: bool = False) -> bool:
        """Let `source` mark the steps from now on, in place of counting optimizer steps. The first claim holds."""
        if self.source is None or (overrule and self.source != source):
            self.source = source
            self.abandon()
            self.journal.history.forget_steps()
            if self._watch:
                self._watch.progress.forget()
        return self.source == source

    def step(self, step: int, source: str) -> Step:
        """A context manager that marks one step, and abandons it on an exception."""
        return Step(self, step, source)

    def begin(self, step: int, source: str) -> None:
        if not self.live:
            return
        self._step.abandon()
        history = self.journal.history
        is_first = history.first is None
        if problem := history.began(step):
            self.journal.problem(problem)
        if is_first:
            self._training_begins(source)
        if self._watch:
            self._watch.requests.answer(step)
        is_wanted = self._schedule.wants(step)
        if is_wanted != bool(self._capturer.open):
            with self.stopwatch(PROFILER):
                self._start_or_stop(step, is_wanted, is_first)
        if self._watch:
            self._watch.step_begins(step, is_captured=is_wanted)
        self._step.begin(step, in_window=self._capturer.is_tracing, in_ring=self._ring.is_on)

    def end(self, numbers: int = 1) -> None:
        """`numbers` is by how much the trainer's count of steps has risen in this one."""
        if not self.live:
            return
        record = self._step.end()
        if record is None:
            return
        self._capturer.flops.step_ended(record.step)
        if record.step == self.journal.history.first:  # The trainer may not have touched its device before.
            self._capturer.check_device()
        capture = self._capturer.open
        has_new_times = self.journal.history.finished(record.step, record.host_ns, captured=capture is not None)
        gap_ns = self._gap_before(record)
        is_slow = not capture and self._schedule.is_slow(record.step, record.host_ns, gap_ns)
        next_step = record.step + numbers
        if numbers > 1:
            self._note_skipped(range(record.step + 1, next_step))
        if self._watch:
            self._watch.step_ended(record, next_step)
        if capture:
            with self.stopwatch(PROFILER):
                self._capturer.record(capture, record)
                if not self._schedule.wants(next_step):
                    self._capturer.stop()
        elif self._watch:
            self.journal.disk.add_record(record)
            self._ring.add(record)
        if is_slow:
            with self.stopwatch(PROFILER):
                self._catch_slow_step(record, gap_ns)
        if has_new_times:
            self.journal.save_soon()
        self._pass_on_counts()
        self._capturer.annotator.pass_on_interruption()

    def count_flops(self, flops: float) -> None:
        """The trainer has worked out the whole job's model FLOPs in the step that has just ended."""
        if self.live:
            self._capturer.flops.counted(flops)

    def abandon(self) -> None:
        """Leave the open step unrecorded. Its kernels count as unassigned."""
        if self.live:
            self._step.abandon()

    def close(self, hurried: bool = False) -> None:
        """`hurried` means that the job is failing: peers may be gone, and torchrun's kill may be 30 s away."""
        if not self.live:
            return
        counters = self._capturer.counters
        with signals_held():
            self._step.abandon()
            if self._watch:
                with self.journal.tolerating("watching for a stall"):
                    self._watch.close(hurried)
            if hurried and not self._capturer.open:
                self._capture_ring()
            self._capturer.stop(hurried=hurried, final=True)
            self._ring.stop(hurried)
            with self.journal.tolerating("stopping the profiler"):
                if helper := self._backend.finish():
                    counters.adopt(helper)
            self._step.labels.stand_down()
            self._closed = True
            self.journal.conclude(_HURRIED_LAST_WAIT_S if hurried else _LAST_WAIT_S)
        self._capturer.guard.stand_down()
        counters.wait(hurried)
        self._pass_on_counts()
        self.journal.disk.flush()
        self.journal.disk.close()

    def _training_begins(self, source: str) -> None:
        """The first step is about to run. This happens again if another source claims the steps."""
        manifest = self.journal.manifest
        manifest.step_source = source
        self._step.labels.are_called_from_python = any(
            trainer.collectives_from_python for trainer in self._trainers if trainer.source == source
        )
        for trainer in self._trainers:
            with self.journal.tolerating("reading the trainer's versions"):
                trainer.describe_rank(manifest)
        if self.plan.memory_history:
            self._capturer.record_memory_history()
        if self.plan.watch and not self._watch:
            self._begin_watching()
        self._capturer.check_device()
        with self.journal.tolerating("preparing the profiler"):
            self._backend.training_begins(self._capturer.counters.python)
            if self.plan.slow_step and not self.plan.modules:  # In a ring, modules would slow every step of the job.
                self._ring.start()
        self.journal.save()

    def _begin_watching(self) -> None:
        from flagprof.capture.watching.watch import Watch

        self._watch = Watch(self.journal, self._schedule, self.stopwatch, not self._backend.limits_threads)
        self._step.take_gc_ns = self._watch.collections.take_ns

    def _start_or_stop(self, step: int, is_wanted: bool, is_first: bool) -> None:
        if is_wanted:
            self._ring.records.clear()
            self._capturer.start(step, is_first)
        else:
            self._capturer.stop()

    def _gap_before(self, record: StepRecord) -> int:
        """The time since the step before, without flagprof's own. Call it once for each step."""
        start_ns = record.boot_ns or 0
        gap_ns = start_ns - (self._last_end_ns or start_ns)
        self._last_end_ns = start_ns + record.host_ns
        if record.before_ns:
            gap_ns -= record.before_ns.get(PROFILER, 0)
        return gap_ns

    def _note_skipped(self, steps: range) -> None:
        for step in filter(self._schedule.wants, steps):
            self.journal.history.skipped(step)
            self.journal.disk.add_record(SkippedRecord(step))

    def _catch_slow_step(self, record: StepRecord, gap_ns: int) -> None:
        """The schedule has already added the steps that follow."""
        self.journal.manifest.slow_steps.append(record.step)
        what = "it and its neighbours" if self._ring.records else f"the next {AFTER_SLOW_STEP} steps"
        took = f"{record.host_ns / 1e6:.1f} ms"
        if gap_ns > record.host_ns / 10:
            took += f", after a gap of {gap_ns / 1e6:.1f} ms"
        self.journal.tell(f"step {record.step} was slow ({took}), so capturing {what}.")
        self._capture_ring()

    def _capture_ring(self) -> None:
        """Open a capture that begins with the steps in the ring, if it holds any."""
        if records := self._ring.take():
            self._capturer.start(records[0].step, first_step=False, from_ring=records)

    def _pass_on_counts(self) -> None:
        if counts := self._capturer.counters.take_counts():
            source = self.journal.manifest.step_source
            logs_from_one = any(each.logs_from_one for each in self._trainers if each.source == source)
            tensorboard.pass_on(counts, self.journal, logs_from_one)

    def _make_way(self) -> None:
        """The trainer is starting a profiler of its own, and two cannot run."""
        if not self.live or not (self._capturer.open or self._ring.is_on):
            return
        self.journal.problem("The trainer started its own torch.profiler, which ended the window. Turn that one off.")
        step = self._step.number
        if step is None:
            step = (self.journal.history.last or 0) + 1
        self._schedule.give_up(step)
        self._step.abandon()
        self._capturer.stop(final=True)
        self._ring.stop(hurried=False)

    def _exit_first(self) -> None:
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)

    def _at_exit(self) -> None:
        """Python sets `last_value` where an exception has ended the program."""
        self._leave(hurried=hasattr(sys, "last_value"), signal=None)

    def _leave(self, hurried: bool, signal: int | None) -> None:
        """The process is about to end, by `signal` or by exiting."""
        if os.getpid() == self._pid:
            self.close(hurried)
            with self.journal.tolerating("leaving"):
                self._backend.leaving(signal)
