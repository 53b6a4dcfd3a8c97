"""Take the snapshots of a rank that finishes no step."""

from __future__ import annotations

from flagprof.capture.watching import groups, stacks
from flagprof.capture.watching.flight_recorder import FlightRecorder
from flagprof.config.selection import compact
from flagprof.model.pulse import Snapshot

_STILL_SHARE = 0.25
"""Collectives are dumped once they have stood still for this share of the time-out."""
_RENEWAL_SHARE = 0.5
_MOVES_OF_A_LIVE_JOB = 3
"""Collectives also move once or twice as a stuck job is torn down, which must not spoil its snapshot."""


class Snapshots:
    """Those of one wait for a step.

    Dumps of a job that moves are taken at different moments, and would show ranks waiting for each other. So there are
    none while collectives come and go.
    """

    def __init__(self, recorder: FlightRecorder, training_thread: int, last_step: int | None) -> None:
        self._recorder = recorder
        self._training_thread = training_thread
        self._last_step = last_step
        self.latest: Snapshot | None = None
        self.dumps: dict[str, bytes] = {}
        """Those that `latest` names."""
        self._counts: list[bytes] | None = None
        self._moved_at_ns = 0
        self._moves = 0
        """How often the collectives were seen to have moved, since they were last dumped."""
        self._taken_at_ns = 0

    @property
    def is_stale(self) -> bool:
        return self._moves > 0

    def look(self, age_ns: int, timeout_ns: int, device: int | None) -> None:
        """Take a new snapshot if one is due. All times are ages: they count from the last step."""
        counts = self._recorder.counts()
        if counts != self._counts:
            self._counts = counts
            self._moved_at_ns = age_ns
            self._moves += 1
        is_still = age_ns - self._moved_at_ns >= _STILL_SHARE * timeout_ns
        is_old = age_ns - self._taken_at_ns >= _RENEWAL_SHARE * timeout_ns
        if is_still and self._moves:
            self.dumps = self._recorder.dumps(device) if self._recorder.can_dump else {}
            self._moves = 0
            self._take(age_ns, is_communicating=False)
        elif is_still and is_old:
            self._take(age_ns, is_communicating=False)
        elif not is_still and age_ns >= timeout_ns and self._shows_too_little(is_old):
            self.dumps = {}
            self._take(age_ns, is_communicating=True)

    def _shows_too_little(self, is_old: bool) -> bool:
        """Whether the latest snapshot will not do for a rank whose collectives move."""
        if self.latest is None:
            return True
        if self.latest.is_communicating:
            return is_old
        return self._moves >= _MOVES_OF_A_LIVE_JOB

    def _take(self, age_ns: int, is_communicating: bool) -> None:
        self._taken_at_ns = age_ns
        self.latest = Snapshot(
            last_step=self._last_step,
            threads=stacks.all_threads(self._training_thread),
            is_communicating=is_communicating,
            groups={groups.name_of(group): compact(ranks) for group, ranks in groups.members().items()},
            dumps=list(self.dumps),
        )
