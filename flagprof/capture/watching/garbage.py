"""The time that Python spends collecting garbage."""

from __future__ import annotations

import contextlib
import gc
from collections import deque
from functools import partial
from itertools import accumulate
from time import perf_counter_ns


class CollectionClock:
    """Adds up the times at which collections start, and those at which they stop.

    The callback is made of C functions alone. In a Python function the trainer's signal handlers could run, and the
    collector would drop what they raise, such as a KeyboardInterrupt.
    """

    def __init__(self) -> None:
        self._starts_ns = deque([0], maxlen=1)
        self._stops_ns = deque([0], maxlen=1)
        self._taken_ns = 0

        class Phases:
            start = _adding_the_time(self._starts_ns)
            stop = _adding_the_time(self._stops_ns)

        # The collector calls it with "start" or "stop", and with a dictionary that `getattr` takes for a default.
        self._callback = partial(getattr, Phases())
        gc.callbacks.append(self._callback)

    def take_ns(self) -> int:
        """The time in collections since the last call."""
        total_ns = self._stops_ns[0] - self._starts_ns[0]
        if total_ns < self._taken_ns:  # Another thread is in the middle of one.
            return 0
        new_ns = total_ns - self._taken_ns
        self._taken_ns = total_ns
        return new_ns

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._callback)


def _adding_the_time(total_ns: deque[int]) -> property:
    """Each reading of it adds the present time to the one number in `total_ns`."""
    additions = map(total_ns.append, accumulate(iter(perf_counter_ns, None)))
    return property(partial(next, additions))
