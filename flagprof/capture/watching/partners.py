"""Find out with whom a rank communicates in each part of a step.

A part in which it does is as long as its slowest partner makes it, so `ranks` must not hold that time against it.
"""

from __future__ import annotations

import sys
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


class Survey:
    """A follower of the stopwatch, for one step and the time after it. It reads each group's count of collectives."""

    def __init__(self) -> None:
        self._members = {group: ranks for group, ranks in groups.members().items() if len(ranks) > 1}
        self._is_spoilt = False
        self._counts = self._read_counts()
        self._used: dict[str, set[Any]] = {}
        self._sent_in: set[Any] = set()
        """The groups of the open part's sends and receives, which NCCL does not count."""
        self._sends = False
        self._replacements = [self._noting(name) for name in ("send", "recv")] if self._members else []
        for replacement in self._replacements:
            replacement.put()

    def part_ended(self, part: str) -> None:
        counts = self._read_counts()
        used = {group for group, count in counts.items() if count != self._counts.get(group)}
        self._used.setdefault(part, set()).update(used, self._sent_in & self._members.keys())
        self._counts = counts
        self._sent_in = set()

    def other_was_forward(self) -> None:
        self._used.setdefault(FORWARD, set()).update(self._used.pop(OTHER, ()))

    def finish(self) -> Partners | None:
        """The next step is about to begin. None if a group's backend keeps no count."""
        self.part_ended(BETWEEN)
        self.close()
        if self._is_spoilt:
            return None
        for group in self._members:
            if kind_described(getattr(group, "group_desc", "")) in _INSIDE_LAYERS:
                for part in (FORWARD, BACKWARD):
                    self._used.setdefault(part, set()).add(group)
        by_part = {
            part: sorted({compact(self._members[group]) for group in used}) for part, used in self._used.items() if used
        }
        return Partners(by_part, self._sends)

    def close(self) -> None:
        for replacement in self._replacements:
            replacement.take_away()

    def _read_counts(self) -> dict[Any, int]:
        try:
            return {group: group._get_sequence_number_for_group() for group in self._members}
        except Exception:
            self._is_spoilt = True
            return {}

    def _noting(self, name: str) -> Replacement:
        owner = sys.modules["torch.distributed"].ProcessGroup
        real = getattr(owner, name)

        def method(group: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._sends = True
            self._sent_in.add(group)
            try:
                return real(group, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise

        return Replacement(owner, name, hide_from_compiler(method))
