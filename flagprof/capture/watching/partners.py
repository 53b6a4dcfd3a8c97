"""Find out for whom a rank waits in each part of a step.

A part in which it does is as long as its slowest partner makes it, so `ranks` must not hold that time against it.
"""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flagprof.capture.annotations.replacements import Replacement
from flagprof.capture.patching import hide_frame, hide_from_compiler
from flagprof.capture.watching import groups
from flagprof.config.selection import compact
from flagprof.model.groups import Kind, kind_described
from flagprof.model.manifest import Partners
from flagprof.model.parts import BACKWARD, BETWEEN, FORWARD, OTHER

_INSIDE_LAYERS = (Kind.TENSOR, Kind.CONTEXT, Kind.EXPERT)
"""Their traffic may pass torch by, as that of Transformer Engine's user buffers and of DeepEP does."""
_MESSAGES = ("send", "recv")
_CALLS = re.compile(r"_?(all_?reduce|all_?gather|reduce|all_?to_?all|broadcast|gather|scatter|barrier)\w*|send|recv")
"""The methods of a process group that return something to wait for."""


@dataclass
class _Stretch:
    """The time between two readings, which lies in one part."""

    part: str = OTHER
    calls: Counter[Any] = field(default_factory=Counter)
    """By group, its calls for which no wait was seen. They count as waited for here, as from C++ or by a stream."""
    waited_for: set[Any] = field(default_factory=set)
    started: set[Any] = field(default_factory=set)


class Survey:
    """Follows the stopwatch for two steps. It counts the calls of the first, whose waits may lie in the second."""

    def __init__(self) -> None:
        self._members = {group: ranks for group, ranks in groups.members().items() if len(ranks) > 1}
        self.has_seen_a_step = False
        self._is_open = True
        self._is_spoilt = False
        self._sends = False
        self._counts = self._read_counts()
        self._stretch = _Stretch()
        self._stretches: list[_Stretch] = []
        self._step_begins_at = 0
        """The place in `_stretches` of the running step's first."""
        self._works: dict[int, tuple[Any, _Stretch, int]] = {}
        """The group, stretch and count of each call, by its handle's `id`. The handle would keep its tensors alive."""
        self._replacements = self._listen() if self._members else []
        for replacement in self._replacements:
            replacement.put()

    def part_ended(self, part: str) -> None:
        if not self.has_seen_a_step:
            counts = self._read_counts()
            self._stretch.calls.update({group: count - self._counts[group] for group, count in counts.items()})
            self._counts = counts
        self._stretch.part = part
        self._stretches.append(self._stretch)
        self._stretch = _Stretch()

    def other_was_forward(self) -> None:
        for stretch in self._stretches[self._step_begins_at :]:
            if stretch.part == OTHER:
                stretch.part = FORWARD

    def second_step_begins(self) -> None:
        self.part_ended(BETWEEN)
        self.has_seen_a_step = True
        self._step_begins_at = len(self._stretches)

    def finish(self) -> Partners | None:
        """The third step is about to begin. None if a group's backend keeps no count."""
        self.part_ended(BETWEEN)
        self.close()
        if self._is_spoilt:
            return None
        kinds = {group: kind_described(getattr(group, "group_desc", "")) for group in self._members}
        in_layers = [group for group, kind in kinds.items() if kind in _INSIDE_LAYERS]
        waited_for = {part: set(in_layers) for part in (FORWARD, BACKWARD)}
        started: dict[str, set[Any]] = {}
        for stretch in self._stretches:
            waited_for.setdefault(stretch.part, set()).update(stretch.waited_for, +stretch.calls)
            started.setdefault(stretch.part, set()).update(stretch.started)
        only_started = {part: used - waited_for[part] for part, used in started.items()}
        return Partners(self._spelled(waited_for), self._spelled(only_started), self._sends)

    def close(self) -> None:
        self._is_open = False
        for replacement in self._replacements:
            replacement.take_away()

    def _spelled(self, by_part: dict[str, set[Any]]) -> dict[str, list[str]]:
        return {part: sorted({compact(self._members[each]) for each in used}) for part, used in by_part.items() if used}

    def _read_counts(self) -> dict[Any, int]:
        return {group: self._count_of(group) for group in self._members}

    def _count_of(self, group: Any) -> int:
        try:
            return int(group._get_sequence_number_for_group())
        except Exception:
            self._is_spoilt = True
            return 0

    def _listen(self) -> list[Replacement]:
        distributed = sys.modules["torch.distributed"]
        owner = distributed.ProcessGroup
        names = [name for name in vars(owner) if _CALLS.fullmatch(name)]
        calls = [Replacement(owner, name, self._noting_call(getattr(owner, name), name in _MESSAGES)) for name in names]
        return [*calls, Replacement(distributed.Work, "wait", self._noting_wait(distributed.Work.wait))]

    def _noting_call(self, real: Callable[..., Any], is_message: bool) -> Callable[..., Any]:
        def method(group: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_counted = self._is_open and not self.has_seen_a_step and group in self._members
            before = self._count_of(group) if is_counted else 0
            try:
                work = real(group, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            self._works.pop(id(work), None)
            if is_counted:
                self._note_call(group, work, self._count_of(group) - before, is_message)
            return work

        return hide_from_compiler(method)

    def _note_call(self, group: Any, work: Any, counted: int, is_message: bool) -> None:
        self._stretch.started.add(group)
        if is_message:  # NCCL does not count these, and a batch of them has another handle.
            self._sends = True
            self._stretch.waited_for.add(group)
        if work is not None:
            self._works[id(work)] = group, self._stretch, counted

    def _noting_wait(self, real: Callable[..., Any]) -> Callable[..., Any]:
        def wait(work: Any, /, *args: Any, **kwargs: Any) -> Any:
            if call := self._works.pop(id(work), None):
                group, stretch, counted = call
                stretch.calls[group] -= counted
                self._stretch.waited_for.add(group)
            try:
                return real(work, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise

        return hide_from_compiler(wait)
