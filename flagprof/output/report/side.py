"""One run, with what several sections of the report need of it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from flagprof.analysis.breakdown import Basis, JobBreakdown, of_job
from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.names import CommonNames
from flagprof.analysis.diff.verdicts import SideName
from flagprof.analysis.explain.explain import Question
from flagprof.analysis.flat import FlatProfile, flat_profile, times_by_category
from flagprof.analysis.job.collectives import Collectives
from flagprof.analysis.job.members import cycles_of
from flagprof.analysis.job.ranks import compare_ranks
from flagprof.analysis.job.standings import Comparison
from flagprof.analysis.roofline.model import Roofline
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules, categorise
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Run, Source, Unit
from flagprof.model.verdicts import Completeness
from flagprof.model.workers import InThisProcess, Workers
from flagprof.output.report.grid import Grid
from flagprof.output.report.inside import Inside


@dataclass
class Given:
    """A run, with the answers that take more than its chosen ranks."""

    run: Run
    stages: dict[int, int] = field(default_factory=dict)
    collectives: Collectives | None = None
    roofline: Roofline | None = None
    why_no_roofline: str = ""
    device: str | None = None
    """The GPU that the user names."""
    export_command: str = "flagprof export"
    """Without the ranks, the steps and the output."""
    workers: Workers = field(default_factory=InThisProcess)


class Side:
    def __init__(self, given: Given, rules: Rules = (), name: SideName | None = None, diff: Diff | None = None) -> None:
        """A side of a diff has a `name` and the `diff`."""
        self.given = given
        self.run = given.run
        self.rules = rules
        self.title = str(name or "")
        self._diff = diff
        self.compared = _as_compared(given.run, diff)
        """The run without the ranks that a diff leaves out, which would make its means contradict the diff's."""
        self.counted = [step for rank in self.compared.ranks for step in rank.counted_steps]
        """The captured steps of those ranks."""
        self.times = Grid.of(self.compared.ranks, step_time_ns)
        self.profile: FlatProfile = flat_profile(self.compared.ranks, rules=rules)
        self.breakdown: JobBreakdown | None = of_job(self.compared.ranks, given.stages, rules)

    @cached_property
    def comparison(self) -> Comparison | None:
        """None where there are no two ranks to compare."""
        try:
            return compare_ranks(self.run)
        except FlagprofError:
            return None

    @cached_property
    def inside(self) -> Inside:
        question = Question(self.rules, device=self.given.device, workers=self.given.workers)
        return Inside.of(self.run, question, self._standouts, sides=2 if self._diff else 1)

    @cached_property
    def lanes(self) -> dict[Source, int]:
        """The number of each summary's lane in the timeline, which is also its rank's where it has one."""
        ranks = self.inside.scenes.ranks if self.inside.scenes else {}
        return {cycle.source: number for number, rank in ranks.items() for cycle in cycles_of(rank)}

    @cached_property
    def undrawn(self) -> list[Rank]:
        """The summaries that have no lane in a timeline which has room for all, such as earlier attempts."""
        scenes = self.inside.scenes
        if scenes is None or not scenes.has_room_for_all:
            return []
        return [rank for rank in self.run.ranks if rank.source not in self.lanes]

    @property
    def lead_rank(self) -> Rank:
        """The one that is shown where there is room for one: the first that is blamed, or else the first."""
        ranks = self.compared.ranks
        number = self._standouts[0] if self._standouts else ranks[0].rank
        attempts = [rank for rank in ranks if rank.rank == number]
        return attempts[-1] if attempts else ranks[0]

    @cached_property
    def _standouts(self) -> list[int]:
        """The ranks that an answer blames. Those of a diff's cause count on both sides."""
        ranks = list(self._diff.cause.ranks) if self._diff and self._diff.cause else []
        if self.comparison:
            ranks += [standing.rank for standing in self.comparison.stragglers]
            ranks += [stage.ranks[0] for stage in self.comparison.stages if stage.stage == self.comparison.slow_stage]
        return ranks

    @cached_property
    def completeness(self) -> Completeness:
        """The run's, except that a run with no counts is never shown as complete."""
        completeness = self.run.completeness
        if completeness is Completeness.COMPLETE and not self.run.has_data:
            return Completeness.UNKNOWN
        return completeness

    @property
    def has_stragglers(self) -> bool:
        return self.comparison is not None and bool(self.comparison.stragglers)

    @property
    def is_on_gpu(self) -> bool:
        return self.profile.unit is Unit.KERNELS

    @property
    def has_summary_only_rank(self) -> bool:
        return any(rank.summary_only for rank in self.run.ranks)

    def count_in(self, step: Step) -> int | None:
        """A step's kernels, or its operators where the run has no GPU."""
        return step.kernels if self.is_on_gpu else step.operators

    @property
    def basis(self) -> Basis | None:
        """What `parts` divide."""
        return self.breakdown.job.basis if self.breakdown else None

    @cached_property
    def parts(self) -> dict[str, float]:
        """Each part's time, largest first. In a diff they are the diff's own, of just the steps that it compares."""
        if self._diff and self._diff.breakdown:
            is_base = self.title == SideName.BASE
            times_ns = {each.part: each.base_ns if is_base else each.new_ns for each in self._diff.breakdown}
            return {
                name: times_ns[name] for name in sorted(times_ns, key=lambda name: -times_ns[name]) if times_ns[name]
            }
        return {each.part: each.time_ns for each in self.breakdown.job.parts} if self.breakdown else {}

    def category_shares(self, name: str) -> dict[str, float]:
        """Each category's share of a kernel's time, largest first. `name` is as a diff spells it."""
        times_ns = self._category_times.get(name)
        if not times_ns or not times_ns.total():
            return {categorise(name, self.rules): 1.0}
        return {category: time_ns / times_ns.total() for category, time_ns in times_ns.most_common()}

    @cached_property
    def _category_times(self) -> dict[str, Counter[str]]:
        common_names = CommonNames(same_profiler=True)
        ranks = [rank for rank in self.compared.ranks if rank.unit is self.profile.unit]
        result: dict[str, Counter[str]] = {}
        for name, times_ns in times_by_category(ranks, self.rules).items():
            result.setdefault(common_names[name], Counter()).update(times_ns)
        return result


def step_time_ns(step: Step) -> int:
    """Wall time, or the time on the host for a step that was not captured."""
    return step.host_ns if step.wall_ns is None else step.wall_ns


def _as_compared(run: Run, diff: Diff | None) -> Run:
    shared = set(diff.ranks if diff else ())
    ranks = [rank for rank in run.ranks if rank.rank in shared]
    return replace(run, ranks=ranks) if 0 < len(ranks) < len(run.ranks) else run
