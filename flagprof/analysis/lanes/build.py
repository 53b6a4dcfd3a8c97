"""Go through each rank's events once, and make its lane in each of the chosen steps."""

from __future__ import annotations

from collections.abc import Sequence

from flagprof.analysis.between import trainers_gap
from flagprof.analysis.explain.explain import Eased
from flagprof.analysis.explain.explanation import Finding
from flagprof.analysis.explain.job_graph import timelines_of
from flagprof.analysis.explain.trusted import Replay
from flagprof.analysis.job.clocks import Landmarks
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.shared_steps import shows_loss
from flagprof.analysis.lanes import places
from flagprof.analysis.lanes.alignment import CommonClock
from flagprof.analysis.lanes.choice import Choice
from flagprof.analysis.lanes.coarsening import blocks_of, drops_slivers
from flagprof.analysis.lanes.detail import Details
from flagprof.analysis.lanes.division import Division
from flagprof.analysis.lanes.passes import passes_of
from flagprof.analysis.lanes.scene import Label, Lane, Part, Scene, Scenes, Span, State
from flagprof.config.selection import compact
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.parts import OTHER
from flagprof.model.step import Step
from flagprof.model.timeline import Timeline

_MOST_LANES_WITH_PASSES = 64
"""With more, a lane is too thin for them, unless it has single kernels too."""
_ENTRIES_FOR_A_PASS = 4


def scenes_of(
    job: Job,
    rules: Rules,
    replay: Replay | None = None,
    findings: Sequence[tuple[Finding, Eased]] = (),
    standouts: Sequence[int] = (),
    page_share: float = 1,
) -> Scenes:
    """`standouts` are ranks that get single kernels first. Raises FlagprofError where the events are gone."""
    graph = replay.model.graph if replay else None
    worst_steps = [places.worst_step(graph, eased) for _, eased in findings if graph]
    named = [*standouts, *(finding.ranks[0] for finding, _ in findings if finding.ranks)]
    choice = Choice.of(job, named, [step for step in worst_steps if step is not None], page_share)
    builder = _Builder(job, choice, rules)
    scenes = builder.scenes()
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
        notes=builder.notes(),
    )


class _Builder:
    def __init__(self, job: Job, choice: Choice, rules: Rules) -> None:
        self.origins: places.Origins = {}
        self._job = job
        self._choice = choice
        self._rules = rules
        self._clock = CommonClock(job)
        self._lanes: dict[int, list[Lane]] = {step: [] for step in choice.steps}
        self._has_dropped_passes = False
        self._has_dropped_slivers = False

    def scenes(self) -> list[Scene]:
        """In the order of the choice, which has the typical step first."""
        for number in sorted(self._choice.ranks):
            self._add_rank(number)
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
            notes.append(f"Step(s) {compact(left_out)} are not drawn.")
        if self._has_dropped_passes:
            notes.append("Some lanes have no room for their microbatches.")
        if self._has_dropped_slivers:
            notes.append("In some lanes the very shortest stretches are left out, and count for their neighbours.")
        return notes

    def _add_rank(self, number: int) -> None:
        rank = self._job.ranks[number]
        landmarks = Landmarks()
        lanes: dict[int, Lane] = {}
        for timeline in timelines_of(rank):
            if self._clock.needs_landmarks:
                landmarks.add(timeline, rank.attempt)
            lanes |= self._lanes_in(number, timeline)
        self._clock.add(number, rank, landmarks)
        for step, lane in lanes.items():
            self._lanes[step].append(lane)

    def _lanes_in(self, number: int, timeline: Timeline) -> dict[int, Lane]:
        """By step. Of a repeated number, the last counts."""
        choice = self._choice
        rank = self._job.ranks[number]
        marks = {mark.step: index for index, mark in enumerate(timeline.marks)}
        marks = {step: index for step, index in marks.items() if number in choice.steps.get(step, ())}
        if not marks:
            return {}
        kinds = KernelKinds(timeline)
        division = Division(timeline, kinds, rank.unit, self._rules)
        details = Details(timeline, kinds, rank.unit, self._rules)
        lanes = {}
        for step_number, mark in marks.items():
            step = choice.steps[step_number][number]
            wall_ns = step.wall_ns or 0
            end_ns = int(division.wall_ends[mark])
            origin_ns = self.origins[number, step_number] = end_ns - wall_ns
            # The calls of a trace without steps count from another instant than its wall time does.
            matching = self._job.matchings.get(step_number) if rank.steps else None
            calls = matching.calls.get(number, []) if matching else []
            pieces = division.pieces(Span(origin_ns, end_ns), calls, self._job.stages, step.gaps)

            most_events = choice.events.get((number, step_number))
            most_entries = choice.entries_in_a_detailed_lane if most_events else choice.entries_in_a_lane
            passes = passes_of(timeline, mark, rank.unit, origin_ns)
            has_room = _ENTRIES_FOR_A_PASS * len(passes) <= most_entries
            if passes and not (has_room and (most_events or len(choice.ranks) <= _MOST_LANES_WITH_PASSES)):
                self._has_dropped_passes = True
                passes = []
            most_entries -= 2 * len(passes)
            self._has_dropped_slivers |= drops_slivers(most_entries) and len(pieces.codes) > most_entries
            lanes[step_number] = Lane(
                rank=number,
                start_ns=0,
                wall_ns=wall_ns,
                before=_gap_before(step),
                blocks=blocks_of(pieces, most_entries),
                is_whole=not shows_loss(step.caveats if rank.steps else rank.caveats),
                passes=passes,
                detail=details.of_step(mark, origin_ns, most_events) if most_events else None,
            )
        return lanes


def _gap_before(step: Step) -> tuple[Label, int] | None:
    """Without the time that the profiler took to start or to save."""
    parts_ns = trainers_gap(step)
    gap_ns = sum(parts_ns.values())
    if gap_ns <= 0:
        return None
    largest = max(parts_ns, key=parts_ns.__getitem__)
    return Label(Part(State.BETWEEN), "" if largest == OTHER else f"most of all {largest}"), gap_ns
