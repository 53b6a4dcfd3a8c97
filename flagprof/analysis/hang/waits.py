"""For whom each rank waits, from the ranks' dumps."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from flagprof.config.selection import compact
from flagprof.model.flight import Call, Dump
from flagprof.model.signs import Signs

_WORLD = "default_pg"
_NEEDS_EVERY_MEMBER = re.compile(r"all_?reduce|all_?gather|reduce_scatter|barrier")
"""If one of these has finished anywhere, every member has taken part. A broadcast can finish before that."""
_SAME_INPUTS_EVERYWHERE = re.compile(r"all_?reduce|broadcast|reduce_scatter|all_?gather(_base|_into_tensor)")


@dataclass(eq=False)
class Meeting:
    """A collective or a message, that holds some ranks."""

    call: Call
    members: tuple[int, ...]
    """Empty where they are not known."""
    waiting: list[int] = field(default_factory=list)
    """The ranks that it holds."""
    absent: list[int] = field(default_factory=list)
    """The members that have not reached it, or of which nothing is known."""
    finished: list[int] = field(default_factory=list)

    @functools.cached_property
    def spelled(self) -> tuple[str, str]:
        """`members` and `absent`, each as in `0-3,8`. Thousands of ranks may share them."""
        return compact(self.members), compact(self.absent)


class Recorded:
    """One rank's dumps."""

    def __init__(self, signs: Signs) -> None:
        self.dumps = [dump for dump in signs.dumps if dump.was_recording]
        self._members = signs.members
        self.unfinished = [call for dump in self.dumps for call in dump.calls if not call.is_finished]
        self._collectives = {
            (call.group, call.on_host, call.number): call for dump in self.dumps for call in dump.calls
        }
        self._last_number: dict[tuple[str, bool], int] = {}
        for group, on_host, number in self._collectives:
            if number is not None:
                self._last_number[group, on_host] = max(number, self._last_number.get((group, on_host), 0))

    @functools.cached_property
    def finished_up_to(self) -> dict[str, int]:
        """For each group on the GPU, the number of its last finished collective."""
        numbers = {group: number for (group, on_host), number in self._last_number.items() if not on_host}
        for call in self.unfinished:
            if call.number is not None and not call.on_host:
                numbers[call.group] = min(numbers[call.group], call.number - 1)
        return numbers

    def members_of(self, group: str) -> tuple[int, ...]:
        listed = (dump.members[group] for dump in self.dumps if group in dump.members)
        return next(listed, self._members.get(group, ()))

    def own(self, call: Call) -> Call | None:
        """Its own call that belongs to another rank's."""
        return self._collectives.get((call.group, call.on_host, call.number))

    def has_finished(self, call: Call, dump_of_call: Dump) -> bool:
        if own := self.own(call):
            return own.is_finished
        assert call.number is not None
        if (last := self._last_number.get((call.group, call.on_host))) is not None:
            return last > call.number
        # It has no entry of that group. Ranks with the same ids for their groups are taken to have made them alike.
        return any(
            dump.last_finished.keys() == dump_of_call.last_finished.keys()
            and not any(each.is_finished and each.number is not None for each in dump.calls)
            and call.description != _WORLD
            and dump.last_finished.get(-1 if call.local_id is None else call.local_id, -1) >= call.number
            for dump in self.dumps
        )

    def dump_with(self, call: Call) -> Dump:
        return next(dump for dump in self.dumps if any(each is call for each in dump.calls))


class Waits:
    """A rank is held by its oldest unfinished call. The later ones only queue behind that.

    But one that needs every member, and has finished on another, comes first: this rank's GPU should be past it too.
    """

    def __init__(self, ranks: list[Signs], world_size: int) -> None:
        every = {signs.rank: Recorded(signs) for signs in ranks}
        self.recorded = {rank: recorded for rank, recorded in every.items() if recorded.dumps}
        self._world = tuple(range(world_size))
        self.meeting_of: dict[int, Meeting] = {}
        self.call_of: dict[int, Call] = {}
        """The one that holds each rank."""
        collectives: dict[tuple[str, bool, int, int], Meeting] = {}
        for rank, recorded in self.recorded.items():
            if not recorded.unfinished:
                continue
            overdue = (call for call in recorded.unfinished if self._has_finished_elsewhere(call, recorded))
            call = self.call_of[rank] = next(overdue, recorded.unfinished[0])
            members = recorded.members_of(call.group) or self._guess_members(call)
            if call.number is None:
                meeting = _message(call, members)
            else:
                key = call.group, call.on_host, call.number, members[0]  # Groups that were split may share a name.
                meeting = collectives.setdefault(key, Meeting(call, members))
            meeting.waiting.append(rank)
            self.meeting_of[rank] = meeting
        for meeting in collectives.values():
            self._take_attendance(meeting)

    @property
    def meetings(self) -> list[Meeting]:
        return list(dict.fromkeys(self.meeting_of.values()))

    def variants(self, meeting: Meeting) -> list[list[int]]:
        """The waiting ranks, sorted by what they have called. More than one list is a mismatch."""
        by_call = defaultdict(list)
        for rank in meeting.waiting:
            call = self.call_of[rank]
            by_call[call.operation, call.inputs if _SAME_INPUTS_EVERYWHERE.search(call.operation) else ""].append(rank)
        return sorted(by_call.values(), key=len, reverse=True)

    def _has_finished_elsewhere(self, call: Call, recorded: Recorded) -> bool:
        if call.number is None or call.on_host or not _NEEDS_EVERY_MEMBER.search(call.operation):
            return False
        return call.number <= self._furthest.get((call.group, recorded.members_of(call.group)[:1]), -1)

    @functools.cached_property
    def _furthest(self) -> dict[tuple[str, tuple[int, ...]], int]:
        """The last collective that any member has finished, by the group's name and its first member."""
        furthest: dict[tuple[str, tuple[int, ...]], int] = {}
        for recorded in self.recorded.values():
            for group, number in recorded.finished_up_to.items():
                key = group, recorded.members_of(group)[:1]
                furthest[key] = max(number, furthest.get(key, number))
        return furthest

    def _guess_members(self, call: Call) -> tuple[int, ...]:
        """gloo's dumps do not list them."""
        return self._world if call.description == _WORLD else self._users_of_groups[call.group]

    @functools.cached_property
    def _users_of_groups(self) -> dict[str, tuple[int, ...]]:
        users = defaultdict(list)
        for rank, recorded in self.recorded.items():
            for group in {call.group for dump in recorded.dumps for call in dump.calls}:
                users[group].append(rank)
        return {group: tuple(ranks) for group, ranks in users.items()}

    def _take_attendance(self, meeting: Meeting) -> None:
        call = meeting.call
        dump = self.recorded[meeting.waiting[0]].dump_with(call)
        for member in sorted(set(meeting.members) - set(meeting.waiting)):
            recorded = self.recorded.get(member)
            has_finished = recorded is not None and recorded.has_finished(call, dump)
            (meeting.finished if has_finished else meeting.absent).append(member)
        if meeting.finished and _NEEDS_EVERY_MEMBER.search(call.operation):
            meeting.absent = []


def _message(call: Call, members: tuple[int, ...]) -> Meeting:
    """A send or a receive waits for its other end, whatever that is doing."""
    if call.peer is None or call.peer >= len(members):
        return Meeting(call, ())
    return Meeting(call, members, absent=[members[call.peer]])
