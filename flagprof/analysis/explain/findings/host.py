"""The host pauses for a reason that has no kind of its own."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, Proposal
from flagprof.analysis.explain.graph import Role
from flagprof.model.collectives import parse_label
from flagprof.model.events import NONE


def find(case: Case) -> Iterator[Proposal]:
    if case.has_gpu:
        case.require_launches()
    pausing = case.graph.having(Role.HOST) & case.of_punctual_ranks
    doing = "launches nothing" if case.has_gpu else "runs no operator"
    evidence = f"The host {doing} for {case.time_per_step(pausing)} a step, {case.how_often(pausing)}"
    is_named = case.graph.edges["name"] != NONE
    durations = case.graph.durations
    if durations[pausing & is_named].sum() > durations[pausing & ~is_named].sum():
        place, fix = _place_and_fix(case.longest("name", pausing) or "")
        evidence += f", most of all in {place}."
    else:
        evidence += ", in code that the trace does not show."
        fix = "Look for logging, file access or gc.collect(). pytorch_profiler_collect_callstack: true shows the line."
    yield Proposal(case.without(pausing), evidence, fix, case.ranks_with(pausing))


def _place_and_fix(name: str) -> tuple[str, str]:
    if message := parse_label(name):
        return (
            f"its calls of {message.operation}, outside the transfer itself",
            "Make fewer and larger calls, and check that each rank has cores of its own.",
        )
    return name, "Move that work out of the step, or to another thread."
