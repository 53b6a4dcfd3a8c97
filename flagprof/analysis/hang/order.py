"""Which of some ranks that wait for each other has left the order in which it usually makes its collectives."""

from __future__ import annotations

from flagprof.analysis.hang.waits import Recorded

_SHORTEST_USUAL_RUN = 2
_MOST_OF_USUAL = 0.5


def out_of_order(ranks: dict[int, Recorded]) -> list[int]:
    """Steps repeat, so a rank's calls up to the one that holds it have come before in just that order.

    For a rank that has skipped or added one, that is true only of the few since. Empty if none stands out.
    """
    histories = {rank: recorded.history for rank, recorded in ranks.items()}
    by_operation = {rank: history.repeat for rank, history in histories.items()}
    by_inputs = {rank: history.repeat_with_inputs for rank, history in histories.items()}
    for runs in (by_operation, by_inputs):  # Sizes come second, since they may differ from step to step.
        longest = max(runs.values())
        unusual = _MOST_OF_USUAL * longest
        # A short history, as that of a dump with only the unfinished calls, has no long repeat for that reason alone.
        odd = [rank for rank, run in runs.items() if run <= unusual and histories[rank].calls > unusual + 1]
        if odd and longest >= _SHORTEST_USUAL_RUN:
            return sorted(odd)
    return []
