"""The ranks of a run as one job, with their collectives matched."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from flagprof.analysis.job import strangers
from flagprof.analysis.job.catalogue import Channel
from flagprof.analysis.job.layout import stages_of, world_size_of
from flagprof.analysis.job.matching import Matching, match
from flagprof.analysis.job.members import Ranks
from flagprof.analysis.job.shared_steps import shows_loss, whole_steps
from flagprof.config.selection import abridged
from flagprof.model.exchanges import Exchanges
from flagprof.model.step import Step
from flagprof.model.summary import Rank

_MOST_MISMATCHES_NAMED = 5


@dataclass
class Job:
    ranks: Ranks
    stages: dict[int, int] = field(default_factory=dict)
    """Each rank's stage. Empty where there is no pipeline."""
    matchings: dict[int, Matching] = field(default_factory=dict)
    """By step number. A rank is in those of its steps that show no sign of loss."""
    strangers: list[int] = field(default_factory=list)
    """The ranks that were left out, because they are of another job or window."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, ranks: Ranks) -> Job:
        job = cls(ranks)
        job._leave_out(strangers.by_description(ranks), "their job has another size or layout")
        job._leave_out(strangers.by_steps(job.ranks), "they share no step with the others")
        job._match()
        while misfits := strangers.by_timing(list(job.matchings.values())):
            job._leave_out(misfits, "their collectives cannot have run at the same time as the others'")
            job._match()
        job.stages = stages_of(list(job.ranks.values()))
        job._warn_of_mismatches()
        return job

    @cached_property
    def has_groups(self) -> bool:
        """Whether any collective says who took part in it."""
        return any(matching.sides.channels for matching in self.matchings.values())

    @property
    def has_mismatches(self) -> bool:
        return any(matching.mismatches for matching in self.matchings.values())

    def how_to_record(self) -> str:
        """What to do about collectives that name no group."""
        steps = (step for rank in self.ranks.values() for step in rank.captured_steps)
        if not self.matchings and all(step.exchanges is None for step in steps):
            return "A baseline keeps no single collectives, so give the traces themselves."
        if any(rank.format == "ascend" for rank in self.ranks.values()):
            return "Give the *_ascend_pt folders, with trace_view.json and the groups in profiler_metadata.json."
        if self.has_groups:
            return "They were replayed from a graph, or started from outside Python."
        if any(rank.manifest for rank in self.ranks.values()):
            return (
                "This release records them by default, so capture again. "
                "Earlier ones do so only with profiler=torch and pytorch_profiler_collect_shapes=true."
            )
        return "Capture with flagprof, or with torch.profiler 2.5 or newer and its CPU activity on."

    def _leave_out(self, numbers: set[int], why: str) -> None:
        if numbers:
            self.ranks = {number: rank for number, rank in self.ranks.items() if number not in numbers}
            self.strangers = sorted([*self.strangers, *numbers])
            self.warnings.append(f"Rank(s) {abridged(numbers)} are left out: {why}. Give the folder of one job.")

    def _match(self) -> None:
        by_step: defaultdict[int, dict[int, Exchanges]] = defaultdict(dict)
        for number, rank in self.ranks.items():
            for step in steps_to_match(rank):
                assert step.exchanges is not None
                by_step[step.step][number] = step.exchanges
        self.matchings.clear()  # Or an earlier matching would take room beside this one.
        self.matchings = match(dict(sorted(by_step.items())), world_size_of(self.ranks.values()))

    def _warn_of_mismatches(self) -> None:
        steps_of: defaultdict[Channel, list[int]] = defaultdict(list)
        for number, matching in self.matchings.items():
            for channel in matching.mismatches:
                steps_of[channel].append(number)
        for channel, steps in list(steps_of.items())[:_MOST_MISMATCHES_NAMED]:
            reason = self.matchings[steps[0]].mismatches[channel]
            self.warnings.append(f"In step(s) {abridged(steps)}, {channel} do not match up and are left out: {reason}.")
        if len(steps_of) > _MOST_MISMATCHES_NAMED:
            self.warnings.append(f"{len(steps_of) - _MOST_MISMATCHES_NAMED} more group(s) do not match up either.")


def steps_to_match(rank: Rank) -> list[Step]:
    """Those with no sign of loss. A trace with no steps counts as one."""
    steps = list(whole_steps(rank).values())
    if rank.whole and not shows_loss(rank.caveats):
        steps.append(rank.whole)
    return [step for step in steps if step.exchanges is not None]
