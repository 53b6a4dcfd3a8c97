"""Which ranks and steps are explained, and what was measured in them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from flagprof.analysis.explain import sampling
from flagprof.analysis.explain.sample import Sample
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.layout import world_size_of
from flagprof.analysis.job.members import Ranks, latest_ranks
from flagprof.analysis.job.ranks import Comparison, compare_ranks
from flagprof.analysis.job.shared_steps import whole_on_all
from flagprof.analysis.job.slow_links import SlowLink, find_slow_links
from flagprof.config.selection import abridged, compact
from flagprof.errors import FlagprofError
from flagprof.model.categories import COMMUNICATION
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Run, Unit
from flagprof.model.verdicts import Level

MOST_KERNELS = 1_000_000
"""A replay of these takes 1 to 2 GB, most where many are collectives. Beyond this, some steps are left out."""
_MOST_RANKS_OF_A_SMALL_JOB = 64
"""All its ranks are replayed, however many kernels they have."""
_NOTABLE_SHARE = 0.01

Spans = Sequence[tuple[int, int]]
"""Ranks, as the first and the last of each run of them."""


@dataclass
class Subject:
    run: Run
    job: Job
    steps: sampling.Steps
    sample: Sample
    obstacle: str | None = None
    """Why a replay could not be trusted, in whole sentences."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, run: Run, most_kernels: int = MOST_KERNELS, asked: Sequence[Spans] = (), may_sample: bool = True
    ) -> Subject:
        """The ranks that `asked` names are replayed. Raises FlagprofError where there is nothing to measure."""
        warnings: list[str] = []
        job = Job.of(latest_ranks(run, warnings) or _whole_trace(run, warnings))
        subject = cls(run, job, _shared_steps(job.ranks), Sample.of_all(job.ranks), warnings=warnings + job.warnings)
        if not subject.steps:
            raise FlagprofError(f"The ranks of {run.path} have no timed step in common. Choose one with --rank.")
        subject.obstacle = subject._loss(run) or subject._keep_whole_steps() or subject._lack_of_events(run)
        if subject.obstacle:
            return subject
        if may_sample and len(job.ranks) > _MOST_RANKS_OF_A_SMALL_JOB:
            subject._keep_a_sample(most_kernels, asked)
        else:
            subject._keep_what_fits(most_kernels)
        return subject

    @cached_property
    def comparison(self) -> Comparison | None:
        """None for one rank."""
        return compare_ranks(self.run) if len(self.job.ranks) > 1 else None

    @cached_property
    def slow_links(self) -> list[SlowLink]:
        return find_slow_links(self.job)

    @property
    def has_steps(self) -> bool:
        return all(rank.steps for rank in self.job.ranks.values())

    @property
    def unseen_ranks(self) -> int:
        return max((world_size_of(self.job.ranks.values()) or 0) - len(self.job.ranks), 0)

    @property
    def size(self) -> int:
        """The number of kernels to replay, or with no GPU of operators."""
        if not self.has_steps:
            return sum(rank.kernels or 0 for rank in self.job.ranks.values())
        pairs = (pair for of_ranks in self.steps.values() for pair in zip(self.job.ranks, of_ranks, strict=True))
        return sum(sampling.size_of(step) for rank, step in pairs if self.sample.has(rank))

    @property
    def wall_ns(self) -> int:
        return round(fmean(step.wall_ns or 0 for step in self._all))

    @property
    def between_ns(self) -> int | None:
        times_ns = [step.between_ns for step in self._all if step.between_ns is not None]
        return round(fmean(times_ns)) if times_ns else None

    @property
    def parts(self) -> dict[str, int]:
        return self._mean([step.parts for step in self._all])

    @property
    def idle(self) -> dict[str, int] | None:
        if any(step.idle is None for step in self._all):
            return None
        return self._mean([step.idle or {} for step in self._all])

    @property
    def _all(self) -> list[Step]:
        return [step for of_ranks in self.steps.values() for step in of_ranks]

    def _mean(self, tables: list[dict[str, int]]) -> dict[str, int]:
        total: Counter[str] = Counter()
        for table in tables:
            total.update(table)
        return {name: round(time_ns / len(tables)) for name, time_ns in total.most_common()}

    def _loss(self, run: Run) -> str | None:
        if run.absences:
            return "Some ranks are missing or unreadable. To explain those that are there, choose them with --rank."
        ranks = self.job.ranks.values()
        lost = next((each for rank in ranks for each in rank.all_caveats if each.level is Level.LOSSY), None)
        if lost is None:
            return None
        whole = whole_on_all(self.job.ranks)
        advice = f"Choose the whole steps with --step {compact(whole)}." if whole else "Record again."
        return f"The trace is lossy: {lost.reason}. {advice}"

    def _keep_whole_steps(self) -> str | None:
        """Leave out the steps that show a sign of loss, unless that leaves none."""
        ranks = self.job.ranks.values()
        sign = next((each for rank in ranks for each in rank.all_caveats if each.level is Level.SUSPECT), None)
        whole = whole_on_all(self.job.ranks)
        if sign and not whole:
            return f"Records may be missing: {sign.reason}. Record again."
        if self.has_steps and (left_out := self.steps.keys() - whole.keys()):
            self.warnings.append(f"Step(s) {abridged(left_out)} may have lost records, and are left out.")
            self.steps = {number: steps for number, steps in self.steps.items() if number in whole}
        return None

    def _lack_of_events(self, run: Run) -> str | None:
        if run.is_baseline or any(rank.events is None for rank in self.job.ranks.values()):
            return "Only summaries are here, and a replay needs the events. Give the traces themselves."
        if any(step.untimed_kernels for step in self._all):
            return "Some kernels have no start time. Record again."
        if not self.has_steps and any(map(_waits_on_host, self.job.ranks.values())):
            return (
                "Without steps, a wait for a collective on the host cannot be told from a pause. "
                "Name the steps' ranges with --step-pattern."
            )
        return None

    def _keep_what_fits(self, most_kernels: int) -> None:
        numbers = list(self.steps)
        sizes = [sum(map(sampling.size_of, self.steps[number])) for number in numbers]
        while len(numbers) > 1 and sum(sizes) > most_kernels:
            del numbers[0], sizes[0]
        self._keep_steps(numbers)

    def _keep_a_sample(self, most_kernels: int, asked: Sequence[Spans]) -> None:
        named = {str(spans): ranks_in(spans, self.job.ranks) for spans in asked} | self._blamed()
        choice = sampling.choose(self.job, self.steps, named, most_kernels)
        self.sample = choice.sample
        if choice.slow_steps and len(choice.steps) < len(self.steps):
            self.warnings.append(
                f"Step(s) {abridged(choice.slow_steps)} are slower than the rest, and are taken first. "
                "So what slows them has a larger share here than in the job."
            )
        self._keep_steps(choice.steps)
        if left_out := [rank for rank in self.sample.standouts if not self.sample.has(rank)]:
            self.warnings.append(
                f"Too many ranks stand out to replay them all. Others stand for rank(s) {abridged(left_out)}, "
                "which may limit the gains."
            )

    def _blamed(self) -> dict[str, list[int]]:
        """The ranks that `flagprof ranks` and `flagprof collectives` name, the latest first, by what they say."""
        assert self.comparison
        blamed = defaultdict(list)
        for standing in self.comparison.stragglers:
            blamed[f"straggler: {standing.cause}"].append(standing.rank)
        blamed["slow_link"] = list(dict.fromkeys(rank for link in self.slow_links for rank in link.ranks))
        blamed["uneven_work"] = sorted({rank for each in self.comparison.uneven_work for rank in each.ranks})
        blamed["pauses"] = self.comparison.pauses.ranks if self.comparison.pauses else []
        return blamed

    def _keep_steps(self, numbers: list[int]) -> None:
        if len(numbers) < len(self.steps):
            self.warnings.append(f"To save memory, only step(s) {abridged(numbers)} are used. Choose with --step.")
            self.steps = {number: self.steps[number] for number in numbers}


