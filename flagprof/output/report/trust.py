"""The report's section on how far a run can be trusted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from flagprof.config.selection import compact
from flagprof.model.summary import Rank, Run
from flagprof.model.verdicts import Caveat
from flagprof.output.report.lines import at_most
from flagprof.output.report.side import Side
from flagprof.output.steps import warnings
from flagprof.output.text import capitalised, shorten

_MOST_PROBLEMS = 12
_LONGEST_FACT = 200
_LONGEST_LIST_OF_NUMBERS = 80


@dataclass
class Trust:
    facts: dict[str, str]
    """What was recorded, by heading."""
    problems: list[str]
    checks: list[str]
    """Each check for loss, with its result."""


@dataclass
class _Places:
    """The ranks and the steps that have one caveat."""

    ranks: set[int] = field(default_factory=set)
    steps: set[int] = field(default_factory=set)

    def describe(self) -> str:
        places = []
        if self.ranks:
            places.append(f"rank {shorten(compact(self.ranks), _LONGEST_LIST_OF_NUMBERS)}")
        if self.steps:
            places.append(f"step {shorten(compact(self.steps), _LONGEST_LIST_OF_NUMBERS)}")
        return ", ".join(places)


def of_side(side: Side) -> Trust:
    problems = _caveat_lines(side.run) + warnings(side.run)
    if side.comparison is not None:
        problems += side.comparison.warnings
    return Trust(
        facts={heading: shorten(fact, _LONGEST_FACT) for heading, fact in _facts(side).items() if fact},
        problems=at_most(_MOST_PROBLEMS, problems, "flagprof steps --top 0"),
        checks=[f"{result}: {check}" for check, result in side.run.check_results.items()],
    )


def _facts(side: Side) -> dict[str, str | None]:
    run = side.run
    captured = {step.step for rank in run.ranks for step in rank.counted_steps}
    ranks_by_state = Counter(_state_of(rank) for rank in run.ranks)
    facts = {
        "Run": run.run_id,
        "Ranks": ", ".join(f"{count:,} {state}" for state, count in ranks_by_state.items()),
        "Captured steps": compact(captured) or "none",
        "Steps without counts": compact(set(side.times.steps) - captured),
        "Device": _distinct(rank.device for rank in run.ranks),
        "Format": _distinct(rank.format for rank in run.ranks),
    }
    if captured:
        facts["In no step"] = f"{side.profile.unassigned_calls:,} {side.profile.unit}"
    if run.has_data and not side.is_on_gpu:
        facts["Counted"] = "operators, as there is no GPU activity"
    return facts


def _state_of(rank: Rank) -> str:
    if rank.kernels is None:
        return "without counts"
    return rank.completeness


def _distinct(names: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(name for name in names if name))


def _caveat_lines(run: Run) -> list[str]:
    """One line for each caveat, the worst first. Ranks that have the same caveat share its line."""
    places_of: defaultdict[Caveat, _Places] = defaultdict(_Places)
    for rank in run.ranks:
        for caveat in rank.all_caveats:
            places = places_of[caveat]
            if rank.rank is not None:
                places.ranks.add(rank.rank)
        for step in rank.captured_steps:
            for caveat in step.caveats:
                places_of[caveat].steps.add(step.step)
    lines = []
    for caveat in sorted(places_of, key=lambda caveat: -caveat.level):
        where = places_of[caveat].describe()
        line = f"{where}: {caveat.reason}." if where else f"{caveat.reason}."
        lines.append(capitalised(line))
    return lines
