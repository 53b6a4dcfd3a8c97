"""The categories of torch.profiler's events: which table each goes to, and what a file holds that is not understood."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from flagprof.model.charges import TORCH_MODULE_PREFIX
from flagprof.model.events import NONE, Content, Trace
from flagprof.model.links import link
from flagprof.model.runtimes import LAUNCH
from flagprof.store.export import CRITICAL_PATH_CATEGORY
from flagprof.traces.readers.kineto.schema import Event

PYTHON_CALL = "python_function"

_CATEGORIES = {
    Content.KERNELS: r"kernel",
    Content.COPIES: r"(?:\w+_)?mem(?:cpy|set)",
    Content.CALLS: r"runtime|\w+_(?:runtime|driver)",
    Content.RANGES: r"user_annotation",
    Content.OPERATORS: r"cpu_op|operator",
}
_COUNTER_RANGES = {"cuda_profiler_range", "mlu_profiler_range"}
_NO_WORK = re.compile(
    r"trace|overhead|python_function|(?:cuda|musa)_event|mlu_notifier|\w+_sync|\w+_user_annotation"
    rf"|{'|'.join(_COUNTER_RANGES)}|{CRITICAL_PATH_CATEGORY}",
    re.I,
)
"""Categories that are known, and hold no work that the tables lack."""
_OTHER_RUNTIME = re.compile(r"(?!cuda_|hip_)(\w+)_(?:runtime|driver)")
_CHECKED_RUNTIMES = {"mlu", "musa", "privateuse1", "xpu"}
"""Their kernels are recorded as CUDA's are, each with the id of its launch."""
_COPY_CALL = re.compile("Mem(?:cpy|set)|Copy|Fill")
_MAX_CATEGORIES_SHOWN = 5


@functools.lru_cache(256)
def table_of(category: str | None) -> Content | None:
    for table, pattern in _CATEGORIES.items():
        if re.fullmatch(pattern, category or "", re.I):
            return table
    return None


def modules_among(python_calls: Iterable[Event[Any]]) -> list[Event[Any]]:
    """The calls of modules, which are ranges. All other calls of a Python stack are left out."""
    return [event for event in python_calls if event.name.startswith(TORCH_MODULE_PREFIX)]


def _launches_are_known(trace: Trace) -> bool:
    """A lost kernel shows only where the calls that launch kernels can be told by their names."""
    rows = link(trace.kernels, trace.calls)
    calls = trace.calls[rows[rows != NONE]]
    return bool(len(calls) and (trace.named(calls, LAUNCH) | trace.named(calls, _COPY_CALL)).all())


class Census:
    """The categories and pids that one file's events name. Noting an event twice changes nothing."""

    def __init__(self) -> None:
        self.unknown: defaultdict[str, set[str]] = defaultdict(set)
        """The categories that are not understood, each with the pids of its events."""
        self._categories: set[str] = set()
        self._pids_by_table: defaultdict[Content, set[str]] = defaultdict(set)
        self.may_be_merged = False
        """Whether events of one kind have several pids, or some event names a rank."""

    def note(self, category: str | None, table: Content | None, events: Sequence[Event[Any]]) -> None:
        """`table` is where the events go, or None if they are left out."""
        category = category or ""
        self._categories.add(category)
        if table is None and _NO_WORK.fullmatch(category):
            return
        pids = set(map(str, {event.pid for event in events}))
        if table is None:
            self.unknown[category] |= pids
        else:
            self._pids_by_table[table] |= pids
            if len(self._pids_by_table[table]) > 1 or events[0].args.rank is not None:
                self.may_be_merged = True

    def add(self, other: Census) -> None:
        """As if the other's events had been noted here."""
        self._categories |= other._categories
        for category, pids in other.unknown.items():
            self.unknown[category] |= pids
        for table, pids in other._pids_by_table.items():
            self._pids_by_table[table] |= pids
        if other.may_be_merged or any(len(pids) > 1 for pids in self._pids_by_table.values()):
            self.may_be_merged = True

    def describe(self, trace: Trace) -> None:
        """Put into the trace's `info` whatever keeps it from being `complete`."""
        info = trace.info
        info.counter_mode = not _COUNTER_RANGES.isdisjoint(self._categories)
        if unread := self._unknown_outside_the_host():
            shown = ", ".join(category[:40] or "none" for category in unread[:_MAX_CATEGORIES_SHOWN])
            info.unread.append(
                f"it has events that flagprof does not read (category: {shown}), which may be an accelerator's work"
            )
        runtimes = self._other_runtimes()
        if runtimes and not (_CHECKED_RUNTIMES.issuperset(runtimes) and _launches_are_known(trace)):
            note = f"it traces an accelerator ({', '.join(runtimes)}) whose calls flagprof does not know"
            if len(trace.kernels):
                info.blind_spots.append(note)
            else:
                info.unread.append(note)

    def _other_runtimes(self) -> list[str]:
        matches = [_OTHER_RUNTIME.fullmatch(category) for category in self._categories]
        return sorted({match[1][:40] for match in matches if match})

    def _unknown_outside_the_host(self) -> list[str]:
        """People add events of their own to the host's threads. Those are no device's work."""
        pids = self._pids_by_table
        host = (pids[Content.OPERATORS] | pids[Content.CALLS] | pids[Content.RANGES]) - pids[Content.KERNELS]
        # A category that has a table is unknown only where its events have a phase that is not read.
        return sorted(category for category, own in self.unknown.items() if own - host or table_of(category))
