"""Which of some ranks that wait for each other has left the order in which it usually makes its collectives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from flagprof.analysis.hang.waits import Recorded
from flagprof.model.flight import Call

_SHORTEST_USUAL_RUN = 2
_MOST_OF_USUAL = 0.5
_WAYS_TO_COMPARE: tuple[Callable[[Call], Hashable], ...] = (
    lambda call: (call.group, call.operation),
    lambda call: (call.group, call.operation, call.inputs),
)
"""Sizes come second, since they may differ from step to step."""


def out_of_order(ranks: dict[int, Recorded]) -> list[int]:
    """Steps repeat, so a rank's calls up to the one that holds it have come before in just that order.

    For a rank that has skipped or added one, that is true only of the few since. Empty if none stands out.
    """
    for signature in _WAYS_TO_COMPARE:
        runs = {rank: _longest_repeat([signature(call) for call in _history(each)]) for rank, each in ranks.items()}
        longest = max(runs.values())
        odd = [rank for rank, run in runs.items() if run <= _MOST_OF_USUAL * longest and _is_long(ranks[rank], longest)]
        if odd and longest >= _SHORTEST_USUAL_RUN:
            return sorted(odd)
    return []


def _is_long(recorded: Recorded, usual_run: int) -> bool:
    """A short history, as that of a dump with only the unfinished calls, has no long repeat for that reason alone."""
    return len(_history(recorded)) > _MOST_OF_USUAL * usual_run + 1 and any(
        call.is_finished for call in _history(recorded)
    )


def _history(recorded: Recorded) -> list[Call]:
    """Its calls, up to and with the oldest unfinished one."""
    held_by = recorded.unfinished[0]
    calls = recorded.dump_with(held_by).calls
    return calls[: next(index for index, call in enumerate(calls) if call is held_by) + 1]


def _longest_repeat(items: Sequence[Hashable]) -> int:
    """The length of the longest ending of `items` that also ends earlier."""
    letters: dict[Hashable, str] = {}
    text = "".join(letters.setdefault(item, chr(len(letters))) for item in items)
    low, high = 0, len(text) - 1
    while low < high:
        length = (low + high + 1) // 2
        if text[-length:] in text[:-1]:
            low = length
        else:
            high = length - 1
    return low
