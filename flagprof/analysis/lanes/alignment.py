"""When each rank's step starts, on a clock that all share."""

from __future__ import annotations

from flagprof.analysis.explain.attendance import Attendance
from flagprof.analysis.explain.step_starts import starts_of
from flagprof.analysis.job.clocks import Aligner, Landmarks
from flagprof.analysis.job.job import Job
from flagprof.config.selection import abridged
from flagprof.model.summary import Rank


class CommonClock:
    """By the collectives that were matched. In a job that has none, the ranks are aligned as an export's are."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._aligner = Aligner()
        self._shifts_ns: dict[int, int] = {}
        self._unplaced: set[int] = set()
        has_partners = any(matching.table.has_partner.any() for matching in job.matchings.values())
        self.needs_landmarks = len(job.ranks) > 1 and not has_partners

    def add(self, number: int, rank: Rank, landmarks: Landmarks) -> None:
        self._shifts_ns[number] = self._aligner.add(rank, landmarks, rank.source.path).shift_ns

    def starts_ns(self, step: int, own_starts_ns: dict[int, int]) -> dict[int, int]:
        """From each rank's start on its own clock to how long it starts after the first."""
        if self.needs_landmarks:
            return _from_first({rank: start_ns + self._shifts_ns[rank] for rank, start_ns in own_starts_ns.items()})
        placed = {}
        if matching := self._job.matchings.get(step):
            ranks = matching.table.ranks
            starts_ns = dict(zip(ranks, starts_of(Attendance.of(matching), len(ranks)).tolist(), strict=True))
            partnered = [rank for rank, waits in matching.waits.items() if waits.calls_with_partners]
            placed = _from_first({rank: starts_ns[rank] for rank in partnered if rank in own_starts_ns})
        self._unplaced |= own_starts_ns.keys() - placed.keys()
        return {rank: placed.get(rank, 0) for rank in own_starts_ns}

    @property
    def notes(self) -> list[str]:
        if len(self._job.ranks) < 2:
            return []
        if self.needs_landmarks:
            return [self._aligner.summary]
        notes = ["The ranks' clocks are aligned by the ends of their collectives."]
        if self._unplaced:
            notes.append(
                f"Rank(s) {abridged(self._unplaced)} share no matched collective with the others in some step. "
                "There they are drawn from 0, which hides a late start."
            )
        return notes


def _from_first(starts_ns: dict[int, int]) -> dict[int, int]:
    first_ns = min(starts_ns.values(), default=0)
    return {rank: start_ns - first_ns for rank, start_ns in starts_ns.items()}