def _waits_on_host(rank: Rank) -> bool:
    """Whether its collectives lasted notably longer than their kernels did."""
    whole = rank.whole
    if whole is None or rank.unit is not Unit.KERNELS:
        return False
    on_gpu_ns = sum(time_ns for name, _, time_ns in rank.unassigned.rows() if rank.category(name) == COMMUNICATION)
    return (whole.collective_ns or 0) - on_gpu_ns > _NOTABLE_SHARE * (whole.wall_ns or 0)


def ranks_in(spans: Spans, ranks: Iterable[int]) -> list[int]:
    return [rank for rank in ranks if any(low <= rank <= high for low, high in spans)]


def _whole_trace(run: Run, warnings: list[str]) -> Ranks:
    """Traces without steps begin and end at different points of the job, so only one is taken."""
    if any(rank.counted_steps for rank in run.ranks):
        raise FlagprofError(
            f"The traces in {run.path} do not say which rank each is. Give one file, or name them like rank-0.json."
        )
    usable = [rank for rank in run.ranks if rank.whole and rank.whole.wall_ns]
    if not usable:
        raise FlagprofError(f"{run.path} has no timed work to explain. `flagprof kernels` shows what it holds.")
    rank = max(usable, key=lambda rank: rank.kernel_ns or 0)
    whose = f"all of {rank.label}" if len(usable) > 1 else "the whole trace"
    warnings.append(f"No steps are marked, so {whose} counts as one. Name their ranges with --step-pattern.")
    return {rank.rank or 0: rank}


def _shared_steps(ranks: Ranks) -> dict[int, list[Step]]:
    timed = [_timed_steps(rank) for rank in ranks.values()]
    numbers = sorted(set.intersection(*(set(steps) for steps in timed)))
    return {number: [steps[number] for steps in timed] for number in numbers}


def _timed_steps(rank: Rank) -> dict[int, Step]:
    steps = [rank.whole] if rank.whole else rank.counted_steps
    return {step.step: step for step in steps if step.wall_ns}
