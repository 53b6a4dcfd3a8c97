"""For whom each rank waits, from the ranks' dumps."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from flagprof.config.selection import compact
from flagprof.model.flight import Call, Dump, History, Members, as_members
from flagprof.model.signs import Saved, Signs

_WORLD = "default_pg"
_NEEDS_EVERY_MEMBER = re.compile(r"all_?reduce|all_?gather|reduce_scatter|barrier")
"""If one of these has finished anywhere, every member has taken part. A broadcast can finish before that."""
_SAME_INPUTS_EVERYWHERE = re.compile(r"all_?reduce|broadcast|reduce_scatter|all_?gather(_base|_into_tensor)")


@dataclass(eq=False)
class Meeting:
    """A collective or a message, that holds some ranks."""

    call: Call
    members: Members
    """Empty where they are not known."""
    waiting: list[int] = field(default_factory=list)
    """The ranks that it holds."""
    absent: list[int] = field(default_factory=list)
    """The members that have not reached it, or of which nothing is known."""
    finished: list[int] = field(default_factory=list)

    @functools.cached_property
    def spelled(self) -> tuple[str, str]:
        """`members` and `absent`, each as in `0-3,8`. Thousands of ranks may share them."""
        return _spell(self.members), compact(self.absent)


_spell = functools.lru_cache(maxsize=1024)(compact)
"""Each message is a meeting of its own, however large its group is."""


class Recorded:
    """One rank's dumps."""

    def __init__(self, saved: Saved) -> None:
        self.dumps = [dump for dump in saved.dumps if dump.was_recording]
        self._members = saved.members
        self.unfinished = [call for dump in self.dumps for call in dump.unfinished]
        self.numbers = {key: numbers for dump in self.dumps for key, numbers in dump.numbers.items()}

    @property
    def history(self) -> History:
        """Only for a rank that has an unfinished call."""
        return next(dump.history for dump in self.dumps if dump.history)

    def members_of(self, group: str) -> Members:
        for dump in self.dumps:
            if group in dump.members:
                return dump.members[group]
        return self._members.get(group, ())

    def identify(self, group: str) -> tuple[str, int | None]:
        """Groups that were split may share a name, but not their first member."""
        return group, next(iter(self.members_of(group)), None)

    def has_finished(self, call: Call, dump_of_call: Dump) -> bool:
        """Whether its own call that belongs to another rank's has."""
        assert call.number is not None
        if numbers := self.numbers.get((call.group, call.on_host)):
            return numbers.has_finished(call.number)
        # It has no entry of that group. Ranks with the same ids for their groups are taken to have made them alike.
        return any(
            dump.last_finished.keys() == dump_of_call.last_finished.keys()
            and not dump.has_finished_collectives
            and call.description != _WORLD
            and dump.last_finished.get(-1 if call.local_id is None else call.local_id, -1) >= call.number
            for dump in self.dumps
        )

    def dump_with(self, call: Call) -> Dump:
        return next(dump for dump in self.dumps if any(each is call for each in dump.unfinished))


class Waits:
    """A rank is held by its oldest unfinished call. The later ones only queue behind that.

    But one that needs every member, and has finished on another, comes first: this rank's GPU should be past it too.
    """

    def __init__(self, ranks: list[Signs], world_size: int) -> None:
        every = {signs.rank: Recorded(signs.saved) for signs in ranks}
        self.recorded = {rank: recorded for rank, recorded in every.items() if recorded.dumps}
        self._world = range(world_size)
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
        self.meetings = list(dict.fromkeys(self.meeting_of.values()))
        self.awaited = {rank for meeting in self.meetings for rank in meeting.absent}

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
        return call.number <= self._furthest.get(recorded.identify(call.group), -1)

    @functools.cached_property
    def _furthest(self) -> dict[tuple[str, int | None], int]:
        """The last collective that any member has finished, for each group on the GPU."""
        furthest: dict[tuple[str, int | None], int] = {}
        for recorded in self.recorded.values():
            for (group, on_host), numbers in recorded.numbers.items():
                if not on_host:
                    key = recorded.identify(group)
                    furthest[key] = max(numbers.finished_up_to, furthest.get(key, -1))
        return furthest

    def _guess_members(self, call: Call) -> Members:
        """gloo's dumps do not list them."""
        return self._world if call.description == _WORLD else self._users_of_groups[call.group]

    @functools.cached_property
    def _users_of_groups(self) -> dict[str, Members]:
        users = defaultdict(list)
        for rank, recorded in self.recorded.items():
            for group in {group for dump in recorded.dumps for group in dump.used_groups}:
                users[group].append(rank)
        return {group: as_members(tuple(ranks)) for group, ranks in users.items()}

    def _take_attendance(self, meeting: Meeting) -> None:
        call = meeting.call
        dump = self.recorded[meeting.waiting[0]].dump_with(call)
        for member in sorted(set(meeting.members) - set(meeting.waiting)):
            recorded = self.recorded.get(member)
            has_finished = recorded is not None and recorded.has_finished(call, dump)
            (meeting.finished if has_finished else meeting.absent).append(member)
        if meeting.finished and _NEEDS_EVERY_MEMBER.search(call.operation):
            meeting.absent = []


def _message(call: Call, members: Members) -> Meeting:
    """A send or a receive waits for its other end, whatever that is doing."""
    if call.peer is None or call.peer >= len(members):
        return Meeting(call, ())
    return Meeting(call, members, absent=[members[call.peer]])
