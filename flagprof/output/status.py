"""`flagprof status` for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from flagprof.analysis.hang.blame import Reason
from flagprof.analysis.hang.status import RankStatus, State, Status, Wait
from flagprof.config.selection import abridged, expand
from flagprof.model.parts import CHECKPOINT, DATA, EVALUATION, LOGGING, PROFILER
from flagprof.output.between import shares_sentence
from flagprof.output.status_ranks import show_ranks
from flagprof.output.text import Page, Style, capitalised, first, milliseconds, named

_STYLES = {State.RUNNING: Style.GOOD, State.STALLED: Style.BAD, State.ENDED: Style.BOLD, State.UNKNOWN: Style.DOUBTFUL}
_PLACES = {
    CHECKPOINT: "a checkpoint",
    EVALUATION: "an evaluation",
    LOGGING: "logging",
    PROFILER: "flagprof's capture",
    DATA: "the data loader",
}
_REASONS = {
    Reason.HOST: "stuck, and waiting for no other rank",
    Reason.HOLDS_GIL: "stuck in C code that holds the GIL",
    Reason.SUSPENDED: "suspended, by a signal or a debugger",
    Reason.SILENT: "silent since before the others stalled, so frozen, dead or cut off from the disk",
    Reason.DIED: "dead or frozen since before the others stalled",
    Reason.ENDED: "ended, while the others still need it",
    Reason.DEVICE: "behind in a collective that other members have finished, so the GPU or its link has failed",
    Reason.SKIPPED: "out of its usual order of collectives, so it has skipped or added one",
    Reason.MISMATCH: "in another call than other members of the group",
    Reason.BUSY: "busy, and accused of nothing",
    Reason.MOVING: "making steps or collectives when last seen",
    Reason.NO_EVIDENCE: "not watched, or with no dump that shows for whom it waits",
    Reason.CIRCLE: "waiting for each other in a circle",
    Reason.TRANSFER: "all in one collective that does not finish, so look at their GPUs and the network between them",
}
_MOST_FRAMES = 12
_MOST_HOSTS = 3
_GLUE = ("module.py:",)
"""Every layer's call passes through two frames of torch's there."""


def show_status(page: Page, status: Status, top: int) -> None:
    page.line(headline(status), _STYLES[status.state] if status.can_tell else Style.DOUBTFUL)
    if status.state is State.STALLED:
        _show_heads(page, status, top)
        _show_the_others(page, status, top)
    for line in (*_gaps(status, top), *status.remarks):
        page.line(line, Style.DOUBTFUL)
    if status.step_share is not None:
        page.line(shares_sentence(status.step_share, status.outside_shares))
    if status.run_id:
        show_ranks(page, status, top)


def headline(status: Status) -> str:
    text = status.state.value
    if status.step is not None:
        text += f" at step {status.step}"
    if status.state is State.RUNNING and status.steps_per_s:
        return f"{text}: {status.steps_per_s:.3g} steps a second, with a median of {milliseconds(status.step_ns)} ms."
    if status.state is not State.STALLED:
        return f"{text}."
    if ages_ns := [rank.age_ns for rank in status.ranks if rank.age_ns is not None]:
        text += f" for {_duration(max(ages_ns))}"
    if status.is_alive is False:
        text += ", and then ended"
    if status.culprits:
        return f"{text}: held by {named(status.culprits)}."
    if status.suspects:
        return f"{text}: the waiting leads to {named(status.suspects)}, and no culprit can be named."
    if status.activity in _PLACES:
        return f"{text}: in {_PLACES[status.activity]}, with no culprit."
    return f"{text}: no rank stands out."


def _show_heads(page: Page, status: Status, top: int) -> None:
    by_number = {rank.rank: rank for rank in status.ranks}
    reasons = {head.rank: head.reason for head in status.heads}
    culprits = set(status.culprits)

    def likeness(number: int) -> Hashable:
        rank = by_number.get(number)
        return number in culprits, reasons[number], rank and _likeness(rank)

    folds = _fold(sorted(reasons, key=lambda number: number not in culprits), likeness)
    for numbers in first(folds, top):
        ranks = [by_number[number] for number in numbers if number in by_number]
        page.line()
        reason = _REASONS[reasons[numbers[0]]]
        page.line(f"{capitalised(named(numbers))}{_hosts(ranks)}: {reason}.", Style.BOLD)
        if ranks:
            _show_place(page, ranks)
    _note_hidden(page, folds, top)


def _show_place(page: Page, ranks: list[RankStatus]) -> None:
    rank = ranks[0]
    if rank.activity in _PLACES:
        page.line(f"  In {_PLACES[rank.activity]}.")
    if rank.wait:
        awaited = _for_whom(ranks)
        page.line(f"  Unfinished: {_call(rank.wait)}{', waiting' if awaited else ''}{awaited}.")
    frames = [frame for frame in rank.stack or () if not frame.startswith(_GLUE)]
    for frame in frames[:_MOST_FRAMES]:
        page.line(f"    {frame}")
    if len(frames) > _MOST_FRAMES:
        page.line(f"    and {len(frames) - _MOST_FRAMES} more, which --json has", Style.DIM)
    if rank.other_threads:
        page.line(f"  Its other threads are at: {', '.join(sorted({stack[0] for stack in rank.other_threads}))}")


def _show_the_others(page: Page, status: Status, top: int) -> None:
    heads = {head.rank for head in status.heads}
    others = {rank.rank: rank for rank in status.ranks if rank.rank not in heads and (rank.stack or rank.wait)}
    folds = _fold(others, lambda number: _likeness(others[number]))
    if 0 < top < len(folds):  # The few that differ from the rest say most.
        folds.sort(key=len)
    if folds:
        page.line()
        page.line("The others:" if heads else "Where the ranks are:")
    for numbers in first(folds, top):
        ranks = [others[number] for number in numbers]
        page.line(f"  {capitalised(named(numbers))}: {_doing(ranks)}")
    _note_hidden(page, folds, top)
    page.line()


def _doing(ranks: list[RankStatus]) -> str:
    rank = ranks[0]
    words = []
    if rank.wait:
        words.append(f"waiting in {rank.wait.operation} of {rank.wait.group}{_for_whom(ranks)}")
    elif rank.is_waiting:
        words.append("waiting for another rank")
    if rank.activity in _PLACES:
        words.append(f"in {_PLACES[rank.activity]}")
    if rank.line:
        words.append(f"at {rank.line}")
    return ", ".join(words)


def _for_whom(ranks: list[RankStatus]) -> str:
    lists = {rank.wait.waiting_for for rank in ranks if rank.wait and rank.wait.waiting_for}
    return f" for {abridged(number for each in lists for number in expand(each))}" if lists else ""


def _gaps(status: Status, top: int) -> list[str]:
    """What could not be read, and what that leaves open."""
    lines = list(first(status.unreadable, top))
    if hidden := len(status.unreadable) - len(lines):
        lines.append(f"And {hidden} more that cannot be read. --top 0 shows all.")
    if status.missing_ranks:
        line = f"Nothing can be read of {named(status.missing_ranks)}."
        if status.state is State.STALLED and set(status.missing_ranks) - set(status.culprits):
            line += " A rank that is not here may be at fault, or may be waiting like the others."
        lines.append(line)
    return lines


def _likeness(rank: RankStatus) -> Hashable:
    return tuple(rank.stack or ()), rank.wait and (rank.wait.operation, rank.wait.group)


def _fold(numbers: Iterable[int], likeness: Callable[[int], Hashable]) -> list[list[int]]:
    folds: dict[Hashable, list[int]] = {}
    for each in numbers:
        folds.setdefault(likeness(each), []).append(each)
    return list(folds.values())


def _note_hidden(page: Page, folds: list[list[int]], top: int) -> None:
    if 0 < top < len(folds):
        page.line(f"  And {sum(map(len, folds[top:]))} more rank(s). --top 0 shows all.", Style.DIM)


def _call(wait: Wait) -> str:
    numbered = wait.operation if wait.number is None else f"{wait.operation} {wait.number}"
    return f"{numbered} of {wait.group}"


def _hosts(ranks: list[RankStatus]) -> str:
    hosts = sorted({rank.host for rank in ranks if rank.host})
    return f" on {', '.join(hosts)}" if 0 < len(hosts) <= _MOST_HOSTS else ""


def _duration(time_ns: int) -> str:
    seconds = time_ns / 1e9
    return f"{seconds:.0f} s" if seconds < 300 else f"{seconds / 60:,.0f} minutes"
