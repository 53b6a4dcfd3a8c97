"""Which steps a rank has seen and how long they took, and what that means for its window."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from flagprof.config.selection import Window, compact
from flagprof.model.manifest import Capture, CaptureState, Outcome, StepTimes

_SAMPLE = 100
"""The most steps that go into each median."""
_FIRST_SAMPLE = 10
"""After this many steps past the window, their median is first worth saving."""


class History:
    def __init__(self, window: Window) -> None:
        self._window = window
        self.why_steps_ceased: str | None = None
        """Why no more steps arrived, if the adapter can tell. It is shown when the window is missed."""
        self.forget_steps()

    def forget_steps(self) -> None:
        """Begin anew, since another source numbers the steps from now on."""
        self.first: int | None = None
        """The first step that began."""
        self.last: int | None = None
        """The last step that finished."""
        self.split = False
        """Whether a step of the window was marked more than once."""
        self._captured: set[int] = set()
        self._skipped: set[int] = set()
        self._before_ns: deque[int] = deque(maxlen=_SAMPLE)
        self._during_ns: deque[int] = deque(maxlen=_SAMPLE)
        self._after_ns: list[int] = []

    def began(self, step: int) -> str | None:
        """Note that a step begins. Returns a problem that the user should hear of at once, if there is one."""
        if self.first is None:
            self.first = step
            if self._window.passed(step):
                return self._passed()
        elif step == self.last and step in self._window:
            self.split = True
            return (
                f"Step {step} was marked more than once, so its counts cover only a part of it. "
                "Mark each optimizer step once, around all its microbatches."
            )
        return None

    def finished(self, step: int, host_ns: int, captured: bool) -> bool:
        """Note a finished step. True when the time after the window has just become well enough known."""
        self.last = step
        if captured:
            if step in self._window:
                self._captured.add(step)
            self._during_ns.append(host_ns)
        elif not self._during_ns:
            self._before_ns.append(host_ns)
        elif len(self._after_ns) < _SAMPLE:
            self._after_ns.append(host_ns)
            return len(self._after_ns) in (_FIRST_SAMPLE, _SAMPLE)
        return False

    def skipped(self, step: int) -> None:
        """Note a number that the trainer passed over, so that the window owes no step for it."""
        if step in self._window:
            self._skipped.add(step)

    def step_times(self) -> StepTimes:
        return StepTimes(_median(self._before_ns), _median(self._during_ns), _median(self._after_ns))

    def outcome(self, captures: Sequence[Capture]) -> tuple[Outcome, str | None]:
        """How the run ended for this rank, and the problem with that, if there is one."""
        outcome, problem = self._judge(captures)
        if problem and self.why_steps_ceased:
            problem = f"{problem} {self.why_steps_ceased}"
        return outcome, problem

    def _judge(self, captures: Sequence[Capture]) -> tuple[Outcome, str | None]:
        window = self._window
        if self.first is not None and window.passed(self.first):
            return Outcome.WINDOW_PASSED, self._passed()
        if self.first is None or self.last is None:
            return Outcome.NO_STEPS, (
                "No training step was seen, so nothing was captured. If the trainer did train, flagprof does not "
                "know its loop: mark the steps with flagprof.StepProfiler."
            )
        if any(capture.state is CaptureState.LOST or capture.failed for capture in captures):
            return Outcome.FAILED, "The profiler failed, so a trace may be lost."
        if not window.planned:
            return Outcome.WATCHED, None
        if not self._captured and (self.last < window.start or window.every):
            return Outcome.WINDOW_NOT_REACHED, (
                f"The window ({window}) was never reached: the last step was {self.last}, so nothing was captured. "
                "Lower profile_step_start, or train for longer."
            )
        if not self._captured or len(self._captured | self._skipped) < window.due(self.first, self.last):
            return Outcome.PARTIAL, (
                f"Only a part of the window ({window}) was captured: {compact(self._captured) or 'no step'}. "
                f"Training ran from step {self.first} to step {self.last}."
            )
        return Outcome.CAPTURED, None

    def _passed(self) -> str:
        return (
            f"The window ({self._window}) had already passed when training began at step {self.first}, so nothing "
            f"was captured. Steps are absolute after a resume: set profile_step_start to {self.first} or more."
        )


def _median(times: Sequence[int]) -> int | None:
    """The lower median, which stays a whole number."""
    if not times:
        return None
    return sorted(times)[(len(times) - 1) // 2]
