"""Open and close captures: start and stop the backend, guard its trace meanwhile, and have the trace counted."""

from __future__ import annotations

import time
from collections.abc import Sequence

from flagprof.capture import accelerators
from flagprof.capture.annotations.annotator import Annotator
from flagprof.capture.backends.base import Backend
from flagprof.capture.counting import Counters
from flagprof.capture.exits import ExitGuard, signals_held
from flagprof.capture.flops import StepFlops
from flagprof.capture.journal import Journal
from flagprof.capture.memory import MemoryHistory
from flagprof.capture.schedule import Schedule
from flagprof.model.manifest import Capture, CaptureState
from flagprof.model.records import StepRecord

_LONG_STALL_NS = 300 * 10**9  # Half of NCCL's default time-out.


class Capturer:
    def __init__(self, backend: Backend, journal: Journal, schedule: Schedule, guard: ExitGuard, python: str) -> None:
        self._backend = backend
        self._journal = journal
        self._schedule = schedule
        self.guard = guard
        self.counters = Counters(journal.disk, python)
        self.flops = StepFlops(journal)
        self.annotator = Annotator(backend, journal)
        self._memory: MemoryHistory | None = None
        self.open: Capture | None = None
        """The capture whose window is open."""
        self.is_tracing = False
        """False for a window whose profiler failed to start: its steps are recorded all the same."""

    def record_memory_history(self) -> None:
        """From now on, each window ends with a snapshot of the GPU's allocator."""
        if not self._memory:
            with self._journal.tolerating("recording the memory history"):
                self._memory = MemoryHistory(self._journal.disk)

    def check_device(self) -> None:
        """Say now, and not hours later at the window, what stands in the way of tracing the trainer's device."""
        plan = self._backend.plan
        if not (plan.window.planned or plan.slow_step):
            return
        with self._journal.tolerating("looking at the device"):
            device = accelerators.in_use()
            if device and device.vendor is not accelerators.CUDA and (problem := self._backend.problem_with(device)):
                self._journal.problem(problem)

    def start(self, step: int, first_step: bool, from_ring: Sequence[StepRecord] = ()) -> None:
        """Open a capture at `step`. `from_ring` are the records of its steps that have already run."""
        name = f"rank{self._journal.manifest.rank}-step{step}"
        capture = self.open = self._backend.open_capture(name, len(from_ring))
        started_ns = time.perf_counter_ns()
        if from_ring:
            self.record(capture, *from_ring)
        self.guard.arm()
        with signals_held():
            capture.state = CaptureState.RECORDING
            capture.gpu = accelerators.in_use() is not None
            with self._journal.tolerating("starting the profiler"):
                self._backend.start(capture, first_step)
                self.is_tracing = True
            capture.start_stall_ns = max(capture.start_stall_ns or 0, time.perf_counter_ns() - started_ns)
            self._journal.save()

    def record(self, capture: Capture, *records: StepRecord) -> None:
        """Write finished steps as those of `capture`."""
        for record in records:
            self._journal.disk.add_record(record._replace(capture=capture.name))
            self.flops.step_captured(record.step)
        self._journal.disk.flush()  # So that the record survives a crash in the next step.

    def stop(self, hurried: bool = False, final: bool = False) -> None:
        """Close the open capture, if there is one. The arguments are those of `Backend.stop`."""
        capture = self.open
        if capture is None:
            return
        started_ns = time.perf_counter_ns()
        with signals_held():
            self.annotator.stand_down()
            stopped = self._stop_backend(capture, hurried, final)
            self._save_memory_snapshot()
            stall_ns = time.perf_counter_ns() - started_ns
            capture.stop_stall_ns = max(capture.stop_stall_ns or 0, stall_ns)
            self._journal.save()
            if stopped:
                self._journal.tell(f"window closed in {stall_ns / 1e9:.2f} s; see {self._journal.folder.path}")
            self._backend.have_counted(capture, self.counters)
            if stall_ns > _LONG_STALL_NS:
                self._journal.problem("Saving took so long that waiting ranks could time out. Capture fewer steps.")
        self.guard.stand_down()

    def _stop_backend(self, capture: Capture, hurried: bool, final: bool) -> bool:
        """Whether the backend had started, and has stopped without an error."""
        was_tracing = self.is_tracing
        self.open = None
        self.is_tracing = False
        capture.gpu = accelerators.in_use() is not None
        last_step = self._journal.history.last
        self._schedule.spend(-1 if last_step is None else last_step)
        stopped = False
        if was_tracing:
            with self._journal.tolerating("saving the trace"):
                self._backend.stop(capture, hurried=hurried, final=final)
                stopped = True
        if not stopped:
            capture.failed = True
        capture.state = self._backend.state_after_window(stopped)
        return stopped

    def _save_memory_snapshot(self) -> None:
        if self._memory:
            with self._journal.tolerating("saving the memory snapshot"):
                self._memory.snapshot(f"rank{self._journal.manifest.rank}-after-step{self._journal.history.last}")
