"""How far a rank has got, and at what pace. The training thread writes this, and the watchdog's thread reads it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from flagprof.capture.steps import boot_ns
from flagprof.model.parts import ACTIVITIES, OTHER
from flagprof.model.records import StepRecord

_ACTIVITIES = frozenset(ACTIVITIES)
_RECENT_STEPS = 32
_TIMEOUT_STEPS = 20
_LEAST_TIMEOUT_NS = 30 * 10**9
_FIRST_TIMEOUT_NS = 300 * 10**9
"""For the first step, which compiles and connects. It is half of NCCL's own time-out."""


@dataclass(slots=True, eq=False)
class Move:
    """The last step has finished, or the first has begun."""

    last_step: int | None
    boot_ns: int


class Recovery(NamedTuple):
    """A step that finished only after the time-out."""

    step: int
    since: Move
    waited_ns: int


class Progress:
    def __init__(self, timeout_s: float | None) -> None:
        self._set_timeout_ns = None if timeout_s is None else round(timeout_s * 1e9)
        self.timeout_ns = self._set_timeout_ns or _FIRST_TIMEOUT_NS
        self.step: int | None = None
        """The one that is running or comes next."""
        self.move: Move | None = None
        """None until a step begins."""
        self.finished_steps = 0
        self.training_ns = 0
        self.recoveries: deque[Recovery] = deque()
        self._elapsed_ns = 0
        self._activities_ns: dict[str, int] = {}
        self._recent_ns: deque[int] = deque(maxlen=_RECENT_STEPS)

    def step_begins(self, step: int) -> None:
        self.step = step
        if self.move is None:
            self.move = Move(None, boot_ns())

    def step_ended(self, record: StepRecord, next_step: int) -> None:
        assert self.move and record.boot_ns is not None
        end_ns = record.boot_ns + record.host_ns
        took_ns = end_ns - self.move.boot_ns
        if took_ns >= self.timeout_ns:
            self.recoveries.append(Recovery(record.step, self.move, took_ns))
        self.move = Move(record.step, end_ns)
        self.step = next_step
        self.finished_steps += 1
        self._recent_ns.append(took_ns)
        self._elapsed_ns += took_ns
        self.training_ns += record.host_ns
        if record.before_ns:
            self._add_activities(record.before_ns)
        if record.inside_ns and not _ACTIVITIES.isdisjoint(record.inside_ns):  # A plain loop has its checkpoints there.
            self.training_ns -= self._add_activities(record.inside_ns)

    def forget(self) -> None:
        """Another source marks the steps from now on, and its first may be a long way off."""
        self.step = self.move = None

    def update_timeout(self) -> None:
        if self._set_timeout_ns is None and (step_ns := self.step_ns):
            self.timeout_ns = max(_TIMEOUT_STEPS * step_ns, _LEAST_TIMEOUT_NS)

    @property
    def step_ns(self) -> int | None:
        recent_ns = self._recent_ns.copy()
        return median_low(recent_ns) if recent_ns else None

    @property
    def steps_per_s(self) -> float | None:
        recent_ns = self._recent_ns.copy()
        return len(recent_ns) * 1e9 / sum(recent_ns) if any(recent_ns) else None

    @property
    def outside_ns(self) -> dict[str, int]:
        named_ns = self._activities_ns.copy()
        return named_ns | {OTHER: max(self._elapsed_ns - self.training_ns - sum(named_ns.values()), 0)}

    def _add_activities(self, parts_ns: dict[str, int]) -> int:
        """Returns their sum."""
        added_ns = 0
        for name in ACTIVITIES:
            if name in parts_ns:
                self._activities_ns[name] = self._activities_ns.get(name, 0) + parts_ns[name]
                added_ns += parts_ns[name]
        return added_ns
