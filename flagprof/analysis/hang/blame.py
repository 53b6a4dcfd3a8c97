"""Follow the waiting of a stalled job to the ranks at its head."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from flagprof.analysis.hang import places
from flagprof.analysis.hang.order import out_of_order
from flagprof.analysis.hang.waits import Meeting, Waits
from flagprof.enums import StrEnum
from flagprof.model.parts import CHECKPOINT, EVALUATION, PROFILER
from flagprof.model.pulse import PULSE_S
from flagprof.model.signs import JobSigns, Life, Signs

_TAKES_ITS_TIME = (CHECKPOINT, EVALUATION, PROFILER)
"""Nobody is accused of these, since they are long in a healthy job too."""
_SILENCE_NS = 3 * PULSE_S * 1e9


class Reason(StrEnum):
    """Why the waiting ends at a rank."""

    HOST = "host"
    """It waits for no other rank."""
    HOLDS_GIL = "holds_gil"
    SUSPENDED = "suspended"
    SILENT = "silent"
    """It stopped writing before the others stalled."""
    DIED = "died"
    ENDED = "ended"
    DEVICE = "device"
    """It has not finished a collective that other members have."""
    SKIPPED = "skipped"
    """It has left its usual order of collectives."""
    MISMATCH = "mismatch"
    """It has called something else than the other members."""
    BUSY = "busy"
    """It is in a checkpoint, an evaluation or a capture."""
    MOVING = "moving"
    NO_EVIDENCE = "no_evidence"
    """Whether it waits for anyone is not known."""
    CIRCLE = "circle"
    TRANSFER = "transfer"
    """All members have arrived, and the collective does not finish."""


_EXCUSED = (Reason.BUSY, Reason.MOVING)


@dataclass
class Blame:
    waits: Waits
    waiting: set[int] = field(default_factory=set)
    """The ranks that wait for others, known or not."""
    culprits: dict[int, Reason] = field(default_factory=dict)
    suspects: dict[int, Reason] = field(default_factory=dict)
    """The waiting leads to these too, but what was saved does not show them to be at fault."""
    excused: dict[int, Reason] = field(default_factory=dict)
    """They are waited for, or stalled, with a good reason."""


def find_blame(job: JobSigns) -> Blame:
    ranks = {signs.rank: signs for signs in job.ranks}
    waits = Waits(job.ranks, job.world_size)
    blame = Blame(waits)
    blame.waiting = set(waits.meeting_of) | {rank for rank, each in ranks.items() if places.is_in_communication(each)}
    oldest_ns = max(signs.age_ns or 0 for signs in job.ranks)
    heads = {
        rank: _reason(ranks.get(rank), rank in waits.recorded, oldest_ns)
        for rank in range(job.world_size)
        if rank not in blame.waiting
    }
    _sort_heads(blame, heads, _reached(blame, heads, job), ranks)
    for meeting in waits.meetings:
        if meeting.members and not meeting.absent:
            _judge_full_meeting(blame, meeting)
    _judge_circles(blame, ranks)
    if not blame.culprits and not blame.excused:
        _name_the_only_suspect(blame, heads)
    return blame


def _reason(signs: Signs | None, has_dump: bool, oldest_ns: int) -> Reason:
    """For a rank that is not seen to wait. `oldest_ns` is the highest age of any rank."""
    if signs is None:
        return Reason.NO_EVIDENCE
    if signs.life is Life.SUSPENDED:
        return Reason.SUSPENDED
    if signs.saved.place or has_dump:
        if signs.saved.is_communicating:
            return Reason.MOVING
        if places.activity_of(signs) in _TAKES_ITS_TIME:
            return Reason.BUSY
        if signs.saved.holds_gil:
            return Reason.HOLDS_GIL
        return Reason.HOST if has_dump or not places.may_wait_unseen(signs) else Reason.NO_EVIDENCE
    if signs.life is Life.EXITED:
        return Reason.ENDED
    if signs.pulse is None or signs.pulse.has_snapshot or signs.life is Life.UNKNOWN:
        return Reason.NO_EVIDENCE
    if signs.life is Life.ALIVE:
        return Reason.MOVING
    if signs.life is Life.MUTE and signs.pulse.activity in _TAKES_ITS_TIME:
        return Reason.BUSY
    if oldest_ns - signs.pulse.age_ns < min(_SILENCE_NS, signs.pulse.timeout_ns / 2):
        return Reason.NO_EVIDENCE
    return Reason.DIED if signs.life.has_ended else Reason.SILENT


def _reached(blame: Blame, heads: dict[int, Reason], job: JobSigns) -> set[int]:
    """The heads to which the waiting leads. Where no dump says for whom a rank waits, that may be any of them."""
    awaited = blame.waits.awaited
    blind = blame.waiting - {rank for meeting in blame.waits.meetings if meeting.members for rank in meeting.waiting}
    reached = awaited & heads.keys()
    if awaited & blind or (blind and not awaited):
        return reached | {rank for rank, reason in heads.items() if reason not in (Reason.MOVING, Reason.ENDED)}
    if blame.waiting:
        return reached
    stuck = {signs.rank for signs in job.ranks if signs.is_stalled or signs.saved.place}
    gone = {rank for rank, reason in heads.items() if reason in (Reason.SUSPENDED, Reason.SILENT, Reason.DIED)}
    if gone:
        return gone
    if len(stuck) == job.world_size > 1:  # None of them stands out.
        return {rank for rank in stuck if heads[rank] in _EXCUSED}
    return stuck


def _sort_heads(blame: Blame, heads: dict[int, Reason], reached: set[int], ranks: dict[int, Signs]) -> None:
    for rank in sorted(reached):
        reason = heads[rank]
        if reason in _EXCUSED:
            blame.excused[rank] = reason
        elif reason is Reason.NO_EVIDENCE or (reason is Reason.HOLDS_GIL and places.may_wait_unseen(ranks[rank])):
            blame.suspects[rank] = reason
        else:
            blame.culprits[rank] = reason


def _name_the_only_suspect(blame: Blame, heads: dict[int, Reason]) -> None:
    """If every other rank is accounted for, the one that is left cannot be waiting for anyone."""
    unknown = [rank for rank, reason in heads.items() if reason in (Reason.NO_EVIDENCE, Reason.HOLDS_GIL)]
    if len(unknown) == 1 and list(blame.suspects) == unknown:
        blame.culprits, blame.suspects = blame.suspects, {}


def _judge_full_meeting(blame: Blame, meeting: Meeting) -> None:
    """Nobody is missing from it."""
    waits = blame.waits
    most, *others = waits.variants(meeting)
    if others:
        odd = [rank for variant in others for rank in variant]
        if len(most) <= len(odd):
            odd = out_of_order({rank: waits.recorded[rank] for rank in meeting.waiting})
        _add(blame.culprits if odd else blame.suspects, odd or meeting.waiting, Reason.MISMATCH)
    elif not meeting.finished:
        _add(blame.suspects, meeting.waiting, Reason.TRANSFER)
    elif not waits.awaited.isdisjoint(meeting.waiting):
        # Without that wait for them, their dumps may only have been taken a moment earlier.
        is_clear = len(meeting.waiting) <= len(meeting.members) / 2 and not meeting.call.on_host
        _add(blame.culprits if is_clear else blame.suspects, meeting.waiting, Reason.DEVICE)


def _judge_circles(blame: Blame, ranks: dict[int, Signs]) -> None:
    waits = blame.waits
    circle = _in_circles(waits)
    if not circle:
        return
    # A call that is unfinished need not hold its rank, which may have gone on and be stuck elsewhere.
    if elsewhere := [rank for rank in circle if not places.may_wait_unseen(ranks[rank])]:
        for rank in elsewhere:
            is_busy = places.activity_of(ranks[rank]) in _TAKES_ITS_TIME
            _add(blame.excused if is_busy else blame.culprits, [rank], Reason.BUSY if is_busy else Reason.HOST)
    elif odd := out_of_order({rank: waits.recorded[rank] for rank in circle}):
        _add(blame.culprits, odd, Reason.SKIPPED)
    elif idle := _only_sending(waits, circle):
        _add(blame.culprits, idle, Reason.HOST)
    else:
        _add(blame.suspects, circle, Reason.CIRCLE)


def _only_sending(waits: Waits, circle: set[int]) -> list[int]:
    """Those that are missed at a collective, and have only messages outstanding, as a pipeline keeps them."""
    missed = {
        rank
        for meeting in {waits.meeting_of[rank] for rank in circle}
        if meeting.call.number is not None
        for rank in meeting.absent
    }
    return [rank for rank in circle & missed if all(call.number is None for call in waits.recorded[rank].unfinished)]


def _in_circles(waits: Waits) -> set[int]:
    """The ranks whose waiting leads to no head, without those among them for whom none of the others waits."""
    awaited_at: dict[int, list[Meeting]] = defaultdict(list)
    for meeting in waits.meetings:
        for rank in meeting.absent:
            awaited_at[rank].append(meeting)
    left = {meeting for meeting in waits.meetings if meeting.absent}
    explained = [rank for rank in awaited_at if waits.meeting_of.get(rank) not in left]
    while explained:
        for meeting in awaited_at[explained.pop()]:
            if meeting in left:
                left.remove(meeting)
                explained += meeting.waiting
    return _awaited_by_each_other(left, waits)


def _awaited_by_each_other(meetings: set[Meeting], waits: Waits) -> set[int]:
    """Of the ranks that these hold, take away each for which none of the rest waits, until all are waited for."""
    ranks = {rank for meeting in meetings for rank in meeting.waiting}
    times_awaited = Counter(rank for meeting in meetings for rank in meeting.absent)
    still_held = {meeting: len(meeting.waiting) for meeting in meetings}
    unawaited = [rank for rank in ranks if not times_awaited[rank]]
    while unawaited:
        rank = unawaited.pop()
        ranks.remove(rank)
        meeting = waits.meeting_of[rank]
        still_held[meeting] -= 1
        if not still_held[meeting]:
            times_awaited.subtract(meeting.absent)
            unawaited += [other for other in meeting.absent if other in ranks and not times_awaited[other]]
    return ranks


def _add(reasons: dict[int, Reason], ranks: Iterable[int], reason: Reason) -> None:
    reasons.update(dict.fromkeys(ranks, reason))
