"""Choose what a diff compares: like ranks with like, and which of their steps."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from flagprof.config.selection import compact
from flagprof.errors import FlagprofError
from flagprof.model.summary import Rank, Run, Source, Step, Usage
from flagprof.model.verdicts import Caveat

_RUNTIME_COPY = "__amd_rocclr_"
"""The ROCm runtime's own copy and fill kernels, which some profilers list as kernels and others as copies."""


@dataclass
class Sample:
    """One rank of one run: its steps, each with the summary that it came from."""

    steps: list[tuple[Rank, Step]] = field(default_factory=list)

    @property
    def caveats(self) -> list[Caveat]:
        return [caveat for _, step in self.steps for caveat in step.caveats]


Side = list[list[Sample]]
"""For each run, one sample for each rank."""


@dataclass
class Pairing:
    base: Side
    new: Side
    ranks: list[int | None]
    """The ranks that both sides have, in the samples' order. Empty where they share none."""
    by_step: bool
    warnings: list[str]


def pair(base: list[Run], new: list[Run]) -> Pairing:
    warnings: list[str] = []
    for run in (*base, *new):
        if not run.has_data:
            causes = [warning for rank in run.ranks for warning in rank.warnings]
            raise FlagprofError(f"{run.path} has no counts to compare. {causes[0] if causes else ''}".strip())
        warnings += check_one_job(run)
    ranks = [rank for run in (*base, *new) for rank in run.ranks]
    if len({rank.format for rank in ranks} - {None}) > 1 and any(
        name.startswith(_RUNTIME_COPY) for rank in ranks for name in rank.names
    ):
        base, new = (
            [replace(run, ranks=list(map(_without_copies, run.ranks))) for run in side] for side in (base, new)
        )
        warnings.append(
            f"The {_RUNTIME_COPY}* copy and fill kernels are left out, as not every profiler counts them as kernels."
        )
    by_step = all(any(rank.counted_steps for rank in run.ranks) for run in (*base, *new))
    if not by_step:
        warnings.append(
            "Not every trace marks steps, so whole recordings are compared, and they may cover different work. "
            "If the steps have other names, give --step-pattern."
        )
    samples = [_samples(run, by_step, warnings) for run in (*base, *new)]
    everyone = {rank for each in samples for rank in each}
    shared = sorted(everyone.intersection(*samples), key=lambda rank: -1 if rank is None else rank)
    left_out = [rank for rank in everyone.difference(shared) if rank is not None]
    if not shared and len(left_out) > 1 and base[0].path != new[0].path:
        warnings.append("The two sides have no rank in common, so unlike ranks are compared.")
    elif shared and left_out:
        warnings.append(f"Rank(s) {compact(left_out)} are not on both sides, and are left out.")
    chosen = [[each[rank] for rank in shared] or list(each.values()) for each in samples]
    return Pairing(chosen[: len(base)], chosen[len(base) :], shared, by_step, warnings)


def check_one_job(run: Run) -> list[str]:
    """A folder of anyone's traces may hold several jobs, whose mean would describe none of them."""
    seen: dict[tuple[int | None, int | None], Source] = {}
    for rank in () if run.run_id or any(rank.attempt for rank in run.ranks) else run.ranks:
        for number in [*(step.step for step in rank.steps), None]:
            other = seen.setdefault((rank.rank, number), rank.source)
            if other != rank.source and rank.rank is not None and number is not None:
                raise FlagprofError(
                    f"{run.path} holds step {number} of rank {rank.rank} twice, in {other} and {rank.source}. "
                    "Give the folder of one job, and add repeats with --base and --new."
                )
    pooled = len({rank.rank for rank in run.ranks}) < len(run.ranks) and bool(seen)
    return [f"{run.path}: several traces of one rank, or of no known rank, are averaged."] * pooled


def _without_copies(rank: Rank) -> Rank:
    def kept(usage: Usage) -> Usage:
        rows = zip(usage.name, usage.calls, usage.time_ns, strict=True)
        columns = zip(*(row for row in rows if not rank.names[row[0]].startswith(_RUNTIME_COPY)), strict=True)
        return Usage(*map(list, columns))

    if rank.kernels is None or rank.unit != "kernels":
        return rank
    steps = [replace(step, usage=kept(step.usage)) for step in rank.steps]
    for step in steps:
        if step.kernels is not None:
            step.kernels, step.kernel_ns = sum(step.usage.calls), sum(step.usage.time_ns)
    unassigned = kept(rank.unassigned)
    usages = [unassigned, *(step.usage for step in steps)]
    return replace(
        rank,
        steps=steps,
        unassigned=unassigned,
        unassigned_kernels=sum(unassigned.calls),
        kernels=sum(sum(usage.calls) for usage in usages),
        kernel_ns=sum(sum(usage.time_ns) for usage in usages),
    )


def _samples(run: Run, by_step: bool, warnings: list[str]) -> dict[int | None, Sample]:
    samples: dict[int | None, Sample] = {}
    empty, uncounted, superseded = set(), set(), set()
    latest = {(rank.rank, step.step): rank.attempt for rank in run.ranks for step in rank.counted_steps}
    for rank in run.ranks:
        if rank.kernels is None:
            warnings.append(f"{run.path}: {rank.label} has no counts, and is left out.")
            continue
        any_work = any(step.kernels or step.operators for step in rank.steps)
        for step in rank.steps if by_step else [_whole(rank)]:
            if step.only_watched:
                continue
            if step.kernels is None:
                uncounted.add(step.step)
            elif by_step and latest[rank.rank, step.step] != rank.attempt:
                superseded.add(step.step)
            elif by_step and any_work and not (step.kernels or step.operators or step.launches or step.caveats):
                empty.add(step.step)  # torch.profiler's schedule leaves one when it is stopped just after a step.
            else:
                samples.setdefault(rank.rank, Sample()).steps.append((rank, step))
    for steps, why in ((empty, "with no work"), (uncounted, "with no counts"), (superseded, "of an earlier attempt")):
        if steps:
            warnings.append(f"{run.path}: left out step(s) {compact(steps)} {why}.")
    return samples


def _whole(rank: Rank) -> Step:
    """A whole recording as one step."""
    whole = Step(0, 0, kernels=rank.kernels, kernel_ns=rank.kernel_ns, caveats=rank.all_caveats)
    for usage in (rank.unassigned, *(step.usage for step in rank.steps)):
        whole.usage.name += usage.name
        whole.usage.calls += usage.calls
        whole.usage.time_ns += usage.time_ns
    whole.operators = sum(whole.usage.calls) if rank.unit == "operators" else None
    return whole
