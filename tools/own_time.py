"""Stands before pretrain_gpt.py as in_turn.py does, and counts the time that flagprof's own code takes in each step."""

from __future__ import annotations

import atexit
import json
import os
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import in_turn
from flagprof.capture.phases import Phases
from flagprof.capture.recorder import Recorder
from flagprof.capture.stopwatch import Stopwatch


class OwnTime:
    def __init__(self) -> None:
        self.in_calls_ns: Counter[int] = Counter()
        """On the training thread, by step."""
        self.in_threads_ns: dict[int, int] = {}
        """The processor time of flagprof's threads, up to each step. They may hold the GIL for all of it."""
        self._step = 0
        self._is_inside = False

    def count(self, owner: type, name: str) -> None:
        real = getattr(owner, name)

        def counted(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return real(*args, **kwargs)
            if owner is Recorder and name == "begin":
                self._step = args[1]
                self.in_threads_ns[self._step] = _time_of_our_threads_ns()
            self._is_inside = True
            began_ns = time.perf_counter_ns()
            try:
                return real(*args, **kwargs)
            finally:
                self.in_calls_ns[self._step] += time.perf_counter_ns() - began_ns
                self._is_inside = False

        setattr(owner, name, counted)


def _time_of_our_threads_ns() -> int:
    ours = [thread.ident for thread in threading.enumerate() if thread.name.startswith("flagprof")]
    return sum(time.clock_gettime_ns(time.pthread_getcpuclockid(ident)) for ident in ours if ident)


def main() -> None:
    own = OwnTime()
    for owner in (Recorder, Phases, Stopwatch):
        own.count(owner, "begin")
        own.count(owner, "end")
    own.count(Stopwatch, "split")
    result = {"in_calls_ns": own.in_calls_ns, "in_threads_ns": own.in_threads_ns}
    atexit.register(lambda: Path(os.environ["OWN_TIME_FILE"]).write_text(json.dumps(result)))
    in_turn.train()


if __name__ == "__main__":
    main()
