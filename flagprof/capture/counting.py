"""Hand a saved trace to another process, so that training does not wait for compression or counting."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import Any

from flagprof.capture import tensorboard
from flagprof.capture.disk import PATIENCE_S, Disk
from flagprof.errors import say
from flagprof.model.manifest import Capture
from flagprof.model.records import CountsRecord

_DOING = "counting kernels"
_WAIT_S = 240  # Other nodes wait 300 s for this one to finish.
_HURRIED_WAIT_S = 15  # torchrun kills 30 s after its SIGTERM.
_POLL_S = 0.05
_GROUP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_DROP_GROUP_SIGNALS = f"""
import signal
held = {[int(number) for number in _GROUP_SIGNALS]}
while signal.sigtimedwait(held, 0): pass
signal.pthread_sigmask(signal.SIG_UNBLOCK, held)
"""
"""A new process is in the rank's group for a moment. So it starts with these blocked, and drops any that came."""


def start_helper(python: str, module: str, arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Run a module's `main` from this very copy of flagprof, out of reach of the signals that the rank's group gets."""
    program = "import sys; sys.path[0] = sys.argv.pop(1)" + _DROP_GROUP_SIGNALS
    program += f"from {module} import main; main(*sys.argv[1:])"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _GROUP_SIGNALS)
    try:
        return subprocess.Popen(
            [python, "-c", program, str(Path(__file__).parents[2]), *arguments],
            env=env | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
            **options,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Counters:
    """One process counts at a time, and the captures that are saved meanwhile wait for the next.

    The disk's thread starts the processes and reads their results.
    """

    def __init__(self, disk: Disk, python: str) -> None:
        self._disk = disk
        self.python = python
        self._waiting: list[str] = []
        """The names of the captures that no process has taken yet."""
        self._process: subprocess.Popen[bytes] | None = None
        self._offset = 0
        """Where in `steps.jsonl` the running process's records begin."""
        self._counts: deque[CountsRecord] = deque()
        disk.poll(_DOING, self._advance)

    def count(self, capture: Capture) -> None:
        self._disk.run(_DOING, self._disk.write_pending)  # The process reads the manifest and the records.
        self._disk.run(_DOING, lambda: self._waiting.append(capture.name))
        self._disk.run(_DOING, self._advance)

    def adopt(self, process: subprocess.Popen[bytes]) -> None:
        """For a backend that has been counting in a process of its own."""
        self._process = process

    def take_counts(self) -> list[CountsRecord]:
        """The `counts` records of the processes that have ended, where the trainer may have a use for them."""
        if not self._counts:  # This is asked at every step.
            return []
        return [self._counts.popleft() for _ in range(len(self._counts))]

    def wait(self, hurried: bool) -> None:
        deadline = time.monotonic() + (_HURRIED_WAIT_S if hurried else _WAIT_S)
        while not self._disk.is_stalled and time.monotonic() < deadline:
            self._disk.run(_DOING, self._advance)
            self._disk.flush(max(deadline - time.monotonic(), PATIENCE_S))
            if not (self._process or self._waiting):
                return
            time.sleep(_POLL_S)
        if self._process or self._waiting:
            say("Kernels are not all counted yet. `flagprof steps` need not wait for that, except on Ascend.")

    def _advance(self) -> None:
        folder = self._disk.folder
        if self._process and self._process.poll() is not None:
            self._process = None
            if tensorboard.is_imported():
                self._counts.extend(folder.counts_from(self._offset))
        if self._waiting and not self._process:
            names = self._waiting
            self._waiting = []
            self._offset = folder.records_size()
            self._process = start_helper(self.python, "flagprof.sidecar.count", [str(folder.path), *names])
