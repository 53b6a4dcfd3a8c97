"""Who holds a job up and why, in sentences."""

from __future__ import annotations

import functools
from statistics import median

from flagprof.analysis.job.standings import Cause, Comparison, Evidence, Pauses, Standing, UnevenWork, UnrecordedSource
from flagprof.analysis.job.watched.times import GC
from flagprof.config.selection import abridged, compact, expand
from flagprof.model.parts import BACKWARD, BETWEEN, FORWARD, OPTIMIZER, OTHER
from flagprof.output.text import milliseconds, named

_CAUSE_OF_ONE = {
    Cause.COMPUTE: "its kernels take longer",
    Cause.INPUT: "it waits for its input",
    Cause.HOST: "it is held up on the host",
    Cause.UNKNOWN: "only a capture can tell whether its GPU or its host is slow",
}
_CAUSE_OF_SEVERAL = {
    Cause.COMPUTE: "their kernels take longer",
    Cause.INPUT: "they wait for their input",
    Cause.HOST: "they are held up on the host",
    Cause.UNKNOWN: "only a capture can tell whether a GPU or a host is slow",
}
_PARTS = {
    FORWARD: "in the forward pass",
    BACKWARD: "in the backward pass",
    OPTIMIZER: "in the optimizer",
    OTHER: "outside the phases",
    BETWEEN: "between steps",
    GC: "in garbage collection",
}
_EVIDENCE = {
    Evidence.TOKENS: "more tokens go to the experts there",
    Evidence.ACTIVATIONS: "the activations there are larger, as with longer sequences",
    Evidence.KERNELS: "more kernels are launched there",
    Evidence.SHAPES: "the operators there have other shapes, as with longer sequences or more tokens for an expert",
    Evidence.ATTENTION: "only attention takes longer there, as with longer sequences in a packed batch",
}
_MOST_HOSTS_NAMED = 3
_MORE_KERNELS = 1.25
"""A stage that launches this many times the others' kernels has more work, whatever the speed of its GPU."""


def sentences(result: Comparison) -> list[str]:
    """The answer: one sentence for each cause, after one that says so if there is no straggler."""
    alike: dict[tuple[Cause, str], list[Standing]] = {}
    for standing in result.stragglers:
        alike.setdefault((standing.cause or Cause.HOST, _from_watching(standing)), []).append(standing)
    lines = [_stragglers(standings, cause, result.noun) + more for (cause, more), standings in alike.items()]
    if result.slow_stage is not None:
        lines.append(_slow_stage(result))
    lines += [_uneven_work(uneven, result.noun) for uneven in result.uneven_work]
    if result.pauses:
        lines.append(_pauses(result.pauses, result.noun))
    if result.unrecorded_source:
        lines.append(_unrecorded_source(result.unrecorded_source))
    if result.stragglers:
        return lines
    return [_no_straggler(result), *(lines or result.remarks), *_unseen_parts(result)]


@functools.lru_cache(maxsize=64)
def shortened(ranks: str) -> str:
    """For a list that a standing holds whole, and that thousands of standings may share."""
    return abridged(expand(ranks))


def _unseen_parts(result: Comparison) -> list[str]:
    if not result.unseen_parts:
        return []
    places = ", ".join(_PARTS[part] for part in result.unseen_parts)
    return [f"Watching would miss a delay {places}. There the ranks wait for each other, lack peers, or are not timed."]


def _stragglers(standings: list[Standing], cause: Cause, noun: str) -> str:
    who = named([standing.rank for standing in standings], noun).capitalize()
    hosts = sorted({standing.host for standing in standings if standing.host})
    if 0 < len(hosts) <= _MOST_HOSTS_NAMED:
        who += f" on {', '.join(hosts)}"
    if len(standings) == 1:
        (only,) = standings
        late = f"late by {milliseconds(only.late_ns)} ms a step, in {only.late_steps} of {only.steps} steps"
        return f"{who} is {late}: {_CAUSE_OF_ONE[cause]}."
    late_ns = [standing.late_ns for standing in standings]
    extremes = dict.fromkeys(milliseconds(each_ns) for each_ns in (min(late_ns), max(late_ns)))
    late = f"late by {' to '.join(extremes)} ms a step"
    return f"{who} are {late}: {_CAUSE_OF_SEVERAL[cause]}."


