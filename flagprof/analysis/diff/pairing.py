"""Choose what a diff compares: like ranks with like, and which of their steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from flagprof.analysis.diff import placement, runtime_copies
from flagprof.analysis.diff.compute import CollectiveKernels
from flagprof.analysis.diff.members import Member, members_of, members_of_all
from flagprof.analysis.diff.verdicts import SideName
from flagprof.config.selection import abridged
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules
from flagprof.model.charges import summed
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Run, Source, Unit

_MOST_NAMED_SINGLY = 4


class RankStep(NamedTuple):
    """A step, with the summary that it came from."""

    rank: Rank
    step: Step


Sample = list[RankStep]
"""The compared steps of one rank of one run. They may come from several files or attempts."""


@dataclass
class Side:
    """The base or the new side of a diff."""

    name: SideName
    runs: list[Run]
    """The runs as they were given. Several are repeats of one job."""
    samples: list[list[Sample]]
    """For each run, one sample for each rank."""

    @cached_property
    def steps(self) -> list[RankStep]:
        """Every compared step, of all runs and ranks."""
        return [step for run in self.samples for sample in run for step in sample]

    @property
    def step_count(self) -> int:
        """The compared steps of all runs. Each run counts those of the rank that has the most."""
        return sum(max(len(sample) for sample in run) for run in self.samples)

    @property
    def first_rank(self) -> Rank:
        """The rank whose settings, versions and device stand for the side's."""
        first_sample = self.samples[0][0]
        return first_sample[0].rank

    def only(self, positions: Sequence[int]) -> Side:
        """This side with some ranks, given by their positions in `Pairing.ranks`."""
        return Side(self.name, self.runs, [[run[position] for position in positions] for run in self.samples])


@dataclass
class Pairing:
    base: Side
    new: Side
    ranks: list[int | None]
    """The ranks that both sides have, in the samples' order. Empty where they share none."""
    by_step: bool
    """False where some trace marks no steps, so that each whole recording stands as one step."""
    collectives: CollectiveKernels
    has_one_layout: bool
    """False where a rank is known to have another place in one job than in another."""
    stages: dict[int, list[int]]
    """The compared ranks of each stage. Empty unless they are of several stages, the same on both sides."""
    warnings: list[str]

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.base, self.new

    @cached_property
    def has_collective_kernels(self) -> bool:
        return any(self.collectives.are_in(rank, step.usage) for side in self.sides for rank, step in side.steps)

    def positions_of_stage(self, stage: int) -> list[int]:
        """Those of its ranks in `ranks`."""
        members = set(self.stages[stage])
        return [position for position, rank in enumerate(self.ranks) if rank in members]

    def only_stage(self, stage: int) -> Pairing:
        positions = self.positions_of_stage(stage)
        base, new = (side.only(positions) for side in self.sides)
        return replace(self, base=base, new=new, ranks=[self.ranks[position] for position in positions], stages={})


class _Omission(StrEnum):
    """Why a step is left out, in the words of the warning."""

    EMPTY = "with no work"
    UNCOUNTED = "with no counts"
    SUPERSEDED = "of an earlier attempt"


def pair(base: list[Run], new: list[Run], categories: Rules = ()) -> Pairing:
    runs = [*base, *new]
    warnings: list[str] = []
    for run in runs:
        _require_counts(run)
        warnings += check_one_job(run)
    if runtime_copies.may_be_counted_unevenly(runs):
        runs = [runtime_copies.leave_out(run) for run in runs]
        warnings.append(runtime_copies.LEFT_OUT)
    by_step = all(any(rank.counted_steps for rank in run.ranks) for run in runs)
    if not by_step:
        warnings.append(
            "Not every trace marks steps, so whole recordings are compared, and they may cover different work. "
            "If the steps have other names, give --step-pattern."
        )

    samples_of_runs = [
        _samples_by_member(run, members, by_step, warnings)
        for run, members in zip(runs, members_of_all(runs, warnings), strict=True)
    ]
    all_members = {member for samples in samples_of_runs for member in samples}
    shared = sorted(all_members.intersection(*samples_of_runs), key=_unknown_rank_first)
    unshared = {member.rank for member in all_members.difference(shared) if member.rank is not None}
    if shared:
        chosen = [[samples[member] for member in shared] for samples in samples_of_runs]
        if unshared:
            warnings.append(f"Rank(s) {abridged(unshared)} are not on both sides, and are left out.")
    else:
        chosen = [list(samples.values()) for samples in samples_of_runs]
        if len(unshared) > 1 and base[0].path != new[0].path:
            warnings.append("The two sides have no rank in common, so unlike ranks are compared.")
    ranks = [member.rank for member in shared]
    has_one_layout = placement.have_one_size(runs)
    if has_one_layout and not placement.have_one_layout(runs):
        has_one_layout = False
        warnings.append(placement.OTHER_LAYOUT)
    return Pairing(
        base=Side(SideName.BASE, base, chosen[: len(base)]),
        new=Side(SideName.NEW, new, chosen[len(base) :]),
        ranks=ranks,
        by_step=by_step,
        collectives=CollectiveKernels.under(categories),
        has_one_layout=has_one_layout,
        stages=placement.ranks_by_stage(runs, ranks) if has_one_layout else {},
        warnings=warnings,
    )


