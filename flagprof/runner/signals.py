"""Pass the signals that a job gets on to torchrun and its ranks."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from flagprof.config.ancestry import parent_of
from flagprof.errors import FlagprofError

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
NOTICES = (signal.SIGUSR1, signal.SIGUSR2)
"""What a scheduler sends before a time limit, so that the trainer can save a checkpoint."""


def handled_by_torchrun(names: str) -> list[int]:
    """The signals that torchrun passes on to its ranks, which it kills 30 s later. `names` is `signals_to_handle`."""
    given = [name.strip() for name in names.split(",") if name.strip()]
    for name in given:
        if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
            raise FlagprofError(f"signals_to_handle has {name!r}. Write signals as in SIGTERM,SIGINT,SIGUSR1.")
    return sorted({*STOPPING, *(signal.Signals[name] for name in given)})


@contextlib.contextmanager
def forwarding(stopping: Iterable[int], pass_on: Callable[[int], None]) -> Iterator[None]:
    """Call `pass_on` whenever one of `stopping` or a notice arrives."""
    previous_handlers = {}
    for number in {*stopping, *NOTICES}:
        if signal.getsignal(number) != signal.SIG_IGN:  # What is ignored, as under nohup, stays ignored.
            previous_handlers[number] = signal.signal(number, lambda received, _frame: pass_on(received))
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def notify_ranks(torchrun: subprocess.Popen[bytes], number: int) -> None:
    """Send a signal straight to the ranks. torchrun would die of one that it does not handle, and leave them behind."""
    for process in Path("/proc").glob("[0-9]*"):
        pid = int(process.name)
        with contextlib.suppress(OSError):  # The process may have ended.
            # Each rank leads a session. Only its leader is told: its data loaders would die of the signal.
            if parent_of(pid) == torchrun.pid and os.getsid(pid) == pid:
                os.kill(pid, number)
