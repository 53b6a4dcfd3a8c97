"""The events that an export holds: those of the chosen ranks and steps, on one clock."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from flagprof.analysis.job.clocks import Aligner, Landmarks
from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, Total
from flagprof.model.exported import ExportedRank
from flagprof.model.summary import Rank, Run
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, Level
from flagprof.model.workers import Workers

Progress = Callable[[int, int], None]
"""Called with the ranks done and the ranks in all."""


@dataclass
class RankExtent:
    """What must be known of every rank before the first event is written."""

    rank: Rank
    first_ns: int | None = None
    """None where it has no event."""
    helpers: list[int] = field(default_factory=list)
    """Its processes other than the one that marks the steps."""
    lag_ns: int = 0
    """How long into its first step the GPU was still busy with earlier work that the export leaves out."""
    totals: list[Total] = field(default_factory=list)
    shift_ns: int = 0
    """What is added to its times."""

    def add(self, part: Timeline) -> None:
        """Take in what is exported of one capture."""
        tables = list(part.trace.tables.values())
        self.totals += part.trace.info.totals
        starts = np.concatenate([part.starts, *(table["start_ns"] for table in tables)])
        if not len(starts):
            return
        timed = starts[starts != NONE]
        first_ns = int(timed.min()) if len(timed) else 0
        if self.first_ns is None:
            self.first_ns = first_ns
            self.lag_ns = self._lag_at_first_step(part)
        else:
            self.first_ns = min(self.first_ns, first_ns)
        processes = {int(process) for table in tables for process in np.unique(table["process"])}
        processes.discard(main_process(part))
        self.helpers = sorted(processes.union(self.helpers))

    def _lag_at_first_step(self, part: Timeline) -> int:
        if not part.marks:
            return 0
        mark = part.marks[0]
        wall_starts, wall_ends = part.walls()
        start_ns = int(wall_starts[0])
        end_ns = int(wall_ends[0])
        true_wall_ns = next((step.wall_ns for step in self.rank.steps if step.step == mark.step), None)
        if true_wall_ns is None or true_wall_ns >= end_ns - start_ns:
            return 0
        return end_ns - true_wall_ns - mark.start_ns


def main_process(timeline: Timeline) -> int:
    """The process that marks the steps, or with no steps that of the first event."""
    if timeline.marks:
        return timeline.marks[0].process
    tables = timeline.trace.tables.values()
    return next((int(table["process"][0]) for table in tables if len(table)), 0)


class Excerpt:
    """The chosen events of a run. Making one goes through every rank's events, to find its extent and its clock."""

    def __init__(self, run: Run, only_steps: bool, workers: Workers) -> None:
        """`run` may be narrowed. With `only_steps`, events outside the steps that it still has are left out."""
        if run.is_baseline:
            raise FlagprofError(
                f"{run.path} is a baseline, which holds no events. Export the run that it was made from."
            )
        self.run = run
        self._only_steps = only_steps
        self.aligner = Aligner()
        self.extents: list[RankExtent] = []
        measured = workers.map(partial(_measure, only_steps), run.ranks, "Aligning")
        for rank, (extent, landmarks) in zip(run.ranks, measured, strict=True):
            self._add(rank, extent, landmarks)
        if not self.aligner.shifts:
            raise FlagprofError(
                f"{run.path} has no events for these ranks and steps, only totals or step times. Choose captured "
                "steps, or export --table steps or --table kernels to a .parquet or .csv file."
            )

    def in_turn(self, progress: Progress | None) -> Iterator[RankExtent]:
        """The extents, for a caller that writes each before it takes the next."""
        for done, extent in enumerate(self.extents, start=1):
            yield extent
            if progress:
                progress(done, len(self.extents))

    def timelines(self, rank: Rank) -> Iterator[Timeline]:
        """One for each of the rank's captures."""
        for whole in rank.timelines():
            yield _chosen_part(rank, whole, self._only_steps)

    def describe(self, extent: RankExtent, pids: list[int]) -> ExportedRank:
        """What a timeline's header says about one rank, whose processes have these ids in it."""
        caveats = list(extent.rank.caveats)
        if self.run.unreadable or (self.run.missing_ranks and self.run.run_id):
            caveats.append(Caveat(Level.LOSSY, "it was exported from a run in which ranks are missing"))
        return ExportedRank(
            summary=replace(extent.rank, caveats=caveats),
            pids=pids,
            has_data=extent.first_ns is not None or bool(extent.totals),
            lag_ns=extent.lag_ns,
            totals=extent.totals,
        )

    def _add(self, rank: Rank, extent: RankExtent, landmarks: Landmarks) -> None:
        extent.rank = rank
        if extent.first_ns is not None:
            extent.shift_ns = self.aligner.add(rank, landmarks, rank.source.path).shift_ns
        self.extents.append(extent)


def _measure(only_steps: bool, rank: Rank) -> tuple[RankExtent, Landmarks]:
    extent = RankExtent(rank)
    landmarks = Landmarks()
    for whole in rank.timelines():
        extent.add(_chosen_part(rank, whole, only_steps))
        landmarks.add(whole, rank.attempt)
    extent.rank = Rank(rank.source)  # The caller has the summary, which is large.
    return extent, landmarks


def _chosen_part(rank: Rank, whole: Timeline, only_steps: bool) -> Timeline:
    if not only_steps:
        return whole
    return whole.only_steps({step.step for step in rank.steps})
