"""What a command costs as a whole process, with all that it starts."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

_SHORTEST_SAMPLING_S = 0.01
_REST_PER_SAMPLING = 20
"""A sample takes longer the more memory there is, and holds the command up. So the sampler rests this much longer."""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def measure(command: list[str], sample_memory: bool = True) -> Cost:
    """Sampling adds up the memory of all its processes, at a cost that shows in a short command.

    Without it, the peak is that of the largest process. That is at least the caller's own, so keep the caller small.
    """
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        sampler = _Sampler(process.pid)
        if sample_memory:
            sampler.start()
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        sampler.has_ended.set()
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()}")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, max(usage.ru_maxrss, sampler.peak_kib) / 1024)


class _Sampler(threading.Thread):
    def __init__(self, pid: int) -> None:
        super().__init__()
        self.peak_kib = 0
        self.has_ended = threading.Event()
        self._pid = pid

    def run(self) -> None:
        interval_s = _SHORTEST_SAMPLING_S
        while not self.has_ended.wait(interval_s):
            started = time.thread_time()
            self.peak_kib = max(self.peak_kib, _memory_kib(self._pid))
            interval_s = max(_REST_PER_SAMPLING * (time.thread_time() - started), _SHORTEST_SAMPLING_S)


def _memory_kib(pid: int) -> int:
    """Of the process and its descendants. A page that several of them share counts once."""
    total = 0
    with contextlib.suppress(OSError):  # It has just ended.
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                total += int(line.split()[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_memory_kib(int(child)) for child in children.read_text().split())
    return total
