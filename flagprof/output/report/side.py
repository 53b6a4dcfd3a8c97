"""One run, with what several sections of the report need of it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from flagprof.analysis.diff.names import CommonNames
from flagprof.analysis.flat import FlatProfile, flat_profile, times_by_category
from flagprof.analysis.job.ranks import compare_ranks
from flagprof.analysis.job.standings import Comparison
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules, categorise
from flagprof.model.step import Step
from flagprof.model.summary import Run, Unit
from flagprof.model.verdicts import Completeness
from flagprof.output.report.grid import Grid


@dataclass
class Side:
    title: str
    """`base` or `new` in a diff, and otherwise empty."""
    run: Run
    counted: list[Step]
    """The captured steps of all ranks."""
    times: Grid
    """Wall time, or the time on the host for a step that was not captured."""
    profile: FlatProfile
    comparison: Comparison | None
    """None where there are no two ranks to compare."""
    rules: Rules

    @classmethod
    def of(cls, title: str, run: Run, rules: Rules) -> Side:
        try:
            comparison = compare_ranks(run)
        except FlagprofError:
            comparison = None
        return cls(
            title=title,
            run=run,
            counted=[step for rank in run.ranks for step in rank.counted_steps],
            times=Grid.of(run.ranks, _step_time_ns),
            profile=flat_profile(run.ranks, rules=rules),
            comparison=comparison,
            rules=rules,
        )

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

    @cached_property
    def parts(self) -> dict[str, float]:
        """Each part's mean time for a step, largest first. With no steps, each category's time in all."""
        sums_ns: Counter[str] = Counter()
        if self.counted:
            for step in self.counted:
                sums_ns.update(step.parts)
        else:
            for times_ns in self._category_times.values():
                sums_ns.update(times_ns)
        steps = max(len(self.counted), 1)
        return {name: time_ns / steps for name, time_ns in sums_ns.most_common() if time_ns > 0}

    def category_shares(self, name: str) -> dict[str, float]:
        """Each category's share of a kernel's time, largest first. `name` is as a diff spells it."""
        times_ns = self._category_times.get(name)
        if not times_ns or not times_ns.total():
            return {categorise(name, self.rules): 1.0}
        return {category: time_ns / times_ns.total() for category, time_ns in times_ns.most_common()}

    @cached_property
    def _category_times(self) -> dict[str, Counter[str]]:
        common_names = CommonNames(same_profiler=True)
        ranks = [rank for rank in self.run.ranks if rank.unit is self.profile.unit]
        result: dict[str, Counter[str]] = {}
        for name, times_ns in times_by_category(ranks, self.rules).items():
            result.setdefault(common_names[name], Counter()).update(times_ns)
        return result


def _step_time_ns(step: Step) -> int:
    return step.host_ns if step.wall_ns is None else step.wall_ns