def _from_watching(standing: Standing) -> str:
    """The sentences that follow a straggler's, if watched steps show it."""
    if standing.since_step is None:
        return ""
    when = f"since step {standing.since_step}"
    if standing.until_step is not None:
        when = f"from step {standing.since_step} to step {standing.until_step}"
    if standing.part in _PARTS:
        when = f"{_PARTS[standing.part]}, {when}"
    text = f" Watching shows that {when}."
    if standing.among:
        text += f" Ranks {shortened(standing.among)} wait for each other there, so any one of them may be the cause."
    return text


def _slow_stage(result: Comparison) -> str:
    slow = next(stage for stage in result.stages if stage.stage == result.slow_stage)
    others = [stage for stage in result.stages if stage is not slow]
    usual_ns = median(stage.compute_ns for stage in others)
    usual_kernels = median(stage.kernels for stage in others)
    computes_longer = slow.compute_ns - usual_ns >= (slow.late_ns or 0) / 2
    if computes_longer:
        own = f"it computes for {milliseconds(slow.compute_ns)} ms a step"
        evidence = f"{own}, and they for {milliseconds(usual_ns)} ms"
    else:
        evidence = f"they wait {milliseconds(slow.late_ns)} ms a step longer than it does"
        if usual_kernels:
            evidence += f", and it launches {slow.kernels / usual_kernels:.1f} times as many kernels"

    if not computes_longer and not usual_kernels:
        doubt = "The time is outside its operators, so it may have more work or be held up on the host."
    elif len(slow.ranks) == 1 and usual_kernels and slow.kernels < _MORE_KERNELS * usual_kernels:
        doubt = f"Only rank {slow.ranks[0]} was recorded there, so it may have more work or a slower GPU."
    else:
        return f"Stage {slow.stage} has more work than the others: {evidence}."
    return f"Stage {slow.stage} takes longer than the others: {evidence}. {doubt}"


def _uneven_work(uneven: UnevenWork, noun: str) -> str:
    who = named(uneven.ranks, noun)
    if uneven.evidence is Evidence.MOVES:
        return (
            f"Work is uneven among replicas: in each step one computes {milliseconds(uneven.late_ns)} ms longer than "
            f"is usual, and not always the same ({who}). Sequence lengths or the loads of experts may differ."
        )
    late = f"{milliseconds(uneven.late_ns)} ms a step"
    return f"Work is uneven among replicas: the others wait {late} for {who}, and {_EVIDENCE[uneven.evidence]}."


def _pauses(pauses: Pauses, noun: str) -> str:
    where = "while loading data" if pauses.in_input else "on the host, as garbage collection does"
    return (
        f"Pauses of {milliseconds(pauses.pause_ns)} ms move from {noun} to {noun} {where}: "
        f"in {pauses.paused_steps} of {pauses.steps} steps, on {named(pauses.ranks, noun)}."
    )


def _unrecorded_source(source: UnrecordedSource) -> str:
    verb = "was" if len(source.ranks) == 1 else "were"
    listed = compact(source.ranks)
    wanted = listed if listed == abridged(source.ranks) else "those ranks, which --json lists,"
    return (
        f"The waiting leads to {named(source.ranks, 'rank')}, which {verb} not recorded, or not whole: "
        f"collectives there take {milliseconds(source.wait_ns)} ms a step longer for "
        f"{named(source.seen_from, 'rank')} than for the peers. "
        f"Capture again with {wanted} in profile_ranks."
    )


def _no_straggler(result: Comparison) -> str:
    if not result.conclusive:
        return "Cannot tell whether there is a straggler."
    missed = []
    if result.left_out_ranks:
        missed.append(f"rank(s) {abridged(result.left_out_ranks)} were left out")
    if result.has_mismatches:
        missed.append("some collectives do not match up")
    if result.unseen_ranks:
        missed.append(f"{result.unseen_ranks} other(s) were not recorded")
    if result.uncompared_ranks:
        missed.append(f"rank(s) {abridged(result.uncompared_ranks)} could not be compared")
    if missed:
        return f"No straggler among the compared ranks: {'; '.join(missed)}. A wait for those looks like transfer."
    if result.unseen_parts:
        return "No straggler in the parts that can be compared."
    if result.remarks and not result.names_a_cause:
        return "No steady straggler."
    return "No straggler."
