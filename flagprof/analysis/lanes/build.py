"""Have each chosen rank's lanes made, and put them side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from flagprof.analysis.explain.explain import Eased
from flagprof.analysis.explain.explanation import Finding
from flagprof.analysis.explain.trusted import Replay
from flagprof.analysis.job.job import Job
from flagprof.analysis.lanes import places
from flagprof.analysis.lanes.alignment import CommonClock
from flagprof.analysis.lanes.choice import Choice
from flagprof.analysis.lanes.rank_lanes import RankLanes, WantedLane, WantedRank, lanes_of
from flagprof.analysis.lanes.scene import Lane, Scene, Scenes
from flagprof.analysis.lanes.waits import splits_of
from flagprof.config.selection import abridged
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules
from flagprof.model.workers import Workers

_MOST_LANES_WITH_PASSES = 64
"""With more, a lane is too thin for them, unless it has single kernels too."""


def scenes_of(
    job: Job,
    rules: Rules,
    workers: Workers,
    replay: Replay | None = None,
    findings: Sequence[tuple[Finding, Eased]] = (),
    standouts: Sequence[int] = (),
    page_share: float = 1,
) -> Scenes:
    """`standouts` are ranks that get single kernels first. Raises FlagprofError where the events are gone."""
    graph = replay.model.graph if replay else None
    worst_steps = [places.worst_step(graph, eased) for _, eased in findings if graph]
    named = [*standouts, *(finding.ranks[0] for finding, _ in findings if finding.ranks)]
    replayed = replay.model.sample.ranks if replay else []
    choice = Choice.of(job, named, replayed, [step for step in worst_steps if step is not None], page_share)
    builder = _Builder(job, choice, rules)
    scenes = builder.scenes(workers)
    notes = builder.notes()
    if replay and not replay.model.sample.is_whole:
        notes.append(f"The critical path is that of the {len(replayed):,} ranks that were replayed.")
    if replay:
        for scene in scenes:
            places.add_critical_path(scene, replay, builder.origins)
    return Scenes(
        ranks={number: job.ranks[number] for number in choice.ranks},
        stages=job.stages,
        scenes=sorted(scenes, key=lambda scene: scene.step),
        typical=choice.typical,
        slowest=choice.slowest,
        has_steps=all(rank.steps for rank in job.ranks.values()),
        has_room_for_all=len(choice.ranks) == len(job.ranks),
        places=[places.place_of(each, graph, eased, scenes, builder.origins) for each, eased in findings if graph],
        notes=notes,
    )


class _Builder:
    def __init__(self, job: Job, choice: Choice, rules: Rules) -> None:
        self.origins: places.Origins = {}
        self._job = job
        self._choice = choice
        self._rules = rules
        self._clock = CommonClock(job)
        tables = {step: job.matchings[step].table for step in choice.steps if step in job.matchings}
        self._splits = {step: splits_of(table, choice.ranks, job.stages) for step, table in tables.items()}
        self._lanes: dict[int, list[Lane]] = {step: [] for step in choice.steps}
        self._has_dropped_passes = False
        self._has_dropped_slivers = False

    def scenes(self, workers: Workers) -> list[Scene]:
        """In the order of the choice, which has the typical step first."""
        wanted = [self._wanted(number) for number in sorted(self._choice.ranks)]
        for each, made in zip(wanted, workers.map(partial(lanes_of, self._rules), wanted, "Drawing"), strict=True):
            self._add_rank(each.number, made)
        if not self._lanes[self._choice.typical] or not self._lanes[self._choice.slowest]:
            raise FlagprofError("The traces of some steps are gone, and a timeline needs their events.")
        for step, lanes in self._lanes.items():
            starts_ns = self._clock.starts_ns(step, {lane.rank: self.origins[lane.rank, step] for lane in lanes})
            for lane in lanes:
                lane.start_ns = starts_ns[lane.rank]
        return [Scene(step, lanes) for step, lanes in self._lanes.items() if lanes]

    def notes(self) -> list[str]:
        choice = self._choice
        notes = self._clock.notes
        if len(choice.ranks) < len(self._job.ranks):
            notes.append(f"Only {len(choice.ranks):,} of {len(self._job.ranks):,} ranks have a lane.")
        if left_out := [step for step in choice.all_steps if not self._lanes.get(step)]:
            notes.append(f"Step(s) {abridged(left_out)} are not drawn.")
        if self._has_dropped_passes:
            notes.append("Some lanes have no room for their microbatches.")
        if self._has_dropped_slivers:
            notes.append("In some lanes the very shortest stretches are left out, and count for their neighbours.")
        return notes

    def _wanted(self, number: int) -> WantedRank:
        choice = self._choice
        rank = self._job.ranks[number]
        lanes = {}
        for step, by_rank in choice.steps.items():
            if number not in by_rank:
                continue
            # The calls of a trace without steps count from another instant than its wall time does.
            split = self._splits.get(step, {}).get(number) if rank.steps else None
            most_events = choice.events.get((number, step))
            lanes[step] = WantedLane(
                step=by_rank[number],
                split=split,
                most_entries=choice.entries_in_a_detailed_lane if most_events else choice.entries_in_a_lane,
                most_events=most_events,
                is_tall=bool(most_events) or len(choice.ranks) <= _MOST_LANES_WITH_PASSES,
            )
        return WantedRank(number, rank, lanes, self._clock.needs_landmarks)

    def _add_rank(self, number: int, made: RankLanes) -> None:
        self._clock.add(number, self._job.ranks[number], made.landmarks)
        self._has_dropped_passes |= made.has_dropped_passes
        self._has_dropped_slivers |= made.has_dropped_slivers
        for step, lane in made.lanes.items():
            self._lanes[step].append(lane)
            self.origins[number, step] = made.origins_ns[step]