def check_one_job(run: Run) -> list[str]:
    """Refuse a folder of anyone's traces that holds several jobs, whose mean would describe none of them.

    Where it only may hold several, return a warning.
    """
    if run.run_id or any(rank.attempt for rank in run.ranks):
        return []
    _refuse_repeated_steps(run)
    if len(set(members_of(run))) < len(run.ranks):
        return [f"{run.path}: several traces of one rank, or of no known rank, are averaged."]
    return []


def _refuse_repeated_steps(run: Run) -> None:
    sources: dict[tuple[int, int | None, int], Source] = {}
    for rank in run.ranks:
        if rank.rank is None:
            continue
        for step in rank.steps:
            first = sources.setdefault((rank.rank, rank.source.device, step.step), rank.source)
            if first != rank.source:
                raise FlagprofError(
                    f"{run.path} holds step {step.step} of rank {rank.rank} twice, in {first} and {rank.source}. "
                    "Give the folder of one job, and add repeats with --base and --new."
                )


def _require_counts(run: Run) -> None:
    if run.has_data:
        return
    first_warning = next((warning for rank in run.ranks for warning in rank.warnings), "")
    if run.has_watched_steps and not first_warning:
        first_warning = "Its steps were only watched. Capture some with `profile: true` or `flagprof trigger`."
    raise FlagprofError(f"{run.path} has no counts to compare. {first_warning}".strip())


def _unknown_rank_first(member: Member) -> tuple[int, int]:
    return -1 if member.rank is None else member.rank, member.position


def _samples_by_member(run: Run, members: list[Member], by_step: bool, warnings: list[str]) -> dict[Member, Sample]:
    """The steps to compare. What is left out is added to `warnings`."""
    counted_ranks = [
        (member, rank) for member, rank in zip(members, run.ranks, strict=True) if rank.kernels is not None
    ]
    warnings += _of_uncounted(run)

    samples: defaultdict[Member, Sample] = defaultdict(list)
    if not by_step:
        for member, rank in counted_ranks:
            samples[member].append(RankStep(rank, _recording_as_one_step(rank)))
        return samples

    omitted: dict[_Omission, set[int]] = {omission: set() for omission in _Omission}
    last_attempt = {(rank.rank, step.step): rank.attempt for rank in run.ranks for step in rank.counted_steps}
    for member, rank in counted_ranks:
        captured = rank.captured_steps
        has_work = any(step.kernels or step.operators for step in captured)
        for step in captured:
            if step.kernels is None:
                omitted[_Omission.UNCOUNTED].add(step.step)
            elif last_attempt[rank.rank, step.step] != rank.attempt:
                omitted[_Omission.SUPERSEDED].add(step.step)
            elif has_work and _is_empty(step):
                omitted[_Omission.EMPTY].add(step.step)
            else:
                samples[member].append(RankStep(rank, step))
    for omission, steps in omitted.items():
        if steps:
            warnings.append(f"{run.path}: left out step(s) {abridged(steps)} {omission}.")
    return samples


def _of_uncounted(run: Run) -> list[str]:
    uncounted = [rank for rank in run.ranks if rank.kernels is None]
    if len(uncounted) <= _MOST_NAMED_SINGLY:
        return [f"{run.path}: {rank.label} has no counts, and is left out." for rank in uncounted]
    numbers = [rank.rank for rank in uncounted if rank.rank is not None]
    of_ranks = f", of rank(s) {abridged(numbers)}," if numbers else ""
    return [f"{run.path}: {len(uncounted):,} recordings{of_ranks} have no counts, and are left out."]


def _is_empty(step: Step) -> bool:
    """torch.profiler's schedule leaves an empty step when it is stopped just after one."""
    return not (step.kernels or step.operators or step.launches or step.caveats)


def _recording_as_one_step(rank: Rank) -> Step:
    whole = Step(step=0, host_ns=0, kernels=rank.kernels, kernel_ns=rank.kernel_ns, caveats=rank.all_caveats)
    for usage in (rank.unassigned, *(step.usage for step in rank.captured_steps)):
        for index, calls, time_ns in usage.rows():
            whole.usage.add(index, calls, time_ns)
    whole.modules = summed([rank.unassigned_modules, *(step.modules for step in rank.captured_steps)])
    if rank.unit is Unit.OPERATORS:
        whole.operators = sum(whole.usage.calls)
        whole.wall_ns = rank.elapsed_ns
    return whole
