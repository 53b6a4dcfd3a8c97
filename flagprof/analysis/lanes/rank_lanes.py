"""One rank's lane in each of the chosen steps. Making them takes the rank's events, so a worker does that."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.analysis.between import trainers_gap
from flagprof.analysis.explain.rank_part import timelines_of
from flagprof.analysis.job.clocks import Landmarks
from flagprof.analysis.job.shared_steps import shows_loss
from flagprof.analysis.lanes.coarsening import blocks_of, drops_slivers
from flagprof.analysis.lanes.detail import Details
from flagprof.analysis.lanes.division import Division
from flagprof.analysis.lanes.passes import passes_of
from flagprof.analysis.lanes.scene import Label, Lane, Part, Span, State
from flagprof.analysis.lanes.waits import Split, stretches_of
from flagprof.model.categories import Rules
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.parts import OTHER
from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline

_ENTRIES_FOR_A_PASS = 4


@dataclass
class WantedLane:
    step: Step
    split: Split | None
    """None where its collectives were not matched."""
    most_entries: int
    most_events: int | None
    """None where it gets no single kernels."""
    is_tall: bool
    """Whether its passes could be seen."""


@dataclass
class WantedRank:
    number: int
    rank: Rank
    lanes: dict[int, WantedLane]
    """By step."""
    needs_landmarks: bool


@dataclass
class RankLanes:
    lanes: dict[int, Lane] = field(default_factory=dict)
    """By step. Of a repeated number, the last counts."""
    origins_ns: dict[int, int] = field(default_factory=dict)
    """By step: the start of its wall time, on the rank's clock."""
    landmarks: Landmarks = field(default_factory=Landmarks)
    has_dropped_passes: bool = False
    has_dropped_slivers: bool = False


def lanes_of(rules: Rules, wanted: WantedRank) -> RankLanes:
    """Raises FlagprofError where the rank's events are gone."""
    result = RankLanes()
    for timeline in timelines_of(wanted.rank):
        if wanted.needs_landmarks:
            result.landmarks.add(timeline, wanted.rank.attempt)
        _add_capture(result, wanted, timeline, rules)
    return result


def _add_capture(result: RankLanes, wanted: WantedRank, timeline: Timeline, rules: Rules) -> None:
    rank = wanted.rank
    marks = {mark.step: index for index, mark in enumerate(timeline.marks) if mark.step in wanted.lanes}
    if not marks:
        return
    kinds = KernelKinds(timeline)
    division = Division(timeline, kinds, rank.unit, rules)
    details = Details(timeline, kinds, rank.unit, rules)
    for number, mark in marks.items():
        lane = wanted.lanes[number]
        step = lane.step
        wall_ns = step.wall_ns or 0
        end_ns = int(division.wall_ends[mark])
        origin_ns = result.origins_ns[number] = end_ns - wall_ns
        pieces = division.pieces(Span(origin_ns, end_ns), stretches_of(lane.split) if lane.split else [], step.gaps)

        passes = passes_of(timeline, mark, rank.unit, origin_ns)
        if passes and not (lane.is_tall and _ENTRIES_FOR_A_PASS * len(passes) <= lane.most_entries):
            result.has_dropped_passes = True
            passes = []
        most_entries = lane.most_entries - 2 * len(passes)
        result.has_dropped_slivers |= drops_slivers(most_entries) and len(pieces.codes) > most_entries
        result.lanes[number] = Lane(
            rank=wanted.number,
            start_ns=0,
            wall_ns=wall_ns,
            before=_gap_before(step),
            blocks=blocks_of(pieces, most_entries),
            is_whole=not shows_loss(step.caveats if rank.steps else rank.caveats),
            passes=passes,
            detail=details.of_step(mark, origin_ns, lane.most_events) if lane.most_events else None,
        )


def _gap_before(step: Step) -> tuple[Label, int] | None:
    """Without the time that the profiler took to start or to save."""
    parts_ns = trainers_gap(step)
    gap_ns = sum(parts_ns.values())
    if gap_ns <= 0:
        return None
    largest = max(parts_ns, key=parts_ns.__getitem__)
    return Label(Part(State.BETWEEN), "" if largest == OTHER else f"most of all {largest}"), gap_ns
